"""Whatever a tuning file says, the kernels compute the same, and fit every card."""

import json
import re

import numpy as np
import pytest
from executables import BEST_SET, cpu
from layer_reference import Reference
from measures import assert_conforms, assert_same_bits

# Seven panels and a last unit of 8 columns fill no tile. The convolution needs its rows in order.
SPEC = """
model: |
  x = tanh(linear(embedding("embed", 256, 64), "widen", 1096))
  x = linear(x, "narrow", 24 * 8)
  q, k, v = split(causal_conv(x, "conv", 3), [24 * 6, 24, 24])
  linear(attend(q, k, v, 24, 0.2), "head", 256)
"""
TOKENS = np.random.default_rng(0).integers(256, size=2340).tolist()
SHORT, SHAPE = TOKENS[:150], "224 x 1096"

EXTREMES = {  # for decoding, a batch and a prefill
    "large": (
        "blocks: 1, splits: 1",
        "tile_panels: 8, stages: 6",
        "tile_rows: 128, tile_panels: 8, stages: 6, splits: 1",
    ),
    "small": ("blocks: 4, splits: 8", "blocks: 2, stages: 3", "tile_rows: 64, tile_panels: 4, stages: 3, splits: 8"),
}


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiles") / "spec.yaml"
    path.write_text(SPEC)
    return path


@pytest.fixture(scope="module")
def reference(spec):
    return Reference(spec, SHORT)


@pytest.fixture(scope="module")
def checkpoint(reference, tmp_path_factory):
    return reference.write_checkpoint(tmp_path_factory.mktemp("checkpoint"))


def tuning(folder, phases):
    path = folder / "tuning.yaml"
    path.write_text("".join(f"{phase}:\n  {line}\n" for phase, line in phases.items()))
    return path


def narrow_kernels(counters):
    return [counts for name, counts in json.loads(counters.read_text())["kernels"].items() if name.endswith("narrow")]


@pytest.mark.parametrize(("extreme", "quant"), [("large", "f32"), ("small", "f32"), ("large", "int8-g32")])
@pytest.mark.parametrize("name", ["sm_90a", "sm_86"])
def test_on_a_gpu(build, checkpoint, reference, card, tmp_path, extreme, quant, name):
    decode, batch, prefill = EXTREMES[extreme]
    if quant != "f32":
        decode, prefill = f"{decode}, stages: 6", prefill.replace("tile_rows: 128, ", "")
    knobs = {"cuda-decode": decode, "cuda-batch": batch, "cuda-prefill": prefill}
    path = tuning(tmp_path, {phase: f"{SHAPE} {quant}: {{{text}}}" for phase, text in knobs.items()})
    model = build(checkpoint, "--tuning", path, *["--quant", quant] * (quant != "f32"), gpus=name, sets=[])
    device = card(name).with_variables(INGOT_SIM_COUNTERS=(counters := tmp_path / "counters.json"))
    assert_conforms(model.logits(device, SHORT, "--prefill", 147), reference.logits)
    tiled, streamed = narrow_kernels(counters)
    assert tiled["atomics"] == (0 if extreme == "large" else 7 * 3 * 8)  # one for each panel, tile of rows and split
    source = (model.emitted / "cuda_kernels.cu").read_text()
    decoding, batched, _ = re.findall(r"_narrow_Shape\d* : .*?int splits = (\d+)", source, re.S)
    assert decoding == batched == ("1" if extreme == "large" else "4")
    assert bool(tiled["warpgroup_instructions"]) == bool(tiled["tensor_copies"]) == (name == "sm_90a")
    assert tiled["main_loop_bank_conflicts"] == streamed["main_loop_bank_conflicts"] == 0
    for count in (
        9,
        17,
        65,
    ):  # a batch with narrow products and with wide ones, and a prefill whose last tile has one row
        assert_conforms(np.concatenate(model.batch_logits(device, [SHORT[:1]] * count)), reference.logits[[0] * count])


def test_a_context_in_more_splits_than_are_merged_at_once(build, checkpoint, card, tmp_path):
    path = tuning(tmp_path, {"cuda-decode": "attention 6 on 1 x 24: {context_splits: 32}"})
    model, counters = build(checkpoint, "--tuning", path, gpus="sm_90a", sets=BEST_SET), tmp_path / "counters.json"
    device = card().with_variables(INGOT_SIM_COUNTERS=counters, INGOT_SIM_MULTIPROCESSORS=132)  # a block for each split
    got = model.logits(device, TOKENS, "--prefill", len(TOKENS) - 2)
    assert_conforms(got[-2:], model.logits(cpu(), TOKENS)[-2:], 0.01)
    kernels = json.loads(counters.read_text())["kernels"]
    assert [k["atomics"] for name, k in kernels.items() if name.endswith("attend")] == [2 * 32]


def test_the_cpu_gives_the_same_bits(build, checkpoint, tmp_path):
    phases = {
        "cpu-decode": f"{SHAPE} f32: {{streams: 2, prefetch_bytes: 1024}}",
        "cpu-prefill": f"{SHAPE} f32: {{block_rows: 48}}",
    }
    tuned, plain = (build(checkpoint, *flags, sets=BEST_SET) for flags in (("--tuning", tuning(tmp_path, phases)), ()))
    assert ".pace = {2, 1024, 48}" in (tuned.emitted / "cpu_kernels.c").read_text()
    for threads in 1, 3:
        assert_same_bits(tuned.logits(cpu(), SHORT, "--prefill", 147, "--threads", threads), plain.logits(cpu(), SHORT))
