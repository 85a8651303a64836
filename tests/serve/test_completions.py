"""What the fields of a request do. The reference is the executable's `logits`, which tests/numerics checks."""

import json
import re
from collections import Counter

import jsonschema
import numpy as np
import pytest
from cli_tools import ROOT
from executables import cpu
from model_tools import rendered, write_tales_with
from serve_tools import CHAT, COMPLETE, user
from tokenizers import Tokenizer

TOKENIZER = Tokenizer.from_file(str(ROOT / "examples/tales/tokenizer.json"))
PROMPT = "Once upon a time there"
IDS = TOKENIZER.encode(PROMPT).ids
NO_END = {"0": -100}


def greedy(executable, count, steer):
    answer = []
    for _ in range(count):
        answer.append(int(steer(executable.logits(cpu(), IDS + answer)[-1], answer).argmax()))
    return TOKENIZER.decode(answer)


@pytest.mark.parametrize("sampling", [{}, {"temperature": 0.9, "top_p": 0.8, "top_k": 30, "min_p": 0.2, "seed": 7}])
def test_a_completion_is_what_run_prints(server, tales, sampling):
    flags = [word for name, value in sampling.items() for word in ("--" + name.replace("_", "-"), value)]
    expected = tales.generate(cpu(), PROMPT, "--max-tokens", 20, *flags)
    for fields in ({}, {"logprobs": 0}):  # the second is drawn on the host
        completion = server.complete(PROMPT, max_tokens=20, extra_body=sampling, **fields)
        assert completion.choices[0].text == TOKENIZER.decode(expected)
    assert completion.choices[0].finish_reason == "length"
    usage = completion.usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (len(IDS), 20, len(IDS) + 20)


def test_prompts_are_texts_or_ids_and_choices_come_in_their_order(server):
    alone = [server.text(PROMPT), server.text("The king")]
    assert alone[0] != alone[1] and server.text(IDS) == alone[0]
    for prompts in ([PROMPT, "The king"], [IDS, TOKENIZER.encode("The king").ids]):
        choices = server.complete(prompts, n=2).choices
        assert [(c.index, c.text) for c in choices] == list(enumerate([alone[0]] * 2 + [alone[1]] * 2))


def test_a_seed_repeats_its_answers_which_differ_from_each_other(server):
    def draw(**fields):
        return [choice.text for choice in server.complete(PROMPT, temperature=1, n=3, **fields).choices]

    assert draw(seed=1) == draw(seed=1) != draw(seed=2)
    assert len(set(draw(seed=1))) == 3
    assert draw() != draw()


def test_logprobs_are_the_models(server, tales):
    logprobs = server.complete(PROMPT, max_tokens=6, logprobs=3, temperature=1.5, seed=3).choices[0].logprobs
    answer = tales.generate(cpu(), PROMPT, "--max-tokens", 6, "--temperature", 1.5, "--seed", 3)
    logits = tales.logits(cpu(), IDS + answer[:-1])[len(IDS) - 1 :].astype(np.float64)
    expected = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    assert logprobs.tokens == [TOKENIZER.decode([token]) for token in answer]
    assert logprobs.text_offset == [len("".join(logprobs.tokens[:i])) for i in range(6)]
    for row, token, value, top in zip(expected, answer, logprobs.token_logprobs, logprobs.top_logprobs, strict=True):
        assert value == pytest.approx(row[token], abs=1e-5)
        likeliest = {TOKENIZER.decode([int(t)]): row[t] for t in [*np.argsort(-row)[:3], token]}
        assert top == pytest.approx(likeliest, abs=1e-5)


