"""Times speculation against plain decoding, and against llama.cpp, on the CPU. Exits with 1 if it changes a text.

Every answer comes from a fresh process. For each prompt the programs take turns, in an order that reverses each time.
A speed is that of decoding alone: all tokens over all seconds. A model wrote the prompts.
"""

from __future__ import annotations

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from llama_server import LlamaServer, fastest_flags

PROMPTS = Path(__file__).with_name("prompts")
KINDS = "prose", "code", "edit"
CLIENTS = 8

Report = dict[str, Any]  # as `bench --prompt` prints it
Batch = tuple[Path, ...]  # prompts that are answered at once


@dataclass(frozen=True)
class Run:
    program: str  # "llama.cpp", or an executable by its draft model: "alone", "draft" or "random"
    speculates: bool = True
    temperature: float = 0


@dataclass(frozen=True)
class Case:
    title: str
    run: Run
    baseline: Run
    kinds: tuple[str, ...] = KINDS
    batch: int = 1


PLAIN, DRAFT, LLAMA = Run("alone", False), Run("draft"), Run("llama.cpp")
CASES = {
    "greedy": Case("Draft model, greedy", DRAFT, PLAIN),
    "warm": Case("Draft model, temperature 0.7", Run("draft", True, 0.7), Run("alone", False, 0.7)),
    "edit": Case("No draft model, editing", Run("alone"), PLAIN, ("edit",)),
    "text": Case("No draft model, other prompts", Run("alone"), PLAIN, ("prose", "code")),
    # The text's own matches go on beside any draft model, and prose has the fewest.
    "never": Case("Draft model with random weights", Run("random"), PLAIN, ("prose",)),
    "clients": Case("Draft model, eight at once", DRAFT, PLAIN, batch=CLIENTS),
    "llama": Case("Draft model, over llama.cpp's best", DRAFT, LLAMA),
    "llama-plain": Case("llama.cpp's best, over its plain decoding", LLAMA, Run("llama.cpp", False)),
}


def output(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, errors="replace")
    if done.returncode:
        sys.exit(f"{command[0]} failed: {done.stderr.strip()[-500:]}")
    return done.stdout


