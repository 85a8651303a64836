"""A GPU starts a step before the host has seen the last one's tokens. The CPU does not, and is the reference."""

import json

import numpy as np
import pytest
from serve_tools import Server, cached, exact, wait_until

PLAIN = "--speculate", "off"  # a step that may have drafts waits for the last, and their lengths follow the clock


def letters(server, text):
    return [server.post("/tokenize", prompt=letter)["tokens"][0] for letter in text]


def alphabet(server):
    """Fields that give `abcdefgh` whatever the rounding, provided that each draw's penalty counts the last token."""
    biases = dict(zip(letters(server, "abcdefgh"), range(100, 4, -12), strict=True))
    return dict(logit_bias=biases, logprobs=0, repetition_penalty=100)


def assert_agree(gpu, cpu, prompt, **fields):
    answer, expected = (server.complete(prompt, extra_body=fields) for server in (gpu, cpu))
    assert answer.usage == expected.usage
    for got, want in zip(answer.choices, expected.choices, strict=True):
        assert (got.text, got.finish_reason) == (want.text, want.finish_reason)
        np.testing.assert_allclose(got.logprobs.token_logprobs, want.logprobs.token_logprobs, atol=0.02)
    return answer


@pytest.mark.parametrize("case", ["bamba", "mistral"])  # a recurrent state, and a window
def test_the_token_after_the_end_leaves_no_trace(serve, tiny, card, case):
    model = tiny(case, "sm_90a")
    gpu, cpu = serve(model, *PLAIN, device=card()), serve(model, *PLAIN)
    fields, answer = alphabet(cpu), letters(cpu, "abcd")
    endings = {
        "0" * 60: dict(stop_token_ids=letters(cpu, "e")),  # the token too many begins a page
        "123": dict(stop_token_ids=letters(cpu, "e")),
        "234": dict(stop_token_ids=letters(cpu, "eijklmnopqrstuvwxyz")),
        "345": dict(stop="e"),
        "456": dict(structured_outputs={"regex": "[a-h]{5}"}),
        "567": dict(max_tokens=5),
    }
    for digits, ending in endings.items():
        prompt = letters(cpu, digits)
        assert assert_agree(gpu, cpu, prompt, **fields, **ending).usage.completion_tokens == 5
        later = assert_agree(gpu, cpu, prompt + answer + letters(cpu, "9"), max_tokens=2, **fields)
        assert cached(later) == len(prompt) + 4
    assert gpu.metric("steps_total") == cpu.metric("steps_total")


@pytest.mark.parametrize("case", ["bamba", pytest.param("deepseek-v4", marks=pytest.mark.exhaustive)])
def test_a_state_that_took_back_an_end_token_keeps_every_bit(serve, tiny, card, case):
    """The prompts are short spans, whose bits do not depend on how they are cut."""
    keeping, fresh = (serve(tiny(case, "sm_90a"), "--prefix-memory", mib, *PLAIN, device=card()) for mib in (64, 0))
    fields = alphabet(fresh)
    endings = {
        "1": dict(stop_token_ids=letters(fresh, "e")),
        "2": dict(stop="e"),
        "3": dict(structured_outputs={"regex": "[a-h]{5}"}),
    }
    for digit, ending in endings.items():
        keeping.complete(letters(fresh, digit), extra_body=fields | ending)
        later, expected = (
            each.complete(letters(fresh, f"{digit}abcd9"), max_tokens=4, extra_body=fields) for each in (keeping, fresh)
        )
        assert cached(later) == 5 and exact(later) == exact(expected)


def test_answers_that_end_at_different_steps_share_a_batch(serve, tiny, card):
    model = tiny("bamba", "sm_90a")
    gpu, cpu = serve(model, "--batch", 3, *PLAIN, device=card()), serve(model, "--batch", 3)
    prompts = [letters(cpu, text) for text in ("1", "2ab", "3abcd", "4a", "5abcde")]
    answer = assert_agree(gpu, cpu, prompts, stop_token_ids=letters(cpu, "f"), **alphabet(cpu))
    assert [choice.text for choice in answer.choices] == ["abcde", "cde", "e", "bcde", ""]