def test_penalties_and_biases_change_the_logits_as_defined(server, tales):
    the, comma = TOKENIZER.encode(" the,", add_special_tokens=False).ids

    def steer(logits, answer):
        logits[the] += 7
        logits[comma] -= 100
        for token in set(IDS + answer):
            logits[token] = logits[token] / 1.2 if logits[token] > 0 else logits[token] * 1.2
        for token, count in Counter(answer).items():
            logits[token] -= 1.1 * count - 0.8
        return logits

    fields = dict(logit_bias={the: 7, comma: -100}, frequency_penalty=1.1, presence_penalty=-0.8)
    fields |= dict(extra_body={"repetition_penalty": 1.2})
    text = server.text(PROMPT, max_tokens=14, **fields)
    assert text == greedy(tales, 14, steer)
    for name in fields:
        assert server.text(PROMPT, max_tokens=14, **{key: fields[key] for key in fields if key != name}) != text, name


def test_the_checkpoints_settings_are_the_defaults(serve, build, server):
    settings = dict(repetition_penalty=1.5, temperature=1.4, min_p=0.2, presence_penalty=1)
    own = serve(build(write_tales_with(**settings, max_new_tokens=40, stop_strings="e ")))

    def answer(server, **fields):
        body = dict(messages=user("Tell a tale."), seed=1) | fields
        return json.loads(server.fetch(CHAT, body)[1])["choices"][0]["message"]["content"]

    expected = answer(server, **settings, max_tokens=40)
    assert answer(own, stop=[]) == expected and answer(own) == expected[: expected.index("e ")]
    for name, neutral in dict(repetition_penalty=1, temperature=1, min_p=0, max_tokens=9).items():
        changed = answer(server, **settings | {"max_tokens": 40, name: neutral})
        assert answer(own, stop=[], **{name: neutral}) == changed != expected, name


def test_an_end_token_stops_an_answer_and_so_does_the_context(server):
    ended = server.complete(PROMPT, logit_bias={0: 100})
    assert (ended.choices[0].text, ended.choices[0].finish_reason, ended.usage.completion_tokens) == ("", "stop", 1)
    full = server.complete([5] * 510, max_tokens=99, logit_bias=NO_END)
    assert (full.choices[0].finish_reason, full.usage.completion_tokens) == ("length", 3)


@pytest.mark.parametrize(
    "stops, text",
    [
        (["o, w"], "Hell"),
        (["world", "lo, wo"], "Hel"),
        (["H"], ""),
        (["lo, word", "ld!?"], "Hello, world!"),
        ("!", "Hello, world"),
    ],
)
def test_a_stream_leaks_no_part_of_a_stop_string(parrot_server, stops, text):
    assert parrot_server.text("[hello]", stop=stops) == text
    chunks = [chunk.choices[0] for chunk in parrot_server.complete("[hello]", stop=stops, stream=True)]
    assert "".join(chunk.text for chunk in chunks) == text
    assert [chunk.finish_reason for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]


def ids_of(server, text):
    return server.post("/tokenize", prompt=text, add_special_tokens=False)["tokens"]


def test_where_an_answer_ends_is_the_clients_choice(parrot_server):
    def answer(**fields):
        completion = parrot_server.complete("[hello]", max_tokens=8, extra_body=fields)
        return completion.choices[0].text, completion.choices[0].finish_reason, completion.usage.completion_tokens

    stop_ids = ids_of(parrot_server, "lo, ")
    assert answer() == ("Hello, world!", "stop", 5)
    assert answer(ignore_eos=True) == ("Hello, world!", "length", 8)
    assert answer(stop_token_ids=stop_ids) == answer(stop_token_ids=stop_ids, ignore_eos=True) == ("Hel", "stop", 2)
    assert answer(min_tokens=6)[1:] == ("stop", 7)
    assert answer(min_tokens=2, stop=["Hel", "o, w", "d"]) == ("Hello, worl", "stop", 4)
    assert answer(min_tokens=2, stop_token_ids=stop_ids)[2] == 3


