"""An answer is the same whatever else runs, and whatever is reused."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from model_tools import write_other_adapter
from serve_tools import cached, exact, tokens, user

# Whole attention, a window, a recurrent state, and compressed attention with a state of its own. Then blocks with
# n-grams, shared caches, and short convolutions.
CASES = ["llama", "mistral", "bamba", "deepseek-v4"]
CASES += [pytest.param(case, marks=pytest.mark.exhaustive) for case in ("qwen4-exp", "gemma4-per-layer", "lfm2")]
PLAIN = ["--speculate", "off"]  # for a test that counts steps, which otherwise depend on timing
ALONE = ["--batch", 1, "--prefix-memory", 0, *PLAIN]


def related_requests(count):
    """Most share a start with others, and part from it anywhere."""
    draw = random.Random(1)
    return [
        dict(
            prompt=tokens(i % 3, draw.choice([0, 63, 64, 130, 200])) + tokens(100 + i, draw.choice([1, 2, 70])),
            max_tokens=draw.choice([1, 70, 125]),
            n=draw.choice([1, 1, 2]),
            **dict(temperature=1, seed=i, logprobs=0),
        )
        for i in range(count)
    ]


def ask_at_once(server, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(lambda fields: server.complete(**fields), requests))


@pytest.mark.parametrize("case", CASES)
def test_answers_survive_a_crowd_and_a_lack_of_pages(serve, tiny, case):
    requests = related_requests(16)
    expected = [exact(answer) for answer in ask_at_once(serve(tiny(case), *ALONE), requests)]
    roomy, tight = serve(tiny(case)), serve(tiny(case), "--cache-tokens", 450)
    # In turn first: a recurrent state is reused only by a request that starts after another has left it.
    assert [exact(roomy.complete(**fields)) for fields in requests] == expected
    assert roomy.metric("cached_tokens_total") > 0
    for server in roomy, tight, roomy:
        assert [exact(answer) for answer in ask_at_once(server, requests)] == expected
    assert roomy.metric("preemptions_total") == 0


def test_answers_share_steps(serve, tiny):
    server = serve(tiny("llama"), *PLAIN)
    server.complete([tokens(i, 10) for i in range(8)], max_tokens=380)
    assert server.metric("steps_total") < server.metric("new_tokens_total") / 2


@pytest.mark.parametrize("speculate", ["off", 3])
def test_an_answer_that_loses_its_pages_is_computed_again(serve, tiny, speculate):
    request = dict(prompt=[tokens(i, 10) for i in range(3)], max_tokens=300, logprobs=0, temperature=1, seed=1)
    tight = serve(tiny("bamba"), "--cache-tokens", 400, "--speculate", speculate)
    assert exact(tight.complete(**request)) == exact(serve(tiny("bamba"), *ALONE).complete(**request))
    assert tight.metric("preemptions_total") >= 2


def test_attention_is_reused_from_any_page_but_a_state_only_where_it_was_kept(serve, tiny):
    start = tokens(0, 100)
    for case, expected in ("llama", [0, 64, 64, 109]), ("bamba", [0, 0, 64, 109]):
        server = serve(tiny(case))
        assert [cached(server.complete(start + tokens(end, 10))) for end in (1, 2, 3, 3)] == expected


def test_a_hybrid_goes_on_from_the_last_turn_though_the_template_rewrites_it(serve, tales):
    server, fresh, messages = serve(tales), serve(tales, *ALONE), user("Tell of the fox and the wolf. " * 10)
    first = server.chat(messages, max_tokens=8)
    messages += [{"role": "assistant", "content": first.choices[0].message.content}, *user("And then?")]
    second, expected = (each.chat(messages, max_tokens=8, logprobs=True) for each in (server, fresh))
    assert second.choices == expected.choices
    assert cached(first) == cached(expected) == 0
    assert first.usage.prompt_tokens - 10 < cached(second) < first.usage.prompt_tokens


def test_snapshots_keep_to_their_budget(serve, tales):
    server = serve(tales, "--prefix-memory", 1)
    for seed in range(8):
        server.complete(tokens(seed, 40), max_tokens=2)
        assert 0 < server.metric("snapshot_bytes") <= 1 << 20
    assert [cached(server.complete(tokens(seed, 40), max_tokens=2)) for seed in (7, 0)] == [39, 0]


def test_adapters_share_a_batch_and_a_slot_but_no_prefix(serve, tales, tmp_path):
    other = ["--adapter", f"other={write_other_adapter(tmp_path / 'other')}"]
    server, alone = serve(tales, *other), serve(tales, *other, *ALONE)
    requests = [dict(prompt=tokens(0, 40), model=name, logprobs=0) for name in (server.name, "bible", "other")]
    expected = [exact(alone.complete(**fields)) for fields in requests]
    assert len({str(answer) for answer in expected}) == 3
    assert [cached(server.complete(**fields)) for fields in requests] == [0, 0, 0]
    assert [exact(answer) for answer in ask_at_once(server, requests * 4)] == expected * 4


def test_a_gpu_forks_pages_and_states_and_recomputes(serve, tiny, card):
    model, start = tiny("bamba", "sm_90a"), tokens(0, 70)
    gpu, reference = serve(model, "--cache-tokens", 400, device=card()), serve(model, *ALONE)
    forced = dict(logit_bias={77: 100}, logprobs=0)  # so that rounding cannot change the tokens

    def check(prompts, max_tokens):
        answer, expected = (server.complete(prompts, max_tokens=max_tokens, **forced) for server in (gpu, reference))
        np.testing.assert_allclose([row for _, row in exact(answer)], [row for _, row in exact(expected)], atol=0.02)
        return cached(answer)

    assert [check([start], 1), check([start + [2, 3], start + [4]], 3)] == [0, 140]
    check([tokens(1, 127), tokens(2, 191)], 4)
