"""Runs steps against the clock, side by side as far as that disturbs no timing."""

import math
import os
import shlex
import signal
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import takewhile
from pathlib import Path
from typing import IO, Any

from .report import Failure, Report

LOGGED_BYTES = 50_000  # of each stream of each command
NEXT_LINE = "\n      "  # of a step's summary
CORES_PER_STEP = 2  # of those that run side by side
MOST_AT_ONCE = 8  # they share one card, and a container may have fewer cores than it sees
TIMER_CORES = 4  # for a server's threads and its clients


class Skip(Exception):
    pass


class Stopped(Exception):
    """The whole run is ending, through no fault of the step."""


class Use(Enum):
    CORES = auto()  # and not the card
    CARD = auto()  # beside other such steps
    TIMER = auto()  # the card alone, and some cores of its own
    MACHINE = auto()  # all of it


@dataclass
class Step:
    """The action returns a line for the report, or raises Failure or Skip. Figures for the JSON go in `facts`."""

    name: str
    seconds: float
    action: Callable[["Task"], str]
    needs: tuple["Step", ...] = ()  # they leave files, so they run once in each part that has a use for them
    uses: Use = Use.CARD
    follows: tuple[str, ...] = ()  # steps whose figures it reads, if they run

    @property
    def timed(self) -> bool:
        return self.uses in (Use.TIMER, Use.MACHINE)


def with_needs(steps: Iterable[Step]) -> list[Step]:
    """Each once, and after what it needs."""
    return list({each.name: each for step in steps for each in (*with_needs(step.needs), step)}.values())


@dataclass
class Task:
    """A step under way."""

    runner: "Runner"
    step: Step
    started: float = field(default_factory=time.monotonic)
    facts: dict[str, Any] = field(default_factory=dict)
    output: str = ""  # of its latest command
    errors: str = ""

    def overdue(self) -> str | None:
        if time.monotonic() >= self.started + self.step.seconds:
            return f"not done in {self.step.seconds:g} s"
        return self.runner.reason_to_stop()

    def call(self, *command: object, into: Path | None = None) -> str:
        """Returns the standard output, unless that goes `into` a file. A straggler could hold a pipe open."""
        words = [str(word) for word in command]
        self.runner.report.append("log.txt", f"[{self.step.name}] $ {shlex.join(words)}")
        with open(into, "wb") if into else tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            process = subprocess.Popen(
                words,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                env=os.environ | {"TMPDIR": str(self.runner.scratch)},
                start_new_session=True,
            )
            problem = self.wait(process)
            output, errors = "" if into else read_end(out), read_end(err)
        self.output, self.errors = output, errors
        for line in (errors + output).splitlines():
            self.runner.report.append("log.txt", f"[{self.step.name}] {line}")
        if problem and problem == self.runner.reason_to_stop():
            raise Stopped(problem)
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
    """The first line that speaks of an error, or else the last. One that ends in a colon gets what it announces."""
    lines = output.strip().splitlines() or [""]
    complaints = (i for i, line in enumerate(lines) if "error" in line.lower() or line.startswith("FAIL"))
    first, *rest = lines[next(complaints, -1) :]
    detail = gist("\n".join(rest)) if first.endswith(":") and rest else ""
    return " ".join(f"{first} {detail}".split())[:400]


class Runner:
    def __init__(self, report: Report, scratch: Path, seconds: float = math.inf, cores: int = 0) -> None:
        self.report, self.scratch, self.cores = report, scratch, sorted(os.sched_getaffinity(0))
        cores = cores or len(self.cores)
        self.at_once = min(max(1, cores // CORES_PER_STEP), MOST_AT_ONCE)
        self.spares_cores = cores >= 2 * TIMER_CORES  # so builds go on beside timed steps
        self.deadline = time.monotonic() + seconds
        self.interrupted = False

    def interrupt(self, *_: object) -> None:
        self.interrupted = True

    def reason_to_stop(self) -> str | None:
        if self.interrupted:
            return "interrupted"
        return "the deadline has passed" if time.monotonic() >= self.deadline else None

    def run(self, step: Step) -> bool:
        if self.reason_to_stop():
            return False
        task = Task(self, step)
        self.report.record(step.name, outcome="running")
        try:
            if missing := [need.name for need in step.needs if not self.report.has_passed(need.name)]:
                raise Failure(f"it needs {missing[0]}")
            outcome, text = "passed", step.action(task)
        except Skip as reason:
            outcome, text = "skipped", str(reason)
        except Stopped as reason:
            outcome, text = "unfinished", str(reason)
        except Failure as failure:
            outcome, text = "failed", str(failure)
        except Exception as surprise:  # such as output that cannot be parsed: the other steps still have their turn
            self.report.append("log.txt", traceback.format_exc())
            outcome, text = "failed", f"{type(surprise).__name__}: {surprise}"
        seconds = round(time.monotonic() - task.started, 1)
        self.report.conclude(step.name, outcome=outcome, seconds=seconds, summary=text, facts=task.facts)
        return outcome == "passed"

    def run_on(self, cores: list[int], step: Step) -> None:
        """The affinity is this thread's, and that of the programs which it starts."""
        os.sched_setaffinity(0, cores or self.cores)
        self.run(step)

    def cores_for(self, step: Step, waiting: list[Step], running: list[Step]) -> list[int]:
        if not self.spares_cores or step.uses == Use.MACHINE:
            return self.cores
        if step.uses == Use.TIMER:
            return self.cores[:TIMER_CORES]
        return self.cores[TIMER_CORES:] if any(other.uses == Use.TIMER for other in waiting + running) else self.cores

    def choose(self, waiting: list[Step], running: list[Step]) -> Step | None:
        """The first that can start. On the card, a row of timed steps and a row of others never overtake each other."""

        def is_alone(step: Step) -> bool:
            return step.uses == Use.MACHINE or (step.timed and not self.spares_cores)

        if any(map(is_alone, running)):
            return None
        on_card = [step for step in running if step.uses != Use.CORES]
        for_card = on_card + [step for step in waiting if step.uses != Use.CORES]
        row = {step.name for step in takewhile(lambda step: step.timed == for_card[0].timed, for_card)}
        has_place = sum(not step.timed for step in running) < self.at_once
        pending = {step.name for step in waiting + running}
        for step in waiting:
            if pending.intersection(step.follows) or any(need.name in pending for need in step.needs):
                continue
            if step.name in row and is_alone(step):
                return None if running else step
            if step.name in row and step.timed and not on_card:
                return step
            if has_place and not step.timed and (step.name in row or step.uses == Use.CORES):
                return step
        return None

    def run_in_order(self, steps: list[Step]) -> None:
        self.report.expect([step.name for step in steps])
        waiting = with_needs(steps)
        running: dict[Future[None], Step] = {}
        with ThreadPoolExecutor(self.at_once + 1) as pool:
            while running or (waiting and not self.reason_to_stop()):
                while step := self.choose(waiting, list(running.values())):
                    cores = self.cores_for(step, waiting, list(running.values()))
                    waiting.remove(step)
                    running[pool.submit(self.run_on, cores, step)] = step
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    del running[future]
                    future.result()  # raises if the report cannot be written