def test_llama_cpps_spellings_mean_what_ours_do(server):
    def choices(**fields):
        return server.post(COMPLETE, prompt=PROMPT, temperature=0, **fields)["choices"]

    (first,) = ids_of(server, server.text(PROMPT, max_tokens=1))
    theirs = choices(n_predict=9, repeat_penalty=3, n_cmpl=2, n_probs=2, logit_bias=[[first, False], [7, 0.5]])
    assert theirs == choices(max_tokens=9, repetition_penalty=3, n=2, logprobs=2, logit_bias={first: -100, 7: 0.5})
    endless = server.post(COMPLETE, prompt=[5] * 480, n_predict=-1, ignore_eos=True)
    assert endless["usage"]["completion_tokens"] == 33
    chat = server.post(CHAT, messages=user("Hi"), n_predict=1, n_probs=3)["choices"][0]
    assert len(chat["logprobs"]["content"][0]["top_logprobs"]) == 3 and chat["message"]["refusal"] is None
    reused = [server.post(COMPLETE, prompt=IDS, cache_prompt=flag)["usage"] for flag in (True, True, False, False)]
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in reused[1:]] == [len(IDS) - 1, 0, 0]


@pytest.mark.parametrize(
    "fields, pattern",
    [
        ({"structured_outputs": {"regex": r" \d{3}-[ab]"}}, r" \d{3}-[ab]"),
        ({"guided_regex": r"x{2,4}"}, r"x{2,4}"),
        ({"structured_outputs": {"choice": ["oui", "non"]}}, "oui|non"),
        ({"guided_choice": ['"a"', "b b"]}, '"a"|b b'),
        ({"structured_outputs": {"json": {"const": 12}}}, r"\s*12"),
        ({"guided_json": '{"const": true}'}, r"\s*true"),
        ({"json_schema": {"type": "null"}}, r"\s*null"),
        ({"response_format": {"type": "json_object", "schema": {"const": 7}}}, r"\s*7"),
    ],
)
def test_other_servers_formats_are_enforced(server, fields, pattern):
    for choice in server.post(CHAT, messages=user("Hi"), n=3, temperature=1, seed=1, **fields)["choices"]:
        assert re.fullmatch(pattern, choice["message"]["content"]) and choice["finish_reason"] == "stop"


def test_tokenize_and_detokenize_agree_with_the_tokenizer(server):
    text = "Zürich, 日🙂 <|endoftext|> a b" * 100
    ids = TOKENIZER.encode(text).ids
    assert len(ids) > 512
    expected = dict(count=len(ids), max_model_len=512, tokens=ids, token_strs=None)
    assert server.post("/tokenize", prompt=text) == expected
    assert ids_of(server, text) == TOKENIZER.encode(text, add_special_tokens=False).ids and ids_of(server, "") == []
    named = server.post("/tokenize", prompt=PROMPT, return_token_strs=True, model="bible")["token_strs"]
    assert named == [TOKENIZER.decode([token], skip_special_tokens=False) for token in IDS]
    for some in ids, ids[:3], []:
        assert server.post("/detokenize", tokens=some) == {"prompt": TOKENIZER.decode(some, skip_special_tokens=False)}
    chat = TOKENIZER.encode(rendered(user("Hi")), add_special_tokens=False).ids
    assert server.post("/tokenize", messages=user("Hi"))["tokens"] == chat


def test_a_stream_splits_no_character(server):
    pieces = TOKENIZER.encode("日🙂é", add_special_tokens=False).ids
    fields = dict(logit_bias=dict.fromkeys(pieces, 100), temperature=2, seed=1, max_tokens=300, logprobs=0)
    whole = server.complete(PROMPT, **fields).choices[0]
    as_bytes = [
        bytes.fromhex(token[6:].replace("\\x", "")) if token.startswith("bytes:") else token.encode()
        for token in whole.logprobs.tokens
    ]
    assert whole.text == b"".join(as_bytes).decode(errors="replace") and re.search("[^\ufffd]", whole.text)
    chunks = [chunk.choices[0] for chunk in server.complete(PROMPT, stream=True, **fields)]
    assert "".join(chunk.text for chunk in chunks) == whole.text
    assert [token for chunk in chunks for token in chunk.logprobs.tokens] == whole.logprobs.tokens


