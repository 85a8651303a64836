"""Tiny models that have driver.c in the place of `serve`, and the comparison of their answers with and without drafts.

A request is a dict. Its `body` is that of /v1/completions, or with `messages` of /v1/chat/completions. It may have:

    after, delay            it arrives so many calls of scheduler_step after the request of that number has ended
    client                  a number; clients share the batch equally
    patience                it is cancelled so many calls after its arrival
    guesses                 for each answer, what a drafter is sure of for each new token; None for no guess
    no_repeat_ngram_size, sequence_bias         as in generation_config.json
"""

import json
import lzma
import os
import string
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from conformance_cases import Case
from executables import Device, Executable, call
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

GGUF_FILES = Path(__file__).resolve().parents[1] / "gguf/families"

FIRST, _, LAST = os.environ.get("INGOT_SEEDS", "").partition("-")
SEEDS = range(int(FIRST), int(LAST or FIRST) + 1) if FIRST else [1]

OFF, AUTO, LONGEST_DRAFT = 0, -1, 7  # for draft_tokens
PAGE = 64
LIMITS = dict(batch=8, context=512, cache_tokens=16384, snapshots=128, scored_tokens=24, step_tokens=128)

# The 131 tokens of a conformance case, in byte-level BPE's spelling. Ã and © are the two bytes of é.
SPECIAL = ["<pad>", "<s>", "</s>"]
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
MERGES = ['{ "', '" :', '" ,', '" }', "} }", ": Ġ", ", Ġ", 'Ġ "', "t r", "u e", "tr ue", "n a", "m e", "na me"]
MERGES += ["a r", "g u", "n t", "nt s", "a b", "b c", "1 0", "0 0", "Ġ t", "h e", "Ġt he", "Ċ Ċ"]
TOKENS = [*SPECIAL, *MARKERS, *string.ascii_letters, *string.digits, *string.punctuation, *"ĠĊÃ©"]
TOKENS += [merge.replace(" ", "") for merge in MERGES]
END = TOKENS.index("</s>")
TEMPLATE = """{% if tools %}<think></think><tool_call></tool_call>{% endif %}
{%- for message in messages %}{{ message.content }}</s>{% endfor %}"""


def write_tokenizer(folder):
    merges = [tuple(merge.split()) for merge in MERGES]
    tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(TOKENS)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens([AddedToken(marker, normalized=False) for marker in MARKERS])
    tokenizer.save(str(folder / "tokenizer.json"))


def write_spec(folder, name):
    """For a conformance case with its adapters, or else a file of tests/gguf. The kernels are those that other folders
    compile for it, so they are mostly in the cache."""
    write_tokenizer(folder)
    (folder / "template.jinja").write_text(TEMPLATE)
    spec = dict(tokenizer=".", chat_template="template.jinja")
    if name.endswith(".gguf"):
        spec["checkpoint"] = name
        (folder / name).write_bytes(lzma.decompress((GGUF_FILES / f"{name}.xz").read_bytes()))
    else:
        case = Case(name)
        spec["checkpoint"] = str(case.checkpoint)
        if case.adapters:
            spec["lora"] = dict(adapters={adapter: str(case.folder / adapter) for adapter in case.adapters})
    (folder / "spec.yaml").write_text(json.dumps(spec))
    return folder / "spec.yaml"


@dataclass
class Answer:
    events: list  # a token with its log-probabilities, or a piece of text; in the order of their reports
    finish: str  # stop, length, cancelled, or the message of a failure
    met_stop: str | None
    new_tokens: int
    reasoning_tokens: int
    cached_tokens: int
    decoding: dict  # steps, drafted, accepted

    @property
    def tokens(self):
        return [event["token"] for event in self.events if "token" in event]

    def text(self, kind="content"):
        return "".join(event.get(kind, "") for event in self.events)


@dataclass
class Results:
    answers: list  # a list for each request
    preemptions: int
    yields: int
    decoding: dict  # of all answers


