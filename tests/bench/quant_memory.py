"""Measures the time and the peak anonymous memory of `ingot build --quant int4-g128`, on checkpoints of two sizes.

The checkpoints are Llamas of Llama-3-8B's width and as many layers as fit, with random bf16 weights. They are written
one at a time to a temporary folder, which needs 1.4 times the larger size. Memory is RssAnon, sampled every 10 ms, so
it leaves out mapped files. Each build must stay under 1 GiB with the C compiler counted, and ingot's own memory must
not grow with the checkpoint.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import re
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

HIDDEN, INNER, KV_WIDTH, VOCABULARY = 4096, 14336, 1024, 32000
LAYER = {
    **{f"self_attn.{name}_proj": (HIDDEN, HIDDEN) for name in "qo"},
    **{f"self_attn.{name}_proj": (KV_WIDTH, HIDDEN) for name in "kv"},
    **{f"mlp.{name}_proj": (INNER, HIDDEN) for name in ("gate", "up")},
    "mlp.down_proj": (HIDDEN, INNER),
    **{f"{name}_layernorm": (HIDDEN,) for name in ("input", "post_attention")},
}
MAX_MIB, GROWTH_MIB = 1024, 16  # the second is room for a larger graph, and for what sampling misses
COLUMNS = "GB", "layers", "seconds", "ingot's MiB", "with cc's"


def write_checkpoint(folder: Path, gigabytes: float) -> int:
    """Returns its number of layers."""
    layers = max(1, round((gigabytes * 1e9 / 2 - VOCABULARY * HIDDEN) / sum(map(math.prod, LAYER.values()))))
    config = dict(model_type="llama", hidden_size=HIDDEN, intermediate_size=INNER, vocab_size=VOCABULARY)
    config |= dict(num_hidden_layers=layers, num_attention_heads=32, num_key_value_heads=8, tie_word_embeddings=True)
    (folder / "config.json").write_text(json.dumps(config))
    shapes = {f"layers.{layer}.{name}": shape for layer in range(layers) for name, shape in LAYER.items()}
    header, end = {}, 0
    for name, shape in (shapes | {"embed_tokens": (VOCABULARY, HIDDEN), "norm": (HIDDEN,)}).items():
        begin, end = end, end + 2 * math.prod(shape)
        header[f"model.{name}.weight"] = dict(dtype="BF16", shape=shape, data_offsets=[begin, end])
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    values = np.random.default_rng(0).standard_normal(10_000_019, np.float32) / 50  # a prime, so that rows differ
    piece = (values.view(np.uint32) >> 16).astype("<u2").tobytes()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for start in range(0, end, len(piece)):
            file.write(piece[: end - start])
    return layers


def anonymous_mib(pid: int) -> float:
    """0 once the process has ended."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        if found := re.search(r"^RssAnon:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE):
            return int(found[1]) / 1024
    return 0


def build(ingot: str, folder: Path) -> tuple[float, float, float]:
    """Returns the seconds, the peak of ingot's MiB, and that of the whole tree's."""
    command = [ingot, "build", str(folder), "-o", str(folder / "model"), "--quant", "int4-g128", "--target", "cpu"]
    start, own, tree = time.monotonic(), 0.0, 0.0
    with (folder / "messages").open("w") as messages:
        process = psutil.Popen(command, stdin=subprocess.DEVNULL, stderr=messages)
    while process.poll() is None:
        sizes = [anonymous_mib(member.pid) for member in (process, *process.children(recursive=True))]
        own, tree = max(own, sizes[0]), max(tree, sum(sizes))
        time.sleep(0.01)
    if process.returncode:
        sys.exit((folder / "messages").read_text().strip() or f"status {process.returncode}")
    return time.monotonic() - start, own, tree


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gigabytes", nargs="*", type=float, default=[2, 4], help="the sizes (default: 2 4)")
    parser.add_argument("--ingot", default="build/ingot")
    options = parser.parse_args()
    print(*(column.rjust(12) for column in COLUMNS))
    failed, least = False, math.inf
    for gigabytes in sorted(options.gigabytes):
        with tempfile.TemporaryDirectory() as scratch:
            layers = write_checkpoint(Path(scratch), gigabytes)
            size = Path(scratch, "model.safetensors").stat().st_size
            seconds, own, tree = build(options.ingot, Path(scratch))
        cells = f"{size / 1e9:.2f}", str(layers), f"{seconds:.1f}", f"{own:.0f}", f"{tree:.0f}"
        print(*(cell.rjust(12) for cell in cells), flush=True)
        failed |= tree > MAX_MIB or own > least + GROWTH_MIB
        least = min(least, own)
    return failed


if __name__ == "__main__":
    sys.exit(main())