# Chat

MESSAGES = [{"role": "system", "content": "Tell a tale."}, *user("Of a fox,\nplease.")]


def test_a_chat_continues_its_rendered_prompt_without_a_second_bos(server):
    ids = TOKENIZER.encode(rendered(MESSAGES), add_special_tokens=False).ids
    answer = server.chat(MESSAGES, max_completion_tokens=12)
    assert answer.choices[0].message.content.strip() == server.text(ids, max_tokens=12).strip()
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (len(ids), 12)

    parts = [{"type": "text", "text": "Of a fox,"}, {"type": "text", "text": "please."}]
    same = server.chat([MESSAGES[0] | {"role": "developer"}, *user(parts)], max_tokens=12)
    assert same.choices[0].message == answer.choices[0].message

    opened = server.chat(MESSAGES, max_tokens=1, extra_body={"chat_template_kwargs": {"opening": "A b c d"}})
    assert opened.usage.prompt_tokens == len(TOKENIZER.encode(rendered(MESSAGES, "A b c d"), add_special_tokens=False))


def test_a_streamed_chat_adds_up_to_the_whole(server):
    fields = dict(max_tokens=15, n=2, temperature=1, seed=4, logprobs=True, top_logprobs=2)
    whole = server.chat(MESSAGES, **fields)
    *chunks, last = server.chat(MESSAGES, stream=True, stream_options={"include_usage": True}, **fields)
    assert last.choices == [] and last.usage.total_tokens == whole.usage.total_tokens
    assert len({chunk.id for chunk in chunks}) == 1 and not any(chunk.usage for chunk in chunks)
    for choice in whole.choices:
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert [part.delta.role for part in own] == ["assistant"] + [None] * (len(own) - 1)
        assert "".join(part.delta.content or "" for part in own) == choice.message.content
        assert [entry for part in own for entry in part.logprobs.content] == choice.logprobs.content
        assert own[-1].finish_reason == choice.finish_reason
        assert [len(entry.top_logprobs) for entry in choice.logprobs.content] == [2] * 15


def test_reasoning_is_kept_apart(parrot_server):
    message = parrot_server.chat(user("[think]")).choices[0].message
    assert (message.reasoning_content, message.content) == ("Let me see.", "Four.")


@pytest.fixture
def reasoner(serve, parrot, tmp_path):
    """A function from the end of a prompt, which the template itself writes, to the answer."""

    def ask(ending, **fields):
        (tmp_path / "own.jinja").write_text(ending)
        server = serve(parrot, "--chat-template", tmp_path / "own.jinja")
        choice = server.chat(user(""), max_tokens=30, **fields).choices[0]
        deltas = [chunk.choices[0].delta for chunk in server.chat(user(""), max_tokens=30, stream=True, **fields)]
        assert "".join(delta.content or "" for delta in deltas) == choice.message.content
        return getattr(choice.message, "reasoning_content", None), choice.message.content, choice.finish_reason

    return ask


@pytest.mark.parametrize("stop, content", [("me", "Four."), ("think", "Four."), ("see.Four", "Four."), ("ur", "Fo")])
def test_stops_apply_to_content_alone(reasoner, stop, content):
    assert reasoner("[think]", stop=[stop]) == ("Let me see.", content, "stop")


YES = {"type": "json_schema", "json_schema": {"name": "yes", "schema": {"const": "yes"}}}


@pytest.mark.parametrize(
    "ending, reasoning",
    [
        ("<think>", "Let me see."),
        ("[think]", "Let me see."),
        ("{# <|channel|>final<|message|> #}[channels]", "Hm."),
        ("[markup]", None),
    ],
)
def test_a_schema_holds_from_where_the_reasoning_and_its_markers_end(reasoner, ending, reasoning):
    thought, content, finish = reasoner(ending, response_format=YES)
    assert (thought, json.loads(content), finish) == (reasoning, "yes", "stop")


