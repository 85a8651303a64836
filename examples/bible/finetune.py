"""Trains this folder's LoRA adapter for examples/tales on the King James Bible.

PEFT adds the adapter's matrices and saves them. The steps go through the faster forward pass of examples/tales, which
calls the same modules; the script ends by checking the saved adapter under transformers' own.
"""

import argparse
import importlib
import itertools
import re
import sys
import time
from pathlib import Path

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from tokenizers import Tokenizer
from torch import Tensor, nn
from transformers import BambaForCausalLM

BASE = Path(__file__).resolve().parents[1] / "tales"
sys.path.insert(0, str(BASE))
tales = importlib.import_module("train")

VERSE = re.compile(r"^(\w+):\d+ (.+)$", re.MULTILINE)  # "Ge1:3 And God said, ..."
HELD_OUT_ONE_IN = 100
RANK = 16
WINDOW_TOKENS = 256
BATCH_WINDOWS = 4
RATE = 5e-3
WARM_UP_STEPS = 20


def read_chapters(path: Path) -> list[str]:
    """Each chapter with one verse a line, and without the verses' numbers."""
    chapters = itertools.groupby(VERSE.findall(path.read_text()), key=lambda verse: verse[0])
    return ["\n".join(text for _, text in verses) for _, verses in chapters]


def load_base() -> BambaForCausalLM:
    return BambaForCausalLM.from_pretrained(BASE, dtype=torch.float32)


def train(model: PeftModel, ids: Tensor, steps: int) -> None:
    """AdamW on windows from random places, at a rate that warms up and then falls to zero."""
    windows = ids.unfold(0, WINDOW_TOKENS + 1, 1)
    matrices = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.AdamW(matrices, RATE, betas=(0.9, 0.99), weight_decay=0.0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / WARM_UP_STEPS, 1 - step / steps)
    )
    for step in range(1, steps + 1):
        loss = tales.mean_loss(model.get_base_model(), windows[torch.randint(len(windows), (BATCH_WINDOWS,))])
        loss.backward()
        nn.utils.clip_grad_norm_(matrices, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step} of {steps}, {time.process_time():.0f} CPU-s: loss {loss.item():.3f}", flush=True)


def save(model: PeftModel, folder: Path) -> None:
    """Without the model card that PEFT would write into the folder's README, or this machine's path to the base."""
    config = model.peft_config["default"]
    config.base_model_name_or_path = "examples/tales"
    config.target_modules = sorted(config.target_modules)
    model.create_or_update_model_card = lambda _: None
    model.to(torch.bfloat16).save_pretrained(folder, save_embedding_layers=False)


@torch.no_grad()
def check_saved(folder: Path, held_out: Tensor) -> None:
    """Measures the adapter as it was rounded and saved, once its logits have been compared with the libraries'."""
    model = PeftModel.from_pretrained(load_base(), folder)
    inner, window = model.get_base_model(), held_out[None, :WINDOW_TOKENS]
    torch.testing.assert_close(tales.forward(inner, window), model(window).logits, atol=1e-3, rtol=0)
    with model.disable_adapter():
        before = tales.held_out_loss(inner, held_out)
    print(f"{folder}: held-out loss {tales.held_out_loss(inner, held_out):.3f}, and {before:.3f} without the adapter")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="what `bible -f Gen1:1-Rev22:21` prints")
    parser.add_argument("--output", type=Path, required=True, help="the adapter's folder")
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.manual_seed(arguments.seed)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # long decays underflow, and a CPU is slow on such numbers

    chapters = read_chapters(arguments.text)
    if len(chapters) < HELD_OUT_ONE_IN:
        parser.error(f"{arguments.text} has {len(chapters)} chapters, and {HELD_OUT_ONE_IN} are needed")
    held_out_chapters = chapters[::HELD_OUT_ONE_IN]
    del chapters[::HELD_OUT_ONE_IN]
    tokenizer = Tokenizer.from_file(str(BASE / "tokenizer.json"))
    ids, held_out = tales.encode(tokenizer, chapters), tales.encode(tokenizer, held_out_chapters)
    print(f"{len(chapters)} chapters of {len(ids):,} tokens; {len(held_out_chapters)} of {len(held_out):,} held out")

    config = LoraConfig(task_type="CAUSAL_LM", r=RANK, lora_alpha=2 * RANK, target_modules="all-linear")
    model = get_peft_model(load_base(), config)
    model.print_trainable_parameters()
    train(model, ids, arguments.steps)
    save(model, arguments.output)
    check_saved(arguments.output, held_out)


if __name__ == "__main__":
    main()
