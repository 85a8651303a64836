"""Executables with a draft model give the tokens of plain decoding, and accept what a draft model gets right."""

import functools
import json
import os
import re
import shutil
import struct
from random import Random

import pytest
from cli_tools import CASES, Weights, copy_checkpoint, run, sections
from executables import BEST_SET, compile_model, cpu
from serve_tools import Server, exact
from speculation_tools import LONGEST_DRAFT, TOKENS, Trial, random_tokens, write_spec

DENSE = "qwen2"  # with a tied head, a tiny model would only repeat its last token
DRAFT_CONTEXT = 40
PROMPT = "ab the 10"


def resized(folder, vocabulary):
    """Its embedding and head lose their last rows, or get their first again."""
    copy_checkpoint(DENSE, folder, vocab_size=vocabulary)
    with Weights(folder) as weights:
        data, weights.data = weights.data, bytearray()
        for name, tensor in weights.header.items():
            if name == "__metadata__":
                continue
            values = data[slice(*tensor["data_offsets"])]
            if "embed_tokens" in name or "lm_head" in name:
                tensor["shape"][0] = vocabulary
                values = (values * 2)[: 2 * vocabulary * tensor["shape"][1]]
            tensor["data_offsets"] = [len(weights.data), len(weights.data) + len(values)]
            weights.data += values
    (folder / "spec.yaml").write_text(f"checkpoint: .\ncontext: {DRAFT_CONTEXT}")
    return folder / "spec.yaml"


@pytest.fixture(scope="module")
def drafts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drafts")
    return dict(
        hybrid=CASES / "bamba/model",
        smaller=resized(folder / "smaller", len(TOKENS) - 2),
        larger=resized(folder / "larger", len(TOKENS) + 2),
    )


@pytest.fixture(scope="module")
def spec_of(tmp_path_factory):
    return functools.cache(lambda case: write_spec(tmp_path_factory.mktemp(case), case))


def requests(random, count, length, **fields):
    """Every other is greedy."""
    bodies = [
        dict(prompt=random_tokens(random, 3), max_tokens=length, temperature=number % 2 * 0.7, seed=number, logprobs=1)
        for number in range(count)
    ]
    return [dict(body=body | dict(ignore_eos=True) | fields) for body in bodies]


def without_repeats(model, device, candidates):
    """Each ends before any of its tokens comes again, so that the text itself suggests nothing."""
    for request, (answer,) in zip(candidates, model.drive(device, candidates).answers, strict=True):
        prompt = request["body"]["prompt"]
        text = prompt + answer.tokens
        length = max(end for end in range(len(text) + 1) if len(set(text[:end])) == end) - len(prompt)
        if length > 4:
            yield dict(body=request["body"] | dict(max_tokens=length))


# A model as its own draft


@pytest.fixture(params=[BEST_SET[0], pytest.param("sm_90a", marks=pytest.mark.exhaustive)])
def own_draft(request, driven, drafts):
    is_cpu = request.param in BEST_SET
    device = cpu() if is_cpu else request.getfixturevalue("card")()
    model = driven("bamba", "--draft", drafts["hybrid"], target="cpu" if is_cpu else request.param)
    chosen = list(without_repeats(model, device, requests(Random(1), 16 if is_cpu else 4, 20)))
    assert {request["body"]["temperature"] for request in chosen} == {0, 0.7}
    return Trial(model, device, chosen, Random(1))


def test_all_that_a_model_drafts_for_itself_is_accepted(own_draft):
    counts = own_draft.speculate(LONGEST_DRAFT, wrong=0, missing=1).decoding
    assert counts["accepted"] == counts["drafted"] > counts["steps"]


