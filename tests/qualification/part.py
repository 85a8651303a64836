"""One run of qualify: those of the chosen steps that have not passed yet, until the deadline."""

import fnmatch
import json
import os
import signal
import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

from . import machine
from .bundle import CASES, MANIFEST, digest
from .report import Failure, Report, read_earlier
from .runner import Runner, Step, with_needs
from .steps import Qualification

REHEARSAL_NOTICE = "REHEARSAL in the simulator, with small shapes: no figure here is a GPU measurement."


def select(steps: list[Step], patterns: list[str]) -> list[Step]:
    """A pattern is a step's whole name, or else the start of some names, with * for any text."""
    candidates, chosen = with_needs(steps), set()
    names = ["machine", *(step.name for step in candidates)]
    for pattern in patterns:
        found = [pattern] if pattern in names else fnmatch.filter(names, f"{pattern}*")
        if not found:
            raise Failure(f"no step's name starts with '{pattern}'; the steps are {', '.join(names)}")
        chosen.update(found)
    return [step for step in candidates if step.name in chosen] if patterns else steps


def find_cases(bundle: Path, manifest: dict[str, Any], given: Path | None) -> Path:
    own = bundle / CASES
    cases = (given or (own if own.exists() else "tests" / CASES)).resolve()
    if not cases.is_dir():
        raise Failure(f"there are no conformance cases in {cases}; run this in a checkout, or give --cases")
    if digest([cases]) != manifest["cases"]:
        raise Failure(f"the cases in {cases} are not those of {manifest['revision']}")
    return cases


def run(bundle: Path, report_folder: Path, options: Namespace) -> int:
    manifest = json.loads((bundle / MANIFEST).read_text())
    cases = find_cases(bundle, manifest, options.cases)
    facts = {"revision": manifest["revision"], "bundle": manifest["digest"], "rehearsal": options.rehearse}
    heading = REHEARSAL_NOTICE if options.rehearse else f"Qualifying ingot at {manifest['revision']}"
    report = Report(report_folder, heading, facts, read_earlier(options.resume, facts) if options.resume else None)

    os.environ["INGOT_CPU_ISA"] = "portable"  # the quickest to compile; a build whose CPU code runs says otherwise
    os.environ.setdefault("INGOT_SIM_NCCL_VERSION", "23000")  # the first to allow two ranks on one card
    with tempfile.TemporaryDirectory(prefix="ingot-qualify-", ignore_cleanup_errors=True) as scratch:
        runner = Runner(report, Path(scratch), options.deadline)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, runner.interrupt)
        report.record("machine", outcome="unfinished", summary="not started")
        if runner.run(Step("machine", 90, lambda task: machine.check(task, bundle / "ingot", manifest))):
            steps = Qualification(bundle, cases, Path(scratch), options, report.steps["machine"]["facts"]).steps()
            runner.run_in_order([step for step in select(steps, options.only) if not report.has_passed(step.name)])

    outcomes = report.outcomes()
    if options.rehearse:
        report.say(REHEARSAL_NOTICE)
    report.say("{passed} passed, {failed} failed, {skipped} skipped, {unfinished} unfinished".format_map(outcomes))
    print(f"The report is in {report_folder}" + "; --resume goes on from it" * bool(outcomes["unfinished"]))
    return 1 if outcomes["failed"] or outcomes["unfinished"] else 0
