"""Compiles models and runs them."""

from __future__ import annotations

import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

REQUIRED_FLAGS = {
    "portable": set(),
    "avx2": {"avx2", "fma", "f16c"},
    "avx512": {"avx512bw", "avx512vl", "avx512dq", "avx512_vnni"},
    "avx512bf16": {"avx512bw", "avx512vl", "avx512dq", "avx512_vnni", "avx512_bf16"},
    "amx": {"avx512_bf16", "amx_tile", "amx_bf16"},
}
CPU_FLAGS = set(Path("/proc/cpuinfo").read_text().split())
ALL_SETS = [name for name, flags in REQUIRED_FLAGS.items() if flags <= CPU_FLAGS]
IS_BRIEF = os.environ.get("INGOT_TIER") != "all"  # the exhaustive tier is left out
# The sets with 512-bit vectors differ only in their products, which test_instruction_sets.py runs on all.
INSTRUCTION_SETS = ALL_SETS[:2] + ALL_SETS[2:][-1 if IS_BRIEF else 0 :]
LESSER_SETS = INSTRUCTION_SETS[:-1]
BEST_SET = INSTRUCTION_SETS[-1:]  # for a build that runs only on the default `cpu()`


@dataclass(frozen=True)
class Device:
    name: str  # an instruction set, or a simulated card
    kind: str  # for --device
    environment: Mapping[str, str]

    @property
    def has_multipliers(self) -> bool:
        """Under weights of 8 bits (templates/cpu/dots.h)."""
        return self.name == "avx2"

    @property
    def has_integer_products(self) -> bool:
        return self.kind == "cpu" and self.name != "portable"

    def with_variables(self, **variables: object) -> Device:
        return Device(self.name, self.kind, {**self.environment, **{k: str(v) for k, v in variables.items()}})


def cpu(instruction_set: str = INSTRUCTION_SETS[-1]) -> Device:
    return Device(instruction_set, "cpu", os.environ | {"INGOT_ISA": instruction_set})


def call(*command: object, environment: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[bytes]:
    done = subprocess.run([str(word) for word in command], env=environment, capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done


class Executable:
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def emitted(self) -> Path:
        """Where compile_model has --emit keep its files."""
        return self.path.with_name("emitted")

    def call(self, device: Device, *words: object) -> subprocess.CompletedProcess[bytes]:
        """It gets all the threads that it asks for, however few the cores."""
        cores = {"INGOT_CORES": "1024"} if "--threads" in words else {}
        return call(self.path, "--device", device.kind, *words, environment={**cores, **device.environment})

    def batch_logits(self, device: Device, sequences: Sequence[Sequence[int]], *flags: object) -> list[np.ndarray]:
        with tempfile.TemporaryDirectory() as scratch:
            stems = [Path(scratch, str(i)) for i in range(len(sequences))]
            files: list[object] = []
            for stem, tokens in zip(stems, sequences, strict=True):
                stem.write_text(" ".join(map(str, tokens)))
                files += ["--tokens", stem, "--output", stem.with_suffix(".npy")]
            self.call(device, "logits", *files, *flags)
            return [np.load(stem.with_suffix(".npy")) for stem in stems]

    def logits(self, device: Device, tokens: Sequence[int], *flags: object) -> np.ndarray:
        return self.batch_logits(device, [tokens], *flags)[0]

    def generate(self, device: Device, prompt: str, *flags: object) -> list[int]:
        return [int(word) for word in self.call(device, "run", prompt, "--ids", *flags).stdout.split()]


def compile_model(
    ingot: Path, source: object, folder: Path, *flags: object, environment: Mapping[str, str] | None = None
) -> Executable:
    executable = Executable(folder / "model")
    done = call(
        ingot, "build", source, "-o", executable.path, "--emit", executable.emitted, *flags, environment=environment
    )
    assert b"warning" not in done.stderr, done.stderr.decode()
    return executable
