"""Times decoding and prefill on the CPU with adapters on every linear layer, against a build without LoRA.

The adapters are random. The two executables take turns, and each figure is the median of the rounds' ratios.
"""

from __future__ import annotations

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SETTINGS = ((1, 1), (8, 4))  # sequences, and different adapters among them


def output(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command[0]} failed: {done.stderr.strip()[-300:]}")
    return done.stdout


def write_adapter(folder: Path, rank: int, seed: int) -> None:
    config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
    width, inner = config["hidden_size"], config["intermediate_size"]
    shared = width // config["num_attention_heads"] * config["num_key_value_heads"]
    shapes = {
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (shared, width),
        "self_attn.v_proj": (shared, width),
        "self_attn.o_proj": (width, width),
        "mlp.gate_proj": (inner, width),
        "mlp.up_proj": (inner, width),
        "mlp.down_proj": (width, inner),
    }
    random = np.random.default_rng(seed)
    tensors = {
        f"base_model.model.model.layers.{layer}.{module}.lora_{side}.weight": random.normal(0, 0.01, shape).astype("f4")
        for layer in range(config["num_hidden_layers"])
        for module, (rows, columns) in shapes.items()
        for side, shape in (("A", (rank, columns)), ("B", (rows, rank)))
    }
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    options = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": "all-linear"}
    (folder / "adapter_config.json").write_text(json.dumps(options))


def rates(program: Path, batch: int, adapters: list[str]) -> tuple[float, float]:
    flags = [word for name in adapters for word in ("--adapter", name)]
    report = json.loads(output(program, "bench", "--json", "--batch", batch, "--prompt-tokens", 256 // batch, *flags))
    return report["decode_tokens_per_s"], report["prefill_tokens_per_s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ingot", default="build/ingot")
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        names = [f"a{i}" for i in range(max(count for _, count in SETTINGS))]
        for seed, adapter in enumerate(names):
            write_adapter(scratch / adapter, options.rank, seed)
        build = (options.ingot, "build", f"hf:{MODEL}", "--target", "cpu", "-o")
        output(*build, scratch / "base")
        output(*build, scratch / "adapted", *(f"--lora={adapter}={scratch / adapter}" for adapter in names))
        print("Time over the base model's\nbatch  adapters  decode  prefill")
        for batch, count in SETTINGS:
            rounds = [
                (rates(scratch / "base", batch, []), rates(scratch / "adapted", batch, names[:count]))
                for _ in range(options.rounds)
            ]
            decode, prefill = (statistics.median(base[i] / adapted[i] for base, adapted in rounds) for i in (0, 1))
            print(f"{batch:5}  {count:8}  {decode:6.2f}  {prefill:7.2f}")


if __name__ == "__main__":
    main()
