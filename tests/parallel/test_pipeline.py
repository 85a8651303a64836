"""A pipeline has several steps in flight, and on the CPU gives the bits of the undivided model."""

import functools
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cli_tools import CASES, ROOT
from executables import BEST_SET, Device, Executable, cpu
from measures import assert_same_bits
from model_tools import write_tiny
from serve_tools import Server, cached, exact, tokens, user, wait_until

sys.path.append(str(ROOT / "examples/library"))

from similarity import Feed, Floats, Library, Tokens

exhaustive = functools.partial(pytest.param, marks=pytest.mark.exhaustive)
PLAIN = "--speculate", "off"  # for a reference, and for a count of steps, which otherwise depends on timing
ALONE = "--batch", 1, "--prefix-memory", 0, *PLAIN
HYBRIDS = [("bamba", 2), exhaustive("bamba", 3)]
CALL_TEMPLATE = "{# <tool_call> <function= <parameter= #}{{ tools | length }}{{ messages[-1].content }}"


@pytest.fixture(scope="module")
def tiny(build, tmp_path_factory):
    spec = functools.cache(lambda case: write_tiny(case)(tmp_path_factory.mktemp(case)))

    def built(case, stages, gpus=None):
        flags = ["--parallel", f"pipeline={stages}"] * (stages > 1)
        return Executable(build(spec(case), "--synthetic-weights", *flags, sets=BEST_SET, gpus=gpus).path)

    return built


def at_once(calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(lambda call: call(), calls))


def crowd(server):
    """Requests that share starts, and end in every way. One has its prompt scored."""
    kinds = [
        dict(max_tokens=90, n=3),
        dict(max_tokens=1, echo=True),
        dict(max_tokens=70, stop=["a", "b"], presence_penalty=1),
        dict(max_tokens=30, extra_body=dict(structured_outputs={"json": {"enum": ["north", "south", [1, 2]]}})),
        dict(max_tokens=100, extra_body=dict(repetition_penalty=1.5)),
    ]
    prompts = [tokens(i % 2, (0, 63, 130, 200)[i % 4]) + tokens(100 + i, (1, 70, 2)[i % 3]) for i in range(10)]
    return [
        functools.partial(server.complete, prompt, temperature=1, seed=i, logprobs=0, **kinds[i % len(kinds)])
        for i, prompt in enumerate(prompts)
    ]


@pytest.mark.parametrize(("case", "stages"), [("llama", 2), *HYBRIDS, exhaustive("mistral", 2)])
def test_a_crowd_gets_the_answers_of_the_undivided_model(tiny, case, stages):
    with Server(tiny(case, 1), *ALONE) as alone:
        expected = [exact(call()) for call in crowd(alone)]
    with Server(tiny(case, stages)) as roomy:
        for _ in range(2):
            assert list(map(exact, at_once(crowd(roomy)))) == expected
        assert roomy.metric("cached_tokens_total") > 0
        assert roomy.metric("steps_in_flight_total") > roomy.metric("steps_total")
    with Server(tiny(case, stages), "--cache-tokens", 450, "--batch", 3) as tight:
        assert list(map(exact, at_once(crowd(tight)))) == expected


@pytest.mark.parametrize(("case", "stages"), HYBRIDS)
def test_an_answer_that_loses_its_pages_is_computed_again(tiny, case, stages):
    request = dict(prompt=[tokens(i, 10) for i in range(3)], max_tokens=200, logprobs=0, temperature=1, seed=1)
    with Server(tiny(case, stages), "--cache-tokens", 400) as tight, Server(tiny(case, 1), *ALONE) as alone:
        assert exact(tight.complete(**request)) == exact(alone.complete(**request))
        assert tight.metric("preemptions_total") > 0


@pytest.mark.parametrize(("case", "stages"), HYBRIDS)
def test_every_stage_has_a_step(tiny, case, stages):
    def count(prompt, max_tokens):
        names = "steps_total", "steps_in_flight_total"
        before = list(map(server.metric, names))
        server.complete(prompt, max_tokens=max_tokens)
        return [server.metric(name) - earlier for name, earlier in zip(names, before, strict=True)]

    with Server(tiny(case, stages), "--prefix-memory", 0, *PLAIN) as server:
        assert count([1], 20) == [20, 20]
        assert count(tokens(0, 6 * 64), 1) == [6, sum(min(stages, left) for left in range(1, 7))]
        steps, in_flight = count([[i] for i in range(1, 7)], 300)
        assert steps >= 300 * stages and in_flight > 0.75 * stages * steps


def test_a_refused_token_is_drawn_again_with_later_steps_in_flight(tiny, tmp_path):
    """Random weights never keep to the form of a call."""
    (tmp_path / "template").write_text(CALL_TEMPLATE)
    parameters = {"type": "object", "properties": {"beast": {"enum": ["fox", "wolf"]}}, "required": ["beast"]}
    fields = dict(tools=[{"type": "function", "function": {"name": "feed", "parameters": parameters}}])
    fields |= dict(tool_choice="required", parallel_tool_calls=False, temperature=1, seed=1, n=4, logprobs=True)
    answers = []
    for stages in 1, 2:
        with Server(tiny("bamba", stages), "--chat-template", tmp_path / "template") as server:
            choices = server.chat(user("Once"), **fields).choices
        answers.append([(choice.message.tool_calls[0].function, choice.logprobs) for choice in choices])
    assert answers[0] == answers[1]


