"""Trains the tokenizer and the model of this folder on some books, and writes a Hugging Face checkpoint.

transformers owns the parameters and saves them. Only the forward pass is written here, because the library's Mamba2 is
slow without its CUDA kernels; the script ends by checking that the two agree.
"""

import argparse
import json
import math
import time
from collections.abc import Iterator
from pathlib import Path

import corpus
import torch
import torch.nn.functional as F
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import Tensor, nn
from transformers import BambaConfig, BambaForCausalLM, GenerationConfig

END_OF_TEXT = "<|endoftext|>"  # token 0, between tales
WINDOW_TOKENS = 512
BATCH_WINDOWS = 8
MATRIX_RATE = 6e-3
OTHER_RATE = 6e-3
WEIGHT_DECAY = 0.1
WARM_UP_STEPS = 50

# Every matrix takes 128 or 256 inputs, so its rows divide into the usual groups of quantization.
CONFIG = BambaConfig(
    vocab_size=4096,
    hidden_size=128,
    intermediate_size=256,
    num_hidden_layers=7,
    attn_layer_indices=[2, 5],
    num_attention_heads=4,
    num_key_value_heads=2,
    mamba_n_heads=4,
    mamba_d_head=64,
    mamba_d_state=32,
    mamba_chunk_size=32,
    max_position_embeddings=WINDOW_TOKENS,
    tie_word_embeddings=True,
    bos_token_id=0,
    eos_token_id=0,
    pad_token_id=None,
)


def train_tokenizer(tales: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=CONFIG.vocab_size,
        special_tokens=[END_OF_TEXT],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(tales, trainer)
    return tokenizer


def encode(tokenizer: Tokenizer, tales: list[str]) -> Tensor:
    """All the tales as one row of ids."""
    return torch.cat([torch.tensor(tale.ids) for tale in tokenizer.encode_batch([t + END_OF_TEXT for t in tales])])


def scan(x: Tensor, log_decay: Tensor, b: Tensor, c: Tensor) -> Tensor:
    """Mamba2's recurrence, state = decay * state + outer(b, x) and y = c @ state, as products of matrices.

    Each starts with [batch, chunk]. Then x is [head, time, head_dim], log_decay [head, time], b and c [time, state].
    """

    def decay_between(elapsed: Tensor) -> Tensor:
        """[..., to, from], and zero where `from` is the later one."""
        future = torch.ones(elapsed.size(-1), elapsed.size(-1), dtype=torch.bool).triu(1)
        return (elapsed[..., :, None] - elapsed[..., None, :]).masked_fill(future, -math.inf).exp()

    elapsed = log_decay.cumsum(-1)
    within_chunk = ((c @ b.mT)[:, :, None] * decay_between(elapsed)) @ x

    # What each chunk adds to the state, then the state at each chunk's end, then at its start.
    added = (b[:, :, None] * (elapsed[..., -1:] - elapsed).exp()[..., None]).mT @ x
    ends = torch.einsum("bhtf,bfhnd->bthnd", decay_between(elapsed[..., -1].mT.cumsum(-1)), added)
    starts = torch.cat([torch.zeros_like(ends[:, :1]), ends[:, :-1]], 1)
    return within_chunk + (c[:, :, None] * elapsed.exp()[..., None]) @ starts


def mamba(mixer: nn.Module, hidden: Tensor) -> Tensor:
    batch, length, _ = hidden.shape
    width, state, taps = mixer.intermediate_size, mixer.ssm_state_size, mixer.conv_kernel_size
    gate, mixed, dt = mixer.in_proj(hidden).split([width, mixer.conv_dim, mixer.num_heads], -1)

    padded = F.pad(mixed, (0, 0, taps - 1, 0))
    kernel = mixer.conv1d.weight[:, 0].T.contiguous()
    mixed = F.silu(sum(padded[:, tap : tap + length] * kernel[tap] for tap in range(taps)) + mixer.conv1d.bias)

    x, b, c = mixed.unflatten(1, (-1, mixer.chunk_size)).split([width, state, state], -1)
    x = x.unflatten(-1, (mixer.num_heads, -1)).transpose(2, 3)
    dt = F.softplus(dt + mixer.dt_bias).unflatten(1, (-1, mixer.chunk_size)).mT
    y = scan(x * dt[..., None], -mixer.A_log.exp()[:, None] * dt, b, c) + x * mixer.D[:, None, None]
    return mixer.out_proj(mixer.norm(y.transpose(2, 3).reshape(batch, length, width), gate))


def mamba_layer(layer: nn.Module, x: Tensor) -> Tensor:
    x = x + mamba(layer.mamba, layer.input_layernorm(x))
    return x + layer.feed_forward(layer.pre_ff_layernorm(x))


def attention_layer(layer: nn.Module, x: Tensor, angles: tuple[Tensor, Tensor]) -> Tensor:
    x = x + layer.self_attn(layer.input_layernorm(x), position_embeddings=angles, attention_mask=None)[0]
    return x + layer.feed_forward(layer.pre_ff_layernorm(x))


def forward(model: BambaForCausalLM, ids: Tensor) -> Tensor:
    """The logits of [batch, length] ids. The length is a multiple of the chunk size."""
    x = model.model.embed_tokens(ids)
    angles = model.model.rotary_emb(x, torch.arange(ids.size(1))[None])
    for index, layer in enumerate(model.model.layers):
        x = attention_layer(layer, x, angles) if index in CONFIG.attn_layer_indices else mamba_layer(layer, x)
    return model.lm_head(model.model.final_layernorm(x))


def mean_loss(model: BambaForCausalLM, windows: Tensor) -> Tensor:
    return F.cross_entropy(forward(model, windows[:, :-1]).flatten(0, 1).float(), windows[:, 1:].flatten())


@torch.no_grad()
def held_out_loss(model: BambaForCausalLM, ids: Tensor) -> float:
    windows = ids.unfold(0, WINDOW_TOKENS + 1, WINDOW_TOKENS)
    return sum(mean_loss(model, batch).item() * len(batch) for batch in windows.split(BATCH_WINDOWS)) / len(windows)


@torch.no_grad()
def new_model() -> BambaForCausalLM:
    model = BambaForCausalLM(CONFIG)
    for index, layer in enumerate(model.model.layers):
        if index not in CONFIG.attn_layer_indices:
            # transformers starts every head with a memory of under one token. These range from 2 to 100.
            nn.init.zeros_(layer.mamba.A_log)
            layer.mamba.dt_bias.copy_(torch.logspace(math.log10(0.5), -2, CONFIG.mamba_n_heads).expm1().log())
            nn.init.uniform_(layer.mamba.conv1d.weight, -0.5, 0.5)
    return model


def shuffled_batches(ids: Tensor) -> Iterator[Tensor]:
    """Passes over the text without end, each cut into windows at other places."""
    while True:
        windows = ids[int(torch.randint(WINDOW_TOKENS, ())) :].unfold(0, WINDOW_TOKENS + 1, WINDOW_TOKENS)
        for chosen in torch.randperm(len(windows)).split(BATCH_WINDOWS)[:-1]:
            yield windows[chosen]


def train(model: BambaForCausalLM, ids: Tensor, held_out: Tensor, steps: int) -> None:
    """Muon for the layers' matrices and AdamW for the rest, at a rate that warms up and then falls to zero."""
    embedding = model.model.embed_tokens.weight
    matrices = [p for p in model.parameters() if p.ndim == 2 and p is not embedding]
    others = [p for p in model.parameters() if p.ndim != 2]
    optimizers = [
        torch.optim.Muon(matrices, MATRIX_RATE, WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(
            [{"params": [embedding], "weight_decay": WEIGHT_DECAY}, {"params": others, "weight_decay": 0.0}],
            OTHER_RATE,
            betas=(0.9, 0.99),
            fused=True,
        ),
    ]
    schedules = [
        torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / WARM_UP_STEPS, 1 - step / steps))
        for optimizer in optimizers
    ]
    compiled_loss = torch.compile(mean_loss)

    start = time.monotonic()
    for step, batch in zip(range(1, steps + 1), shuffled_batches(ids), strict=False):
        with torch.autocast("cpu", torch.bfloat16):
            loss = compiled_loss(model, batch)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        if step % 100 == 0:
            print(f"step {step} of {steps}, {time.monotonic() - start:.0f} s: loss {loss.item():.3f}", flush=True)
        if step % 1000 == 0:
            print(f"held-out loss {held_out_loss(model, held_out):.3f}", flush=True)


