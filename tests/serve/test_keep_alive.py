"""What a stream sends while it has nothing to say. `--timeout 1` makes that due after a second."""

import contextlib
import http.client
import itertools
import json

import anthropic
import pydantic
import pytest
from openai.types.responses import ResponseStreamEvent
from serve_tools import CHAT, ENDLESS, MESSAGES, PATIENCE, RESPONSES, user, wait_until


def test_the_sdks_read_a_stream_that_began_while_it_waited(serve, parrot):
    server = serve(parrot, "--batch", 1, "--timeout", 1)
    chat = dict(model=server.name, messages=user("[hello]"), max_tokens=9)
    direct = anthropic.DefaultHttpxClient(trust_env=False)
    client = anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0, http_client=direct)
    with client, contextlib.ExitStack() as stack:
        with server.send(**ENDLESS):
            wait_until(lambda: server.metric("running") == 1)
            chunks = stack.enter_context(server.client.chat.completions.stream(**chat))
            events = stack.enter_context(server.client.responses.stream(model=server.name, input="[hello]"))
            message = stack.enter_context(client.messages.stream(**chat))
            assert server.metric("waiting") == 3
        assert chunks.get_final_completion().choices[0].message.content == "Hello, world!"
        assert events.get_final_response().output_text == message.get_final_text() == "Hello, world!"


def test_each_api_has_its_own_sign_of_life_before_an_answer_and_within_it(serve, parrot):
    def lines(path, **body):
        """With `ignore_eos` the parrot goes on with end tokens, which have no text."""
        connection = stack.enter_context(contextlib.closing(http.client.HTTPConnection(*address, timeout=PATIENCE)))
        connection.request("POST", path, json.dumps(body | dict(stream=True, ignore_eos=True, temperature=0)))
        return read_lines(connection)

    def read_lines(connection):
        yield from (line.decode().strip() for line in connection.getresponse() if line.strip())

    def events(lines, count):
        return list(itertools.islice((json.loads(line[6:]) for line in lines if line.startswith("data: ")), count))

    def up_to_empty_delta(lines):
        found = events(lines, 1)
        while found[-1].get("delta") != "":
            found += events(lines, 1) or pytest.fail("the stream has ended")
        return found

    server = serve(parrot, "--timeout", 1)
    address = "127.0.0.1", server.port
    with contextlib.ExitStack() as stack:
        chat, messages = lines(CHAT, messages=user("nothing")), lines(MESSAGES, messages=user("nothing"))
        before, within = lines(RESPONSES, input="nothing"), lines(RESPONSES, input="[hello]")
        assert [next(chat), next(chat)] == [": keep-alive"] * 2
        assert events(messages, 2) == [{"type": "ping"}] * 2
        before, within = events(before, 3), up_to_empty_delta(within)
    assert [event["type"] for event in before] == ["response.created", *["response.in_progress"] * 2]
    assert "".join(event.get("delta", "") for event in within) == "Hello, world!"
    assert [event["sequence_number"] for event in within] == list(range(len(within)))
    pydantic.TypeAdapter(list[ResponseStreamEvent]).validate_python(before + within, strict=True)
