"""Quantized products with their prologues and epilogues, between a quantized embedding and the head tied to it."""

import json

import pytest
import torch
from cuda_shapes import shapes
from executables import INSTRUCTION_SETS
from formats import Integers, compressed_int
from measures import assert_within
from packed_models import EXACT, ROW_COUNTS, TOKENS, PackedModel

MODEL = """
x = embedding("embed", 70, 1100)
h = normalize(x, 1e-5) * weight("norm", 1100)
h = silu(linear(h, "gate", 1090)) * linear(h, "up", 1090)
h = silu(causal_conv(linear(normalize(h, 1e-5, 2), "in_proj", 1100, true), "conv", 4, true))
linear(normalize(x + h, 1e-5), "head", 70, tied_to="embed")
"""
PAIRED = Integers(4, 128, False, "shuffled", order_seed=1)
INTEGERS = dict(
    embed=Integers(4, 48, False, "shuffled"), gate=PAIRED, up=PAIRED, in_proj=Integers(8, 64, order="uneven")
)
F16_ROUNDINGS = 3 * 2**-11  # one before each product


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    layouts = {module: compressed_int(integers, dtype=torch.float16) for module, integers in INTEGERS.items()}
    return PackedModel(tmp_path_factory.mktemp("fused"), dict(model=MODEL), layouts, torch.float16)


@pytest.fixture(scope="module")
def fused(build, model):
    return build(model.save(), "--precise", gpus="sm_90a")


@pytest.fixture(scope="module")
def unfused(build, model):
    return build(model.save(), "--precise", "--no-fuse", gpus="sm_80")


@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
def test_on_the_cpu(model, fused, unfused, device):
    for executable in fused, unfused:
        assert_within(executable.logits(device, TOKENS, "--prefill", 131), model.logits, EXACT)


@pytest.mark.parametrize("rows", ROW_COUNTS)
def test_in_the_simulator(model, fused, card, tmp_path, rows):
    device = card().with_variables(INGOT_SIM_COUNTERS=tmp_path / "counters.json")
    assert_within(fused.logits(device, TOKENS[:rows]), model.logits[:rows], F16_ROUNDINGS)
    kernels = json.loads((tmp_path / "counters.json").read_text())["kernels"]
    ran = {shape.kernel.partition("_")[2]: shape for shape in shapes(fused) if shape.kernel in kernels}
    for product in (ran[name] for name in ("gate_up", "in_proj", "head") if rows <= 64):
        assert product.splits > 1 and (product.is_gemv or kernels[product.kernel]["atomics"]), product.kernel


def test_ragged_batches_in_the_simulator(model, fused, card):
    for got in fused.batch_logits(card(), [TOKENS[:n] for n in (5, 1, 4, 2, 7)], "--chunk", 2, "--batch", 4):
        assert_within(got, model.logits[: len(got)], F16_ROUNDINGS)


@pytest.mark.exhaustive
def test_unfused_in_the_simulator(model, unfused, card):
    assert_within(unfused.logits(card("sm_80"), TOKENS[:20], "--prefill", 17), model.logits[:20], F16_ROUNDINGS)


def test_decoding_takes_one_launch_for_each_product(fused, simulator):
    launches = (fused.emitted / "cuda-decode.plan").read_text().split("\nlaunch ")[1:]
    gate_and_up, convolved, head = (launch for launch in launches if ": product" in launch)
    assert all("prologue" in launch and "normalize" in launch for launch in (gate_and_up, convolved, head))
    assert "silu" in gate_and_up and "convolve" in convolved


def test_the_tied_head_is_stored_once(fused):
    assert (fused.emitted / "model.c").read_text().count("{INT4, ") == 2  # and gate with up
