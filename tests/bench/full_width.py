"""Compares one full-width layer of each kind in the simulator with the CPU.

The conformance cases are too small to split K or to use the large tiles. Each layer is a model of its own here: a
synthetic embedding is faint, so nearly all of the logits has passed through the mixer. A control shows that this is so.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from shapes import write_config

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "numerics"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from cuda_shapes import gemvs
from executables import Device, Executable, compile_model, cpu
from measures import row_errors
from qualification.layers import BAMBA_LAYERS, OTHER_LAYERS, with_vocabulary

VOCABULARY = 512
PREFILLED, DECODED = 140, 2  # three chunks of a scan, three pages of keys, two tiles of rows
TOLERANCE = 0.015

LAYERS = BAMBA_LAYERS | OTHER_LAYERS


def build(options: argparse.Namespace, folder: Path, kind: str, target: str, **changes: Any) -> Executable:
    config = write_config(folder, with_vocabulary(LAYERS[kind].config, VOCABULARY), **changes)
    return compile_model(
        options.build / "ingot", config, folder, "--synthetic-weights", "--precise", "--target", target
    )


def report(what: str, figure: str, holds: bool) -> bool:
    print(f"{'ok  ' if holds else 'FAIL'}  {what:40} {figure}", flush=True)
    return holds


def compare(what: str, got: np.ndarray, want: np.ndarray) -> bool:
    worst = row_errors(got, want).max()
    return report(what, f"worst row {worst:.2g}", worst <= TOLERANCE)


def check_counters(what: str, model: Executable, path: Path) -> bool:
    kernels = json.loads(path.read_text())["kernels"]
    heavy = {name: k for name, k in kernels.items() if "proj" in name or "attend" in name}
    within_blocks = {shape.kernel for shape in gemvs(model) if shape.splits > 1}
    split = [name for name, k in heavy.items() if "proj" in name and (k["atomics"] or name in within_blocks)]
    instructions = sum(k["matrix_instructions"] for k in kernels.values())
    holds = all(k["matrix_instructions"] for k in heavy.values()) and bool(split)
    return report(what, f"{instructions} matrix instructions; K split in {', '.join(split) or 'none'}", holds)


def check_layer(options: argparse.Namespace, scratch: Path, kind: str) -> bool:
    model, counters = build(options, scratch / kind, kind, options.target), scratch / "counters.json"
    gpu = Device(options.target, "cuda", os.environ).with_variables(
        LD_LIBRARY_PATH=options.build / "sim", INGOT_SIM_ARCH=options.target, INGOT_SIM_COUNTERS=counters
    )
    generator = np.random.default_rng(0)
    tokens = generator.integers(VOCABULARY, size=PREFILLED + DECODED).tolist()
    got, want = (model.logits(device, tokens, "--prefill", PREFILLED) for device in (gpu, cpu()))
    results = [
        compare(f"{kind}: prefill of {PREFILLED}", got[:PREFILLED], want[:PREFILLED]),
        compare(f"{kind}: then batch 1", got[PREFILLED:], want[PREFILLED:]),
        check_counters(f"{kind}: counters of both", model, counters),
    ]

    faulty = build(options, scratch / "faulty", kind, "cpu", **LAYERS[kind].fault).logits(cpu(), tokens)
    off = np.median(row_errors(faulty, want))
    results.append(
        report(f"{kind}: control", f"{LAYERS[kind].fault} moves the median row {off:.2g}", off > 3 * TOLERANCE)
    )

    batch = generator.integers(VOCABULARY, size=(8, DECODED)).tolist()
    got, want = (np.concatenate(model.batch_logits(device, batch, "--prefill", 0)) for device in (gpu, cpu()))
    results += [compare(f"{kind}: batch 8", got, want), check_counters(f"{kind}: counters at batch 8", model, counters)]
    return all(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help=f"default: all of {', '.join(LAYERS)}")
    parser.add_argument("--build", type=Path, default=Path("build"), help="the folder with ingot and sim/")
    parser.add_argument("--target", default="sm_90a")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        results = [check_layer(options, Path(scratch), kind) for kind in options.kinds or LAYERS]
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
