"""Biases, penalties, masks, draws and log-probabilities on both back ends, against numpy.

The model's logits are one of a few rows of its head, exactly. Its vocabulary takes a GPU several blocks, and ends
within a chunk. Token 1234 is the text "1234;".
"""

import json
from concurrent.futures import ThreadPoolExecutor

import draw_reference
import numpy as np
import pytest
from byte_tokenizer import write_tokenizer
from executables import cpu
from model_tools import write_spec
from safetensors.numpy import save_file
from serve_tools import CHAT, COMPLETE, Server, user, wait_until

VOCABULARY, BYTES, END, OVERFLOW, WIDTH = 10_003, 256, 300, 301, 32
TOKENS = np.arange(VOCABULARY)
PEAKED, FLAT, TIED, EQUAL = range(4)  # the row that follows a token is the token modulo their count


def make_rows():
    random = np.random.default_rng(0)
    rows = [
        9 - 1.3 * np.log(random.permutation(VOCABULARY) + 2),
        random.normal(0, 0.4, VOCABULARY),
        np.round(random.normal(-2, 1.5, VOCABULARY)),
        np.ones(VOCABULARY),  # more ties than a GPU lists
    ]
    rows = np.array(rows, np.float16)
    rows[:, :BYTES] = rows[:, END] = rows[:, OVERFLOW] = -1000
    rows[PEAKED, -1] = 9
    return rows


ROWS = make_rows()


def logits_after(token):
    return ROWS[token % len(ROWS)].astype(np.float32)


def write_model(folder):
    head = np.zeros((VOCABULARY, WIDTH), np.float16)
    head[:, : len(ROWS)] = ROWS.T
    table = np.eye(WIDTH, dtype=np.float16)[TOKENS % len(ROWS)]
    table[OVERFLOW, 0] = -1  # which has no root
    save_file({"table.weight": table, "head.weight": head}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"eos_token_id": END}))
    write_tokenizer(folder, BYTES)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"] |= {f"{token};": token for token in range(BYTES, VOCABULARY)}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    model = f'linear(sqrt(embedding("table", {VOCABULARY}, {WIDTH})), "head", {VOCABULARY})'
    return write_spec(folder, f"checkpoint: .\ncontext: 2048\nmodel: {model}")


@pytest.fixture(scope="module")
def model(build):
    return build(write_model, gpus="sm_90a")


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def server(request, model):
    device = cpu() if request.param == "cpu" else request.getfixturevalue("card")()
    with Server(model, "--batch", 8, device=device) as started:
        yield started


def tokens_of(text):
    return [int(word) for word in text.split(";")[:-1]]


def generate(server, prompts, max_tokens, **settings):
    choices = server.post(COMPLETE, prompt=prompts, max_tokens=max_tokens, **settings)["choices"]
    return [tokens_of(choice["text"]) for choice in choices]


def expect(prompt, max_tokens, allowed=True, min_tokens=0, stop_token_ids=(), **settings):
    answer, ends = [], [END, *stop_token_ids]
    while len(answer) < max_tokens:
        logits = draw_reference.adjust(logits_after([*prompt, *answer][-1]), prompt, answer, **settings)
        if len(answer) < min_tokens:
            logits[ends] = -np.inf
        token = draw_reference.draw(np.where(allowed, logits, -np.inf), len(prompt) + len(answer) - 1, **settings)
        if token in ends:
            break
        answer.append(token)
    return answer


PROMPTS = [[400 + row] * (1 + row) for row in range(len(ROWS))]
SAMPLINGS = [
    dict(temperature=0),
    dict(temperature=1.3),
    dict(temperature=2, top_k=3),
    dict(temperature=0.9, top_k=3000),
    dict(temperature=0.7, top_p=0.6),
    dict(temperature=1.5, top_p=0.01),
    dict(temperature=1, top_k=40, top_p=0.5),
    dict(temperature=2, top_k=9000, top_p=0.3),
    dict(temperature=1.1, top_k=500, top_p=0.9, min_p=0.6),
    dict(temperature=0.8, min_p=0.3),
]


def name_of(settings):
    return "-".join(f"{key}={value}" for key, value in settings.items() if key != "logit_bias")


@pytest.mark.parametrize("settings", SAMPLINGS, ids=name_of)
def test_draws_are_the_references(server, settings):
    assert generate(server, PROMPTS, 2, seed=5, **settings) == [expect(p, 2, seed=5, **settings) for p in PROMPTS]


