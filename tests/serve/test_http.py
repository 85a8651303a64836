"""The server as a peer on a socket: what it refuses early, whom it drops, and the memory that it lends."""

import contextlib
import http.client
import json
import re
import resource
import select
import socket
from pathlib import Path

import pytest
from model_tools import write_parrot
from serve_tools import COMPLETE, ENDLESS, head, read_response, user, wait_until

HELLO = json.dumps({"prompt": "[hello]", "temperature": 0}).encode()


def refused(connection):
    status, body = read_response(connection)
    return status, json.loads(body)["error"]["message"]


@pytest.mark.parametrize(
    "request_, status, phrase",
    [
        (head(33 << 20), 413, "at most 8388608"),
        (head(5, path="/nowhere"), 404, "no such route"),
        (head(5, method="GET", path="/health"), 413, "takes no body"),
        (head(5, Origin="https://example.org"), 403, "other sites"),
        (head(0, Cookie="x" * 70_000), 431, "65536"),
        (head(0, Cookie="x" * 700_000), 431, "65536"),
        (head("many"), 400, "not HTTP"),
        (head(5, **{"Transfer-Encoding": "chunked"}), 400, "not HTTP"),
        (b"\x16\x03\x01\x02\x00\x01", 400, "not HTTP"),
        (b"BREW /pot HTTP/1.1\r\n\r\n", 400, "not HTTP"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_refusal_comes_after_the_headers_and_is_json(parrot_server, request_, status, phrase):
    with parrot_server.connect() as connection:
        connection.sendall(request_)
        given, message = refused(connection)
    assert given == status and phrase in message


def test_no_key_and_a_full_queue_are_refused_before_the_body(serve, parrot):
    server = serve(parrot, "--batch", 1, "--queue", 0, key="k", variables={"INGOT_API_KEY": "k"})
    with server.send(**ENDLESS):
        wait_until(lambda: server.metric("running") == 1)
        for authorization, status in ("", 401), ("Bearer k", 429):
            with server.connect() as connection:
                connection.sendall(head(1 << 20, Authorization=authorization))
                assert refused(connection)[0] == status


def test_bodies_come_in_chunks_or_after_a_continue(parrot_server):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", parrot_server.port)) as connection:
        connection.request("POST", COMPLETE + "?api-version=1", iter([HELLO[:5], HELLO[5:]]), {"Upgrade": "h2c"})
        assert b"Hello, world!" in connection.getresponse().read()
        connection.request("POST", COMPLETE, iter([b" " * (1 << 20)] * 9))
        assert connection.getresponse().status == 413
    with parrot_server.connect() as connection:
        connection.sendall(head(len(HELLO), Expect="100-continue"))
        assert connection.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(HELLO)
        assert b"Hello, world!" in read_response(connection)[1]


def test_requests_on_one_connection_are_answered_in_turn_however_they_are_cut(parrot_server):
    requests = head(len(HELLO), Empty="", Connection="Upgrade", Upgrade="h2c") + HELLO + head(0, "GET", "/nowhere")
    requests += head(0, "HEAD", "/health") + head(len(HELLO)) + HELLO
    for size in 1, len(requests):
        with parrot_server.connect() as connection:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for start in range(0, len(requests), size):
                connection.sendall(requests[start : start + size])
            connection.shutdown(socket.SHUT_WR)
            responses = connection.makefile("rb").read()
        assert re.findall(rb"HTTP/1.1 (\d+)", responses) == [b"200", b"404", b"200", b"200"]
        assert responses.count(b"Hello, world!") == 2 and b'"ok"' not in responses


def test_a_stream_over_http_1_0_has_no_chunks(parrot_server):
    body = json.dumps({"prompt": "[hello]", "stream": True}).encode()
    with parrot_server.connect() as connection:
        connection.sendall(head(len(body)).replace(b"1.1", b"1.0", 1) + body)
        events = connection.makefile("rb").read().split(b"\r\n\r\n")[1].split(b"\n\n")
    assert events[-2:] == [b"data: [DONE]", b""] and all(event.startswith(b"data: {") for event in events[:-2])


@pytest.mark.parametrize("streams", [False, True])
def test_a_client_that_has_finished_sending_gets_its_answer(serve, parrot, streams):
    server = serve(parrot, "--batch", 1)
    with server.send(**ENDLESS) as running:
        wait_until(lambda: server.metric("running") == 1)
        queued = server.send(prompt="[hello]", stream=streams)
        queued.shutdown(socket.SHUT_WR)
        select.select([queued], [], [], 1)  # by now the server has asked whether it is still there
        running.close()
    with queued:
        status, body = read_response(queued)
    assert status == 200 and b"ld!" in body


def test_a_request_has_a_deadline_however_it_trickles(serve, parrot):
    server = serve(parrot, "--timeout", 1)
    with server.connect() as slow, server.connect() as idle:
        for byte in head(5, Cookie="x" * 200):
            slow.send(bytes([byte]))
            if select.select([slow], [], [], 0.1)[0]:
                break
        assert refused(slow)[0] == 408 and idle.recv(1) == b""
    wait_until(lambda: any("status=408" in line for line in server.log))


def test_the_deadline_starts_with_the_requests_first_byte(serve, parrot):
    server = serve(parrot, "--timeout", 3)
    with server.connect() as late, server.connect() as idle:
        select.select([late], [], [], 1.5)
        late.sendall(head(len(HELLO)))
        assert idle.recv(1) == b""
        late.sendall(HELLO)
        assert read_response(late)[0] == 200


def test_clients_that_never_read_cannot_take_all_descriptors(serve, parrot):
    server = serve(parrot, "--timeout", 1000)
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (14, 14))
    with contextlib.ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(server.connect()).sendall(head(0, "GET", "/page/marked.js") * 200)
        assert server.fetch("/health")[0] == 200


def test_slow_clients_cannot_take_all_descriptors(serve, parrot):
    server = serve(parrot, "--timeout", 1000)
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (40, 40))
    with contextlib.ExitStack() as stack:
        slow = [stack.enter_context(server.connect()) for _ in range(45)]
        for connection in slow:
            connection.send(b"GET /he")
        assert server.fetch("/health")[0] == 200
        assert refused(slow[0]) == (408, "the request was slow to arrive, and the server is out of connections")
    assert any("Too many open files" in line for line in server.log)


@pytest.mark.parametrize("host", ["example.org", "example.org:80", "localhost.example.org", "127.0.0.1.example.org"])
def test_a_local_server_without_a_key_answers_to_no_foreign_name(parrot_server, host):
    for path in "/metrics", "/v1/models", "/":
        assert parrot_server.refusal(path, Host=host)[0] == 403
    for own in "LocalHost:1", "[::1]:80", socket.gethostname():
        assert parrot_server.fetch("/metrics", Host=own)[0] == 200


# Memory


def test_the_largest_uploads_give_way_when_memory_is_used_up(serve, parrot):
    server = serve(parrot, "--request-memory", 4)
    with server.connect() as small, server.connect() as large:
        small.sendall(head(len(HELLO) + 1_000_000) + b" " * 1_000_000)
        large.sendall(head(8_000_000) + b" " * 7_000_000)
        status, message = refused(large)
        assert status == 503 and "--request-memory" in message
        assert 1_000_000 <= server.metric("request_bytes") < 4 << 20
        small.sendall(HELLO)
        assert b"Hello, world!" in read_response(small)[1]


def test_answers_count_towards_that_memory_whole_or_unread(serve, parrot):
    server = serve(parrot, "--request-memory", 1)
    status, error = server.refusal(COMPLETE, ENDLESS | dict(logprobs=20))
    assert status == 503 and "--request-memory" in error["message"]
    with server.send(stream=True, logprobs=20, **ENDLESS):
        wait_until(lambda: server.metric('requests_total{status="499"}') == 1)
    wait_until(lambda: server.metric("request_bytes") < 100_000)


def test_a_queued_request_keeps_its_tokens_and_not_its_body(serve, parrot):
    server = serve(parrot, "--batch", 1)
    with contextlib.ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(server.send(metadata={"many": [{}] * 250_000}, user="x" * 100_000, **ENDLESS))
        wait_until(lambda: server.metric("waiting") == 3)
        assert 0 < server.metric("request_bytes") < 1 << 20


def test_a_body_of_tiny_values_is_refused_unparsed(parrot_server):
    body = dict(messages=user("[hello]"), chat_template_kwargs={"many": [{}] * 250_000})
    status, error = parrot_server.refusal("/v1/chat/completions", body)
    assert status == 400 and "too many values" in error["message"]


def test_a_lack_of_memory_is_not_the_clients_fault(serve, build):
    server = serve(build(write_parrot, sanitized=False))
    pages = int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[0])
    limit = pages * resource.getpagesize() + (30 << 20)
    resource.prlimit(server.process.pid, resource.RLIMIT_AS, (limit, limit))
    status, error = server.refusal(COMPLETE, {"prompt": [10_000] * 1_150_000})
    assert (status, error["message"]) == (503, "out of memory")
    status, body = server.fetch(COMPLETE, dict(prompt="[hello]", temperature=0, metadata={"many": [{}] * 500_000}))
    assert status == 200 and b"Hello, world!" in body
