"""The ways of sharing out a product that only large matrices take."""

import json

import numpy as np
import pytest
from executables import INSTRUCTION_SETS
from layer_reference import SPECS, Reference
from measures import assert_conforms, assert_same_bits, assert_within

TOKENS = np.random.default_rng(0).integers(256, size=134).tolist()


@pytest.fixture(scope="module")
def reference():
    return Reference(SPECS / "wide.yaml", TOKENS)


@pytest.fixture(scope="module")
def wide(build, reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wide")
    return build(reference.write_checkpoint(folder), "--precise", gpus="sm_90a")


@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
def test_on_the_cpu(wide, reference, device):
    assert_within(wide.logits(device, TOKENS, "--prefill", 131, "--threads", 3), reference.logits, 1e-4)


def test_prefill_and_decoding_in_the_simulator(wide, reference, card):
    assert_conforms(wide.logits(card(), TOKENS, "--prefill", 131), reference.logits)


def test_each_byte_of_the_matrices_goes_to_the_card_once(wide, card, tmp_path):
    device = card().with_variables(INGOT_SIM_COUNTERS=tmp_path / "counters.json", INGOT_SIM_ONLY="none")
    done = wide.call(device, "bench", "--json", "--prompt-tokens", 0, "--new-tokens", 0, "--threads", 3)
    report, counters = json.loads(done.stdout), json.loads((tmp_path / "counters.json").read_text())
    assert 0 < report["upload_seconds"] < report["load_seconds"]
    assert report["upload_bytes"] > 3 * 24 << 20  # several rounds, which cut panels
    assert 1 <= counters["bytes_from_host"] / report["upload_bytes"] < 1.005  # the vectors go too


def test_split_sums_of_ragged_steps_do_not_depend_on_the_order_of_blocks(wide, reference, card, tmp_path):
    lengths, counters = [5, 1, 4, 2, 3], tmp_path / "counters.json"
    first, second = (
        np.concatenate(wide.batch_logits(device, [TOKENS[:n] for n in lengths], "--chunk", 2, "--batch", 4))
        for device in (card().with_variables(INGOT_SIM_SEED=seed, INGOT_SIM_COUNTERS=counters) for seed in (1, 2))
    )
    assert_conforms(first, np.concatenate([reference.logits[:n] for n in lengths]))
    assert_same_bits(second, first)

    kernels = json.loads(counters.read_text())["kernels"]
    assert any(counts["atomics"] for name, counts in kernels.items() if name.endswith("square"))
