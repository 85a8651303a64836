"""The conformance cases that have experts, with all their adapters, against transformers' logits."""

import re

import numpy as np
import pytest
from case_tools import SIMULATED, built_in, plain, runs_of, sets_of
from cli_tools import run
from conformance_cases import ROUTED_CASES, Case, three_ways
from executables import BEST_SET, LESSER_SETS, cpu
from measures import assert_conforms, assert_same_bits, assert_within

PAGE_TOKENS = 64


@pytest.mark.exhaustive(when=lambda name, device: device in LESSER_SETS or (name, device) == ("lora-gpt-oss", "sm_90a"))
@pytest.mark.parametrize(
    ("name", "device"),
    [*[(name, device) for name in ROUTED_CASES for device in sets_of(name)], *SIMULATED.items()],
    indirect=["device"],
)
def test_default_build(build, name, device):
    for adapter, case in runs_of(name):
        for logits in three_ways(plain(build, name), device, case, "--adapter", adapter):
            assert_conforms(logits, case.logits, case.tolerance, case.reach)


@pytest.mark.parametrize("name", ROUTED_CASES)
def test_a_wrong_row_at_the_edge_of_a_page_is_noticed(name):
    """Of the last token of a page and the first of the next, each in turn gets the logits of the token before it."""
    for _, case in runs_of(name):
        edge = (len(case.tokens) - 1) // PAGE_TOKENS * PAGE_TOKENS - len(case.tokens) + len(case.logits)
        for row in edge - 1, edge:
            logits = case.logits.copy()
            logits[row] = logits[row - 1]
            with pytest.raises(AssertionError, match=f"row {row} of"):
                assert_conforms(logits, case.logits, case.tolerance, case.reach)


@pytest.mark.parametrize("name", ["deepseek-v4-published", pytest.param("lora-experts", marks=pytest.mark.exhaustive)])
def test_precise_build(build, name):
    executable = build(Case(name).checkpoint, "--precise", *built_in(name), sets=BEST_SET)
    for adapter, case in runs_of(name):
        for logits in three_ways(executable, cpu(), case, "--adapter", adapter):
            assert_within(logits, case.logits, 1e-4)


@pytest.mark.exhaustive(when=lambda name: name != "deepseek-v4")
@pytest.mark.parametrize("name", ["deepseek-v4", "qwen4-exp", "glm5-next"])
def test_summaries_and_streams_give_the_same_bits_for_any_schedule(build, name):
    executable, generator = plain(build, name), np.random.default_rng(1)
    sequences = [generator.integers(131, size=length).tolist() for length in (203, 1, 70, 3, 17, 530)]
    want = np.concatenate([executable.logits(cpu(), tokens, "--threads", 1) for tokens in sequences])
    schedules = ["--threads 1 --prefill 0", "--threads 1 --batch 1", "--threads 2 --batch 2 --chunk 67"]
    for flags in [*schedules, "--threads 7", "--threads 1 --chunk 5 --batch 3 --prefill 61"]:
        assert_same_bits(np.concatenate(executable.batch_logits(cpu(), sequences, *flags.split())), want)


def test_a_model_too_large_for_the_gpu_is_refused_at_start(build, simulator):
    command = plain(build, "lora-deepseek-v4").path, "bench", "--device", "cuda"
    said = run(*command, env=simulator(INGOT_SIM_MEMORY_BYTES="200000")).failed().err
    assert re.search(r"needs 1\.\d MB for the weights, but has 0\.2 MB free", said), said  # half is staging
