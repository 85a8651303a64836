"""A GPU's three kinds of product agree where K is split, blocks take several tasks and input comes in passes."""

import json

import numpy as np
import pytest
from executables import BEST_SET, cpu
from measures import assert_conforms, assert_same_bits

# Four rows of the long input do not fit a Gemv at once. Its last unit has no partner, and its last tile two panels.
# The choice of experts takes no sums, so that all devices agree on it.
SPEC = """
checkpoint: .
model: |
  x = tanh(linear(embedding("embed", 256, 128), "widen", 4672))
  x = stack([block], "layers", x)
  x = gated_experts(normalize(x, 1e-5), "mlp", route(embedding("scores", 256, 3), 2), 3, 128, silu)
  linear(normalize(x, 1e-5), "head", 256)
layers:
  block(x): |
    linear(normalize(linear(normalize(x, 1e-5), "long", 320), 1e-5), "short", 512)
"""
TOKENS = np.random.default_rng(0).integers(256, size=150).tolist()
FORMATS = {
    "bf16": ((), 0.03),
    "int4-g128": (("--quant", "int4-g128", "--activations", "float"), 0.03),
    "int8-g32": (("--quant", "int8-g32", "--activations", "float"), 0.03),
    "mxfp4": (("--quant", "mxfp4", "--activations", "float"), 0.03),
    "fp8-block": (("--quant", "fp8-block", "--activations", "fp8"), 0.06),
    "fp8-channel": (("--quant", "fp8-channel", "--activations", "fp8"), 0.06),
}
IN_CI = {("bf16", "sm_90a"), ("int4-g128", "sm_90a"), ("fp8-block", "sm_90a"), ("int4-g128", "sm_80")}


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    (folder / "config.json").write_text("{}")
    (folder / "spec.yaml").write_text(SPEC)
    return folder / "spec.yaml"


@pytest.mark.exhaustive(when=lambda weights, name: (weights, name) not in IN_CI)
@pytest.mark.parametrize("name", ["sm_90a", "sm_80", "sm_89"])
@pytest.mark.parametrize("weights", FORMATS)
def test_any_batch_has_the_bits_of_one_row(build, spec, card, tmp_path, weights, name):
    flags, tolerance = FORMATS[weights]
    model = build(spec, "--synthetic-weights", *flags, gpus=name, sets=BEST_SET)
    counters = tmp_path / "counters.json"
    device = card(name).with_variables(INGOT_SIM_MULTIPROCESSORS=3, INGOT_SIM_COUNTERS=counters)
    want = model.logits(cpu(), TOKENS)
    assert_conforms(model.logits(device, TOKENS), want, tolerance)

    alone = model.logits(device, TOKENS[:4], "--prefill", 0)
    assert_conforms(alone, want[:4], tolerance)
    for rows in 3, 4, 5, 17, 64:
        together = model.logits(device, TOKENS[:rows])
        assert_same_bits(together[:4], alone[:rows])
        assert_conforms(together, want[:rows], tolerance)
    (batched,) = (
        kernel for key, kernel in json.loads(counters.read_text())["kernels"].items() if key.endswith("_long")
    )
    assert batched["atomics"] == 10 * (4 if weights == "bf16" else 8)  # one for each panel and split
    assert batched["blocks"] <= 2 * 3
