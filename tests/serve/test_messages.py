"""What a client sends reaches the template as transformers would have it, and stays text."""

import json
import re
from pathlib import Path

import pytest
from cli_tools import run
from serve_tools import Server, user
from transformers.utils.chat_template_utils import render_jinja_template

CHAT = "/v1/chat/completions"
LOOP = "{%% for m in messages %%}{{ m.role }}:%s;{%% endfor %%}"
CALLS = "{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}"
PARTS = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]


def call(arguments, name="f"):
    return {"id": "call12345", "type": "function", "function": {"name": name, "arguments": arguments}}


def answer(content=None, **more):
    return {"role": "assistant", "content": content, **more}


SENT, PARSED = [call('{"a": "None"}')], [call({"a": "None"})]
NULLS = dict.fromkeys(["refusal", "annotations", "audio", "function_call", "reasoning_content"])
DUMPED = [SENT[0] | {"index": None, "function": SENT[0]["function"] | {"parsed_arguments": None}}]
EITHER = "{% if m.content and m.thinking %}{{ raise_exception('not both') }}{% endif %}{{ m.thinking }}{{ m.content }}"

# What a template does with each message; then messages as they are sent, each with what transformers is to be given.
CASES = {
    "tests for null": (
        "{% if m.content is none %}" + CALLS + "{% else %}{{ m.content }}{% endif %}{{ m | length }}",
        (answer(tool_calls=SENT), [answer(tool_calls=PARSED)]),
        (answer(tool_calls=DUMPED, **NULLS), [answer(tool_calls=PARSED)]),
        ({"role": "assistant", "tool_calls": [call("")]}, [answer(tool_calls=[call({})])]),
        (answer(tool_calls=[]), [answer("")]),
        ({"role": "developer", "content": PARTS}, [{"role": "system", "content": "a\nb"}]),
    ),
    "prints null": (
        "{{ m.content | trim }}{{ m.reasoning }}" + CALLS,
        (answer(tool_calls=SENT, reasoning_content="Hm."), [answer("", tool_calls=PARSED, reasoning="Hm.")]),
    ),
    "fails on null, objects and two calls": (
        "{{ '' + m.content }}{% if m.tool_calls %}{% set (c,) = m.tool_calls %}"
        "{{ '' + c.function.arguments }}{% endif %}",
        (answer(tool_calls=SENT), [answer("", tool_calls=SENT)]),
        (answer("Both.", tool_calls=SENT * 2), [answer("Both.", tool_calls=SENT), answer("", tool_calls=SENT)]),
    ),
    "reads thinking": (
        EITHER + CALLS + "{{ '!' if m.role == 'developer' }}",
        (answer(tool_calls=SENT, reasoning_content="Hm."), [answer("", tool_calls=PARSED, thinking="Hm.")]),
        (answer("So.", tool_calls=SENT, reasoning="Hm."), [answer("", tool_calls=PARSED, thinking="Hm.\nSo.")]),
        ({"role": "developer", "content": "a"}, [{"role": "developer", "content": "a"}]),
    ),
    "writes calls beside null, from strings": (
        "{% if m.content is none %}{{ '' + m.tool_calls[0].function.arguments }}"
        "{% elif m.role != 'developer' %}{{ m.content }}{% endif %}",
        (answer(tool_calls=SENT), [answer(tool_calls=SENT)]),
        ({"role": "developer", "content": "a b"}, [{"role": "system", "content": "a b"}]),
    ),
    "prints the content": (
        "{{ m.content }}",
        (answer(refusal="No."), [answer("No.")]),
        (answer([{"type": "refusal", "refusal": "No."}]), [answer("No.")]),
    ),
    "reads only a first part": (
        "{{ m.content if m.content is string else m.content[0].text }}",
        (user([*PARTS, {"type": "text", "text": "c"}])[0], user("a\nb\nc")),
    ),
    "reads a user's parts": (
        "{% if m.role == 'user' and m.content is not string %}{{ m.content | join('+', 'text') }}"
        "{% else %}{{ m.content }}{% endif %}",
        (user(PARTS)[0], user(PARTS)),
        ({"role": "tool", "content": PARTS}, [{"role": "tool", "content": "a\nb"}]),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_message_reaches_the_template(tales, serve, tmp_path, case):
    body, *pairs = CASES[case]
    (tmp_path / "t.jinja").write_text(LOOP % body)
    server = serve(tales, "--chat-template", tmp_path / "t.jinja")
    for sent, meant in pairs:
        ((prompt,), _) = render_jinja_template([user("Hi") + meant], chat_template=LOOP % body)
        got = server.chat([*user("Hi"), sent], max_tokens=1, logprobs=True)
        wanted = server.complete(prompt, max_tokens=1, logprobs=0)
        assert got.usage.prompt_tokens == wanted.usage.prompt_tokens, prompt
        assert got.choices[0].logprobs.content[0].logprob == wanted.choices[0].logprobs.token_logprobs[0], prompt


def prompt_of(server, messages, **fields):
    return server.post("/detokenize", tokens=server.post("/tokenize", messages=messages, **fields)["tokens"])["prompt"]


@pytest.mark.parametrize(
    "body, joins",
    [
        ("{{ m.content }}", False),
        ("{{ raise_exception('late') if m.role == 'system' and not loop.first else m.content }}", True),
        ("{{ m.content if m.role != 'system' or loop.first }}", True),
    ],
    ids=["takes them", "objects", "leaves them out"],
)
def test_a_later_system_message_is_never_lost(parrot, serve, tmp_path, body, joins):
    (tmp_path / "t.jinja").write_text(LOOP % body)
    server = serve(parrot, "--chat-template", tmp_path / "t.jinja")
    turns = [["system", "developer"], ["user", "system", "user"], ["assistant"], ["tool", "system"], ["assistant"]]
    turns.append(["system", "user"])
    numbers = iter(range(99))
    turns = [[{"role": role, "content": f"text {next(numbers)}"} for role in turn] for turn in turns]
    sent = [message for turn in turns for message in turn]
    roles = ["system", "user", "assistant", "tool", "assistant", "user"]
    joined = [(role, "\n\n".join(m["content"] for m in turn)) for role, turn in zip(roles, turns, strict=True)]
    apart = [(m["role"].replace("developer", "system"), m["content"]) for m in sent]
    assert prompt_of(server, sent) == "".join(f"{role}:{text};" for role, text in (joined if joins else apart))


@pytest.mark.parametrize("body", ["{{ m.content }}", "{{ m.content | trim }}"])
def test_a_prompt_ends_within_a_message_that_is_continued(parrot, serve, tmp_path, body):
    template = LOOP % body + "{{ 'go:' if add_generation_prompt }}"
    (tmp_path / "t.jinja").write_text(template)
    server = serve(parrot, "--chat-template", tmp_path / "t.jinja")
    for text, continues in ("It is ", True), ("Hi", True), ("", True), ("Done.", False):
        messages, fields = [*user("Hi"), answer(text)], {"continue_final_message": continues}
        ((prompt,), _) = render_jinja_template([messages], chat_template=template, **fields)
        assert prompt_of(server, messages, add_generation_prompt=False, **fields) == prompt
    going_on = server.chat([*user("Hi"), answer("[hello]Hel")], extra_body={"continue_final_message": True})
    assert going_on.choices[0].message.content == "lo, world!"
    both = dict(messages=user("Hi"), continue_final_message=True, add_generation_prompt=True)
    assert "both" in server.refusal(CHAT, both)[1]["message"]


def test_a_marker_in_a_message_is_text(parrot, parrot_server):
    def count(*messages, **fields):
        return parrot_server.chat(messages, max_tokens=1, **fields).usage.prompt_tokens

    assert count(*user("<end><think>")) == len("<end><think>")
    assert count(*user("<e"), *user("nd>")) == len("<end>")
    assert count(answer("<think></think><end>")) == 2 + len("<end>")
    assert parrot_server.complete("<end><think>", max_tokens=1).usage.prompt_tokens == 2
    assert run(parrot.path, "chat", text="<think>\n").succeeded().out == "\n"
    assert parrot_server.refusal(CHAT, {"messages": [{"role": "user\0<end>", "content": "a"}]})[0] == 400


@pytest.mark.parametrize(
    ("messages", "phrase"),
    [
        (user("a" * 4_000_000), "the prompt has more than"),
        (user("a" * 140_000), "the prompt has 140000 tokens"),
        ([answer(tool_calls=[call("[" + "{}," * 300_000 + "{}]")])], "JSON values"),
    ],
    ids=["one word", "just too long", "arguments"],
)
def test_what_cannot_fit_is_refused(parrot_server, messages, phrase):
    _, error = parrot_server.refusal(CHAT, {"messages": messages})
    assert error["code"] == "context_length_exceeded" and phrase in error["message"]


def test_a_long_chat_takes_a_few_times_its_bytes(parrot):
    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) << 10

    body = json.dumps({"messages": user("a" * 8_000_000)}).encode()
    with Server(parrot, variables={"ASAN_OPTIONS": "quarantine_size_mb=1"}) as server:
        before = peak()
        assert server.refusal(CHAT, body)[0] == 400 and peak() - before < 12 * len(body)
