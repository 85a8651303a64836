"""Tool calls through the server, from a model that knows none and from one that recites one."""

import json

import jsonschema
import pytest
from serve_tools import CHAT, user


def tool(name, strict=None, /, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "parameters": parameters, "strict": strict}}


def named(name):
    return {"type": "function", "function": {"name": name}}


TOOLS = [
    tool("feed", beast={"enum": ["fox", "wolf"]}, times={"type": "integer", "minimum": 3, "maximum": 99}),
    tool("name", hero={"type": "string", "maxLength": 8}),
]
SCHEMAS = {each["function"]["name"]: each["function"]["parameters"] for each in TOOLS}
TALE = user("Once upon a time")
XML = "{# <tool_call> <function= <parameter= #}{{ tools | length }}{{ messages[-1].content }}"


def calls_of(choice):
    return [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or []]


def streamed(server, messages, **fields):
    """Returns the chunks, and the pieces of its arguments."""
    chunks = [chunk.choices[0] for chunk in server.chat(messages, stream=True, **fields)]
    return chunks, [call.function.arguments for chunk in chunks for call in chunk.delta.tool_calls or []]


@pytest.mark.parametrize("template", [None, XML])
def test_a_model_that_knows_no_tools_is_made_to_call_them(serve, server, tales, tmp_path, template):
    if template:
        (tmp_path / "own.jinja").write_text(template)
        server = serve(tales, "--chat-template", tmp_path / "own.jinja")
    fields = dict(tools=TOOLS, tool_choice="required", parallel_tool_calls=False, temperature=1.5, seed=1)
    choices = server.chat(TALE, n=6, **fields).choices
    for choice in choices:
        ((name, arguments),) = calls_of(choice)
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
        jsonschema.validate(arguments, SCHEMAS[name])
    assert len({json.dumps(calls_of(choice)) for choice in choices}) > 2

    chunks, pieces = streamed(server, TALE, **fields)
    assert len(pieces) > 3 and "".join(pieces) == choices[0].message.tool_calls[0].function.arguments
    assert chunks[-1].finish_reason == "tool_calls"


def test_a_named_tool_is_called_once_and_its_result_goes_back(server):
    for name in SCHEMAS:
        choice = server.chat(TALE, tools=TOOLS, tool_choice=named(name)).choices[0]
        assert [called for called, _ in calls_of(choice)] == [name]
    result = {"role": "tool", "tool_call_id": choice.message.tool_calls[0].id, "content": "Done."}
    answer = server.chat([*TALE, choice.message, result], tools=TOOLS, max_tokens=5).choices[0]
    assert answer.message.content and not answer.message.tool_calls


def test_a_call_that_is_cut_off(server):
    fields = dict(tools=TOOLS, tool_choice=named("feed"))
    most = server.chat(TALE, **fields).usage.completion_tokens - 8
    choice = server.chat(TALE, max_tokens=most, **fields).choices[0]
    assert choice.finish_reason == "length" and not choice.message.tool_calls and "beast" in choice.message.content
    chunks, pieces = streamed(server, TALE, max_tokens=most, **fields)
    assert chunks[-1].finish_reason == "length" and "beast" in "".join(pieces)


def test_which_tools_are_held_when_the_model_chooses(parrot_server):
    def answer(*tools, **fields):
        choice = parrot_server.chat(user("[call]"), tools=tools, max_tokens=200, **fields).choices[0]
        return choice.message.content, calls_of(choice)

    bern, unenforceable = {"const": "Bern"}, {"unevaluatedProperties": False, "contains": {}}
    for city in bern, unenforceable:
        assert answer(tool("weather", city=city)) == ("I ask.", [("weather", {"city": "Zürich"})])
    assert answer(tool("weather", True, city=bern)) == ("I ask.", [("weather", {"city": "Bern"})])
    assert answer(tool("weather", city=bern), parallel_tool_calls=False) == ("I ask.", [("weather", {"city": "Bern"})])
    only_now = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [named("now")]}}
    assert answer(tool("weather"), tool("now", True), tool_choice=only_now) == ("I ask.", [("now", {})])


def test_tools_beside_a_response_format(parrot_server):
    wanted = {"type": "json_schema", "json_schema": {"name": "yes", "schema": {"const": "yes"}}}
    fields = dict(tools=[tool("weather", city={"type": "string"})], response_format=wanted, max_tokens=50)
    message = parrot_server.chat(user("[think]"), **fields).choices[0].message
    assert (message.reasoning_content, json.loads(message.content), message.tool_calls) == ("Let me see.", "yes", None)
    choice = parrot_server.chat(user("I ask."), **fields).choices[0]
    assert (choice.message.content, calls_of(choice)) == (None, [("weather", {"city": "Zürich"})])


@pytest.mark.parametrize(
    ("fields", "param", "complaint"),
    [
        ({"tool_choice": "required"}, "tool_choice", "there is no tool"),
        ({"tools": TOOLS, "tool_choice": "any"}, "tool_choice", "must be auto, none, required"),
        ({"tools": TOOLS, "tool_choice": named("other")}, "tool_choice", "'other', which is not among"),
        ({"tools": [tool("f", True, a={"unevaluatedProperties": False})]}, "tools", "strict tool 'f'"),
        ({"tools": [tool("")]}, "tools", "have a name"),
    ],
)
def test_refusals(parrot_server, fields, param, complaint):
    status, error = parrot_server.refusal(CHAT, {"messages": TALE} | fields)
    assert (status, error["param"]) == (400, param) and complaint in error["message"]