@pytest.mark.parametrize("cut", [dict(top_k=4), dict(top_p=0.45), dict(top_k=6, top_p=0.6)], ids=name_of)
def test_a_cut_tells_close_logits_apart(server, cut):
    """Eight tokens lie a few units in the last place apart, and four stay. The seed makes the fifth win if it can."""
    close = np.arange(8) * 1201 + 999
    biases = {str(token): 15 - i / 2**19 for i, token in enumerate(close)}
    for favoured in 3, 4:
        seed = next(s for s in range(99) if draw_reference.gumbel_noise(s, 0, VOCABULARY)[close].argmax() == favoured)
        settings = dict(temperature=1, seed=seed, logit_bias=biases, **cut)
        expected = expect([400 + EQUAL], 1, **settings)
        assert generate(server, [[400 + EQUAL]], 1, **settings) == [expected]
        assert (expected == [close[favoured]]) == (favoured == 3)


BIASES = {"1000": 14, "5001": 13.3, "10002": 12.1, "2003": 11.4}
ADJUSTED = [
    dict(temperature=0, logit_bias=BIASES, repetition_penalty=1.31),
    dict(temperature=0, logit_bias=BIASES, presence_penalty=1.7, frequency_penalty=0.83),
    dict(temperature=1, logit_bias=BIASES, top_k=5, top_p=0.9, frequency_penalty=2, repetition_penalty=1.1),
    dict(temperature=0, logit_bias=BIASES | {str(END): 100, "700": 100}, min_tokens=3, stop_token_ids=[700]),
    dict(temperature=0.5, logit_bias={"256": -100, "10002": -100}, repetition_penalty=0.2),
]


def test_answers_in_one_batch_keep_their_own_biases_and_penalties(server):
    """The second round takes over the first one's tables."""
    prompt = [5001, 256, 1000, 5001, 403]
    for cases in [*ADJUSTED, dict(temperature=0)], ADJUSTED[::-1]:
        with ThreadPoolExecutor(len(cases)) as pool:
            answers = pool.map(lambda settings: generate(server, prompt, 6, seed=2, **settings)[0], cases)
        assert list(answers) == [expect(prompt, 6, seed=2, **settings) for settings in cases]


def test_a_step_takes_a_bias_for_every_token_of_every_answer(server):
    biases = dict(zip(map(str, TOKENS), np.random.default_rng(1).uniform(-9, 9, VOCABULARY).tolist(), strict=True))
    prompts = [[400 + i] for i in range(8)]
    settings = dict(temperature=0, logit_bias=biases)
    assert generate(server, prompts, 1, **settings) == [expect(prompt, 1, **settings) for prompt in prompts]


@pytest.mark.parametrize("settings", [SAMPLINGS[0], SAMPLINGS[6] | dict(frequency_penalty=2)], ids=name_of)
def test_a_mask_comes_before_the_cuts(server, settings):
    allowed = np.isin(TOKENS % 10, [3, 6]) & (TOKENS >= BYTES)
    answers = generate(server, PROMPTS, 3, seed=1, guided_regex="([0-9]+[36];)+", **settings)
    assert answers == [expect(prompt, 3, allowed, seed=1, **settings) for prompt in PROMPTS]


def test_logprobs_are_the_models_own(server):
    settings = dict(temperature=1, seed=3, logit_bias=BIASES, repetition_penalty=1.5)
    choices = server.post(COMPLETE, prompt=PROMPTS, max_tokens=1, logprobs=3, **settings)["choices"]
    for prompt, choice in zip(PROMPTS, choices, strict=True):
        (token,), (order, values) = expect(prompt, 1, **settings), draw_reference.ranking(logits_after(prompt[-1]))
        assert choice["logprobs"]["token_logprobs"] == pytest.approx([values[token]], abs=1e-5)
        top = {f"{one};": values[one] for one in [*order[:3], token]}
        assert choice["logprobs"]["top_logprobs"] == [pytest.approx(top, abs=1e-5)]