@pytest.mark.parametrize(("case", "stages"), HYBRIDS)
def test_a_cancelled_answer_is_kept_and_disturbs_no_other(tiny, case, stages):
    with Server(tiny(case, stages)) as server, Server(tiny(case, 1), *ALONE) as alone:
        (a,) = server.post("/tokenize", prompt="a")["tokens"]
        beside = dict(prompt=[tokens(i, 5) for i in range(3)], max_tokens=300, logprobs=0, temperature=1, seed=1)

        def cancel():
            with server.complete([1], max_tokens=390, logit_bias={a: 100}, stream=True) as stream:
                next(stream), next(stream)

        assert exact(at_once([cancel, lambda: server.complete(**beside)])[1]) == exact(alone.complete(**beside))
        wait_until(lambda: server.metric("running") == 0)
        later, expected = (each.complete([1] + [a] * 395, max_tokens=2, logprobs=0) for each in (server, alone))
        assert cached(later) > 1 and exact(later) == exact(expected)


@pytest.mark.parametrize(("case", "stages"), HYBRIDS)
def test_bench_has_a_step_for_each_stage(tiny, case, stages):
    words = "bench", "--json", "--profile", "--prompt-tokens", 130, "--new-tokens", 4, "--depth", 70
    for batch, more in (1, []), (5, ["--piece", 3, "--repetition-penalty", 2]):
        profile = json.loads(tiny(case, stages).call(cpu(), *words, "--batch", batch, *more).stdout)["profile"]
        launches = {kernel["name"]: kernel["launches"] for kernel in profile["decode"]["kernels"]}
        assert launches["sample"] == 4 * min(batch, stages)


@pytest.mark.exhaustive
def test_the_library_feeds_long_prompts_from_several_threads(build):
    def last_logits(path):
        ingot = Library(str(path))
        model = ingot.open(b"cpu", 1)

        def feed(seed):
            session, ids = ingot.session_open(model, 1, 300), np.random.default_rng(seed).integers(0, 50, 300, "i4")
            logits = np.zeros((seed + 1, ingot.vocabulary(model, None)), "f4")
            wanted = dict(outputs=len(logits), logits=logits.ctypes.data_as(Floats))
            ingot.feed(session, Feed(ingot.sequence_start(session, None), 300, ids.ctypes.data_as(Tokens), **wanted), 1)
            ingot.session_close(session)
            return logits

        results = at_once([functools.partial(feed, seed) for seed in range(4)])
        ingot.close(model)
        return np.concatenate(results)

    source = CASES / "bamba/model", "--library", "--context", 300
    divided, whole = (build(*source, *flags, sets=BEST_SET).path for flags in (("--parallel", "pipeline=3"), ()))
    assert_same_bits(last_logits(divided), last_logits(whole))


@pytest.mark.exhaustive
def test_gpus_fork_and_decode_with_steps_in_flight(tiny, simulator):
    gpus, start = Device("sm_90a", "cuda", simulator(INGOT_SIM_DEVICES="3")), tokens(0, 270)
    forced = dict(logit_bias={77: 100}, logprobs=0, max_tokens=4)  # so that rounding cannot change the tokens
    with Server(tiny("bamba", 3, "sm_90a"), device=gpus) as server, Server(tiny("bamba", 1), *ALONE) as alone:
        for prompts in [start], [start + [i] for i in range(1, 5)]:
            answer, expected = (each.complete(prompts, **forced) for each in (server, alone))
            np.testing.assert_allclose(
                [row for _, row in exact(answer)], [row for _, row in exact(expected)], atol=0.02
            )
        assert cached(answer) > 0
        assert server.metric("steps_in_flight_total") > server.metric("steps_total")


@pytest.mark.exhaustive
@pytest.mark.parametrize(("degrees", "ranks"), [("tensor=2,pipeline=2", 4), ("pipeline=5", 5)])
def test_gpus_reuse_the_prefixes_of_a_hybrid(build, card, tmp_path, degrees, ranks):
    """Of five stages, two have an MLP alone, and so no state."""
    source = write_tiny("nemotron-h-legacy")(tmp_path), "--synthetic-weights", "--parallel", degrees
    divided = Executable(build(*source, gpus="sm_90a", sets=BEST_SET).path)
    start, forced = list(range(1, 71)), dict(logit_bias={77: 100}, logprobs=0, max_tokens=3)
    with Server(divided, *ALONE) as alone:
        for device in card(INGOT_SIM_DEVICES=str(ranks)), cpu():
            with Server(divided, "--batch", 4, device=device) as server:
                for prompts in [start], [start + [i] for i in range(1, 4)]:
                    answer, expected = (each.complete(prompts, **forced) for each in (server, alone))
                    np.testing.assert_allclose(*([row for _, row in exact(x)] for x in (answer, expected)), atol=0.1)
                assert cached(answer) >= 3 * 69
