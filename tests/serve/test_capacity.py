"""A GPU's limits follow its free memory. tests/unit/capacity_test.c has the shares at real sizes."""

import json
import re

import pytest
from cli_tools import run
from serve_tools import Server, wait_until

CONTEXT = 400


@pytest.fixture
def model(tiny):
    return tiny("bamba", "sm_90a")


def chosen(log):
    (line,) = re.findall(r"using .* MB free: (.*)", log)
    return {re.sub(r"\s*\d+\s*", " ", part).strip(): int(re.search(r"\d+", part)[0]) for part in line.split(", ")}


@pytest.fixture
def smallest(model, card):
    """Returns the smallest card that a command runs on, to within a page."""

    def find(*command):
        def says(size):
            environment = card().with_variables(INGOT_SIM_MEMORY_BYTES=size, INGOT_SIM_ONLY="none").environment
            return run(model.path, "--device", "cuda", *command, env=environment).err

        needed, free = map(float, re.search(r"needs (\S+) MB for one seq.* has (\S+) MB", says(10**6)).groups())
        low = 10**6 + int((needed - free - 0.1) * 1e6)
        high = low + 200_000
        while high - low > 4096:
            middle = (low + high) // 2
            low, high = (middle, high) if "the GPU needs" in says(middle) else (low, middle)
        return card().with_variables(INGOT_SIM_MEMORY_BYTES=high)

    return find


def test_a_large_card_runs_256_sequences_at_once(model, card):
    with Server(model, "--queue", 0, device=card()) as server:
        limits = chosen("".join(server.log))
        assert (limits["a batch of"], limits["steps of tokens"], limits["a context of"]) == (256, 2048, CONTEXT)
        assert limits["a KV cache of tokens"] >= 256 * CONTEXT
        with server.send(prompt=[7, 8], n=128, max_tokens=300), server.send(prompt=[9], n=128, max_tokens=300):
            wait_until(lambda: server.metric("running") == 256)
            assert server.metric("steps_total") < 64  # choices start together


def test_a_small_card_gets_less_and_gives_the_same_answers(model, card):
    answers = []
    for size in 10**9, 16 * 10**6:
        with Server(model, device=card().with_variables(INGOT_SIM_MEMORY_BYTES=size)) as server:
            answers.append(server.text("123", max_tokens=3))
            limits = chosen("".join(server.log))
    assert 1 < limits["a batch of"] < 256 and 128 <= limits["steps of tokens"] < 2048
    assert answers[0] == answers[1]


def test_the_context_shrinks_last(model, smallest):
    gpu = smallest("run", "1" * 256, "--max-tokens", "0")
    gpu = gpu.with_variables(INGOT_SIM_MEMORY_BYTES=int(gpu.environment["INGOT_SIM_MEMORY_BYTES"]) + 4096)
    with Server(model, device=gpu) as server:
        assert chosen("".join(server.log))["a context of"] == 256
        assert server.client.models.list().data[0].max_model_len == 256
        status, error = server.refusal("/v1/completions", {"prompt": [7] * 257})
        assert status == 400 and "256" in error["message"]


def test_run_stops_where_the_memory_ends(model, smallest):
    prompt = "1" * 62
    done = model.call(smallest("run", prompt, "--max-tokens", "1"), "run", prompt, "--ids")
    assert chosen(done.stderr.decode())["a context of"] == 64
    assert 1 < len(done.stdout.split()) <= 3


@pytest.mark.parametrize(
    "flags", ["--batch 500", "--step-tokens 8192", "--cache-tokens 200000 --batch 500", "--prefix-memory 10"]
)
def test_flags_are_honoured_or_refused_by_name(model, card, flags):
    small = card().with_variables(INGOT_SIM_MEMORY_BYTES=10**7)
    run(model.path, "serve", "--port", "0", *flags.split(), env=small.environment).failed(
        *re.findall(r"--\S+ \d+", flags)
    )
    name, value = flags.split()[:2]
    with Server(model, *flags.split(), device=card()) as server:
        assert (256 if name == "--prefix-memory" else int(value)) in chosen("".join(server.log)).values()


@pytest.mark.parametrize(
    "case", ["bamba", *(pytest.param(case, marks=pytest.mark.exhaustive) for case in ("qwen3-moe", "deepseek-v4"))]
)
def test_a_step_takes_more_than_2048_tokens_with_the_same_results(tiny, card, case):
    model = tiny(case, "sm_90a")
    prompts, answers = [list(range(first, first + 200)) for first in range(11)], []
    for budget, steps in (8192, 1), (300, 8):  # the second lies within a bucket
        with Server(model, "--step-tokens", budget, "--prefix-memory", 0, device=card()) as server:
            answers.append(
                [c.logprobs.token_logprobs[0] for c in server.complete(prompts, max_tokens=1, logprobs=0).choices]
            )
            assert server.metric("steps_total") == steps
    assert answers[0] == pytest.approx(answers[1], abs=0.02)


def test_a_budget_that_nobody_asked_for_shrinks_to_fit(model, card):
    gpu = card().with_variables(INGOT_SIM_ONLY="none", INGOT_SIM_MEMORY_BYTES=10**7)
    bench = ["bench", "--json", "--batch", "8", "--prompt-tokens", "400", "--new-tokens", "0", "--device", "cuda"]
    assert json.loads(run(model.path, *bench, env=gpu.environment).succeeded().out)["batch"] == 8
    run(model.path, *bench, "--step-tokens", "2048", env=gpu.environment).failed("the GPU needs")
