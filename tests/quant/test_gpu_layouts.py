"""Every kind of layout on tensor cores, against the CPU's portable kernels, which share no decoder with them.

A model's logits are one product in each format, side by side. The inputs are exact in 16 bits, so the devices differ
only by the order of float32 sums.
"""

import functools
import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from conformance_cases import Case
from cuda_shapes import gemvs
from executables import cpu
from measures import assert_conforms, assert_same_bits, row_errors
from safetensors.torch import save_file

EXACT, COARSEST = 1e-5, 0.6  # what float32 sums may lose, and what 2 bits may
ROWS, TOKENS = 40, list(range(70))
STEPS = 3, 9, 33, 70  # the GEMV, a batch with narrow products and with wide ones, and a prefill

# K has four splits of 384 columns, which start inside superblocks, and the last superblock is short. With the first
# width a prefill has runs of 128 columns, and the second is padded.
MODELS = {
    "bfloat16": (1408, ["q2_k", "q3_k", "q4_k", "q6_k", "nvfp4", "ingot4"]),
    "float16": (1330, ["q5_1", "nvfp4", "iq4_xs", "int7-g16", "ingot3"]),
    "other-bfloat16": (1330, ["ingot2", "ingot5", "ingot8", "iq4_nl", "q4_1", "int3-g128", "int7-g96"]),
    "other-float16": (1408, ["q2_k", "q3_k", "q5_k", "q6_k", "ingot4", "ingot6", "int8-g16"]),
}
IN_CI = ("bfloat16", "sm_90a"), ("float16", "sm_80")


@dataclass
class Products:
    spec: Path
    formats: list[str]
    unquantized: np.ndarray  # logits

    def assert_within(self, got, want, bound):
        ranges = {name: slice(i * ROWS, (i + 1) * ROWS) for i, name in enumerate(self.formats)}
        errors = {name: row_errors(got[:, at], want[: len(got), at]).max() for name, at in ranges.items()}
        wrong = {name: f"{error:.2g}" for name, error in errors.items() if not error <= bound}
        assert not wrong, f"with {len(got)} tokens, off by more than {bound}: {wrong}"


def draw_operands(tokens, width, count):
    """Inputs, and matrices. Every 16 columns of those have a size of their own, and one run is so small that its E4M3
    scales are subnormal. Its inputs are large, so that it counts."""
    torch.manual_seed(0)
    inputs = (2 * torch.randint(-64, 64, (tokens, width)) + 1) / 64
    sizes = (0.3 + torch.rand(count, ROWS, width // 16 + 1)).repeat_interleave(16, dim=2)[..., :width]
    sizes[..., 512:768] /= 2**14
    inputs[::2, 512:768] *= 2**12
    return inputs, torch.randn(count, ROWS, width) * sizes


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def once(name):
        folder, dtype, (width, formats) = tmp_path_factory.mktemp(name), name.removeprefix("other-"), MODELS[name]
        rules = {f"product{i}": format for i, format in enumerate(formats)}
        drawn = draw_operands(ROWS * len(rules), width, len(rules))
        inputs, matrices = (values.to(getattr(torch, dtype)) for values in drawn)
        tensors = {f"{module}.weight": matrix.clone() for module, matrix in zip(rules, matrices, strict=True)}
        save_file(tensors | {"embed.weight": inputs}, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(dict(dtype=dtype)))
        products = ", ".join(f'linear(x, "{module}", {ROWS})' for module in rules)
        body = f'x = embedding("embed", {len(inputs)}, {width})\nconcat([{products}])'
        (folder / "spec.yaml").write_text(yaml.safe_dump(dict(checkpoint=".", model=body, quant=dict(rules=rules))))
        return Products(folder / "spec.yaml", formats, (inputs.double() @ matrices.double().flatten(0, 1).T).numpy())

    return once


@pytest.mark.exhaustive(when=lambda name, device: (name, device) not in IN_CI)
@pytest.mark.parametrize("device", ["sm_80", "sm_90a"], indirect=True)
@pytest.mark.parametrize("name", MODELS)
def test_every_program(build, saved, name, device):
    products = saved(name)
    model = build(products.spec, gpus=device.name, sets=["portable"])
    want = model.logits(cpu("portable"), TOKENS)
    products.assert_within(want[1::2], products.unquantized[1::2], COARSEST)
    gemv, narrow, wide, prefill = (model.logits(device, TOKENS[:rows]) for rows in STEPS)
    for got in gemv, narrow, wide, prefill:
        products.assert_within(got, want, EXACT)
    assert_same_bits(narrow[: len(gemv)], gemv)
    assert_same_bits(wide[: len(narrow)], narrow)
    assert {shape.splits for shape in gemvs(model)} == {4}


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", MODELS)
def test_the_devices_draw_the_same_synthetic_weights(build, saved, card, name):
    model = build(saved(name).spec, "--synthetic-weights", gpus="sm_80", sets=["portable"])
    got, want = (model.logits(device, TOKENS[:3]) for device in (card("sm_80"), cpu("portable")))
    saved(name).assert_within(got, want, EXACT)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("name", "format", "head", "gpus", "ranks"),
    [("lora-experts", "ingot5", "q3_k", "sm_90a", 1), ("lora-bamba", "nvfp4", "q2_k", "sm_80", 2)],
)
def test_experts_adapters_embeddings_and_ranks(build, card, name, format, head, gpus, ranks):
    case = Case(name)
    adapter = case.adapters[-1]
    flags = "--quant", format, "--quant-head", head, "--lora", f"own={case.folder / adapter}"
    model = build(case.checkpoint, *flags, "--parallel", f"tensor={ranks}", gpus=gpus, sets=["portable"])
    tokens = (2 * case.tokens)[:100]
    want = model.logits(cpu("portable"), tokens, "--adapter", "own")
    for schedule in ["--prefill", 96], ["--chunk", 20]:
        got = model.logits(card(gpus, INGOT_SIM_DEVICES=str(ranks)), tokens, "--adapter", "own", *schedule)
        assert_conforms(got, want, case.tolerance, case.reach.max())
