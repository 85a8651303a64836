"""Drafts change no answer, whatever a request asks for and whatever else the scheduler has to do meanwhile."""

from random import Random

import pytest
from executables import cpu
from speculation_tools import END, LONGEST_DRAFT, PAGE, SEEDS, TOKENS, Trial, random_tokens

pytestmark = pytest.mark.parametrize("seed", SEEDS)

HYBRID = "lora-bamba"  # pages, a convolution, a scan and two adapters
ADAPTERS = [None, "attention", "everything"]
LETTERS = [TOKENS.index(letter) for letter in "abcde"]

SCHEMA = dict(
    type="object",
    properties=dict(
        name=dict(type="string", minLength=3, maxLength=8),
        colour=dict(enum=["red", "green", "greenish blue"]),
        flags=dict(type="array", items=dict(type="boolean"), minItems=1, maxItems=3),
    ),
    required=["name", "colour", "flags"],
    additionalProperties=False,
)
TOOLS = [dict(type="function", function=dict(name=name, strict=True, parameters=SCHEMA)) for name in ("paint", "pause")]


@pytest.fixture
def hybrid(driven):
    return driven(HYBRID, sanitized=True)


@pytest.fixture
def random(request):
    return Random(request.node.name)


def favouring(tokens, bias=7):
    return {str(token): bias for token in tokens}


