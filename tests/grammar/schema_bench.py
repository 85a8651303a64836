"""Measures structured output on a random sample of a checkout of github.com/guidance-ai/jsonschemabench.

usage: python tests/grammar/schema_bench.py build/tests/grammar_driver FOLDER [--seed N] [--count N] [--sample N]

It counts the schemas that are accepted, the random answers that break their schemas, and the instances that come with
the schemas (in maskbench/data) that can be written. It fails on a broken answer, a dead end or an invalid instance that
can be written.
"""

import argparse
import json
import random
import re
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from grammar_tools import Driver, byte_level, is_valid


def spell(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def taken_bytes(driver: Driver, schema: Any, texts: list[str]) -> list[int]:
    """For each text, how many of its bytes can be written, plus one if it is then a whole answer."""
    reply = driver.ask(schema, tokens=[list(text.encode()) for text in texts], unmasked=True)
    return [
        taken + (may_end and taken == len(text.encode()))
        for text, (taken, may_end, _) in zip(texts, reply["tokens"], strict=True)
    ]


class Key(NamedTuple):
    parent: dict[str, Any]
    name: str
    start: int  # in the bytes of the whole text, of the comma or brace before it
    end: int  # of its closing quote


def find_keys(value: Any, offset: int = 0) -> list[Key]:
    keys: list[Key] = []
    if isinstance(value, dict | list):
        offset += 1
        for name, item in value.items() if isinstance(value, dict) else (("", item) for item in value):
            if isinstance(value, dict):
                keys.append(Key(value, name, offset - 2, offset + len(spell(name).encode()) - 1))
                offset = keys[-1].end + 3
            keys += find_keys(item, offset)
            offset += len(spell(item).encode()) + 2
    return keys


def move_key(driver: Driver, schema: Any, value: Any, refused: Key, tried: set[str]) -> bool:
    """Puts the key at the last earlier place that takes it, or else a later key in its place."""
    parent, items = refused.parent, list(refused.parent.items())
    at = list(parent).index(refused.name)
    for source, place in [(at, i) for i in reversed(range(at))] + [(i, at) for i in range(at + 1, len(items))]:
        rest = items[:source] + items[source + 1 :]
        parent.clear()
        parent.update([*rest[:place], items[source], *rest[place:]])
        moved = next(key for key in find_keys(value) if key.parent is parent and key.name == items[source][0])
        if spell(value) not in tried and taken_bytes(driver, schema, [spell(value)])[0] > moved.end:
            return True
    parent.clear()
    parent.update(items)
    return False


def fits_in_some_order(driver: Driver, schema: Any, value: Any) -> bool:
    tried: set[str] = set()
    while len(tried) < 300:
        tried.add(spell(value))
        (taken,) = taken_bytes(driver, schema, [spell(value)])
        if taken > len(spell(value).encode()):
            return True
        refused = [key for key in find_keys(value) if key.start <= taken <= key.end]
        if not refused or not move_key(driver, schema, value, refused[0], tried):
            break
    return False


class Bench:
    def __init__(self, driver: Driver, folder: Path, walks: int, verbose: bool) -> None:
        self.driver, self.folder, self.walks, self.verbose = driver, folder, walks, verbose
        self.counts: Counter[str] = Counter()
        self.refusals: Counter[str] = Counter()
        self.seconds: list[float] = []

    def note(self, path: Path, what: str, detail: str) -> None:
        self.counts[what] += 1
        if self.verbose:
            print(f"{path.parent.name}/{path.name}: {what}: {detail}")

    def compile(self, path: Path, schema: Any) -> bool:
        start = time.perf_counter()
        error = self.driver.ask(schema).get("error")
        self.seconds.append(time.perf_counter() - start)
        if error:
            self.refusals[re.sub(r"^[#.].*?: ", "", error)[:80]] += 1
            self.note(path, "schemas refused", error)
        else:
            self.counts["schemas accepted"] += 1
        return not error

    def walk(self, path: Path, schema: Any) -> None:
        for text in self.driver.ask(schema, walks=self.walks)["walks"]:
            if text is None:
                self.counts["answers cut off at 1,500 tokens"] += 1
            elif is_valid(schema, text):
                self.counts["answers valid"] += 1
            else:
                self.note(path, "BROKEN answers", text)

    def try_instances(self, path: Path) -> None:
        """maskbench has its own copy of each schema, which may lack keywords."""
        tested = self.folder / "maskbench/data" / f"{path.parent.name}---{path.name}"
        case = json.loads(tested.read_text()) if tested.exists() else {}
        if not case.get("tests") or "error" in self.driver.ask(case["schema"]):
            return
        schema = case["schema"]
        taken = taken_bytes(self.driver, schema, [spell(test["data"]) for test in case["tests"]])
        for test, size in zip(case["tests"], taken, strict=True):
            text = spell(test["data"])
            is_written = size > len(text.encode())
            if not test["valid"]:
                if not is_written:
                    self.counts["invalid instances ruled out"] += 1
                elif is_valid(schema, text):
                    self.note(path, "invalid instances written, which jsonschema accepts too", text[:300])
                else:
                    self.note(path, "BROKEN instances", text)
            elif is_written:
                self.counts["valid instances written as they are"] += 1
            elif fits_in_some_order(self.driver, schema, test["data"]):
                self.counts["valid instances written with keys in another order"] += 1
            else:
                text = spell(test["data"])
                (size,) = taken_bytes(self.driver, schema, [text])
                self.note(path, "valid instances not written", f"{text.encode()[max(size - 70, 0) : size + 1]!r}")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("driver")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--sample", type=int, default=0, help="which of the seed's samples, which share no schema")
    parser.add_argument("--walks", type=int, default=5)
    parser.add_argument("--verbose", action="store_true", help="show each refusal, and what cannot be written")
    arguments = parser.parse_args()
    rng, paths = random.Random(arguments.seed), set(arguments.folder.glob("data/*/*.json"))
    for _ in range(arguments.sample):
        paths -= set(rng.sample(sorted(paths), arguments.count))
    with tempfile.TemporaryDirectory() as scratch:
        driver = Driver(arguments.driver, Path(scratch), *byte_level())
        bench = Bench(driver, arguments.folder, arguments.walks, arguments.verbose)
        for path in rng.sample(sorted(paths), arguments.count):
            schema = json.loads(path.read_text())
            try:
                if bench.compile(path, schema):
                    bench.walk(path, schema)
                    bench.try_instances(path)
            except AssertionError:  # the driver aborted
                bench.note(path, "BROKEN drivers", "a dead end, or a mask that is wrong")
        driver.close()
    for name, count in [*sorted(bench.counts.items()), *bench.refusals.most_common()]:
        print(f"{count:6} {name}")
    seconds = sorted(bench.seconds)
    print(f"compiling: median {1000 * seconds[len(seconds) // 2]:.1f} ms, most {1000 * seconds[-1]:.0f} ms")
    sys.exit(any(name.startswith("BROKEN") for name in bench.counts))


if __name__ == "__main__":
    main()
