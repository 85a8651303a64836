"""A wrong guess that overflows spoils the rows before it, since attention weighs it by 0. No answer shows it."""

from random import Random

import pytest
from cli_tools import Weights, copy_checkpoint
from executables import BEST_SET, cpu
from speculation_tools import LONGEST_DRAFT, TOKENS, Trial, assert_same_answers, random_tokens, write_tokenizer

OVERFLOWING = TOKENS.index("<think>")
BF16_256, BF16_MAX = 0x4380, 0x7F7F


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    """Only that token has anything in its embedding's first column, which overflows the first layer's first value."""
    folder = copy_checkpoint("qwen2", tmp_path_factory.mktemp("overflowing") / "model")
    with Weights(folder) as weights:
        tokens, width = weights.header["model.embed_tokens.weight"]["shape"]
        for token in range(tokens):
            weights.set_bits("model.embed_tokens.weight", token * width, BF16_256 if token == OVERFLOWING else 0)
        weights.set_bits("model.layers.0.self_attn.v_proj.weight", 0, BF16_MAX)
    write_tokenizer(folder)
    return folder


@pytest.fixture(params=[BEST_SET[0], pytest.param("sm_90a", marks=pytest.mark.exhaustive)])
def model_and_device(request, driven, spec):
    if request.param in BEST_SET:
        return driven(spec), cpu()
    return driven(spec, target=request.param), request.getfixturevalue("card")()


def completion(prompt, **fields):
    body = dict(prompt=prompt, max_tokens=5, temperature=1, seed=1, logprobs=1, ignore_eos=True)
    return dict(body=body | dict(logit_bias={OVERFLOWING: -100}) | fields)


def misled(request, answer, wrong_at):
    return request | dict(guesses=[answer.tokens[:wrong_at] + [OVERFLOWING]])


def test_the_answers_are_those_of_plain_decoding(model_and_device):
    """Each is a short span in all, so that a GPU too gives the same bits when it reads one again."""
    random = Random(1)
    trial = Trial(*model_and_device, [completion(random_tokens(random, 2)) for _ in range(4)], random)
    requests = [misled(request, trial.plain.answers[i][0], 1 + i) for i, request in enumerate(trial.requests)]
    assert_same_answers(requests, trial.model.drive(trial.device, requests, LONGEST_DRAFT), trial.plain)


def test_a_cancelled_answer_leaves_nothing_spoiled(model_and_device):
    model, device = model_and_device
    random = Random(2)
    firsts = [completion(random_tokens(random, 2)) for _ in range(5)]
    answers = [answer for (answer,) in model.drive(device, firsts).answers]
    laters = [
        completion(first["body"]["prompt"] + answer.tokens, max_tokens=1) | dict(after=number, delay=20)
        for number, (first, answer) in enumerate(zip(firsts, answers, strict=True))
    ]
    requests = [misled(first, answers[i], 2) | dict(patience=1 + i) for i, first in enumerate(firsts)] + laters
    plain = Trial(model, device, requests, random).plain
    assert_same_answers(requests, model.drive(device, requests, LONGEST_DRAFT), plain, same_reuse=False)


def test_an_overflow_of_the_answer_itself_still_fails(model_and_device):
    model, device = model_and_device
    request = completion([20, 21], logit_bias={OVERFLOWING: 100}) | dict(guesses=[[OVERFLOWING] * 5])
    (plain,), (drafted,) = (model.drive(device, [request], tokens).answers[0] for tokens in (0, LONGEST_DRAFT))
    assert "not finite" in plain.finish
    assert (drafted.finish, drafted.events) == (plain.finish, plain.events)
