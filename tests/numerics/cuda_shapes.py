"""The constants with which a model's CUDA kernels instantiate their templates. Grids do not show how work is cut."""

from __future__ import annotations

import re
from dataclasses import dataclass

from executables import Executable

STRUCT = re.compile(r"^struct (\w+)_Shape\d* : (\w+).*?^};", re.MULTILINE | re.DOTALL)
CONSTANT = re.compile(r"^    static constexpr int (\w+) = (\d+);", re.MULTILINE)


@dataclass(frozen=True)
class Shape:
    kernel: str  # as the simulator's counters name it
    shares_launch: bool
    constants: dict[str, int]

    @property
    def is_gemv(self) -> bool:
        return "task_panels" in self.constants

    @property
    def splits(self) -> int:
        """Of K, in a product."""
        return self.constants["splits"]


def shapes(executable: Executable) -> list[Shape]:
    return [
        Shape(found[1], found[2] == "SharedGrid", {name: int(value) for name, value in CONSTANT.findall(found[0])})
        for found in STRUCT.finditer((executable.emitted / "cuda_kernels.cu").read_text())
    ]


def gemvs(executable: Executable) -> list[Shape]:
    return [shape for shape in shapes(executable) if shape.is_gemv]
