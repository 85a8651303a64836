"""Checks all that the other steps need of a machine, and names all that is missing."""

import json
import platform
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .report import Failure
from .runner import NEXT_LINE, Task

TINY_SPEC = 'checkpoint: tiny.json\nmodel: |\n  x = embedding("embed", 32, 32)\n  x + x\n'
IDENTITY = "{name}, driver for CUDA {cuda}, NVRTC {nvrtc}"  # what the parts of one report share


def version(text: str) -> list[int]:
    return [int(part) for part in text.split(".")[:2]]


def target_of(capability: int) -> str:
    return "sm_90a" if capability == 90 else f"sm_{capability}"


def check_driver(task: Task) -> None:
    task.facts.update(json.loads(task.call(sys.executable, Path(__file__).with_name("card.py"))))
    task.facts["target"] = target_of(task.facts["capability"])


def check_c_compiler(task: Task, ingot: Path, spec: Path) -> None:
    program = spec.with_suffix("")
    task.call(ingot, "build", spec, "--synthetic-weights", "--target", "cpu", "-o", program)
    task.call(program, "info")


def check_nvrtc(task: Task, ingot: Path, spec: Path) -> None:
    """`inspect` compiles the kernels as `build` does, but needs no C compiler."""
    ptx, target = spec.with_suffix(".ptx"), task.facts.get("target", "sm_80")
    task.call(ingot, "inspect", spec, "--synthetic-weights", "--target", target, "--show", "ptx", into=ptx)
    task.facts["nvrtc"] = re.findall(r"release (\d+\.\d+)", ptx.read_text())[0]
    if "cuda" in task.facts and version(task.facts["nvrtc"])[0] > version(task.facts["cuda"])[0]:
        raise Failure("it is {nvrtc}, whose kernels a driver for CUDA {cuda} cannot load".format_map(task.facts))


def check(task: Task, ingot: Path, manifest: dict[str, Any]) -> str:
    glibc = task.facts["glibc"] = platform.libc_ver()[1]
    if version(glibc) < manifest["glibc"]:
        raise Failure("this bundle needs glibc {}.{}, not {}".format(*manifest["glibc"], glibc))
    task.facts["ingot"] = task.call(ingot, "--version").strip()
    spec = task.runner.scratch / "tiny.yaml"
    spec.write_text(TINY_SPEC)
    spec.with_suffix(".json").write_text("{}")
    checks: dict[str, Callable[[], None]] = {
        "driver": lambda: check_driver(task),
        "C compiler": lambda: check_c_compiler(task, ingot, spec),
        "NVRTC": lambda: check_nvrtc(task, ingot, spec),
    }
    problems = []
    for name, run in checks.items():
        try:
            run()
        except (Failure, OSError) as problem:
            problems.append(f"{name}: {problem}")
    if problems:
        raise Failure(NEXT_LINE.join(problems))

    whole, identity = task.runner.report.facts, IDENTITY.format_map(task.facts)
    if task.facts["name"].startswith("Simulated") != whole["rehearsal"]:
        raise Failure(f"the card is '{task.facts['name']}', but --rehearse and the simulator go together")
    if whole.setdefault("machine", identity) != identity:
        raise Failure(f"the report is of {whole['machine']}, but this is {identity}; start a new one")
    return f"{identity}; " + "{target}; glibc {glibc}; {ingot}".format_map(task.facts)
