"""examples/tales.yaml, with its own layer type, its quantized weights and the adapter in examples/bible."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from executables import cpu
from measures import log_softmax, mean_divergence
from peft import PeftModel
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

ROOT = Path(__file__).resolve().parents[2]
SPEC, CHECKPOINT, ADAPTER = (ROOT / "examples" / name for name in ["tales.yaml", "tales", "bible"])
GPU = "sm_80"  # the quickest to compile for
WINDOW_TOKENS = 64
GROUP_COLUMNS = 32
DECODED_TOKENS = 16
MARGIN = 5  # over the divergence that rounded weights give, since activations are rounded too, to int8 on the CPU

# Both were written for this test, so neither the model nor the adapter was trained on them.
VERSES = """\
And the LORD spake unto the smith, saying, Arise, get thee down unto the river, thou and thy sons with thee.
And they rose up early, and did according to all that he had commanded them; and, behold, there was no water therein.
Therefore thus saith the LORD; Because ye have not kept my words, ye shall labour, and your hands shall not be filled: \
for the iron is mine, and the fire thereof."""
STORY = """\
The little girl was very tired, so she sat down under a tree and began to cry. "What is the matter?" asked the fox, \
who happened to be passing. "I have lost my way," she said, "and I don't know how to get home.\""""


def encode(text):
    return Tokenizer.from_file(str(CHECKPOINT / "tokenizer.json")).encode(text).ids


def round_to_int8(matrix):
    """To the nearest code, with each group's greatest magnitude at 127."""
    groups = matrix.unflatten(1, (-1, GROUP_COLUMNS))
    scales = groups.abs().amax(-1, keepdim=True) / 127
    return ((groups / scales).round() * scales).flatten(1)


@torch.no_grad()
def logits_of(base, tokens, window=WINDOW_TOKENS):
    """For each value of --adapter, what transformers and PEFT compute if attention has that window."""
    model = PeftModel.from_pretrained(copy.deepcopy(base), ADAPTER)
    seen = torch.ones(1, 1, len(tokens), len(tokens), dtype=torch.bool).tril().triu(1 - window)
    for name, module in model.named_modules():
        if name.endswith(".self_attn"):
            module.register_forward_pre_hook(
                lambda _, args, named: (args, named | {"attention_mask": seen}), with_kwargs=True
            )
    with model.disable_adapter():
        without = model(torch.tensor([tokens])).logits[0].numpy()
    return {"none": without, "bible": model(torch.tensor([tokens])).logits[0].numpy()}


@pytest.fixture(scope="module")
def references():
    """The logits of VERSES: as the spec asks but in float32, with rounded weights too, and without the window."""
    tokens = encode(VERSES)
    base = AutoModelForCausalLM.from_pretrained(CHECKPOINT, dtype=torch.float32, attn_implementation="sdpa")
    rounded = copy.deepcopy(base).requires_grad_(False)
    for matrix in rounded.parameters():
        if matrix.ndim == 2:
            matrix.copy_(round_to_int8(matrix))
    return logits_of(base, tokens), logits_of(rounded, tokens), logits_of(base, tokens, window=len(tokens))


@pytest.fixture(scope="module")
def model(build):
    return build(SPEC, gpus=GPU, whole=True)


@pytest.mark.parametrize(("adapter", "other"), [("none", "bible"), ("bible", "none")], ids=["base", "adapter"])
@pytest.mark.parametrize("device", [cpu().name, GPU], indirect=True)
def test_logits_are_those_of_transformers_and_peft(model, references, device, adapter, other):
    exact, rounded, unwindowed = references
    tokens = encode(VERSES)
    got = model.logits(device, tokens, "--adapter", adapter, "--prefill", len(tokens) - DECODED_TOKENS)

    for part, rows in {"prefill": slice(-DECODED_TOKENS), "decoding": slice(-DECODED_TOKENS, None)}.items():
        explained = mean_divergence(rounded[adapter][rows], exact[adapter][rows])
        divergence = mean_divergence(got[rows], exact[adapter][rows])
        print(f"{part}: {divergence:.2g}, where rounding the weights gives {explained:.2g}")
        assert divergence < MARGIN * explained

    bound = MARGIN * mean_divergence(rounded[adapter], exact[adapter])
    assert mean_divergence(got, exact[other]) > 100 * bound
    assert mean_divergence(got, unwindowed[adapter]) > 2 * bound


def test_the_weights_are_quantized(model):
    info = dict(line.split(maxsplit=1) for line in model.call(cpu(), "info").stdout.decode().splitlines())
    assert int(info["weight_bytes"]) < 0.6 * (CHECKPOINT / "model.safetensors").stat().st_size


def test_the_adapter_expects_verses_and_the_base_a_story(model):
    def loss(text, adapter):
        tokens = encode(text)
        logits = model.logits(cpu(), tokens, "--adapter", adapter)
        nats = -log_softmax(logits)[np.arange(len(tokens) - 1), tokens[1:]].mean()
        print(f"{text[:20]}..., adapter {adapter}: {nats:.2f} nats a token")
        return nats

    assert loss(VERSES, "bible") < loss(VERSES, "none") - 1
    assert loss(STORY, "none") < loss(STORY, "bible") - 1


def test_the_readme_shows_the_spec():
    assert f"```yaml\n{SPEC.read_text()}```\n" in (ROOT / "README.md").read_text()