def test_a_bracket_opens_an_array_and_not_a_marker(reasoner):
    wanted = {"type": "json_schema", "json_schema": {"name": "list", "schema": {"const": [1]}}}
    bracket = {ord("[") - ord("!") + 1: 5}
    thought, content, _ = reasoner("{# [TOOL_CALLS] [THINK] #}[markup]", response_format=wanted, logit_bias=bracket)
    assert (thought, json.loads(content)) == (None, [1])


def test_no_token_ends_the_reasoning_and_runs_on_past_the_schema(reasoner, parrot):
    closing = Tokenizer.from_file(str(parrot.path.with_name("parrot") / "tokenizer.json")).token_to_id("</think>")
    assert reasoner("[opened]<think>", logit_bias={closing: 20}) == ("Question: why?", "Plain.", "stop")
    thought, content, finish = reasoner("[opened]<think>", response_format=YES, logit_bias={closing: 1})
    assert (thought, json.loads(content), finish) == ("Question: why?", "yes", "stop")


TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}}]


def test_a_tool_is_called_and_its_result_goes_back(parrot_server):
    whole = parrot_server.chat(user("[call]"), tools=TOOLS).choices[0]
    with parrot_server.client.chat.completions.stream(
        model=parrot_server.name, messages=user("[call]"), tools=TOOLS, temperature=0
    ) as stream:
        streamed = stream.until_done().current_completion_snapshot.choices[0]
    for choice in whole, streamed:
        (call,) = choice.message.tool_calls
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", "I ask.")
        assert (call.function.name, json.loads(call.function.arguments)) == ("weather", {"city": "Zürich"})

    result = {"role": "tool", "tool_call_id": whole.message.tool_calls[0].id, "content": "[hello]"}
    following = parrot_server.chat([*user("[call]"), whole.message, result], tools=TOOLS)
    assert following.choices[0].message.content == "Hello, world!"
    unasked = parrot_server.chat(user("[call]"), tools=TOOLS, tool_choice="none").choices[0]
    assert unasked.message.tool_calls is None and "<tool_call>" in unasked.message.content


SCHEMA = {
    "type": "object",
    "properties": {
        "hero": {"type": "string", "maxLength": 12},
        "age": {"type": "integer", "minimum": 3, "maximum": 99},
        "beasts": {"type": "array", "items": {"enum": ["fox", "wolf"]}, "minItems": 1, "maxItems": 3},
    },
    "required": ["hero", "age", "beasts"],
    "additionalProperties": False,
}


def test_a_model_that_knows_no_json_keeps_to_a_schema(server):
    wanted = {"type": "json_schema", "json_schema": {"name": "tale", "schema": SCHEMA}}
    choices = server.chat(MESSAGES, response_format=wanted, temperature=1.5, seed=1, n=8).choices
    for choice in choices:
        assert choice.finish_reason == "stop"
        jsonschema.validate(json.loads(choice.message.content), SCHEMA)
    assert len({choice.message.content for choice in choices}) > 4

    number = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"type": "integer", "minimum": 1}}}
    biases = [{0: bias, TOKENIZER.token_to_id("1"): 50} for bias in (100, -100)]
    ends = [server.chat(MESSAGES, response_format=number, logit_bias=bias, max_tokens=5) for bias in biases]
    assert [answer.choices[0].finish_reason for answer in ends] == ["stop", "length"]

    closing = dict.fromkeys(TOKENIZER.encode("}", add_special_tokens=False).ids, 100)
    any_object = server.chat(MESSAGES, response_format={"type": "json_object"}, logit_bias=closing)
    assert json.loads(any_object.choices[0].message.content) == {}
