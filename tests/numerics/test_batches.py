"""A sequence's logits do not depend on what shares its steps, or on how it is cut into them."""

import json

import numpy as np
import pytest
from conformance_cases import Case
from executables import INSTRUCTION_SETS, cpu
from measures import assert_conforms, assert_same_bits, assert_within

# Both have attention and a Mamba2 mixer. The first one's sizes fill the tiles and the second one's miss them.
MODELS = ["bamba", "bamba-legacy"]
CONTEXT = 700  # no multiple of a page

LENGTHS = [1, 2, 3, 63, 64, 65, 131, CONTEXT, 1, 17]
SCHEDULES = [
    "",
    "--chunk 1",
    "--chunk 2",
    "--chunk 5",
    "--chunk 67",
    "--prefill 0",
    "--prefill 61 --chunk 23",
    "--batch 1",
    "--batch 2 --chunk 129",
    "--batch 3 --prefill 2",
]


def sequences_of(lengths):
    generator = np.random.default_rng(1)
    return [generator.integers(131, size=length).tolist() for length in lengths]


@pytest.fixture(scope="module", params=MODELS)
def case(request):
    return Case(request.param)


@pytest.fixture(scope="module")
def model(build, case):
    return build(case.checkpoint, "--context", CONTEXT, gpus="sm_90a")


def alone(model, device, sequences):
    return np.concatenate([model.logits(device, tokens, "--threads", 1) for tokens in sequences])


def together(model, device, sequences, flags):
    return np.concatenate(model.batch_logits(device, sequences, *flags.split()))


@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
def test_any_schedule_gives_the_same_bits(model, device):
    sequences = sequences_of(LENGTHS)
    want = alone(model, device, sequences)
    for flags in SCHEDULES:
        assert_same_bits(together(model, device, sequences, f"--threads 1 {flags}"), want)


@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
def test_any_thread_count_gives_the_same_bits(model, device):
    sequences = sequences_of([1, 70, 5, 150])
    want = alone(model, device, sequences)
    for threads in 2, 3, 7, 40:
        assert_same_bits(together(model, device, sequences, f"--threads {threads} --prefill 140"), want)


@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
def test_a_step_full_of_sequences_gives_the_same_bits(model, device):
    sequences = sequences_of([2] * 520)
    want = together(model, device, sequences, "--threads 1 --batch 1")
    assert_same_bits(together(model, device, sequences, "--prefill 0"), want)


@pytest.mark.parametrize("device", [*INSTRUCTION_SETS, "sm_90a"], indirect=True)
@pytest.mark.parametrize("flags", ["", "--prefill 0", "--chunk 2"])
def test_a_reused_slot_starts_from_zero(model, device, flags):
    sequences = sequences_of([70, 1, 20, 2, 1, 9])
    want = np.concatenate([model.logits(device, tokens, *flags.split()) for tokens in sequences])
    assert_same_bits(together(model, device, sequences, f"--batch 1 {flags}"), want)


@pytest.mark.parametrize(
    ("lengths", "flags"),
    [
        pytest.param(range(1, 9), "--prefill 0", id="decoding 8 down to 1"),
        pytest.param([*range(1, 13), *[3] * 8], "--prefill 0", id="decoding 20 down to 1"),
        pytest.param([9, 1, 14, 5], "--chunk 2", id="ragged steps of at most 8 rows"),
        pytest.param([30, 7], "--chunk 7 --prefill 21", id="prefill beside decoding"),
        pytest.param([1, 2, 3, 63, 64, 65, 131, 1, 17], "", id="one ragged prefill"),
        pytest.param([300, 5, 530, 70], "--prefill 290 --batch 3 --chunk 200", id="long contexts"),
        pytest.param([3, 20, 1, 7, 2, 12, 1, 1, 9], "--batch 3 --prefill 4", id="slots change hands"),
    ],
)
def test_simulated_batches_agree_with_the_cpu(case, model, card, lengths, flags):
    sequences = sequences_of(lengths)
    assert_conforms(together(model, card(), sequences, flags), alone(model, cpu(), sequences), case.tolerance)


def test_simulated_decoding_gives_the_same_bits_in_a_batch(model, card, tmp_path):
    sequences, counters = sequences_of(range(1, 9)), tmp_path / "counters.json"
    batched = together(model, card().with_variables(INGOT_SIM_COUNTERS=counters), sequences, "--prefill 0")
    assert_same_bits(batched, together(model, card(), sequences, "--prefill 0 --batch 1"))
    counts = json.loads(counters.read_text())
    assert (counts["graphs"], counts["graph_launches"]) == (4, 4)  # each bucket's first step is launched without one


def test_the_order_of_blocks_and_warps_changes_no_bit(model, card):
    sequences = sequences_of([330, 325, 40])
    first, *others = (
        together(model, card().with_variables(INGOT_SIM_SEED=seed), sequences, "--prefill 322") for seed in range(3)
    )
    for logits in others:
        assert_same_bits(logits, first)


def test_attention_split_to_the_limit_agrees_with_the_cpu(build, card):
    """One split of many counts for little, so this takes f16, whose rounding hides less."""
    model = build(Case("llama-linear-f16").checkpoint, gpus="sm_90a")
    (tokens,) = sequences_of([2048])
    assert_within(model.logits(card(), tokens, "--prefill", 2044), model.logits(cpu(), tokens), 0.004)


@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
def test_pages_behind_a_window_change_hands_unseen(build, device):
    model = build(Case("qwen2-window-yarn").checkpoint, gpus="sm_90a")
    sequences = sequences_of([2000, 199, 1300, 265])
    want = alone(model, device, sequences)
    for flags in "", "--prefill 0", "--chunk 67", "--batch 2 --chunk 511":
        assert_same_bits(together(model, device, sequences, f"--threads 1 {flags}"), want)