def save(model: BambaForCausalLM, tokenizer: Tokenizer, folder: Path) -> None:
    model.generation_config = GenerationConfig(bos_token_id=0, eos_token_id=0, pad_token_id=0)
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": END_OF_TEXT,
        "eos_token": END_OF_TEXT,
        "model_max_length": WINDOW_TOKENS,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n")


@torch.no_grad()
def check_saved(folder: Path, held_out: Tensor) -> None:
    """Measures the checkpoint as it was rounded and saved, once its logits have been compared with the library's."""
    model = BambaForCausalLM.from_pretrained(folder, dtype=torch.float32)
    window = held_out[None, :WINDOW_TOKENS]
    torch.testing.assert_close(forward(model, window), model(window).logits, atol=1e-3, rtol=0)
    print(f"{folder}: {model.num_parameters():,} parameters, held-out loss {held_out_loss(model, held_out):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("books", type=Path, nargs="+", help="plain-text files from Project Gutenberg")
    parser.add_argument("--output", type=Path, required=True, help="the checkpoint's folder")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    torch.set_flush_denormal(True)  # long decays underflow, and a CPU is slow on such numbers

    tales, held_out_tales = corpus.split(corpus.read_tales(arguments.books))
    if not tales or not held_out_tales:
        parser.error("these books have too few tales to train on some and hold out others")
    tokenizer = train_tokenizer(tales)
    ids, held_out = encode(tokenizer, tales), encode(tokenizer, held_out_tales)
    print(f"{len(tales)} tales of {len(ids):,} tokens, and {len(held_out_tales)} of {len(held_out):,} held out")

    model = new_model()
    train(model, ids, held_out, arguments.steps)
    save(model, tokenizer, arguments.output)
    check_saved(arguments.output, held_out)


if __name__ == "__main__":
    main()
