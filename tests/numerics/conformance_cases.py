"""The cases under tests/conformance."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
from executables import Device, Executable

CONFORMANCE = Path(__file__).resolve().parents[1] / "conformance"
DESCRIPTIONS = {path.parent.name: json.loads(path.read_text()) for path in CONFORMANCE.glob("cases/*/case.json")}
TAGS = {name: description["tag"] for name, description in DESCRIPTIONS.items()}
ROUTED_CASES = sorted(name for name, description in DESCRIPTIONS.items() if description["routed"])
FLOAT_CASES = sorted(name for name, tag in TAGS.items() if tag not in ("quant", "lora") and name not in ROUTED_CASES)
QUANTIZED_CASES = sorted(name for name, tag in TAGS.items() if tag == "quant")
LORA_CASES = sorted(name for name, tag in TAGS.items() if tag == "lora")


class Case:
    def __init__(self, name: str, run: str = "base") -> None:
        self.folder = CONFORMANCE / "cases" / name
        self.checkpoint = self.folder / "model"
        self.tokens = [int(word) for word in (self.folder / f"{run}.tokens").read_text().split()]
        self.logits = np.load(self.folder / f"{run}.npy")  # of the last tokens
        runs = {entry["name"]: entry for entry in json.loads((self.folder / "case.json").read_text())["runs"]}
        self.tolerance = runs[run]["tolerance"]
        # How far near-ties of a router or an indexer can move each row: see conformance/make/reach.py.
        self.reach = np.zeros(len(self.logits))
        if name in ROUTED_CASES:
            self.reach += json.loads((self.folder / f"{run}.ties.json").read_text())["reach"]
        self.adapters = [entry["adapter"] for entry in runs.values() if entry["adapter"]]


def three_ways(executable: Executable, device: Device, case: Case, *more: object) -> list[np.ndarray]:
    """The rows that the case has a reference for: by prefill, by decoding, and by prefill in pieces."""
    schedules: list[list[object]] = [[], ["--prefill", len(case.tokens) - 43], ["--chunk", 13]]
    return [executable.logits(device, case.tokens, *flags, *more)[-len(case.logits) :] for flags in schedules]
