"""/v1/messages, through Anthropic's client and as Claude Code uses it."""

import json
import signal

import anthropic
import pydantic
import pytest
from anthropic.types import Message, RawMessageStreamEvent
from serve_tools import CHAT, MESSAGES, steering, user, wait_until

WEATHER = {"name": "weather", "input_schema": {"type": "object"}}


def client_of(server, key="none"):
    direct = anthropic.DefaultHttpxClient(trust_env=False)
    return anthropic.Anthropic(base_url=server.url, api_key=key, max_retries=0, http_client=direct)


@pytest.fixture(params=["whole", "streamed"])
def ask(request, parrot_server):
    def answer(messages, **fields):
        fields = dict(model=parrot_server.name, messages=messages, max_tokens=99) | fields
        if request.param == "whole":
            return client.messages.create(**fields)
        with client.messages.stream(**fields) as stream:
            return stream.get_final_message()

    with client_of(parrot_server) as client:
        yield answer


def test_responses_and_events_are_of_the_sdks_types(parrot_server):
    for prompt in "[think]", "[call]", "nothing":
        fields = dict(messages=user(prompt), tools=[WEATHER], max_tokens=99)
        Message.model_validate(parrot_server.post(MESSAGES, **fields), strict=True)
        events = parrot_server.events(MESSAGES, **fields)
        pydantic.TypeAdapter(list[RawMessageStreamEvent]).validate_python(events, strict=True)
        types = [event["type"] for event in events if event["type"] != "content_block_delta"]
        blocks = ["content_block_start", "content_block_stop"] * (0 if prompt == "nothing" else 2)
        assert types == ["message_start", *blocks, "message_delta", "message_stop"]


def test_thinking_and_text_are_blocks(ask):
    message = ask(user("[think]"), thinking={"type": "adaptive"})
    thinking, text = message.content
    assert (thinking.thinking, text.text, message.stop_reason) == ("Let me see.", "Four.", "end_turn")
    assert thinking.signature and (message.usage.input_tokens, message.usage.output_tokens) == (1, 5)


def test_a_message_says_why_it_stopped(ask):
    def ending(messages, **fields):
        message = ask(messages, **fields)
        return message.content[0].text, message.stop_reason, message.stop_sequence

    assert ending(user("[hello]"), max_tokens=2) == ("Hello, ", "max_tokens", None)
    assert ending(user("[hello]"), stop_sequences=["rld", ", w"]) == ("Hello", "stop_sequence", ", w")


def test_a_full_context_is_told_from_max_tokens(server):
    message = server.post(MESSAGES, messages=user(" a" * 490), max_tokens=99, ignore_eos=True)
    assert message["stop_reason"] == "model_context_window_exceeded"


def test_a_last_message_of_the_assistants_is_continued(server):
    messages = [*user("Hi"), {"role": "assistant", "content": "Once upon"}]
    chat = server.chat(messages, max_tokens=5, extra_body={"continue_final_message": True})
    message = server.post(MESSAGES, messages=messages, max_tokens=5, temperature=0)
    assert (
        message["content"][0]["text"]
        == chat.choices[0].message.content
        != server.chat(messages, max_tokens=5).choices[0].message.content
    )


def test_the_client_goes_through_a_tool_loop(ask):
    tools = [WEATHER, {"type": "web_search_20250305", "name": "web_search"}]
    message = ask(user("[call]"), tools=tools)
    text, call = message.content
    assert (text.text, call.name, call.input, message.stop_reason) == (
        "I ask.",
        "weather",
        {"city": "Zürich"},
        "tool_use",
    )
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "[hello]"}
    following = ask([*user("[call]"), {"role": "assistant", "content": message.content}, *user([result])], tools=tools)
    assert following.content[0].text == "Hello, world!"
    assert "<tool_call>" in ask(user("[call]"), tools=tools, tool_choice={"type": "none"}).content[0].text


