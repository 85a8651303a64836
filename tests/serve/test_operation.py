"""Refusals, limits, keys, clients that vanish, and the server's start and end."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from cli_tools import ROOT, run
from model_tools import write_other_adapter, write_spec
from serve_tools import CHAT, COMPLETE, ENDLESS, user, wait_until


def schema(value):
    return {"type": "json_schema", "json_schema": {"name": "x", "schema": value}}


@pytest.mark.parametrize(
    "field, value, phrase",
    [
        ("messages", [], "at least one"),
        ("messages", [{"role": "king", "content": ""}], "role of message 0"),
        ("messages", user(None), "content of message 0"),
        ("messages", user([{"type": "image_url", "image_url": {"url": "data:,"}}]), "not text"),
        ("messages", user([{"type": "input_audio", "input_audio": {}}]), "'input_audio' is not text"),
        ("messages", user([{"type": "video_url", "video_url": {}}]), "no images, audio, video"),
        ("messages", user("fail"), "the template objects"),
        ("temperature", -1, "from 0 to 2"),
        ("temperature", "hot", "from 0 to 2"),
        ("top_p", 1.5, "from 0 to 1"),
        ("n", 0, "from 1 to 128"),
        ("n", 129, "from 1 to 128"),
        ("max_tokens", 0, "from 1"),
        ("max_completion_tokens", 1.5, "whole"),
        ("seed", "1", "whole"),
        ("stop", [""], "1 to"),
        ("stop", ["x"] * 17, "at most 16"),
        ("stream", "yes", "true or false"),
        ("top_logprobs", 2, "needs 'logprobs'"),
        ("logit_bias", {"99999": 1}, "token ids below"),
        ("logit_bias", {"1": 101}, "-100 to 100"),
        ("response_format", {"type": "xml"}, "json_schema"),
        ("response_format", schema({"type": "array", "contains": True}), "contains"),
        ("tools", [{"type": "web_search"}], "type function"),
        ("reasoning_effort", "none", "template has no"),
        ("chat_template_kwargs", {"add_generation_prompt": False}, "server itself"),
        ("min_p", 1.1, "from 0 to 1"),
        ("typical_p", 0.9, "typical_p"),
        ("mirostat", 2, "mirostat"),
        ("n_predict", -2, "'n_predict' must"),
        ("repeat_penalty", 0, "'repeat_penalty' must"),
        ("stop_token_ids", [99999], "token ids below"),
        ("logit_bias", [[1, True]], "-100 to 100"),
        ("guided_regex", 5, "must be a string"),
        ("guided_json", "{", "the schema"),
        ("add_special_tokens", True, "add_special_tokens"),
        ("audio", {"voice": "alloy"}, "audio"),
    ],
)
def test_a_bad_field_is_named(parrot_server, field, value, phrase):
    status, error = parrot_server.refusal(CHAT, {"messages": user("[hello]"), field: value})
    assert (status, error["param"], error["type"]) == (400, field, "invalid_request_error")
    assert phrase in error["message"]


def test_nulls_and_fields_that_change_no_answer_pass(parrot_server):
    body = dict(messages=user("[hello]"), temperature=0, user="someone", store=False, stop=None, audio=None, n=1.0)
    body |= dict(mirostat=0, mirostat_tau=5, repeat_last_n=64, skip_special_tokens=True, id_slot=-1, best_of=1, seed=-1)
    status, text = parrot_server.fetch(
        CHAT, body | dict(typical_p=1, modalities=["text"], stop="", prompt_cache_options={"ttl": "30m"})
    )
    assert status == 200 and json.loads(text)["choices"][0]["message"]["content"] == "Hello, world!"


@pytest.mark.parametrize(
    "path, body, status, phrase",
    [
        (COMPLETE, b"", 400, "not JSON"),
        (COMPLETE, b'{"prompt": "\xff"}', 400, "not JSON"),
        (COMPLETE, b'{"prompt": "a", "prompt": "b"}', 400, "duplicate"),
        (COMPLETE, b"[" * 100_000, 400, "depth"),
        (COMPLETE, b"[]", 400, "object"),
        (COMPLETE, {"seed": 1 << 63}, 400, "64 bits"),
        (COMPLETE, {"prompt": ""}, 400, "empty"),
        (COMPLETE, {"prompt": [1, 1 << 20]}, 400, "out of range"),
        (COMPLETE, {"prompt": "a", "best_of": 2}, 400, "best_of"),
        (COMPLETE, {"prompt": "a", "prompt_logprobs": 1, "stream": True}, 400, "cannot be streamed"),
        (COMPLETE, {"prompt": "a", "max_tokens": 2, "n_predict": 3}, 400, "mean the same"),
        (COMPLETE, {"prompt": "a", "min_tokens": 17}, 400, "from 0 to 16"),
        (COMPLETE, {"prompt": "a", "repeat_penalty": 1.1, "repeat_last_n": 64}, 400, "repeat_last_n"),
        (COMPLETE, {"prompt": "a", "guided_regex": "a", "guided_choice": ["a"]}, 400, "one format"),
        (COMPLETE, {"prompt": "a", "guided_regex": "a", "ignore_eos": True}, 400, "ignore_eos"),
        (COMPLETE, {"prompt": "a", "structured_outputs": {"grammar": "root ::= x"}}, 400, "'grammar' is not"),
        ("/tokenize", {"prompt": [1]}, 400, "a string"),
        ("/tokenize", {"prompt": "a " * (1 << 20)}, 400, "can be counted"),
        ("/detokenize", {"tokens": [1 << 20]}, 400, "out of range"),
        ("/detokenize", {"tokens": "a"}, 400, "list of token ids"),
        (COMPLETE, {"prompt": ["a"] * 65, "n": 2}, 400, "at most 128 choices"),
        (COMPLETE, {"prompt": "a", "model": "gpt"}, 404, "no model 'gpt'"),
        (COMPLETE, b" " * (9 << 20), 413, "at most 8388608"),
        (COMPLETE, None, 405, "POST"),
        ("/v1/embeddings", {}, 404, "POST /v1/chat/completions, POST /v1/responses"),
        ("/v1/models/gpt", None, 404, "no model"),
        ("/v1/load_lora_adapter", {}, 403, "--manage-adapters"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused(parrot_server, path, body, status, phrase):
    given, error = parrot_server.refusal(path, body)
    assert given == status and phrase in error["message"]


def test_a_prompt_beyond_the_context_is_refused_with_both_sizes(server):
    with pytest.raises(openai.BadRequestError, match="513 tokens.* 512") as refused:
        server.complete([5] * 513, stream=True)
    assert refused.value.code == "context_length_exceeded"


@pytest.mark.parametrize("streams, resets", [(False, False), (True, False), (False, True)])
def test_a_client_that_hangs_up_frees_its_place_running_or_queued(serve, parrot, streams, resets):
    server = serve(parrot, "--batch", 1, "--queue", 1)
    running = server.send(stream=streams, **ENDLESS)
    wait_until(lambda: server.metric("running") == 1)
    queued = server.send(stream=streams, **ENDLESS)
    wait_until(lambda: server.metric("waiting") == 1)
    with pytest.raises(openai.RateLimitError):
        server.complete("[hello]")

    for connection in running, queued:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))
    queued.close()
    wait_until(lambda: server.metric('requests_total{status="499"}') == 1)
    assert (server.metric("running"), server.metric("waiting")) == (1, 0)
    running.close()
    assert server.text("[hello]") == "Hello, world!"
    assert server.metric("new_tokens_total") < ENDLESS["max_tokens"]


def test_a_client_that_stops_reading_is_dropped(serve, parrot):
    server = serve(parrot, "--batch", 1, "--timeout", 1)
    with server.send(stream=True, logprobs=20, **ENDLESS):
        wait_until(lambda: server.metric('requests_total{status="499"}') == 1)
        assert server.text("[hello]") == "Hello, world!"


def test_sigterm_lets_answers_finish_and_a_second_signal_does_not(serve, parrot):
    server = serve(parrot)
    finite, endless = (server.complete("[ever]", max_tokens=most, stream=True) for most in (3000, 1 << 17))
    server.process.send_signal(signal.SIGTERM)
    wait_until(lambda: any("finishing" in line for line in server.log))
    assert "".join(chunk.choices[0].text for chunk in finite) == "and again " * 1500
    with pytest.raises(ConnectionRefusedError):
        server.connect()
    server.process.send_signal(signal.SIGINT)
    with pytest.raises(openai.APIError, match="cut short"):
        list(endless)
    assert server.process.wait() == 0


@pytest.mark.parametrize("source", ["file", "variable"])
def test_a_key_guards_all_but_health_and_the_page(serve, parrot, tmp_path, source):
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfsesame\r\n")
    flags = ["--api-key-file", tmp_path / "key"] if source == "file" else []
    server = serve(parrot, *flags, key="sesame", variables={"INGOT_API_KEY": "other" if flags else "sesame"})
    assert server.text("[hello]") == "Hello, world!"
    for wrong in "", "Bearer ", "Bearer sesam", "Bearer sesamesesame", "Bearer other", "sesame":
        for path in "/v1/models", "/metrics", COMPLETE:
            status, error = server.refusal(path, Authorization=wrong)
            assert (status, error["code"]) == (401, "invalid_api_key")
    given = [server.fetch("/v1/models", Authorization="Bearer x", **{"x-api-key": key}) for key in ("sesame", "sesam")]
    assert [status for status, _ in given] == [200, 401]
    assert [server.fetch(path, Authorization="")[0] for path in ("/health", "/")] == [200, 200]


def test_without_a_key_pages_of_other_sites_are_refused(parrot_server):
    assert parrot_server.refusal(COMPLETE, {"prompt": "a"}, Origin="https://example.org")[0] == 403
    assert parrot_server.refusal(COMPLETE, {"prompt": "a"}, Origin="http://example.org", Host="example.org")[0] == 403
    assert parrot_server.fetch(COMPLETE, {"prompt": "a"}, Origin=parrot_server.url)[0] == 200


@pytest.mark.parametrize("key", [None, "sesame"])
def test_cors_lets_in_the_pages_that_it_names(serve, parrot, key):
    own, other = "https://app.example.org", "https://app.example.org.example.com"
    variables = {"INGOT_API_KEY": key} if key else {}
    server = serve(parrot, "--cors", "http://localhost:3000", "--cors", own, key=key, variables=variables)

    def ask(method, origin, body=None, path=COMPLETE, **headers):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
            connection.request(method, path, body and json.dumps(body), {"Origin": origin} | headers)
            response = connection.getresponse()
            return response.status, response.headers["Access-Control-Allow-Origin"], response.headers

    status, origin, headers = ask("OPTIONS", own, **{"Access-Control-Request-Method": "POST"})
    assert (status, origin, headers["Access-Control-Allow-Headers"]) == (200, own, "*, Authorization")
    for body, status in ({"prompt": "a"}, 200), ({"prompt": "a", "stream": True}, 200), ({"prompt": ""}, 400):
        assert ask("POST", own, body, Authorization="Bearer sesame")[:2] == (status, own)
    assert ask("GET", own, path="/nowhere")[:2] == (404, own)
    assert ask("POST", own, {"prompt": "a"}, Host="example.org")[:2] == (401 if key else 403, own)
    for method in "OPTIONS", "POST":
        assert ask(method, other)[:2] == (401 if key else 403, None)


def test_cors_for_all_without_a_key_is_warned_of(serve, parrot):
    server = serve(parrot, "--cors", "*")
    assert server.fetch(COMPLETE, {"prompt": "a"}, Origin="https://example.org")[0] == 200
    assert any("any site's pages" in line for line in server.log)


def test_the_model_answers_to_the_names_that_it_is_served_under(serve, tales):
    server = serve(tales, "--served-model-name", "own/name", "--served-model-name", "gpt")
    assert [model.id for model in server.client.models.list()] == ["own/name", "gpt", "bible"]
    assert server.complete("And", model="gpt").model == server.client.models.retrieve("bible").parent == "own/name"
    assert server.refusal(COMPLETE, {"prompt": "And", "model": "tales"})[0] == 404


def test_a_model_from_the_hubs_cache_is_named_after_its_repository(ingot, tmp_path):
    folder = tmp_path / "hub/models--some-one--tales-1/snapshots" / ("5" * 40)
    shutil.copytree(ROOT / "examples/tales", folder)
    environment = os.environ | {"CC": f"sh {ROOT / 'tests/cli/joining_cc.sh'}"}
    command = [ingot, "build", folder, "--target", "cpu", "--emit", tmp_path / "out", "-o", tmp_path / "model"]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    assert '.name = "some-one/tales-1"' in (tmp_path / "out/model.c").read_text()


def test_the_log_and_the_metrics_count_a_request_and_never_quote_it(serve, parrot):
    server = serve(parrot)
    server.complete("secret[hello]")
    server.refusal("/secret?secret")
    wait_until(lambda: any("status=404" in line for line in server.log))
    (line,) = [line for line in server.log if COMPLETE in line]
    assert re.search(
        r"status=200 seconds=\S+ model=\S+ prompt_tokens=7 cached_tokens=0 new_tokens=5 tokens_per_step=1.00$", line
    )
    assert not re.search("secret|world", "".join(server.log))
    names = ["prompt_tokens_total", "new_tokens_total", "first_token_seconds_count", 'requests_total{status="404"}']
    assert [server.metric(name) for name in names] == [7, 5, 1, 1]
    for line in server.fetch("/metrics")[1].decode().splitlines():
        assert re.fullmatch(r'# (HELP|TYPE) \w+ .+|\w+(\{\w+="[^"]+"\})? [\d.]+', line)


def test_adapters_come_and_go_while_others_are_answered(serve, tales, tmp_path):
    server, folder = serve(tales, "--manage-adapters"), str(write_other_adapter(tmp_path / "other"))
    load, unload = "/v1/load_lora_adapter", "/v1/unload_lora_adapter"
    long = dict(prompt="And", model="bible", max_tokens=200, logit_bias={0: -100})
    with ThreadPoolExecutor() as pool:
        meanwhile = pool.submit(server.text, **long)
        assert server.fetch(load, {"lora_name": "my/own", "lora_path": folder})[0] == 200
    own = server.text(**long | {"model": "my/own"})
    (tmp_path / "other/adapter_model.safetensors").write_bytes(b"")  # it loses its slot, and is loaded again
    assert meanwhile.result() == server.text(**long) != server.text(**long | {"model": "my/own"}) == own
    assert [model.id for model in server.client.models.list()] == [server.name, "bible", "my/own"]
    assert server.client.models.retrieve("my/own").parent == server.name

    assert "my/own" in server.refusal(load, {"lora_name": "my/own", "lora_path": folder})[1]["message"]
    assert "adapter_config.json" in server.refusal(load, {"lora_name": "x", "lora_path": str(tmp_path)})[1]["message"]
    assert "base model" in server.refusal(unload, {"lora_name": server.name})[1]["message"]
    assert server.fetch(unload, {"lora_name": "my/own"})[0] == 200
    assert [model.id for model in server.client.models.list()] == [server.name, "bible"]
    with pytest.raises(openai.NotFoundError):
        server.complete("And", model="my/own")


def test_flags_replace_the_template_and_the_sampling_defaults(serve, parrot, tmp_path):
    (tmp_path / "own.jinja").write_text("[think]")
    server = serve(parrot, "--chat-template", tmp_path / "own.jinja", "--temperature", 1000)
    assert server.chat(user("[hello]")).choices[0].message.content.endswith("Four.")
    assert server.text("[hello]", temperature=openai.omit) != "Hello, world!"


def test_a_server_that_cannot_start_says_why(parrot, tmp_path):
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "words").write_text("one\ntwo words\n")
    (tmp_path / "bad.jinja").write_text("\n{% if %}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        for flags, phrase in [
            ([], f"port {port}: Address already in use"),
            (["--api-key-file", tmp_path / "empty"], "is empty"),
            (["--api-key-file", tmp_path / "words"], "line 2"),
            (["--cache-tokens", "5"], "one whole context"),
            (["--cors", "https://example.org/"], "without a path"),
            (["--cors", "example.org"], "without a path"),
            (["--chat-template", tmp_path / "bad.jinja"], "bad.jinja"),
        ]:
            run(parrot.path, "serve", "--port", port, *flags).failed(phrase)


def test_what_a_spec_leaves_out_is_not_linked(build, parrot):
    spec = f"extends: {json.dumps(str(parrot.path.with_name('spec.yaml')))}\nleave_out: [serve, chat]"
    lean = build(lambda folder: write_spec(folder, spec), sanitized=False)  # as it is shipped
    for command in "serve", "chat":
        run(lean.path, command).failed(f"without '{command}'")
    run(lean.path, "bench", "--prompt", "-", text="[hello]").failed("without 'chat'")
    for sign in b"/v1/chat/completions", b"invalid HTTP method", b"Ctrl-C stops":
        assert sign in parrot.path.read_bytes() and sign not in lean.path.read_bytes()
    full, kept = (set(subprocess.check_output(["nm", "-j", model.path], text=True).split()) for model in (parrot, lean))
    assert "scheduler_step" in kept
    assert {"jinja_compile", "reply_reader_new", "grammar_mask", "event_base_new"} <= full - kept
    assert run(lean.path, "[hello]").succeeded().out.strip() == "Hello, world!"