def write_random_twin(checkpoint: Path, folder: Path) -> Path:
    """The same shapes and tokenizer, with the values of each tensor shuffled."""
    import torch
    from safetensors.torch import load_file, save_file

    shutil.copytree(checkpoint, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.safetensors"))
    torch.manual_seed(0)
    for shard in checkpoint.glob("*.safetensors"):
        tensors = load_file(shard)
        shuffled = {name: t.flatten()[torch.randperm(t.numel())].view(t.shape) for name, t in tensors.items()}
        save_file(shuffled, folder / shard.name)
    return folder


def build(options: argparse.Namespace, program: str) -> None:
    path = options.work / program
    if path.exists() and path.stat().st_mtime > options.ingot.stat().st_mtime:
        return
    flags = ["--target", "cpu", "--quant", options.quant, "--quant-head", options.quant]
    if program != "alone":
        twin = options.work / "random-weights"
        draft = options.draft if program == "draft" else write_random_twin(options.draft, twin)
        flags += ["--draft", draft, "--draft-quant", options.draft_quant]
    output(options.ingot, "build", options.model, "-o", path, *flags)


def llama_bench(options: argparse.Namespace, flags: str, prompts: Sequence[Path], tokens: int) -> Report:
    return LlamaServer(options.llama, options.gguf, options.threads).bench(flags, prompts, tokens)


def search_llama_flags(options: argparse.Namespace) -> str:
    """On the first half of one answer of each kind."""

    def speed_of(flags: str) -> float:
        found = speed([llama_bench(options, flags, [PROMPTS / f"{kind}-1.txt" for kind in KINDS], options.tokens // 2)])
        print(f"{found:6.1f} tokens/s: llama.cpp {flags}", file=sys.stderr)
        return found

    return fastest_flags(options.draft_ggufs, speed_of)


def bench(options: argparse.Namespace, run: Run, batch: Batch) -> Report:
    if run.program == "llama.cpp":
        attention = "-fa off" if "-fa off" in options.llama_flags else ""
        return llama_bench(options, options.llama_flags if run.speculates else attention, batch, options.tokens)
    flags = f"--device cpu --threads {options.threads} --batch {len(batch)} --new-tokens {options.tokens} --json"
    flags += f" --temperature {run.temperature} --seed 1 --speculate {'auto' if run.speculates else 'off'}"
    prompts = [f"--prompt={prompt}" for prompt in batch]
    return dict(json.loads(output(options.work / run.program, "bench", *flags.split(), *prompts)))


def batches_of(case: Case, count: int) -> list[Batch]:
    """With `count` prompts of each kind, or as many as fill one batch."""
    numbers = range(1, 1 + (count if case.batch == 1 else case.batch))
    paths = (PROMPTS / f"{kind}-{number}.txt" for number in numbers for kind in case.kinds)
    prompts = [path for path in paths if path.exists()]
    return [(prompt,) for prompt in prompts] if case.batch == 1 else [tuple(prompts[: case.batch])]


def measure(options: argparse.Namespace, cases: list[Case]) -> dict[tuple[Run, Batch], list[Report]]:
    """Cases that share a run share its reports, of which each round makes one."""
    turns: dict[Batch, dict[Run, None]] = {}
    for case in cases:
        for batch in batches_of(case, options.prompts):
            turns.setdefault(batch, {}).update(dict.fromkeys([case.run, case.baseline]))
    reports: dict[tuple[Run, Batch], list[Report]] = {}
    for round_number in range(options.rounds):
        for number, (batch, runs) in enumerate(turns.items(), start=round_number):
            for run in reversed(runs) if number % 2 else runs:
                reports.setdefault((run, batch), []).append(report := bench(options, run, batch))
                names = " ".join(prompt.stem for prompt in batch)
                print(
                    f"{speed([report]):6.1f} tokens/s, {per_step([report]):.2f} a step: {names}, {run}", file=sys.stderr
                )
    return reports


def total(reports: Iterable[Report], key: str) -> float:
    return float(sum(report[key] for report in reports))


def speed(reports: list[Report]) -> float:
    return total(reports, "decoded_tokens") / total(reports, "decode_seconds")


def per_step(reports: list[Report]) -> float:
    return 1 + total(reports, "accepted_tokens") / total(reports, "steps")


def table_row(case: Case, batches: list[Batch], reports: dict[tuple[Run, Batch], list[Report]]) -> str:
    def both(kind: str) -> list[list[Report]]:
        chosen = [batch for batch in batches if all(prompt.name.startswith(kind) for prompt in batch)]
        return [[report for batch in chosen for report in reports[run, batch]] for run in (case.run, case.baseline)]

    ours, baseline = both("")
    drafted = total(ours, "drafted_tokens")
    cells = [case.title, f"{speed(ours):.1f}", f"{speed(baseline):.1f}"]
    cells += [f"{speed(over) / speed(under):.2f}" if over else "" for over, under in map(both, ["", *KINDS])]
    cells += [f"{per_step(ours):.2f}", f"{total(ours, 'accepted_tokens') / drafted:.0%}" if drafted else ""]
    return f"| {' | '.join(cells)} |"


def changed_texts(case: Case, batches: list[Batch], reports: dict[tuple[Run, Batch], list[Report]]) -> list[str]:
    return [
        f"{case.title}: the answer to {prompt.name} is not that of plain decoding"
        for batch in batches * (case.baseline.program != "llama.cpp")
        for index, prompt in enumerate(batch)
        if len(
            {report["answers"][index]["text"] for run in (case.run, case.baseline) for report in reports[run, batch]}
        )
        > 1
    ]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a checkpoint folder")
    parser.add_argument("draft", type=Path, help="that of the draft model")
    parser.add_argument("work", type=Path, help="a folder for the executables, which are kept until ingot changes")
    parser.add_argument("--cases", nargs="+", choices=CASES, help="default: all, but llama.cpp's only with --llama")
    parser.add_argument("--build-only", action="store_true")
    parser.add_argument("--ingot", type=Path, default="build/ingot")
    parser.add_argument("--quant", default="int8-g32")
    parser.add_argument("--draft-quant", default="int8-g32")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=128, help="the most in an answer")
    parser.add_argument("--prompts", type=int, default=3, help="of each kind")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--llama", type=Path, help="llama-server")
    parser.add_argument("--gguf", type=Path, help="the model, for llama.cpp")
    parser.add_argument("--draft-ggufs", type=Path, nargs="+", help="the draft model, in each format to try")
    parser.add_argument("--llama-flags", help="those of its speculation, in place of a search for the fastest")
    options = parser.parse_args()
    options.cases = options.cases or [name for name in CASES if options.llama or not name.startswith("llama")]
    options.uses_llama = any(name.startswith("llama") for name in options.cases)
    if options.uses_llama and not (options.llama and options.gguf and (options.draft_ggufs or options.llama_flags)):
        parser.error("llama.cpp's cases need --llama, --gguf, and --draft-ggufs or --llama-flags")
    return options


def main() -> int:
    options = parse_options()
    cases = [case for name, case in CASES.items() if name in options.cases]
    options.work.mkdir(parents=True, exist_ok=True)
    for program in {run.program for case in cases for run in (case.run, case.baseline)} - {"llama.cpp"}:
        build(options, program)
    if options.build_only:
        return 0
    if options.uses_llama:
        options.llama_flags = options.llama_flags or search_llama_flags(options)
        print(f"llama.cpp's speculation: {options.llama_flags}\n", flush=True)
    reports = measure(options, cases)
    print("| Case | Tokens/s | Baseline | Ratio | Prose | Code | Editing | Tokens a step | Accepted |")
    print("|---" + "|--:" * 8 + "|")
    changed = []
    for case in cases:
        batches = batches_of(case, options.prompts)
        print(table_row(case, batches, reports))
        changed += changed_texts(case, batches, reports)
    print("", *changed or ["Speculation changed no text of ingot's."], sep="\n")
    return bool(changed)


if __name__ == "__main__":
    sys.exit(main())