def test_pages_are_taken_only_from_an_answer_with_no_step_in_flight(serve, tiny, card):
    model = tiny("bamba", "sm_90a")
    gpu, cpu = serve(model, "--cache-tokens", 400, "--prefix-memory", 0, *PLAIN, device=card()), serve(model)
    one, two = letters(cpu, "12")
    assert_agree(gpu, cpu, [[one] * 127, [two] * 191], max_tokens=70, logit_bias={one: 100}, logprobs=0)
    assert gpu.metric("preemptions_total") > 0


def test_a_cancelled_answer_is_kept_with_its_step_in_flight(serve, tiny, card):
    model = tiny("bamba", "sm_90a")
    gpu, cpu = serve(model, *PLAIN, device=card()), serve(model)
    one, a = letters(cpu, "1a")
    with gpu.complete([one], max_tokens=60, logit_bias={a: 100}, stream=True) as stream:
        next(stream), next(stream)
    wait_until(lambda: gpu.metric("snapshots") == 1)
    answer, expected = (
        server.complete([one] + [a] * 60, max_tokens=1, logit_bias={a: 100}, logprobs=0) for server in (gpu, cpu)
    )
    assert cached(answer) > 1
    assert answer.choices[0].logprobs.token_logprobs == pytest.approx(
        expected.choices[0].logprobs.token_logprobs, abs=0.02
    )


@pytest.fixture
def counted(card, tmp_path):
    """Calls a function with a card, and returns the simulator's counters."""

    def count(work):
        work(card().with_variables(INGOT_SIM_COUNTERS=tmp_path / "counters.json"))
        return json.loads((tmp_path / "counters.json").read_text())

    return count


def test_each_step_is_queued_before_the_wait_and_copies_nothing(tiny, counted):
    model = tiny("bamba", "sm_90a")
    few, more = (counted(lambda gpu, n=n: model.call(gpu, "run", "--max-tokens", n, *PLAIN, "12")) for n in (3, 6))
    assert (few["overlapped_waits"], more["overlapped_waits"]) == (2, 5)
    assert more["graph_launches"] - few["graph_launches"] == 3
    assert more["host_copies"] == few["host_copies"]


def test_a_server_that_keeps_states_runs_ahead_under_a_stop_string_too(tiny, counted):
    answers = []

    def ask(gpu, **fields):
        with Server(tiny("bamba", "sm_90a"), *PLAIN, device=gpu) as server:
            answers.append(server.text(["1", "23"], max_tokens=12, temperature=1, seed=1, **fields))

    assert counted(ask)["overlapped_waits"] >= 11
    assert counted(lambda gpu: ask(gpu, stop="never"))["overlapped_waits"] >= 11
    assert answers[0] == answers[1]


def test_penalties_and_masks_do_not_hold_a_step_back(tiny, counted):
    def ask(gpu):
        with Server(tiny("bamba", "sm_90a"), *PLAIN, device=gpu) as server:
            fields = dict(structured_outputs={"regex": "[b-h]{5}"}, stop="never", **alphabet(server))
            assert server.text("1", extra_body=fields) == "bcdef"

    assert counted(ask)["overlapped_waits"] == 5


def test_mixed_steps_have_graphs(tiny, counted):
    model, flags = tiny("bamba", "sm_90a"), ["--batch", 2, "--piece", 9, "--prompt-tokens", 0, "--new-tokens", 3]
    counters = counted(lambda gpu: model.call(gpu, "bench", *flags))
    # Of two steps to warm up and three to time, only the first launches its kernels itself.
    assert (counters["graphs"], counters["graph_launches"], counters["overlapped_waits"]) == (2, 2 * 4, 1 + 2)
