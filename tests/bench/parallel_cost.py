"""Times two MPI ranks with one core each against one rank, and finds what part of the weights each rank holds.

Prefill is compared with one thread, and decoding with two. The three take turns, and each ratio is the median of the
rounds' ratios. A rank's part is what it has resident of the file's matrices once it has answered a prompt.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import re
import statistics
import struct
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Sequence
from pathlib import Path

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
AS_ROOT_TOO = os.environ | {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


def output(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, env=AS_ROOT_TOO, check=False)
    if done.returncode:
        sys.exit(f"{command[0]} failed: {done.stderr.strip()[-300:]}")
    return done.stdout


def under_mpirun(cores: list[int], *command: object) -> list[str]:
    ranks = [word for core in cores for word in (":", "-n", 1, "taskset", "-c", core, *command)]
    return [str(word) for word in ("mpirun", "--oversubscribe", "--bind-to", "none", *ranks[1:])]


def rates(*command: object) -> tuple[float, float]:
    report = json.loads(output(*command))
    return report["prefill_tokens_per_s"], report["decode_tokens_per_s"]


def matrices_in(program: Path) -> range:
    """Their place in the file."""
    with program.open("rb") as file:
        file.seek(-32, os.SEEK_END)
        table, _, count = struct.unpack("<QQI", file.read(20))
        file.seek(table)
        entries = struct.iter_unpack("<24sQQQ", file.read(48 * count))
        return next(range(start, start + size) for name, start, size, _ in entries if name.rstrip(b"\0") == b"matrices")


def weight_pages(program: Path) -> set[int]:
    """The file's pages of matrices, but for the embedding's. The plan that --emit kept says where those are."""
    section, plan = matrices_in(program), (program.with_suffix(".emitted") / "model.c").read_text()
    modules = {
        int(offset): names for offset, names in re.findall(r"^    \{(\d+), .*\}, \d+, 0\}, // (.*)$", plan, re.M)
    }
    places = [*sorted(modules), len(section)]
    return {
        page
        for start, end in itertools.pairwise(places)
        if "embed" not in modules[start]
        for page in range((section.start + start) // PAGE_BYTES, (section.start + end) // PAGE_BYTES)
    }


def resident_pages(pid: int, program: Path) -> set[int]:
    """The pages of the file that the process has in its page table."""
    pages = set()
    maps = re.findall(
        rf"^(\w+)-(\w+) \S+ (\w+) .* {re.escape(str(program))}$", Path(f"/proc/{pid}/maps").read_text(), re.M
    )
    with open(f"/proc/{pid}/pagemap", "rb") as pagemap:
        for mapping in maps:
            start, end, offset = (int(word, 16) // PAGE_BYTES for word in mapping)
            pagemap.seek(8 * start)
            entries = struct.iter_unpack("<Q", pagemap.read(8 * (end - start)))
            pages |= {page for page, (entry,) in enumerate(entries, offset) if entry >> 63}
    return pages


def pages_of_ranks(cores: list[int], program: Path) -> list[set[int]]:
    telling_pid = "sh", "-c", 'echo "rank $OMPI_COMM_WORLD_RANK is $$" >&2 && exec "$0" "$@"'
    command = under_mpirun(cores, *telling_pid, program, "serve", "--port", 0, "--device", "cpu")
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=AS_ROOT_TOO) as job:
        assert job.stderr
        try:
            log = ""
            while not (url := re.search(r"listening on (\S+)", log)):
                log += job.stderr.readline() or sys.exit(f"the server failed: {log}")
            body = json.dumps({"prompt": "The capital of France is", "max_tokens": 8}).encode()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            direct.open(f"{url[1]}/v1/completions", body).read()
            pids = [int(pid) for _, pid in sorted(re.findall(r"rank (\d) is (\d+)", log))]
            return [resident_pages(pid, program) for pid in pids]
        finally:
            job.terminate()
            job.communicate()


def print_shares(cores: list[int], whole: Path, divided: Path) -> None:
    total, counted = len(weight_pages(whole)), weight_pages(divided)
    print(f"Resident, of {total * PAGE_BYTES / 1e6:.0f} MB of weights without the embedding")
    for rank, pages in enumerate(pages_of_ranks(cores, divided)):
        held = len(pages & counted)
        print(f"  rank {rank} {held * PAGE_BYTES / 1e6:8.0f} MB  {held / total:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", nargs="?", default="hf:HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--ingot", default="build/ingot")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[:2]
    if len(cores) < 2:
        sys.exit("this needs two cores")
    with tempfile.TemporaryDirectory() as name:
        whole, divided = Path(name).resolve() / "whole", Path(name).resolve() / "divided"
        for program, flags in (whole, []), (divided, ["--parallel", "tensor=2", "--mpi"]):
            files = "-o", program, "--emit", program.with_suffix(".emitted")
            output(options.ingot, "build", options.source, "--target", "cpu", *files, *flags)
        bench = "bench", "--json", "--device", "cpu"
        commands: dict[str, Sequence[object]] = {
            "one thread": ["taskset", "-c", cores[0], whole, *bench],
            "two threads": ["taskset", "-c", f"{cores[0]},{cores[1]}", whole, *bench],
            "two ranks": under_mpirun(cores, divided, *bench),
        }
        rounds = [{label: rates(*command) for label, command in commands.items()} for _ in range(options.rounds)]
        print("Tokens a second   prefill  decoding")
        for label in commands:
            prefill, decoding = (statistics.median(each[label][i] for each in rounds) for i in (0, 1))
            print(f"  {label:13} {prefill:9.1f} {decoding:9.2f}")
        for i, (phase, base) in enumerate([("prefill", "one thread"), ("decoding", "two threads")]):
            ratio = statistics.median(each["two ranks"][i] / each[base][i] for each in rounds)
            print(f"Two ranks' {phase} over that of {base}: {ratio:.2f}")
        print_shares(cores, whole, divided)


if __name__ == "__main__":
    main()
