"""Small quantized models, and their logits in float64.

A model's logits are the results of its probes side by side, so that each is checked on its own. Unless the embedding is
quantized, its values are small odd integers times a power of two. Every 16-bit float holds those, and none lies halfway
between two int8 codes, so a product of them has one right answer on every device.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from formats import Config, Format, Tensors
from layer_reference import Reference, Value
from measures import row_errors
from safetensors.torch import save_file

DRAWN_TOKENS = 24
TOKENS = [*range(DRAWN_TOKENS), *np.random.default_rng(0).integers(DRAWN_TOKENS, size=140 - DRAWN_TOKENS).tolist()]
ROW_COUNTS = [1, 3, 4, 5, 8, 9, 16, 17, 65, 140]  # around the sizes at which a GPU's products change their ways
EXACT = 1e-5  # what float32 sums may lose


@dataclass(frozen=True)
class Probe:
    """A linear layer on the embedding's first columns."""

    layout: Format | None
    rows: int
    columns: int
    bias: bool = False

    def expression(self, name: str, width: int) -> str:
        x = "x" if self.columns == width else f"split(x, [{self.columns}, {width - self.columns}])[0]"
        return f'linear({x}, "{name}", {self.rows}, {str(self.bias).lower()})'


def exact_inputs(width: int) -> torch.Tensor:
    """A row's sizes differ in runs of 32 columns. Three become the extreme int8 codes, and one is tiny."""
    values = 2 * torch.randint(-128, 128, (DRAWN_TOKENS, width)) + 1
    ranges = torch.randint(2, 129, (DRAWN_TOKENS, width // 32 + 1)).repeat_interleave(32, dim=1)[:, :width]
    values = values.fmod(2 * ranges)
    values[2], values[6], values[7] = 1, -1, values[7].sign()
    return values / torch.where(torch.arange(DRAWN_TOKENS) == 5, 2**24, 64)[:, None]


def through_fp8(x: torch.Tensor, scale: Any, power_of_two: bool = False) -> Value:
    """A `scale` of None is each row's own."""
    x = x.float()
    if scale is None:
        scale = x.abs().amax(dim=-1, keepdim=True).clamp(min=1e-4) / torch.tensor([448.0])
        scale = scale.double().log2().ceil().exp2() if power_of_two else scale
    scale = torch.atleast_1d(torch.as_tensor(scale)).float()
    return ((x / scale).clamp(-448, 448).to(torch.float8_e4m3fn).double() * scale).numpy()


def multiplied_steps(x: Value) -> Value:
    """Columns 0, 1, 4 and 5 of each eight share a step, and so do the others. It is the least multiple of 1/1984 of the
    row's largest number under which their positive codes, and their negative ones, add up to 124."""
    unit, steps = np.abs(x).max(axis=1, keepdims=True) / 1984, np.empty_like(x)
    sharing = np.arange(x.shape[1]) & ~0b101
    for first in np.unique(sharing):
        sides = [np.maximum(sign * x[:, sharing == first], 0).sum(axis=1, keepdims=True) for sign in (1, -1)]
        steps[:, sharing == first] = unit * (np.maximum(*sides) / unit // 124.25 + 1)
    return steps


def through_int8(x: Value, index: Value, multiplied: bool = False) -> Value:
    """A scale for each 32 columns of a group, in their order. Groups in order and of whole 32s need no sorting."""
    rounded = np.empty_like(x)
    for group in np.unique(index):
        members = np.flatnonzero(index == group)
        for columns in np.split(members, range(32, len(members), 32)):
            part = x[:, columns]
            scale = multiplied_steps(part) if multiplied else np.abs(part).max(axis=1, keepdims=True) / 127
            rounded[:, columns] = np.rint(part / scale) * scale
    return rounded


def gptq_config(layouts: Mapping[str, Format]) -> Config:
    """The first module's format is the usual one, and the others override what differs."""
    usual, *_ = (layout.config for layout in layouts.values())
    changes = {
        f"{'+:' * (i % 2)}{name}$": {key: value for key, value in layout.config.items() if value != usual[key]}
        for i, (name, layout) in enumerate(layouts.items())
    }
    return usual | dict(dynamic={pattern: change for pattern, change in changes.items() if change})


def compressed_config(layouts: Mapping[str, Format]) -> Config:
    groups = {
        f"group_{i}": layout.config["config_groups"]["group_0"] | dict(targets=[name], format=layout.config["format"])
        for i, (name, layout) in enumerate(layouts.items())
    }
    return dict(quant_method="compressed-tensors", format="mixed-precision", config_groups=groups)


def quantization_config(layouts: Mapping[str, Format]) -> Config:
    first = next(iter(layouts.values())).config
    joiners = {"gptq": gptq_config, "compressed-tensors": compressed_config}
    return joiners[first["quant_method"]](layouts) if first["quant_method"] in joiners else first


class PackedModel(Reference):
    """Evaluates `spec`, with each module of `layouts` in its format and the other matrices in `dtype`."""

    def __init__(self, folder: Path, spec: Config, layouts: Mapping[str, Format], dtype: torch.dtype) -> None:
        self.folder, self.layouts, self.dtype = folder, layouts, dtype
        self.stored: Tensors = {}
        self.matrices: dict[str, Value] = {}
        self.config: Config = dict(dtype=str(dtype).removeprefix("torch."))
        self.config["quantization_config"] = quantization_config(layouts)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "model.yaml").write_text(yaml.safe_dump(spec))
        super().__init__(folder / "model.yaml", TOKENS)
        self.stored |= {name: torch.from_numpy(values) for name, values in self.tensors.items()}

    def save(self, **keys: Any) -> Path:
        """Writes `stored` and `config`, and returns a spec that has these keys too."""
        save_file(self.stored, self.folder / "model.safetensors")
        (self.folder / "config.json").write_text(json.dumps(self.config))
        spec = dict(extends="./model.yaml", checkpoint=".") | keys
        (self.folder / "spec.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
        return self.folder / "spec.yaml"

    def matrix(self, module: str, rows: int, columns: int, floats: Any) -> Value:
        module = ".".join([*self.scope, module])
        if module not in self.matrices:
            torch.manual_seed(zlib.crc32(module.encode()))
            if module in self.layouts:
                tensors, values = self.layouts[module].pack(module, rows, columns)
            else:
                values = floats().to(self.dtype)
                tensors = {f"{module}.weight": values}
            self.stored |= tensors
            self.matrices[module] = values.double().numpy()
        return self.matrices[module]

    def embedding(self, module: str, vocabulary: int, width: int) -> Value:
        def table() -> torch.Tensor:
            return torch.nn.functional.pad(exact_inputs(width), (0, 0, 0, vocabulary - DRAWN_TOKENS))

        return self.matrix(module, vocabulary, width, table)[list(self.tokens)]

    def linear(self, x: Value, module: str, width: int, bias: bool = False, tied_to: str | None = None) -> Value:
        columns = x.shape[1]
        matrix = self.matrix(tied_to or module, width, columns, lambda: torch.randint(-8, 9, (width, columns)) / 64)
        y = self.rounded_input(x, module) @ matrix.T
        return y + self.weight(f"{module}.bias", width, 0) if bias else y

    def rounded_input(self, x: Value, module: str) -> Value:
        return x


class Probes(PackedModel):
    """`more` has other expressions for the logits, with their widths, by name. They may call `layers`."""

    def __init__(
        self,
        folder: Path,
        probes: Mapping[str, Probe],
        dtype: torch.dtype,
        more: Mapping[str, tuple[str, int]] | None = None,
        layers: Mapping[str, str] | None = None,
    ) -> None:
        self.probes, width = probes, max(probe.columns for probe in probes.values())
        parts = {name: (probe.expression(name, width), probe.rows) for name, probe in probes.items()} | dict(more or {})
        ends = np.cumsum([size for _, size in parts.values()])
        self.ranges = {name: slice(end - parts[name][1], end) for name, end in zip(parts, ends, strict=True)}
        logits = ", ".join(expression for expression, _ in parts.values())
        body = f'x = embedding("embed", {ends[-1]}, {width})\n' + (f"concat([{logits}])" if len(parts) > 1 else logits)
        layouts = {name: probe.layout for name, probe in probes.items() if probe.layout}
        super().__init__(folder, dict(layers=dict(layers or {}), model=body), layouts, dtype)

    def errors(self, got: Value, want: Value, names: Sequence[str] = ()) -> dict[str, float]:
        """Of each probe's worst row, for as many tokens as `got` has."""
        ranges = {name: self.ranges[name] for name in names or self.ranges}
        return {name: float(row_errors(got[:, at], want[: len(got), at]).max()) for name, at in ranges.items()}

    def assert_within(self, got: Value, want: Value, bound: float = EXACT, names: Sequence[str] = ()) -> None:
        wrong = {name: f"{error:.2g}" for name, error in self.errors(got, want, names).items() if not error <= bound}
        assert not wrong, f"with {len(got)} tokens, off by more than {bound}: {wrong}"

    def logits_with(self, **changes: Any) -> Value:
        """The same weights, with other functions in place of `rounded_input` or of the language's."""
        names = dict(self.names)
        self.names |= changes
        for name, function in changes.items():
            setattr(self, name, function)
        try:
            return self.names["model"]()
        finally:
            self.names |= names
            for name in changes:
                delattr(self, name)
