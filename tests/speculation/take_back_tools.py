"""Seeded scripts of feeds, take-backs and forks for take_back_driver.c, and their comparison with plain decoding."""

import random
import subprocess
from dataclasses import dataclass, field, replace

import numpy as np

SHORT_SPAN_ROWS, MAX_TENTATIVE = 8, 7  # of templates/step.h
SEQUENCES = 4  # of the driver
VOCABULARY = 60


@dataclass
class Text:
    """A GPU rounds a long span in its own way, so every sequence takes the same ones, each in a step of its own."""

    tokens: list[int]
    long_spans: dict[int, int]  # their rows, by position

    def short_rows(self, position):
        """How many tokens come before the next long span, or the end."""
        return min([len(self.tokens), *(start for start in self.long_spans if start >= position)]) - position


def texts_across_a_page(rng, extra=0):
    """Both have short spans on both sides of position 64. The first starts with those too."""
    layouts = [(86, {11: 45, 72: 9}), (74, {0: 19, 23: 35})]
    return [Text([rng.randrange(VOCABULARY) for _ in range(count + extra)], spans) for count, spans in layouts]


@dataclass
class Script:
    lines: list[str] = field(default_factory=list)
    outputs: list[tuple[int, int] | None] = field(default_factory=list)  # text and position; None after a wrong token

    def add(self, *words):
        self.lines.append(" ".join(map(str, words)))

    def run(self, executable, device, threads):
        """Returns the text and position of each output that has one, with its logits."""
        done = subprocess.run(
            [executable, "script", device.kind, str(threads)],
            input="\n".join([*self.lines, ""]).encode(),
            env={"INGOT_CORES": "1024", **device.environment},
            capture_output=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        logits = np.frombuffer(done.stdout, np.float32).reshape(len(self.outputs), -1)
        assert np.isfinite(logits).all()
        return [(place, row) for place, row in zip(self.outputs, logits, strict=True) if place]


def plain_script(texts):
    script = Script()
    for number, text in enumerate(texts):
        script.add("start", 0)
        position = 0
        while position < len(text.tokens):
            end = position + text.long_spans.get(position, 1)
            script.add("feed", 0, 1, 0, *text.tokens[position:end])
            script.add("step")
            script.outputs.append((number, end - 1))
            position = end
        script.add("end", 0)
    return script


@dataclass
class Sequence:
    text: int
    length: int = 0
    right: int = 0  # how many of its first tokens are the text's
    tentative: int = 0


class RandomScript(Script):
    """Sequences follow the texts. Some of their tentative tokens are wrong, and all those are taken back in time."""

    def __init__(self, rng, texts, steps):
        super().__init__()
        self.rng, self.texts, self.sequences, self.started = rng, texts, {}, 0
        for _ in range(steps):
            for name in list(self.sequences):
                self.take_back(name)
            self.start_or_fork()
            names = rng.sample(list(self.sequences), rng.randint(1, len(self.sequences)))
            before_long = [name for name in names if not self.room(name)]
            for name in before_long[:1] or names:
                self.feed(name)
            self.add("step")

    def room(self, name):
        own = self.sequences[name]
        return self.texts[own.text].short_rows(own.right) - (own.length - own.right)

    def take_back(self, name):
        own = self.sequences[name]
        wrong = own.length - own.right
        must = wrong and (wrong == MAX_TENTATIVE or not self.room(name))
        if must or self.rng.random() < (0.6 if wrong else 0.2):
            least = wrong if must or self.rng.random() < 0.7 else 0
            count = self.rng.choice([least, least, self.rng.randint(least, own.tentative)])
            self.add("back", name, count)
            own.length, own.tentative = own.length - count, own.tentative - count
            own.right = min(own.right, own.length)
        if own.right == len(self.texts[own.text].tokens):
            self.add("end", name)
            del self.sequences[name]

    def start_or_fork(self):
        free = [name for name in range(SEQUENCES) if name not in self.sequences]
        parents = [name for name, own in self.sequences.items() if own.right == own.length > 0]
        if free and parents and self.rng.random() < 0.1:
            parent = self.rng.choice(parents)
            self.add("fork", free[0], parent)
            self.sequences[parent].tentative = 0  # both have a journal, but take none of it back
            self.sequences[free[0]] = replace(self.sequences[parent])
        elif len(free) > 1:
            self.add("start", free[0])
            self.sequences[free[0]] = Sequence(self.started % len(self.texts))
            self.started += 1

    def feed(self, name):
        own, rng = self.sequences[name], self.rng
        text, wrong = self.texts[own.text], own.length - own.right
        if not self.room(name):
            rows, outputs, tentative = text.long_spans[own.length], 1, 0
        else:
            most = min(self.room(name), MAX_TENTATIVE - wrong if wrong else SHORT_SPAN_ROWS)
            rows = min(rng.choice([1, 1, 1, 2, 3, most, rng.randint(1, most)]), most)
            outputs = rng.choice([rows, rows, rows, rng.randint(0, rows)])
            least, most = wrong and wrong + rows, min(own.tentative + rows, MAX_TENTATIVE)
            tentative = rng.choice([least, most, most, rng.randint(least, most)])
        tokens = text.tokens[own.length : own.length + rows]
        if not wrong:
            wrong_rows = rng.choice([0, rng.randint(0, min(tentative, rows))])
            own.right += rows - wrong_rows
        for i in range(max(own.right - own.length, 0), rows):
            tokens[i] = (tokens[i] + rng.randrange(1, VOCABULARY)) % VOCABULARY
        own.length, own.tentative = own.length + rows, tentative
        self.add("feed", name, outputs, tentative, *tokens)
        self.outputs += [(own.text, i) if i < own.right else None for i in range(own.length - outputs, own.length)]


def assert_takes_back(executable, device, seed):
    """`executable` has the driver. The simulator is slow, and gets fewer steps and shorter texts."""
    rng = random.Random(seed)
    steps, extra, threads = (1500, 130, 2) if device.kind == "cpu" else (130, 0, 1)
    texts = texts_across_a_page(rng, extra)
    plain = dict(plain_script(texts).run(executable, device, 1))
    results = RandomScript(rng, texts, steps).run(executable, device, threads)
    assert len({row.tobytes() for row in plain.values()}) == len(plain)
    assert max(position for (_, position), _ in results) > 70
    for (text, position), row in results:
        columns = np.flatnonzero(row.view(np.uint32) != plain[text, position].view(np.uint32))
        assert not columns.size, f"text {text} differs at position {position}, in columns {columns[0]} to {columns[-1]}"
