"""Answers that are held to a schema or to a tool take fewer steps, and are the same."""

import pytest
from serve_tools import user

# Nothing here is in the prompt or comes twice, so only the schema can tell what follows.
PROPERTIES = {"quadruped": {"enum": ["lynx", "zebu"]}, "whereabouts": {"const": {"fjord": "Jökulsárlón, by 64°N"}}}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": list(PROPERTIES), "additionalProperties": False}
TOOL = {"type": "function", "function": {"name": "observe", "parameters": SCHEMA}}
FIELDS = {
    "schema": dict(response_format={"type": "json_schema", "json_schema": {"name": "sighting", "schema": SCHEMA}}),
    "call": dict(tools=[TOOL], tool_choice="required", parallel_tool_calls=False),
}


def answer(server, fields):
    completion = server.chat(user("Once upon a time"), temperature=0.7, seed=3, logprobs=True, **fields)
    (choice,) = completion.choices
    calls = [(call.function.name, call.function.arguments) for call in choice.message.tool_calls or []]
    assert "Jökulsárlón" in (calls[0][1] if calls else choice.message.content)
    tokens = [(token.bytes, token.logprob) for token in choice.logprobs.content]
    return choice.message.content, calls, tokens, completion.usage.completion_tokens


@pytest.mark.parametrize("kind", FIELDS)
def test_forced_tokens_share_steps(serve, tales, tmp_path, kind):
    template = tmp_path / "terse.jinja"
    template.write_text("{# <tool_call> #}{{ tools | length if tools }}{{ messages[-1].content }}")
    plain, drafting = (serve(tales, "--chat-template", template, "--speculate", length) for length in ("off", 7))
    assert answer(drafting, FIELDS[kind]) == answer(plain, FIELDS[kind])
    assert drafting.metric("answer_steps_total") < 0.6 * plain.metric("answer_steps_total")
