"""/v1/responses, through OpenAI's client and as Codex uses it."""

import json
import signal

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from serve_tools import CHAT, RESPONSES, steering, user, wait_until

WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object"}, "strict": False}


@pytest.fixture(params=["whole", "streamed"])
def ask(request, parrot_server):
    """Each response and each event is checked against the SDK's types, which the client itself does not do."""

    def whole(**fields):
        return Response.model_validate(parrot_server.post(RESPONSES, **fields), strict=True)

    def streamed(**fields):
        events = parrot_server.events(RESPONSES, **fields)
        pydantic.TypeAdapter(list[ResponseStreamEvent]).validate_python(events, strict=True)
        assert [event["sequence_number"] for event in events] == list(range(len(events)))
        assert events[0]["type"] == "response.created"
        output = events[-1]["response"]["output"]
        assert [event["item"] for event in events if event["type"] == "response.output_item.done"] == output
        for index, item in enumerate(output):
            deltas = [
                e["delta"] for e in events if "delta" in e and (e["output_index"], e["item_id"]) == (index, item["id"])
            ]
            written = item["content"][0]["text"] if "content" in item else item.get("arguments", item.get("input"))
            assert "".join(deltas) == written
        return Response.model_validate(events[-1]["response"])

    return {"whole": whole, "streamed": streamed}[request.param]


def test_reasoning_and_text_are_items(ask):
    response = ask(input="[think]", instructions="Be brief.")
    reasoning, message = response.output
    assert (reasoning.content[0].text, message.content[0].text, response.status) == (
        "Let me see.",
        "Four.",
        "completed",
    )
    usage = response.usage
    assert (usage.input_tokens, usage.output_tokens, usage.output_tokens_details.reasoning_tokens) == (10, 5, 2)
    assert response.instructions == "Be brief." and len({response.id, reasoning.id, message.id}) == 3


def test_a_response_that_is_cut_off_is_incomplete(ask):
    response = ask(input="[hello]", max_output_tokens=2)
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")
    assert (response.output_text, response.output[0].status) == ("Hello, ", "incomplete")


def test_a_format_is_enforced(ask):
    wanted = {"type": "json_schema", "name": "yes", "schema": {"const": "yes"}}
    assert (
        json.loads(ask(input="[think]", text={"format": wanted}, temperature=0, max_output_tokens=99).output_text)
        == "yes"
    )


@pytest.mark.parametrize("streams", [False, True])
def test_the_client_goes_through_a_tool_loop(parrot_server, streams):
    def respond(items):
        fields = dict(model=parrot_server.name, input=items, tools=[WEATHER, {"type": "web_search"}])
        if not streams:
            return parrot_server.client.responses.create(**fields)
        with parrot_server.client.responses.stream(**fields) as stream:
            return stream.get_final_response()

    message, call = respond("[call]").output
    assert (message.content[0].text, call.name, json.loads(call.arguments)) == ("I ask.", "weather", {"city": "Zürich"})
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "[hello]"}
    assert respond([*user("[call]"), message, call, result]).output_text == "Hello, world!"


def test_a_call_comes_back_as_the_kind_of_tool_that_was_sent(ask, parrot_server):
    fields = dict(input="nothing", max_output_tokens=99, **steering(parrot_server))
    schema = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}
    space = {"type": "namespace", "name": "sky", "description": "", "tools": [WEATHER | {"parameters": schema}]}
    named = {"type": "function", "name": "weather", "namespace": "sky"}
    for choice in named, {"type": "allowed_tools", "mode": "required", "tools": [named]}:
        (call,) = ask(tools=[WEATHER, space], tool_choice=choice, **fields).output
        assert (call.type, call.namespace, call.name) == ("function_call", "sky", "weather")
        assert json.loads(call.arguments) == {"a": 1}

    patch = {"type": "custom", "name": "patch"}
    fields["logit_bias"][parrot_server.post("/tokenize", prompt='"')["tokens"][0]] = 50
    (call,) = ask(tools=[patch], tool_choice=patch, **fields).output
    assert (call.type, call.name, call.input) == ("custom_tool_call", "patch", "")


def text(kind, *texts):
    return [{"type": kind, "text": each} for each in texts]


def function(name, **more):
    return {"type": "function", "function": {"name": name, **more}}


