"""Times models' executables with the default threads, on cores that are idle or shared with another program.

On idle cores the baseline is a team that never shrinks, and otherwise --threads 1. Ratios are taken within a round.
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import harmonic_mean, median

PROMPT = 64
PHASES = "prefill", "decode"
BUSY_LOOP = ["sh", "-c", "while :; do :; done"]


def bench(executable: str, tokens: int) -> list[str]:
    return [executable, "bench", "--device=cpu", f"--prompt-tokens={PROMPT}", f"--new-tokens={tokens}", "--json"]


def speeds(command: list[str], runs: int = 1) -> tuple[float, float]:
    """Tokens a second in prefill and in decoding, over all runs, so that a rare bad one counts."""
    reports = [json.loads(subprocess.run(command, capture_output=True, check=True).stdout) for _ in range(runs)]
    prefill, decoding = (harmonic_mean([each[f"{phase}_tokens_per_s"] for each in reports]) for phase in PHASES)
    return prefill, decoding


@contextmanager
def beside(command: list[str], own_session: bool) -> Iterator[None]:
    """Linux weighs sessions against each other, as it does a browser against a terminal, and threads within one."""
    start = os.setsid if own_session else os.setpgrp
    other = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, preexec_fn=start)
    try:
        time.sleep(0.3)
        yield
    finally:
        os.killpg(other.pid, signal.SIGKILL)
        other.wait()


def measure(executable: str, options: argparse.Namespace) -> None:
    rate = speeds([*bench(executable, 16), "--threads=1"])[1]
    tokens = max(8, round(rate * options.seconds))
    default, runs = bench(executable, min(tokens, options.most_tokens)), max(1, tokens // options.most_tokens)
    one = [*default, "--threads=1"]
    fixed = ["env", f"INGOT_CORES={len(os.sched_getaffinity(0))}", *default]
    again = ["sh", "-c", 'while "$@"; do :; done', "sh", *bench(executable, options.most_tokens)]
    cases = {
        "idle": ("Nothing", fixed, ["true"], False),
        "loop": ("A busy loop", one, BUSY_LOOP, False),
        "session": ("A busy loop in another session", one, BUSY_LOOP, True),
        "model": ("A second model", one, again, False),
    }
    for name, baseline, other, own_session in (cases[case] for case in options.cases):
        with beside(other, own_session):
            rounds = [(speeds(baseline, runs), speeds(default, runs)) for _ in range(options.rounds)]
        cells = [
            f"{median(ours[phase] for _, ours in rounds):.1f} | "
            f"{median(ours[phase] / base[phase] for base, ours in rounds):.2f}"
            for phase in (0, 1)
        ]
        print("|", " | ".join([os.path.basename(executable), name, *cells]), "|", flush=True)


def main() -> None:
    cases = ["idle", "loop", "session", "model"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("executables", nargs="+")
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases)
    parser.add_argument("--cores", type=int, default=2, help="all programs are confined to so many")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.6, help="of decoding in a round, on one thread")
    parser.add_argument("--most-tokens", type=int, default=400, help="in a run; they must fit the models' contexts")
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.cores])
    print("| Model | Beside | Prefill, tokens/s | / baseline | Decoding, tokens/s | / baseline |")
    print("|---|---|--:|--:|--:|--:|")
    for executable in options.executables:
        measure(executable, options)


if __name__ == "__main__":
    main()
