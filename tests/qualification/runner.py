"""Runs steps against the clock, and keeps the report on disk up to date."""

import json
import math
import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

LOGGED_BYTES = 50_000  # of each stream of each command


class Failure(Exception):
    pass


class Skip(Exception):
    pass


class Report:
    """report.txt is what the terminal shows, report.json holds every figure, and log.txt what each command said."""

    def __init__(self, folder: Path, facts: dict[str, Any]) -> None:
        self.folder, self.facts, self.lock = folder, facts, threading.Lock()
        self.steps: dict[str, dict[str, Any]] = {}
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("report.txt", "log.txt"):
            (folder / name).write_text("")

    def append(self, name: str, text: str) -> None:
        with self.lock, open(self.folder / name, "a", encoding="utf-8") as file:
            print(text, file=file)

    def say(self, line: str) -> None:
        self.append("report.txt", line)
        with self.lock, suppress(OSError):  # the terminal may have gone
            print(line, flush=True)

    def record(self, name: str, **fields: Any) -> None:
        with self.lock:
            self.steps[name] = fields
            draft = self.folder / "report.json.new"
            draft.write_text(json.dumps(self.facts | {"steps": self.steps}, indent=2) + "\n")
            draft.replace(self.folder / "report.json")

    def outcomes(self) -> Counter[str]:
        return Counter(step["outcome"] for step in self.steps.values())


@dataclass
class Step:
    """The action returns a line for the report, or raises Failure or Skip. Figures for the JSON go in `facts`."""

    name: str
    seconds: float
    action: Callable[["Task"], str]


@dataclass
class Task:
    """A step under way."""

    runner: "Runner"
    step: Step
    started: float = field(default_factory=time.monotonic)
    facts: dict[str, Any] = field(default_factory=dict)
    errors: str = ""  # the standard error of its latest command

    def overdue(self) -> str | None:
        if self.runner.interrupted:
            return "interrupted"
        if time.monotonic() >= self.runner.deadline:
            return "the deadline has passed"
        if time.monotonic() >= self.started + self.step.seconds:
            return f"not done in {self.step.seconds:g} s"
        return None

    def call(self, *command: object) -> str:
        """Returns the standard output. It goes through a file, since a straggler could hold a pipe open."""
        words = [str(word) for word in command]
        self.runner.report.append("log.txt", f"[{self.step.name}] $ {shlex.join(words)}")
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env=os.environ | {"TMPDIR": str(self.runner.scratch)},
                start_new_session=True,
            )
            problem = self.wait(process)
            output, errors = read_end(out), read_end(err)
        self.errors = errors
        for line in (errors + output).splitlines():
            self.runner.report.append("log.txt", f"[{self.step.name}] {line}")
        if problem:
            raise Failure(f"{problem}: {gist(errors + output)}".rstrip(": "))
        return output

    def wait(self, process: "subprocess.Popen[bytes]") -> str | None:
        while not (problem := self.overdue()):
            with suppress(subprocess.TimeoutExpired):
                status = process.wait(0.1)
                return None if status == 0 else f"exit {status}" if status > 0 else signal.strsignal(-status)
        # A process that is stuck in the driver may outlive even the second signal. It is left behind.
        for number in (signal.SIGTERM, signal.SIGKILL):
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(1)
        return problem


def read_end(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - LOGGED_BYTES))
    return file.read().decode(errors="replace")


def gist(output: str) -> str:
    """The first line that speaks of an error, or else the last."""
    lines = output.strip().splitlines() or [""]
    complaints = (line for line in lines if "error" in line.lower() or line.startswith("FAIL"))
    return " ".join(next(complaints, lines[-1]).split())[:400]


class Runner:
    def __init__(self, report: Report, scratch: Path, seconds: float = math.inf) -> None:
        self.report, self.scratch = report, scratch
        self.deadline = time.monotonic() + seconds
        self.interrupted = False

    def interrupt(self, *_: object) -> None:
        self.interrupted = True

    def run(self, step: Step) -> bool:
        task = Task(self, step)
        self.report.record(step.name, outcome="running")
        try:
            if problem := task.overdue():
                raise Failure(f"not started: {problem}")
            outcome, text = "passed", step.action(task)
        except Skip as reason:
            outcome, text = "skipped", str(reason)
        except Failure as failure:
            outcome, text = "failed", str(failure)
        except Exception as surprise:  # such as output that cannot be parsed: the other steps still have their turn
            self.report.append("log.txt", traceback.format_exc())
            outcome, text = "failed", f"{type(surprise).__name__}: {surprise}"
        seconds = round(time.monotonic() - task.started, 1)
        self.report.record(step.name, outcome=outcome, seconds=seconds, summary=text, facts=task.facts)
        mark = {"passed": "ok", "failed": "FAIL", "skipped": "skip"}[outcome]
        self.report.say(f"{mark:4}  {step.name:28} {seconds:5.1f} s  {text}")
        return outcome == "passed"

    def run_together(self, steps: list[Step], at_once: int) -> None:
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(self.run, steps))