@pytest.mark.parametrize(
    "choice", [{"type": "any", "disable_parallel_tool_use": True}, {"type": "tool", "name": "one"}]
)
def test_a_call_can_be_forced(ask, parrot_server, choice):
    schema = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"], "additionalProperties": False}
    message = ask(
        user("nothing"),
        tools=[{"name": "one", "input_schema": schema, "strict": True}],
        tool_choice=choice,
        extra_body=steering(parrot_server),
    )
    assert [(block.name, block.input) for block in message.content] == [("one", {"a": 1})]


def test_a_format_is_enforced(ask):
    message = ask(
        user("[think]"),
        output_config={"format": {"type": "json_schema", "schema": {"const": "yes"}}},
        extra_body={"temperature": 0},
    )
    assert json.loads(message.content[-1].text) == "yes"


def text(*texts):
    return [{"type": "text", "text": each, "cache_control": {"type": "ephemeral"}} for each in texts]


STAMP = "x-anthropic-billing-header: cc_version=2.1.101.e51; cc_entrypoint=cli; cch=%s;"


@pytest.mark.parametrize(
    "system", [text(STAMP % "a5145", "You help.", "Be brief."), STAMP % "0f3c1" + "You help.\nBe brief."]
)
def test_what_claude_code_sends_is_the_chat_that_it_stands_for(dumping_server, system):
    said = [{"type": "thinking", "thinking": "Hm.", "signature": "x"}, {"type": "redacted_thinking", "data": "x"}]
    said += [{"type": "server_tool_use", "id": "s"}, {"type": "web_search_tool_result", "tool_use_id": "s"}]
    said += [{"type": "tool_use", "id": name, "name": "weather", "input": {"at": 0.1}} for name in "ab"]
    found = [{"type": "tool_reference", "tool_name": "weather"}, *text("Rain")]
    results = [{"type": "tool_result", "tool_use_id": "a", "content": found}]
    results += [{"type": "tool_result", "tool_use_id": "b", "content": "No.", "is_error": True}, *text("Go on.")]
    given = [*user(text("Note", "Fix it.")), {"role": "system", "content": text("# Environment")}]
    given += [{"role": "assistant", "content": said}, *user(results)]
    sent = dict(system=system, messages=given, tools=[WEATHER | {"description": "Looks.", "defer_loading": True}])
    sent |= dict(thinking={"type": "adaptive", "display": "omitted"}, output_config={"effort": "high"})

    calls = [dict(id=name, type="function", function=dict(name="weather", arguments='{"at": 0.1}')) for name in "ab"]
    messages = [{"role": "system", "content": "You help.\nBe brief."}, *user("Note\nFix it.")]
    messages += [{"role": "system", "content": "# Environment"}]
    messages += [dict(role="assistant", reasoning_content="Hm.", tool_calls=calls)]
    messages += [dict(role="tool", tool_call_id="a", content="weather\nRain")]
    messages += [dict(role="tool", tool_call_id="b", content="Error:\nNo."), *user("Go on.")]
    listed = [dict(type="function", function=dict(name="weather", description="Looks.", parameters={"type": "object"}))]
    variables = dict(enable_thinking=True, reasoning_effort="high")
    chat = dumping_server.post(CHAT, messages=messages, tools=listed, chat_template_kwargs=variables, user="{}")

    count, more = chat["usage"]["prompt_tokens"], dict(metadata={"user_id": "{}"}, context_management={"edits": []})
    usage = dumping_server.post(MESSAGES + "?beta=true", **sent, **more, max_tokens=32000)["usage"]
    assert (usage["input_tokens"], usage["cache_read_input_tokens"]) == (1, count - 1)
    assert dumping_server.post(MESSAGES + "/count_tokens", **sent) == {"input_tokens": count}


def test_a_user_id_narrows_the_scope_of_reuse(parrot_server):
    fields = dict(messages=user("scoped " * 10), max_tokens=1)
    usages = [parrot_server.post(MESSAGES, **fields, metadata={"user_id": name})["usage"] for name in "aba"]
    assert [usage["cache_read_input_tokens"] for usage in usages] == [0, 0, 69]