def test_a_prompt_is_scored_with_ranks_and_the_likeliest_tokens(server):
    prompt = [400, 10_002, 9_999, 5_001, 256, 7]
    (choice,) = server.post(COMPLETE, prompt=prompt, max_tokens=0, prompt_logprobs=20)["choices"]
    for before, token, scored in zip(prompt[:-1], prompt[1:], choice["prompt_logprobs"][1:], strict=True):
        order, values = draw_reference.ranking(logits_after(before))
        wanted = [token, *order[:20]]
        assert {int(one): entry["rank"] for one, entry in scored.items()} == {
            one: 1 + order.tolist().index(one) for one in wanted
        }
        assert [scored[str(one)]["logprob"] for one in wanted] == pytest.approx(values[wanted], rel=1e-6, abs=1e-5)


def test_an_overflow_fails_its_own_answer_only(server):
    settings = SAMPLINGS[6] | dict(seed=4, logprobs=1, guided_regex="([0-9]+;)+")
    _, error = server.refusal(COMPLETE, dict(prompt=[OVERFLOW], **settings))
    assert "the logits are not finite" in error["message"]
    assert generate(server, [[401]], 1, **settings) == [expect([401], 1, **settings)]


def test_a_token_that_no_call_allows_is_drawn_again(server):
    """The model knows nothing of calls, so its first draws are refused. The biases choose within the masks."""
    schema = {"type": "object", "properties": {"n": {"enum": [7, 8]}}, "required": ["n"], "additionalProperties": False}
    tools = [{"type": "function", "function": {"name": "f", "parameters": schema, "strict": True}}]
    eight, space = (server.post("/tokenize", prompt=text)["tokens"][0] for text in "8 ")
    fields = dict(messages=user("x"), tools=tools, tool_choice="required", parallel_tool_calls=False, max_tokens=80)
    (choice,) = server.post(CHAT, temperature=0, logit_bias={eight: 1, space: -1}, **fields)["choices"]
    assert [json.loads(call["function"]["arguments"]) for call in choice["message"]["tool_calls"]] == [{"n": 8}]


def test_an_answer_that_yields_its_place_gets_its_penalties_back(model, card):
    prompts, settings = [[400], [401]], dict(temperature=0, presence_penalty=2, logit_bias={"402": 0.3})
    with Server(model, "--batch", 2, "--speculate", "off", device=card()) as server, ThreadPoolExecutor() as pool:
        answers = pool.submit(generate, server, prompts, 100, **settings)
        wait_until(lambda: server.metric("steps_total") > 3)
        assert generate(server, [[402]], 2, **ADJUSTED[0]) == [expect([402], 2, **ADJUSTED[0])]
        assert answers.result() == [expect(prompt, 100, **settings) for prompt in prompts]
        assert server.metric("yields_total") == 1


def test_bench_times_every_part_of_a_draw(model, card, tmp_path):
    def drawing(*flags):
        device = card().with_variables(INGOT_SIM_COUNTERS=tmp_path / "counters.json")
        model.call(device, "bench", "--prompt-tokens", 0, "--new-tokens", 1, *flags)
        counted = json.loads((tmp_path / "counters.json").read_text())
        return {name for name in counted["kernels"] if name.startswith("sample_")}, counted["bytes_from_host"]

    assert drawing("--temperature", 1, "--top-p", 0.5)[0] == {"sample_histogram", "sample_noise"}
    assert drawing("--repetition-penalty", 2, "--logprobs", 0)[0] == {"sample_edit", "sample_logprobs"}
    assert drawing("--mask")[1] > drawing()[1] + VOCABULARY / 8


def test_only_tokens_and_logprobs_return_and_only_news_is_sent(model, card, tmp_path):
    def traffic(new_tokens, **settings):
        counters = tmp_path / "counters.json"
        device = card().with_variables(INGOT_SIM_COUNTERS=counters)
        with Server(model, "--batch", 1, "--speculate", "off", device=device) as server:
            generate(server, list(range(400, 900)), new_tokens, temperature=0, **settings)
        counted = json.loads(counters.read_text())
        return np.array([counted["bytes_from_host"], counted["bytes_to_host"]]), counted["kernels"]

    (plain, kernels), steps = traffic(1), 4
    assert [name for name in kernels if name.startswith("sample")] == ["sample"] and plain[1] == 4
    settings = dict(repetition_penalty=1.2, logit_bias=BIASES, logprobs=2, guided_regex="([0-9]+;)+")
    sent, returned = (traffic(1 + steps, **settings)[0] - traffic(1, **settings)[0]) / steps
    assert VOCABULARY / 8 < sent < VOCABULARY / 8 + 400
    assert returned == 4 + 3 * 8 + 8  # the token, three log-probabilities, their count and the rank
