"""Counts what a 4096 x 4096 int4-g128 product does in the simulator, at batches 1 and 16. Nothing here is a timing.

The counters cover whole kernels. A second product has twice the columns and the same epilogue, so the bank conflicts
that it adds are an upper bound on those of the first one's main loop.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

SIZE, GROUP, BATCHES = 4096, 128, (1, 16)
PACKED_BYTES = SIZE * SIZE // 2 + SIZE * SIZE // GROUP * 2
MAX_READ_RATIO = 1.03
SPEC = f"""
checkpoint: config.json
quant: int4-g{GROUP}
model: |
  x = linear(embedding("embed", 32, {SIZE}), "square", {SIZE})
  x = linear(linear(x, "widen", {2 * SIZE}), "double", {SIZE})
  linear(x, "head", 32)
"""
COLUMNS = "batch", "weight bytes", "over packed", "conflicts", "in main loop", "spilled bytes"


def call(*command: object, environment: dict[str, str] | None = None) -> None:
    done = subprocess.run([str(word) for word in command], env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr.strip())


def count_step(folder: Path, build: Path, target: str, batch: int) -> dict[str, Any]:
    """Each kernel's counters, over one step that takes a token of each sequence."""
    files: list[object] = []
    for token in range(batch):
        (folder / f"{token}.tokens").write_text(str(token))
        files += ["--tokens", folder / f"{token}.tokens", "--output", folder / f"{token}.npy"]
    counters = folder / "counters.json"
    variables = dict(LD_LIBRARY_PATH=str(build / "sim"), INGOT_SIM_ARCH=target, INGOT_SIM_COUNTERS=str(counters))
    call(folder / "model", "logits", "--device", "cuda", *files, environment=os.environ | variables)
    return json.loads(counters.read_text())["kernels"]


def report(folder: Path, kernels: dict[str, Any], target: str, batch: int) -> bool:
    """Prints a row, and says whether it is within the limits."""
    square, double = (next(name for name in kernels if name.endswith(module)) for module in ("_square", "_double"))
    assert kernels[square]["launches"] == kernels[double]["launches"] == 1
    sizes = {int(size) for size in re.findall(r"\.matrix_bytes = (\d+)", (folder / "model.c").read_text())}
    (weight_bytes,) = (read["bytes_read"] for read in kernels[square]["reads"] if read["allocation_bytes"] in sizes)
    conflicts = kernels[square]["bank_conflicts"]
    added = kernels[double]["bank_conflicts"] - conflicts
    (spilled,) = re.findall(
        rf"properties for {square}\n.* (\d+) bytes spill stores", (folder / f"{target}.log").read_text()
    )
    cells = batch, weight_bytes, f"{weight_bytes / PACKED_BYTES:.4f}", conflicts, added, spilled
    print(*(str(cell).rjust(14) for cell in cells))
    return weight_bytes <= MAX_READ_RATIO * PACKED_BYTES and added == 0 and int(spilled) == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="the folder with ingot and sim/")
    parser.add_argument("--target", default="sm_90a")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "config.json").write_text("{}")
        (folder / "spec.yaml").write_text(SPEC)
        flags = ["--synthetic-weights", "--target", options.target, "--context", 64, "--emit", folder]
        call(options.build / "ingot", "build", folder / "spec.yaml", "-o", folder / "model", *flags)
        print(f"Simulated for {options.target}; the packed size is {PACKED_BYTES} bytes")
        print(*(column.rjust(14) for column in COLUMNS))
        steps = {batch: count_step(folder, options.build, options.target, batch) for batch in BATCHES}
        within = [report(folder, kernels, options.target, batch) for batch, kernels in steps.items()]
    return not all(within)


if __name__ == "__main__":
    sys.exit(main())
