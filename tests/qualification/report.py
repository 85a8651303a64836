"""The report on disk, which is up to date after every step, and which a later run can go on from."""

import json
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

MARKS = {"passed": "ok", "failed": "FAIL", "skipped": "skip", "unfinished": "stop"}


class Failure(Exception):
    pass


class Earlier(NamedTuple):
    """A report to go on from."""

    facts: dict[str, Any]
    steps: dict[str, dict[str, Any]]
    lines: list[str]  # for report.txt
    log: str


def line_of(name: str, step: dict[str, Any]) -> str:
    return f"{MARKS[step['outcome']]:4}  {name:32} {step['seconds']:5.1f} s  {step['summary']}"


def read_earlier(path: Path, facts: dict[str, Any]) -> Earlier:
    """`path` is a report.json or its folder. It must have the same bundle and kind of run as `facts`."""
    path = path / "report.json" if path.is_dir() else path
    try:
        found = json.loads(path.read_text())
        steps = found.pop("steps")
        ended = {name: step for name, step in steps.items() if step["outcome"] not in ("running", "unfinished")}
        lines = [f"{line_of(name, step)}  [part {step['part']}]" for name, step in ended.items()]
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as problem:
        raise Failure(f"cannot go on from {path}: {type(problem).__name__}: {problem}") from problem
    if found.get("bundle") != facts["bundle"]:
        raise Failure(f"{path} is the report of another bundle, made at {found.get('revision')}; start a new one")
    if found.get("rehearsal") != facts["rehearsal"]:
        raise Failure(f"{path} is {'a' if found.get('rehearsal') else 'no'} rehearsal's report; start a new one")
    log = path.with_name("log.txt")
    return Earlier(found, steps, lines, log.read_text(encoding="utf-8", errors="replace") if log.exists() else "")


class Report:
    """report.txt has a line for each step, report.json every figure, and log.txt what each command said."""

    def __init__(self, folder: Path, heading: str, facts: dict[str, Any], earlier: Earlier | None = None) -> None:
        earlier = earlier or Earlier({}, {}, [], "")
        self.folder, self.lock = folder, threading.Lock()
        self.facts = earlier.facts | facts | {"parts": earlier.facts.get("parts", 0) + 1}
        self.steps = earlier.steps
        folder.mkdir(parents=True, exist_ok=True)
        self.replace("log.txt", earlier.log)
        self.replace("report.txt", "")
        self.say(heading)
        for line in earlier.lines:  # the terminal shows only what is new
            self.append("report.txt", line)

    def replace(self, name: str, text: str) -> None:
        """Also a file that was copied here read-only."""
        draft = self.folder / f"{name}.new"
        draft.write_text(text, encoding="utf-8")
        draft.replace(self.folder / name)

    def append(self, name: str, text: str) -> None:
        with self.lock, open(self.folder / name, "a", encoding="utf-8") as file:
            print(text, file=file)

    def say(self, line: str) -> None:
        self.append("report.txt", line)
        with self.lock, suppress(OSError):  # the terminal may have gone
            print(line, flush=True)

    def expect(self, names: list[str]) -> None:
        for name in names:
            if name not in self.steps:
                self.record(name, outcome="unfinished", summary="not started")

    def record(self, name: str, **fields: Any) -> None:
        with self.lock:
            self.steps[name] = fields | {"part": self.facts["parts"]}
            self.replace("report.json", json.dumps(self.facts | {"steps": self.steps}, indent=2) + "\n")

    def conclude(self, name: str, **fields: Any) -> None:
        self.record(name, **fields)
        self.say(line_of(name, fields))

    def has_passed(self, name: str) -> bool:
        return self.steps.get(name, {}).get("outcome") == "passed"

    def outcomes(self) -> Counter[str]:
        """One that is still running was under way when an earlier part died."""
        return Counter(step["outcome"].replace("running", "unfinished") for step in self.steps.values())
