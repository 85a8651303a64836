"""Tails and shared launches, whose work falls to whichever block is last."""

import numpy as np
import pytest
from cuda_shapes import gemvs
from executables import INSTRUCTION_SETS
from layer_reference import SPECS, Reference
from measures import assert_conforms, assert_same_bits, assert_within

TOKENS = np.random.default_rng(0).integers(256, size=11).tolist()


@pytest.fixture(scope="module")
def reference():
    return Reference(SPECS / "tails.yaml", TOKENS)


@pytest.fixture(scope="module")
def tails(build, reference, tmp_path_factory):
    return build(reference.write_checkpoint(tmp_path_factory.mktemp("tails")), "--precise", gpus="sm_90a")


@pytest.mark.parametrize("device", [INSTRUCTION_SETS[-1]], indirect=True)
def test_on_the_cpu(tails, reference, device):
    assert_within(tails.logits(device, TOKENS, "--prefill", 9, "--threads", 3), reference.logits, 1e-4)


def test_in_any_order_of_blocks(tails, reference, card):
    source = (tails.emitted / "cuda_kernels.cu").read_text()
    for name, value in ("part_rows", 96), ("team_threads", 32), ("team_threads", 256):
        assert f"{name} = {value};" in source
    wide, *others = gemvs(tails)
    assert wide.constants["task_panels"] == 4
    assert len([shape for shape in others if shape.shares_launch and shape.splits > 1]) == 2

    first, second = (tails.logits(card().with_variables(INGOT_SIM_SEED=seed), TOKENS, "--chunk", 4) for seed in (1, 2))
    assert_conforms(first, reference.logits)
    assert_same_bits(second, first)
