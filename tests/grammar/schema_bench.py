"""Measures structured output on a random sample of a checkout of github.com/guidance-ai/jsonschemabench.

usage: python tests/grammar/schema_bench.py build/tests/grammar_driver FOLDER [--seed N] [--count N] [--skip N]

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
from typing import Any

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


def key_places(value: Any, offset: int = 0) -> list[tuple[int, int, dict[str, Any], str | None]]:
    """Where each key, and each closing brace, lies in the bytes of `spell(value)`, and which object it is of."""
    places: list[tuple[int, int, dict[str, Any], str | None]] = []
    if isinstance(value, dict | list):
        offset += 1
        for key, item in value.items() if isinstance(value, dict) else ((None, item) for item in value):
            if isinstance(value, dict):
                places.append((offset - 2, offset + len(spell(key).encode()), value, key))
                offset += len(spell(key).encode()) + 2
            places += key_places(item, offset)
            offset += len(spell(item).encode()) + 2
    return places


def fits_in_some_order(driver: Driver, schema: Any, value: Any) -> bool:
    """Moves a key that is refused to the place in its object where most can be written, for as long as that helps."""
    (best,) = taken_bytes(driver, schema, [spell(value)])
    while best <= len(spell(value).encode()):
        places = [place for place in key_places(value) if place[0] <= best <= place[1]]
        if not places:
            return False
        _, _, parent, key = places[-1]
        items = list(parent.items())
        at = list(parent).index(key)
        rest = items[:at] + items[at + 1 :]
        orders = [rest[:i] + [items[at]] + rest[i:] for i in [*range(at), len(rest)]]
        orders += [items[:at] + [items[i]] + items[at:i] + items[i + 1 :] for i in range(at + 1, len(items))]
        texts = []
        for order in orders:
            parent.clear()
            parent.update(order)
            texts.append(spell(value))
        taken = taken_bytes(driver, schema, texts)
        if max(taken) <= best:
            parent.clear()
            parent.update(items)
            return False
        best = max(taken)
        parent.clear()
        parent.update(orders[taken.index(best)])
    return True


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
    parser.add_argument("--skip", type=int, default=0, help="leave out the sample that has this count")
    parser.add_argument("--walks", type=int, default=5)
    parser.add_argument("--verbose", action="store_true", help="show each refusal, and what cannot be written")
    arguments = parser.parse_args()
    rng, paths = random.Random(arguments.seed), set(arguments.folder.glob("data/*/*.json"))
    paths -= set(rng.sample(sorted(paths), arguments.skip))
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
