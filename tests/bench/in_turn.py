"""Times models' executables and llama-bench commands in turn, on the CPU. Each ratio is taken within a round."""

from __future__ import annotations

import argparse
import json
import shlex
import subprocess
from statistics import median

PROMPT, GENERATE = 256, 32


def speeds(command: str, threads: int) -> tuple[float, float]:
    """Tokens a second in prefill and in decoding. llama-bench gets the better of its two attention paths."""
    words = shlex.split(command)
    if words[0].endswith("llama-bench"):
        flags = f"-t {threads} -p {PROMPT} -n {GENERATE} -r 1 -fa 0,1 -o json"
    else:
        flags = f"bench --device cpu --threads {threads} --prompt-tokens {PROMPT} --new-tokens {GENERATE} --json"
    report = json.loads(subprocess.run([*words, *flags.split()], capture_output=True, check=True).stdout)
    if isinstance(report, dict):
        return report["prefill_tokens_per_s"], report["decode_tokens_per_s"]
    prefill, decoding = (max(row["avg_ts"] for row in report if row[count]) for count in ("n_prompt", "n_gen"))
    return prefill, decoding


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="+", help="an executable, or such as 'bin/llama-bench -m model.gguf'")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rounds = [[speeds(command, options.threads) for command in options.commands] for _ in range(options.rounds)]
    print("| | Prefill, tokens/s | The first / this | Decoding, tokens/s | The first / this |\n|---|--:|--:|--:|--:|")
    for index, command in enumerate(options.commands):
        cells = [
            f"{median(row[index][phase] for row in rounds):.1f} | "
            f"{median(row[0][phase] / row[index][phase] for row in rounds):.2f}"
            for phase in (0, 1)
        ]
        print("|", " | ".join([command, *cells]), "|")


if __name__ == "__main__":
    main()