def test_a_hybrid_draft_takes_back_the_wrong_guesses_of_another_drafter(own_draft):
    """Whatever follows one is accepted again, so it ends one draft and costs at most one step."""
    trial = own_draft
    right = trial.speculate(LONGEST_DRAFT, wrong=0, missing=1).answers
    wrong_at = 2
    misled = [
        request | dict(guesses=[[None] * wrong_at + [(answer.tokens[wrong_at] + 7) % len(TOKENS)]])
        for request, (answer,) in zip(trial.requests, right, strict=True)
    ]
    got = trial.model.drive(trial.device, misled, LONGEST_DRAFT)
    assert got.decoding["accepted"] < got.decoding["drafted"]
    for (answer,), (expected,) in zip(got.answers, right, strict=True):
        assert answer.events == expected.events
        assert answer.decoding["steps"] <= expected.decoding["steps"] + 1


# Other drafts, and several ranks


def assert_plain_answers(model, device, count, length):
    """The answers pass DRAFT_CONTEXT, and one prompt has a token that the smaller draft lacks."""
    chosen = requests(Random(2), count, length)
    for request in chosen:
        request["body"]["prompt"] += random_tokens(Random(3), DRAFT_CONTEXT - length // 2 - 3)
    chosen[-1]["body"]["prompt"][1] = len(TOKENS) - 1
    trial = Trial(model, device, chosen, Random(2), dict(batch=4))
    return trial, trial.speculate(3, wrong=0, missing=1)


@pytest.mark.exhaustive(when=lambda parallel: parallel == "tensor=2")
@pytest.mark.parametrize(
    ("draft", "parallel"), [("hybrid", "tensor=1"), ("smaller", "pipeline=2"), ("larger", "tensor=2")]
)
def test_a_draft_of_another_shape(driven, drafts, draft, parallel):
    model = driven(DENSE, "--draft", drafts[draft], "--parallel", parallel)
    trial, got = assert_plain_answers(model, cpu(), count=6, length=60)
    sampled = [answer.decoding for (answer,) in got.answers[1::2]]
    assert all(counts["accepted"] < counts["drafted"] for counts in sampled)
    assert draft == "hybrid" or sum(counts["accepted"] for counts in sampled) >= 45  # the text alone gives about 30
    trial.automatic()


@pytest.mark.exhaustive(when=lambda parallel: parallel != "tensor=1")
@pytest.mark.parametrize("parallel", ["tensor=1", "tensor=2", "pipeline=2"])
def test_on_simulated_cards(driven, card, parallel):
    device = card(INGOT_SIM_DEVICES="1" if parallel == "tensor=1" else "2")
    model = driven(DENSE, "--draft", CASES / DENSE / "model", "--parallel", parallel, target="sm_90a")
    _, got = assert_plain_answers(model, device, count=2, length=16)
    assert got.answers[1][0].decoding["accepted"] >= 4


def test_a_card_that_is_too_small_for_the_draft_gives_the_same_answer(driven, card):
    """From a card that has no room for the prompt, through those that cut the answer short, to one that holds all."""
    model = driven(DENSE, "--draft", CASES / DENSE / "model", "--parallel", "tensor=1", target="sm_90a")

    def fit(size, choice):
        gpu = card(INGOT_SIM_MEMORY_BYTES=str(size), INGOT_SIM_ONLY="none")
        words = "run", PROMPT, "--max-tokens", "300", "--device", "cuda", "--speculate", choice
        said = run(model.path, *words, env=gpu.environment).err
        return re.findall(r"error: .*(the GPU needs)|(a context of \d+)", said), "without the draft model" in said

    outcomes = set()
    for size in range(19_000_000, 52_000_000, 3_200_000):
        (plain, _), (drafted, is_left_out) = fit(size, "off"), fit(size, "auto")
        assert drafted == plain, size
        outcomes.add((len(plain), is_left_out))
    assert outcomes >= {(1, True), (0, True), (0, False)}


# Commands, and the file


@pytest.fixture(scope="module")
def ship(ingot, quick, spec_of, compiled_models, tmp_path_factory):
    """With the kernels that `driven` has left in the cache."""

    def built(*flags):
        words = spec_of(DENSE), tmp_path_factory.mktemp("build"), "--target", "cpu", *flags
        return compile_model(ingot, *words, environment=os.environ | quick(BEST_SET))

    return built


@pytest.fixture(scope="module")
def shipped(ship, drafts):
    return ship("--draft", drafts["smaller"], "--external-weights")


@pytest.mark.parametrize("flags", [[], ["--temperature", "0.7", "--seed", "5"]])
def test_run(shipped, flags):
    plain = shipped.generate(cpu(), PROMPT, "--max-tokens", 50, "--speculate", "off", *flags)
    assert len(plain) > 10
    for choice in "auto", "4":
        assert shipped.generate(cpu(), PROMPT, "--max-tokens", 50, "--speculate", choice, *flags) == plain


def test_serve(shipped):
    answers, accepted = [], []
    for choice in "off", "4":
        with Server(shipped, "--speculate", choice) as server:
            answers.append(exact(server.complete(PROMPT, max_tokens=30, temperature=0.7, seed=5, n=2, logprobs=1)))
            accepted.append(server.metric("accepted_tokens_total"))
    assert answers[0] == answers[1] and accepted[0] == 0 and accepted[1] > 20


def test_a_draft_that_the_memory_has_no_room_for_is_left_out(shipped):
    stored = sections(shipped.path.with_suffix(".weights").read_bytes())
    words = shipped.path, "run", PROMPT, "--max-tokens", "9"
    done = run(*words, env={"INGOT_MEMORY_BYTES": str(len(stored[b"matrices"]) + 1)}).succeeded()
    assert done.out == run(*words).succeeded().out and "without the draft model" in done.err


def test_info(shipped):
    facts = json.loads(shipped.call(cpu(), "info", "--json").stdout)
    assert (facts["vocabulary"], facts["draft_vocabulary"], facts["draft_context"]) == (131, 129, DRAFT_CONTEXT)
    stored = sections(shipped.path.read_bytes()) | sections(shipped.path.with_suffix(".weights").read_bytes())
    assert facts["draft_weight_bytes"] == len(stored[b"draft.matrices"] + stored[b"draft.constants"])


@pytest.fixture
def copy(shipped, tmp_path):
    for file in shipped.path, shipped.path.with_suffix(".weights"):
        shutil.copy(file, tmp_path)
    return tmp_path / shipped.path.name


def damage(path, section):
    whole = path.read_bytes()
    start = whole.rindex(section.ljust(24, b"\0"))
    (offset,) = struct.unpack_from("<Q", whole, start + 24)
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes([whole[offset] ^ 1]))


@pytest.mark.parametrize(("ending", "section"), [(".weights", "draft.matrices"), ("", "draft.constants")])
def test_a_damaged_draft_is_refused_unless_it_is_not_used(copy, ending, section):
    damage(copy.with_suffix(ending), section.encode())
    run(copy, "run", PROMPT, "--max-tokens", "2").failed("cannot load the draft model", f"'{section}' does not match")
    run(copy, "verify").failed(f"'{section}' does not match")
    run(copy, "run", PROMPT, "--max-tokens", "2", "--speculate", "off").succeeded()


def test_the_weights_of_a_build_without_the_draft_are_refused(copy, ship):
    other = ship("--external-weights").path
    shutil.copy(other.with_suffix(".weights"), copy.with_suffix(".weights"))
    run(copy, "run", PROMPT, "--max-tokens", "2").failed("draft model", "holds the weights of another build")


def test_verify_runs_both_models_with_synthetic_weights(ship, drafts):
    model = ship("--draft", drafts["smaller"], "--synthetic-weights", "--cpu-isa", "portable")
    said = model.call(cpu("portable"), "verify").stdout.decode()
    assert "the draft model's prefill: 12 of 12" in said and "the draft model's decoding: 4 of 4" in said
    assert said.endswith("pass\n")
