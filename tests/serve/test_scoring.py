"""A prompt's own log-probabilities. The reference is the executable's `logits`, which tests/numerics checks."""

import json

import numpy as np
import pytest
from cli_tools import ROOT
from executables import cpu
from serve_tools import CHAT, COMPLETE, cached, read_response, tokens, user, wait_until
from tokenizers import Tokenizer

TOKENIZER = Tokenizer.from_file(str(ROOT / "examples/tales/tokenizer.json"))
PROMPT = "Once upon a time there was a king"
IDS = TOKENIZER.encode(PROMPT).ids


def log_softmax(logits):
    logits = logits.astype(np.float64)
    return logits - np.log(np.exp(logits).sum(-1, keepdims=True))


def scores(rows, ids):
    return [None, *(pytest.approx(row[token], abs=1e-5) for row, token in zip(rows, ids[1:], strict=False))]


def test_an_echo_has_the_prompts_text_and_log_probabilities_before_the_answers(server, tales):
    plain = server.complete(PROMPT, max_tokens=3, logprobs=2).choices[0]
    echo = server.complete(PROMPT, max_tokens=3, logprobs=2, echo=True).choices[0]
    rows, count = log_softmax(tales.logits(cpu(), IDS)), len(IDS)
    assert echo.text == PROMPT + plain.text == server.text(PROMPT, max_tokens=3, echo=True)
    assert echo.logprobs.token_logprobs == scores(rows, IDS) + plain.logprobs.token_logprobs
    assert echo.logprobs.top_logprobs[0] is None
    for row, token, top in zip(rows, IDS[1:], echo.logprobs.top_logprobs[1:count], strict=False):
        assert sorted(top.values()) == pytest.approx(sorted(row[list({*np.argsort(-row)[:2], token})]), abs=1e-5)
    for offset, token in zip(echo.logprobs.text_offset[1:], echo.logprobs.tokens[1:], strict=True):
        assert echo.text[offset:].startswith(token)

    chunks = [chunk.choices[0] for chunk in server.complete(PROMPT, max_tokens=3, logprobs=2, echo=True, stream=True)]
    assert "".join(chunk.text for chunk in chunks) == echo.text
    assert [value for chunk in chunks for value in chunk.logprobs.token_logprobs] == echo.logprobs.token_logprobs


def test_prompts_alone_are_scored_however_long_and_whatever_is_cached(server, tales):
    prompts = [tokens(1, 512), IDS, [5]]
    server.complete(prompts, max_tokens=1)
    completion = server.complete(prompts, max_tokens=0, logprobs=0, echo=True, n=2)
    assert completion.usage.completion_tokens == 0 == cached(completion)
    for i, ids in enumerate(prompts):
        expected = scores(log_softmax(tales.logits(cpu(), ids)), ids)
        for choice in completion.choices[2 * i : 2 * i + 2]:
            assert (choice.logprobs.token_logprobs, choice.finish_reason) == (expected, "length")
            assert choice.text == TOKENIZER.decode(ids, skip_special_tokens=False)


def test_an_echo_lists_an_end_token_since_harnesses_drop_the_last_entry(server):
    choice = server.complete(IDS, max_tokens=1, logprobs=1, echo=True, logit_bias={0: 100}).choices[0]
    assert (choice.finish_reason, len(choice.logprobs.token_logprobs)) == ("stop", len(IDS) + 1)


def test_prompt_logprobs_leave_those_of_the_answer_as_they_are(parrot_server):
    fields = dict(messages=user("[hello]"), temperature=0, logprobs=True)
    assert (
        parrot_server.post(CHAT, **fields, prompt_logprobs=0)["choices"]
        == parrot_server.post(CHAT, **fields)["choices"]
    )


def test_prompt_logprobs_are_in_vllms_shape(server, tales):
    chat = server.post(CHAT, messages=user("Hi"), max_tokens=1, prompt_logprobs=2)
    plain = server.post(COMPLETE, prompt=PROMPT, max_tokens=1, prompt_logprobs=2)["choices"][0]
    assert plain["logprobs"] is None and not plain["text"].startswith(PROMPT)
    for ids, listed in (IDS, plain), (server.post("/tokenize", messages=user("Hi"))["tokens"], chat):
        expected = [None]
        for row, token in zip(log_softmax(tales.logits(cpu(), ids)), ids[1:], strict=False):
            order = np.argsort(-row).tolist()
            entries = {t: dict(logprob=pytest.approx(row[t], abs=1e-5), rank=order.index(t) + 1) for t in order[:2]}
            entries[token] = dict(logprob=pytest.approx(row[token], abs=1e-5), rank=order.index(token) + 1)
            expected.append({str(t): e | {"decoded_token": TOKENIZER.decode([t], False)} for t, e in entries.items()})
        assert listed["prompt_logprobs"] == expected


def test_a_prompt_that_gives_up_its_place_is_scored_once_throughout(serve, parrot):
    server, prompt = serve(parrot, "--batch", 2), tokens(2, 6000)
    prompt = [token % 250 + 1 for token in prompt]
    with server.send(prompt=[prompt, prompt[::-1]], echo=True, logprobs=0, max_tokens=0) as scored:
        wait_until(lambda: server.metric("running") == 2)
        assert server.text("[hello]") == "Hello, world!"
        choices = json.loads(read_response(scored)[1])["choices"]
    assert server.metric("yields_total") == 1
    assert choices[0]["logprobs"]["tokens"] == choices[1]["logprobs"]["tokens"][::-1]
    assert len(choices[0]["logprobs"]["tokens"]) == len(prompt)


def test_a_gpu_scores_as_the_cpu_does(serve, tiny, card):
    def score(**options):
        completion = serve(executable, **options).complete([tokens(3, 70), tokens(4, 5)], max_tokens=1, **fields)
        return [value for choice in completion.choices for value in choice.logprobs.token_logprobs[1:-1]]

    executable, fields = tiny("bamba", "sm_90a"), dict(echo=True, logprobs=1)
    expected = score()
    assert len(expected) == 73 and np.std(expected) > 0.3
    assert score(device=card()) == pytest.approx(expected, abs=0.02)