class DrivenModel(Executable):
    """Its other commands are as usual."""

    @property
    def info(self):
        return json.loads(call(self.path, "info", "--json").stdout)

    def drive(self, device, requests, draft_tokens=OFF, **limits):
        script = json.dumps(dict(requests=requests, limits=LIMITS | limits | dict(draft_tokens=draft_tokens)))
        command = [self.path, "serve", "--device", device.kind, "--threads", "1"]
        done = subprocess.run(
            command, input=script, env=device.environment, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stderr
        results = Results(**json.loads(done.stdout))
        results.answers = [[Answer(**answer) for answer in answers] for answers in results.answers]
        return results


def random_tokens(random, count):
    return random.choices(range(len(SPECIAL + MARKERS), len(TOKENS)), k=count)


def with_guesses(requests, known, random, wrong, missing=0):
    """The guesses are the tokens of the `known` answers, but for some shares of them, and go on past each one's end."""

    def guess(event):
        """The likeliest token makes a good wrong guess, since a constraint or a penalty may be all that bars it."""
        chance, token = random.random(), event["token"]
        if chance >= wrong:
            return None if chance < wrong + missing else token
        others = [int(entry.split()[0]) for entry in event.get("logprobs", {}).get("top", [])]
        others.append((token + random.randrange(1, len(TOKENS))) % len(TOKENS))
        return next(other for other in others if other != token)

    def guesses(answer):
        return [guess(event) for event in answer.events if "token" in event] + random_tokens(random, LONGEST_DRAFT)

    return [request | dict(guesses=[*map(guesses, answers)]) for request, answers in zip(requests, known, strict=True)]


def assert_same_answers(requests, got, want, same_reuse=True):
    """Bit for bit. What a prompt reuses is the same only if it does not depend on which request is quicker."""
    for request, answers, expected in zip(requests, got.answers, want.answers, strict=True):
        for answer, plain in zip(answers, expected, strict=True):
            assert plain.finish in ("stop", "length"), request
            assert answer.events == plain.events[: len(answer.events)], request
            assert answer.new_tokens == len(answer.tokens), request
            if same_reuse:
                assert answer.cached_tokens == plain.cached_tokens, request
            if "patience" in request and answer.finish == "cancelled":
                continue
            assert len(answer.events) == len(plain.events), request
            for name in "finish", "met_stop", "new_tokens", "reasoning_tokens":
                assert getattr(answer, name) == getattr(plain, name), request


@dataclass
class Trial:
    """Requests with their plain answers, which each method must get again with drafts."""

    model: DrivenModel
    device: Device
    requests: list
    random: Random
    limits: dict = field(default_factory=dict)
    same_reuse: bool = True
    longer: list = field(default_factory=list)  # how the first requests' answers would go on if nothing ended them

    def __post_init__(self):
        patient = [request | dict(patience=None) for request in self.requests]
        self.plain = self.model.drive(self.device, patient, **self.limits)
        assert self.plain.decoding["drafted"] == 0

    def speculate(self, draft_tokens, wrong, missing=0):
        known = self.longer + self.plain.answers[len(self.longer) :]
        requests = with_guesses(self.requests, known, self.random, wrong, missing)
        got = self.model.drive(self.device, requests, draft_tokens, **self.limits)
        assert_same_answers(self.requests, got, self.plain, self.same_reuse)
        return got

    def right(self):
        counts = self.speculate(LONGEST_DRAFT, wrong=0).decoding
        assert counts["accepted"] > 0
        return counts

    def wrong(self):
        """Where a schema rules a guess out, another drafter's takes its place, and may be right."""
        counts = self.speculate(self.random.randint(1, LONGEST_DRAFT), wrong=1).decoding
        assert counts["accepted"] < counts["drafted"]
        return counts

    def partly_right(self):
        got = self.speculate(self.random.randint(3, LONGEST_DRAFT), wrong=0.25, missing=0.05)
        assert 0 < got.decoding["accepted"] < got.decoding["drafted"]
        return got

    def automatic(self):
        """How many tokens are worth drafting depends on the machine."""
        self.speculate(AUTO, wrong=0.1, missing=0.1)

    def all(self):
        for check in self.right, self.wrong, self.partly_right, self.automatic:
            check()


def end_early(request, answer, random):
    """The request with a stop token from its answer, and how many tokens it then has."""
    tokens = answer.tokens
    last = random.choice([i for i in range(len(tokens)) if tokens[i] not in tokens[:i]][-8:])
    body = request["body"] | dict(stop_token_ids=[tokens[last]])
    return request | dict(body=body), last + 1


def conversations(model, device, random, bodies, opening_lengths, **limits):
    """A trial in which each body goes on from an opening, ends at its limit or at a token, and has a second turn.

    The openings are read one at a time, and all other prompts add at most a short span to a snapshot. So a GPU too
    promises the same bits, whichever requests share a step.
    """
    openings, firsts = [], []
    for adapter in dict.fromkeys(body.get("model") for body in bodies):
        for length in opening_lengths:
            body = dict(model=adapter, prompt=random_tokens(random, length), max_tokens=0)
            openings.append(dict(body=body, after=len(openings) - 1))
    starts = random.sample(range(len(SPECIAL + MARKERS), len(TOKENS)), len(bodies))  # so that no two share more
    for number, (body, start) in enumerate(zip(bodies, starts, strict=True)):
        own = [opening["body"]["prompt"] for opening in openings if opening["body"]["model"] == body.get("model")]
        prompt = own[number % len(own)] + [start] + random_tokens(random, random.randrange(6))
        firsts.append(dict(body=body | dict(prompt=prompt), after=len(openings) - 1, delay=random.randrange(4)))

    longer = model.drive(device, openings + firsts, **limits).answers
    seconds, reusable = [], []
    for number, (answer,) in enumerate(longer[len(openings) :]):
        count = answer.new_tokens
        if number % 3:
            firsts[number], count = end_early(firsts[number], answer, random)
        history = firsts[number]["body"]["prompt"] + answer.tokens[:count]
        body = bodies[number] | dict(prompt=history + random_tokens(random, random.randrange(4)))
        body["max_tokens"] = body["max_tokens"] // 3 + 1
        seconds.append(dict(body=body, after=len(openings) + number))
        reusable.append(len(history) - 1)

    trial = Trial(model, device, openings + firsts + seconds, random, limits, longer=longer)
    assert [answer.cached_tokens for (answer,) in trial.plain.answers[-len(seconds) :]] == reusable
    return trial