def test_what_codex_sends_is_the_chat_that_it_stands_for(dumping_server):
    items = [
        {"type": "message", "id": "msg_1", "role": "developer", "content": text("input_text", "Skills", "Rights")},
        {"role": "user", "content": "Fix it."},
        {"type": "reasoning", "summary": text("summary_text", "Short."), "content": text("reasoning_text", "Hm.")},
        {"type": "message", "role": "assistant", "content": text("output_text", "On it.")},
        {"type": "web_search_call", "id": "ws_1", "status": "completed"},
        {"type": "function_call", "call_id": "a", "namespace": "sky", "name": "weather", "arguments": '{"b": 1}'},
        {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "*** Begin"},
        {"type": "function_call_output", "call_id": "a", "output": text("input_text", "Rain")},
        {"type": "custom_tool_call_output", "call_id": "b", "output": "Done"},
        {"type": "reasoning", "summary": [], "encrypted_content": "opaque"},
        {"role": "developer", "content": "Hurry."},
    ]
    patch = {
        "type": "custom",
        "name": "patch",
        "description": "Edits.",
        "format": {"type": "grammar", "definition": "x"},
    }
    tools = [{"type": "namespace", "name": "sky", "tools": [WEATHER]}, patch, {"type": "web_search"}]
    sent = dict(instructions="Help.", input=items, tools=tools, tool_choice="auto", parallel_tool_calls=True)
    sent |= dict(reasoning={"effort": "low", "summary": "auto"}, store=False, include=["reasoning.encrypted_content"])

    calls = [function("sky__weather", arguments='{"b": 1}') | {"id": "a"}]
    calls += [function("patch", arguments='{"input": "*** Begin"}') | {"id": "b"}]
    messages = [{"role": "system", "content": "Help."}, {"role": "developer", "content": "Skills\nRights"}]
    messages += [*user("Fix it."), dict(role="assistant", content="On it.", reasoning_content="Hm.", tool_calls=calls)]
    messages += [
        dict(role="tool", tool_call_id="a", content="Rain"),
        dict(role="tool", tool_call_id="b", content="Done"),
    ]
    messages += [{"role": "developer", "content": "Hurry."}]
    takes_text = {
        "type": "object",
        "properties": {"input": {"type": "string", "description": "x"}},
        "required": ["input"],
    }
    listed = [function("sky__weather", parameters={"type": "object"})]
    listed += [function("patch", description="Edits.", parameters=takes_text)]
    variables = dict(enable_thinking=True, reasoning_effort="low")
    chat = dumping_server.post(CHAT, messages=messages, tools=listed, chat_template_kwargs=variables)

    count = chat["usage"]["prompt_tokens"]
    usage = dumping_server.post(RESPONSES, **sent, client_metadata={"turn_id": "1"})["usage"]
    assert (usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"]) == (count, count - 1)
    assert dumping_server.post(RESPONSES + "/input_tokens", **sent)["input_tokens"] == count


@pytest.mark.parametrize(
    "field, value, phrase",
    [
        ("previous_response_id", "resp_1", "stores nothing"),
        ("background", True, "not supported"),
        ("input", [{"type": "item_reference", "id": "msg_1"}], "stores nothing"),
        ("input", user([{"type": "input_image", "image_url": "data:,"}]), "'input_image' is not text"),
        ("input", [{"type": "function_call_output", "output": [{"type": "input_audio"}]}], "no images, audio"),
        ("input", [], "'input' must be a list of at least one"),
        ("input", [5], "the role"),
        ("input", "a" * 140_000, "the prompt has 140000 tokens"),
        ("max_output_tokens", 0, "'max_output_tokens' must"),
        ("tools", [{"type": "function"}], "'name'"),
        ("tool_choice", {"type": "web_search"}, "only a function"),
        ("top_logprobs", 2, "log-probabilities"),
        ("max_tokens", 5, "not supported"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_bad_field_is_named_as_it_was_sent(parrot_server, field, value, phrase):
    status, error = parrot_server.refusal(RESPONSES, {"input": "[hello]", field: value})
    assert (status, error["param"]) == (400, field) and phrase in error["message"]


def test_a_stream_that_fails_says_so(serve, parrot):
    server = serve(parrot)
    stream = server.client.responses.create(model=server.name, input="[ever]", stream=True)
    server.process.send_signal(signal.SIGTERM)
    wait_until(lambda: any("finishing" in line for line in server.log))
    server.process.send_signal(signal.SIGINT)
    with pytest.raises(openai.APIError, match="cut short"):
        list(stream)
    assert server.process.wait() == 0


def test_a_mode_of_reasoning_is_refused(parrot_server):
    status, body = parrot_server.fetch(RESPONSES, {"input": "Hi", "reasoning": {"mode": "pro"}})
    assert (status, json.loads(body)["error"]["param"]) == (400, "reasoning.mode")
