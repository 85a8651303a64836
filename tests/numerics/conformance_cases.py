"""The cases under tests/conformance."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np
from executables import Device, Executable

CONFORMANCE = Path(__file__).resolve().parents[1] / "conformance"
TAGS = {path.parent.name: json.loads(path.read_text())["tag"] for path in CONFORMANCE.glob("cases/*/case.json")}
FLOAT_CASES = sorted(name for name, tag in TAGS.items() if tag != "quant")
QUANTIZED_CASES = sorted(name for name, tag in TAGS.items() if tag == "quant")


class Case:
    def __init__(self, name: str) -> None:
        self.folder = CONFORMANCE / "cases" / name
        self.checkpoint = self.folder / "model"
        self.tokens = [int(word) for word in (self.folder / "base.tokens").read_text().split()]
        self.logits = np.load(self.folder / "base.npy")  # of the last tokens
        self.tolerance = json.loads((self.folder / "case.json").read_text())["runs"][0]["tolerance"]


def three_ways(executable: Executable, device: Device, case: Case) -> list[np.ndarray]:
    """The rows that the case has a reference for: by prefill, by decoding, and by prefill in pieces."""
    schedules: list[list[object]] = [[], ["--prefill", len(case.tokens) - 43], ["--chunk", 13]]
    return [executable.logits(device, case.tokens, *flags)[-len(case.logits) :] for flags in schedules]
