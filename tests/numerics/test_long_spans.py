"""The GPU's attention for long spans, in both of its forms, against numpy."""

import json

import numpy as np
import pytest
from executables import BEST_SET
from layer_reference import SPECS, Reference
from measures import assert_within

TOKENS = np.random.default_rng(0).integers(256, size=1100).tolist()
BOUND = 0.025


@pytest.fixture(scope="module")
def reference():
    return Reference(SPECS / "tiles.yaml", TOKENS)


@pytest.fixture(scope="module")
def spec(reference, tmp_path_factory):
    return reference.write_checkpoint(tmp_path_factory.mktemp("tiles"))


def run(model, device, lengths, chunk, folder):
    """Returns the logits of all the sequences, and the counters of the kernels of attention."""
    counted = device.with_variables(INGOT_SIM_COUNTERS=folder / "counters.json")
    logits = model.batch_logits(counted, [TOKENS[:n] for n in lengths], "--chunk", chunk)
    kernels = json.loads((folder / "counters.json").read_text())["kernels"]
    return np.concatenate(logits), [counts for name, counts in kernels.items() if "attend" in name]


@pytest.mark.parametrize("device", ["sm_90a", "sm_80"], indirect=True)
def test_ragged_steps_with_many_tasks_for_a_block(build, spec, reference, device, tmp_path):
    lengths = [300, 8, 9, *[1] * 32, 131, 65]  # a warp looks at 32 spans at a time
    logits, kernels = run(build(spec, gpus=device.name, sets=BEST_SET), device, lengths, 170, tmp_path)
    assert_within(logits, np.concatenate([reference.logits[:n] for n in lengths]), BOUND)
    assert sum(k["warpgroup_instructions"] > 0 for k in kernels) == (3 if device.name == "sm_90a" else 0)


@pytest.mark.parametrize("device", ["sm_90a", "sm_80"], indirect=True)
def test_few_tokens_deep_in_a_context_split_its_keys(build, spec, reference, device, tmp_path):
    lengths, device = [1100, 1050], device.with_variables(INGOT_SIM_MULTIPROCESSORS=16)
    logits, kernels = run(build(spec, gpus=device.name, sets=BEST_SET), device, lengths, 256, tmp_path)
    assert_within(logits, np.concatenate([reference.logits[:n] for n in lengths]), BOUND)
    warps = sum(-(-heads * rows // 16) for heads in (3, 1) for rows in (76, 26))  # of the last step, in long windows
    assert sum(k["atomics"] for k in kernels) == 2 * warps


def test_an_fp8_cache_on_wgmma(build, spec, card, tmp_path):
    """Against the kernel for short spans, which reads the same codes. The CPU would round some the other way."""
    model = build(spec, "--kv-cache", "fp8", gpus="sm_90a", sets=BEST_SET)
    logits, kernels = run(model, card(), [200], 110, tmp_path)
    assert_within(logits, run(model, card(), [200], 8, tmp_path)[0], 0.015)
    assert sum(k["warpgroup_instructions"] > 0 for k in kernels) == 2
