"""Compiles configs with synthetic weights, and reports the time, the memory, spills and launches of each.

Each is built with an empty kernel cache, and then again from that cache. Every config must build within the limits on
time and memory, which are doubled for one with experts.
Bamba-9B, the default, must also spill nothing and take five launches a layer; other families need more.
"""

from __future__ import annotations

import argparse
import contextlib
import filecmp
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import psutil
from shapes import write_config

MAX_SECONDS, MAX_CACHED_SECONDS, MAX_MIB, MAX_LAUNCHES = 30, 3, 1024, 5
COLUMNS = "seconds", "CPU s", "MiB", "cached s", "kernels", "registers", "spilled", "launches"


class BuildError(Exception):
    pass


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    mib: float
    cached_seconds: float
    kernels: int
    registers: int  # the most of any kernel
    spilled_bytes: int
    launches: int  # the most of any layer, when decoding
    has_experts: bool

    def cells(self) -> list[str]:
        counts = self.kernels, self.registers, self.spilled_bytes, self.launches
        first = f"{self.seconds:.1f}", f"{self.cpu_seconds:.1f}", f"{self.mib:.0f}"
        return [*first, f"{self.cached_seconds:.1f}", *map(str, counts)]

    def excesses(self, strict: bool) -> list[str]:
        factor = 2 if self.has_experts else 1
        limits = [("seconds", self.seconds, factor * MAX_SECONDS), ("MiB", self.mib, factor * MAX_MIB)]
        limits += [("seconds from the cache", self.cached_seconds, factor * MAX_CACHED_SECONDS)]
        limits += [("spilled bytes", self.spilled_bytes, 0), ("launches", self.launches, MAX_LAUNCHES)] * strict
        return [f"over {limit} {unit}" for unit, value, limit in limits if value > limit]


def resident_bytes(root: psutil.Process) -> int:
    """Of the whole tree. A page that several processes share counts for each."""
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in root, *root.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
    return total


def run_watched(command: list[object], messages: Path, environment: dict[str, str]) -> tuple[float, float, float]:
    """Returns the seconds, the seconds of CPU, and the peak of resident MiB."""
    start, peak = time.monotonic(), 0
    with messages.open("w") as stream:
        process = subprocess.Popen([str(word) for word in command], stderr=stream, env=environment)
    while True:
        ended, status, usage = os.wait4(process.pid, os.WNOHANG)
        if ended:
            break
        peak = max(peak, resident_bytes(psutil.Process(process.pid)))
        time.sleep(0.05)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise BuildError(messages.read_text().partition("\n")[0] or f"status {process.returncode}")
    return time.monotonic() - start, usage.ru_utime + usage.ru_stime, max(peak / 2**20, usage.ru_maxrss / 2**10)


def measure(ingot: str, config: Path, target: str) -> Cost:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        flags = ["--synthetic-weights", "--target", target, "--emit", folder]
        environment = os.environ | {"XDG_CACHE_HOME": scratch, "INGOT_CACHE_MB": "", "INGOT_CPU_ISA": ""}
        first, again = (
            run_watched([ingot, "build", config, "-o", folder / name, *flags], folder / "messages", environment)
            for name in ("first", "again")
        )
        if not filecmp.cmp(folder / "first", folder / "again", shallow=False):
            raise BuildError("the build from the cache has other bytes")
        log, plan = (folder / f"{target}.log").read_text(), min(folder.glob("cuda-decode*.plan")).read_text()
    registers = [int(count) for count in re.findall(r"Used (\d+) registers", log)]
    spilled = sum(int(count) for count in re.findall(r"(\d+) bytes spill stores", log))
    launches = Counter(re.findall(r"^launch .*, layer (\d+)$", plan, re.MULTILINE))
    most_launches = max(launches.values(), default=0)
    return Cost(*first, again[0], len(registers), max(registers), spilled, most_launches, "= route " in plan)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", type=Path, help="config.json files, folders or specs (default: Bamba-9B)")
    parser.add_argument("--ingot", default="build/ingot")
    parser.add_argument("--target", default="sm_90a")
    options = parser.parse_args()
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        configs = options.configs or [write_config(Path(scratch, "Bamba-9B"))]
        names = [path.resolve().parent.name if path.name == "config.json" else path.name for path in configs]
        width = max(map(len, ["config", *names]))
        print("config".ljust(width), *(column.rjust(9) for column in COLUMNS))
        for name, config in zip(names, configs, strict=True):
            try:
                cost = measure(options.ingot, config, options.target)
                cells, problems = cost.cells(), cost.excesses(strict=not options.configs)
            except BuildError as error:
                cells, problems = [], [str(error)]
            print(name.ljust(width), *(cell.rjust(9) for cell in cells), *(f" {p}" for p in problems), flush=True)
            failed |= bool(problems)
    return failed


if __name__ == "__main__":
    sys.exit(main())