def test_no_tokens_at_all_only_cache_the_prompt(ask, request):
    fields = dict(system="warm " * 20, metadata={"user_id": request.node.name})
    message = ask(user("[hello]"), max_tokens=0, extra_body={"diagnostics": {}}, **fields)
    assert (message.content, message.stop_reason, message.usage.output_tokens) == ([], "max_tokens", 0)
    assert ask(user("[hello]"), **fields).usage.cache_read_input_tokens == 100


def test_documents_and_search_results_keep_what_says_where_they_are_from(dumping_server):
    document = dict(type="document", source=dict(type="text", data="Rain."), title="Diary", context="Of May")
    found = dict(type="search_result", source="wiki/Sun", title="Sun", content=text("It shines."))
    fields = dict(max_tokens=1, user="reader")
    dumping_server.post(MESSAGES, messages=user("Diary\nOf May\nRain.\nSun\nwiki/Sun\nIt shines."), **fields)
    assert dumping_server.post(MESSAGES, messages=user([document, found]), **fields)["usage"]["input_tokens"] == 1


def test_a_tools_examples_join_its_description(parrot_server):
    def count(**tool):
        return parrot_server.post(f"{MESSAGES}/count_tokens", messages=user("a"), tools=[WEATHER | tool])

    assert count(description="Sky.", input_examples=[{"a": 1}]) == count(
        description='Sky.\nExamples of input: [{"a": 1}]'
    )


def test_tokens_are_counted_past_the_context(parrot_server):
    fields = dict(model=parrot_server.name, messages=user("a" * 140_000))
    with client_of(parrot_server) as client:
        assert client.messages.count_tokens(**fields).input_tokens == 140_000
        with pytest.raises(anthropic.BadRequestError, match="prompt is too long: 140000 tokens > 131072 maximum"):
            client.messages.create(**fields, max_tokens=1)


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}


@pytest.mark.parametrize(
    "fields, phrase",
    [
        ({"messages": user([IMAGE])}, "'image' is not text"),
        ({"messages": user([{"type": "tool_result", "content": [IMAGE]}])}, "no images, audio, video"),
        ({"messages": user([{"type": "document", "source": {"type": "base64"}}])}, "'document' is not text"),
        ({"messages": [{"role": "tool", "content": ""}]}, "role of message 0"),
        ({"messages": [{"role": "assistant", "content": [{"type": "tool_use", "name": "f"}]}]}, "'input'"),
        ({"system": 5}, "'system'"),
        ({"stop_sequences": [""]}, "'stop_sequences' must"),
        ({"tool_choice": {"type": "tool"}}, "with a name"),
        ({"mcp_servers": [{}]}, "'mcp_servers' is not supported"),
    ],
)
def test_a_bad_field_is_named(parrot_server, fields, phrase):
    status, body = parrot_server.fetch(MESSAGES, {"messages": user("Hi")} | fields)
    error = json.loads(body)
    assert (status, error["type"], error["error"]["type"]) == (400, "error", "invalid_request_error")
    assert phrase in error["error"]["message"]


def test_keys_models_routes_and_streams_fail_with_anthropics_errors(serve, parrot):
    server = serve(parrot, key="sesame", variables={"INGOT_API_KEY": "sesame"})
    fields = dict(model=server.name, messages=user("[ever]"), max_tokens=1 << 17, stream=True)
    with client_of(server, "wrong") as stranger, client_of(server, "sesame") as client:
        for call, kind in [
            (lambda: stranger.messages.create(**fields), "authentication_error"),
            (lambda: client.messages.create(**fields | {"model": "claude"}), "not_found_error"),
            (lambda: client.messages.batches.list(), "not_found_error"),
        ]:
            with pytest.raises(anthropic.APIStatusError) as refused:
                call()
            assert refused.value.body["error"]["type"] == kind
        stream = client.messages.create(**fields)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: any("finishing" in line for line in server.log))
        server.process.send_signal(signal.SIGINT)
        with pytest.raises(anthropic.APIStatusError, match="cut short") as failed:
            list(stream)
    assert failed.value.body["error"]["type"] == "overloaded_error"
    assert server.process.wait() == 0