def plain_request(random, most_tokens=50, longest_prompt=PAGE + 10):
    """Each has a scope of its own, so what it reuses does not depend on the others."""
    body = dict(
        model=random.choice(ADAPTERS),
        prompt=random_tokens(random, random.randint(1, longest_prompt)),
        max_tokens=random.randint(most_tokens // 2, most_tokens),
        seed=random.getrandbits(32),
        temperature=1,
        logprobs=2,
        cache_salt=str(random.getrandbits(32)),
    )
    return dict(body=body, delay=random.randrange(6))


def with_fields(request, **fields):
    return request | dict(body=request["body"] | fields)


def repetitive(request):
    """Its few tokens come again within a draft."""
    return with_fields(request, logit_bias=favouring(LETTERS))


def as_chat(request, **fields):
    body = {key: value for key, value in request["body"].items() if key != "prompt"}
    body |= dict(messages=[dict(role="user", content="Go")], logprobs=True, top_logprobs=2)
    return request | dict(body=body | dict(max_tokens=4 * body["max_tokens"]) | fields)


def thinking(request):
    markers = [TOKENS.index(marker) for marker in ("<think>", "</think>", "<tool_call>")]
    return as_chat(request, logit_bias=favouring(markers, 3) | favouring([END], -100))


def ending(request):
    return with_fields(request, logit_bias=favouring([END], 3))


def body_fields(**fields):
    return lambda request, random: with_fields(request, **{key: random.choice(fields[key]) for key in fields})


def sequence_biases(request, random):
    return request | dict(sequence_bias=[[random.choices(LETTERS, k=length), 4] for length in (1, 2, 2, 2, 3, 3)])


# What makes a plain request one that the setting matters to, and what adds the setting.
SETTINGS = {
    "seed": (dict, body_fields(seed=range(1000))),
    "temperature": (dict, body_fields(temperature=[0, 0.3, 2])),
    "top_k": (dict, body_fields(top_k=[2, 5, 20])),
    "top_p": (dict, body_fields(top_p=[0.2, 0.6])),
    "min_p": (dict, body_fields(min_p=[0.2, 0.5])),
    "presence_penalty": (repetitive, body_fields(presence_penalty=[-2, 2])),
    "frequency_penalty": (repetitive, body_fields(frequency_penalty=[-0.5, 0.5, 2])),
    "repetition_penalty": (repetitive, body_fields(repetition_penalty=[0.5, 1.5, 4])),
    "logit_bias": (dict, lambda request, random: repetitive(request)),
    "sequence_bias": (repetitive, sequence_biases),
    "banned_ngrams": (repetitive, lambda request, random: request | dict(no_repeat_ngram_size=random.randint(1, 3))),
    "min_tokens": (
        lambda request: with_fields(request, logit_bias=favouring([END], 100)),
        lambda request, random: with_fields(request, min_tokens=random.randint(2, request["body"]["max_tokens"])),
    ),
    "end_token": (lambda request: with_fields(ending(request), ignore_eos=True), body_fields(ignore_eos=[False])),
    "stop_tokens": (dict, lambda request, random: with_fields(request, stop_token_ids=random_tokens(random, 15))),
    "stop_strings": (repetitive, body_fields(stop=[["ab", "dcd"], ["cc", "ea"], ["bd", "ae"]], min_tokens=[0, 5])),
    "max_tokens": (dict, body_fields(max_tokens=range(1, 2 * LONGEST_DRAFT))),
    "no_logprobs": (dict, body_fields(logprobs=[None])),
    "adapters": (lambda request: with_fields(request, model=None), body_fields(model=ADAPTERS)),
    "several_answers": (dict, body_fields(n=[2, 3])),
    "scored_prompt": (dict, body_fields(prompt_logprobs=[0, 2])),
    "regex": (dict, body_fields(guided_regex=["[a-c]{4,9}-the end-[0-9]+", "(ab|é|true)+ x"])),
    "schema": (as_chat, body_fields(response_format=[dict(type="json_schema", json_schema=dict(schema=SCHEMA))])),
    "schema_after_reasoning": (thinking, body_fields(tools=[TOOLS], guided_json=[SCHEMA])),
    "optional_call": (thinking, body_fields(tools=[TOOLS])),
    "required_call": (as_chat, body_fields(tools=[TOOLS], tool_choice=["required"], parallel_tool_calls=[False, True])),
}
ENDINGS = ["end_token", "stop_tokens", "stop_strings"]


def request_with(setting, random, **sizes):
    prepare, add = SETTINGS[setting]
    return add(prepare(plain_request(random, **sizes)), random)


def mixed_requests(random, count, **sizes):
    return [request_with(setting, random, **sizes) for setting in random.choices(list(SETTINGS), k=count)]


@pytest.mark.parametrize("setting", SETTINGS)
def test_setting(hybrid, setting, random, seed):
    prepare, add = SETTINGS[setting]
    without = [prepare(plain_request(random)) for _ in range(8)]
    trial = Trial(hybrid, cpu(), [add(request, random) for request in without], random)
    otherwise = hybrid.drive(cpu(), without).answers
    assert trial.plain.answers != otherwise
    if setting in ENDINGS:  # the drafts go on as if there were no end
        assert any(answer.finish == "stop" for (answer,) in trial.plain.answers)
        trial.longer = otherwise
    trial.all()


def test_a_refused_token_is_drawn_again_within_a_draft(hybrid, random, seed):
    """Where a greedy draw is not among the likeliest two, one of those was refused. The wrong guess is the first."""
    fields = dict(temperature=0, logit_bias=favouring([TOKENS.index("<think>")], -100))
    requests = [with_fields(request_with("required_call", random), **fields) for _ in range(6)]
    trial = Trial(hybrid, cpu(), requests, random)
    for (answer,) in trial.plain.answers:
        assert {event["call"] for event in answer.events if "call" in event} & {"paint", "pause"}
        assert sum(event["logprobs"]["rank"] > 2 for event in answer.events if "token" in event) > 10
    trial.all()


def test_all_settings_in_a_pipeline(driven, random, seed):
    model = driven("qwen3.5", "--parallel", "pipeline=2", sanitized=True)
    Trial(model, cpu(), without_adapters(mixed_requests(random, 40)), random).all()


def test_all_settings_in_one_batch(hybrid, random, seed):
    """There are more than can have a whole draft in one step."""
    Trial(hybrid, cpu(), mixed_requests(random, 60), random, dict(batch=20, snapshots=256)).all()


@pytest.mark.parametrize("context", [2 * PAGE - 1, 2 * PAGE, 2 * PAGE + 3])
def test_the_end_of_the_context(hybrid, context, random, seed):
    prompts = [random_tokens(random, context - left) for left in range(2 * LONGEST_DRAFT + 2)]
    requests = [with_fields(plain_request(random), prompt=prompt, max_tokens=-1, ignore_eos=True) for prompt in prompts]
    trial = Trial(hybrid, cpu(), requests, random, dict(context=context, batch=2))
    assert [answer.new_tokens for (answer,) in trial.plain.answers] == [context + 1 - len(prompt) for prompt in prompts]
    trial.all()


@pytest.mark.parametrize("step_tokens", [4, 7, 13])
def test_a_small_step(hybrid, step_tokens, random, seed):
    requests = mixed_requests(random, 12, longest_prompt=20)
    Trial(hybrid, cpu(), requests, random, dict(batch=4, step_tokens=step_tokens)).all()


@pytest.fixture(params=["hybrid", "window", "pipeline"])
def any_model(request, driven):
    """A pipeline has other generations' steps in flight while it checks a draft."""
    words = dict(hybrid=[HYBRID], window=["gemma2"], pipeline=["qwen3.5", "--parallel", "pipeline=2"])
    return driven(*words[request.param], sanitized=True)


def without_adapters(requests):
    return [with_fields(request, model=None) for request in requests]


@pytest.mark.parametrize("snapshots", [0, 8])
def test_few_pages(any_model, snapshots, random, seed):
    """Answers grow until the youngest lose their pages."""
    long = [with_fields(plain_request(random, longest_prompt=40), max_tokens=130, ignore_eos=True) for _ in range(6)]
    requests = without_adapters(long + mixed_requests(random, 12, longest_prompt=40))
    limits = dict(context=3 * PAGE, cache_tokens=4 * PAGE, snapshots=snapshots)
    trial = Trial(any_model, cpu(), requests, random, limits, same_reuse=False)
    trial.all()
    assert trial.partly_right().preemptions > 0


def test_answers_that_yield_their_place_to_another_client(hybrid, random, seed):
    first = [with_fields(request, max_tokens=150) for request in mixed_requests(random, 8)]
    others = [request | dict(client=1 + i % 2, delay=20 + 9 * i) for i, request in enumerate(mixed_requests(random, 8))]
    trial = Trial(hybrid, cpu(), first + others, random, dict(batch=4), same_reuse=False)
    trial.all()
    assert trial.partly_right().yields > 0


def check_cancellations(model, device, random, patiences, max_tokens, **limits):
    """Some answers have a draft in flight. A later request goes on from what each has left, and further."""
    first = without_adapters(plain_request(random, longest_prompt=4) for _ in patiences)
    first = [with_fields(request, max_tokens=max_tokens, ignore_eos=True) | dict(delay=0) for request in first]
    later = []
    for number, (answer,) in enumerate(model.drive(device, first, **limits).answers):
        prompt = first[number]["body"]["prompt"] + answer.tokens
        later.append(with_fields(first[number], prompt=prompt, max_tokens=4) | dict(after=number, delay=30))
        first[number]["patience"] = patiences[number]
    trial = Trial(model, device, first + later, random, limits, same_reuse=False)
    trial.automatic()
    answers = [answer for (answer,) in trial.partly_right().answers]
    for request, cancelled, continued in zip(first, answers, answers[len(first) :], strict=False):
        assert cancelled.finish == "cancelled"
        assert continued.cached_tokens >= len(request["body"]["prompt"]) + cancelled.new_tokens - 1
    assert sum(answer.decoding["accepted"] for answer in answers[: len(first)]) > 0


def test_cancelled_answers(any_model, random, seed):
    check_cancellations(any_model, cpu(), random, range(14, 22), max_tokens=150)


def test_cancelled_answers_in_the_simulator(driven, card, random, seed):
    """In steps so small, a prompt's bits do not depend on how much of it is reused."""
    check_cancellations(
        driven(HYBRID, target="sm_90a"), card(), random, [11, 14], max_tokens=36, batch=2, step_tokens=8
    )


def test_the_built_in_drafters_alone(hybrid, random, seed):
    requests = mixed_requests(random, 20) + [request_with(name, random) for name in ["logit_bias", "schema"] * 3]
    counts = Trial(hybrid, cpu(), requests, random).speculate(LONGEST_DRAFT, wrong=0, missing=1).decoding
    assert 0 < counts["accepted"] < counts["drafted"]


def test_all_settings_in_the_simulator(driven, card, random, seed):
    """A GPU has its own copy of biases and penalties. The prompts are short spans, for the promise of the same bits."""
    requests = [request_with(setting, random, most_tokens=10, longest_prompt=8) for setting in SETTINGS]
    trial = Trial(driven(HYBRID, target="sm_90a"), card(), requests, random, dict(batch=12, step_tokens=64))
    trial.partly_right()
    trial.automatic()
