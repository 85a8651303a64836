"""What qualification checks, most valuable first."""

import hashlib
import json
import os
import random
import re
import shutil
import sys
import tempfile
from argparse import Namespace
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from . import ranks
from .builds import Builds, call_on_gpu
from .machine import version
from .report import Failure
from .runner import CORES_PER_STEP, Skip, Step, Task, Use, gist
from .shapes import FULL, REHEARSAL, Batch, Model, with_ranks
from .timings import Timings

FIRST_CASE = "bamba"  # it has both kinds of layer, and its sizes are no multiples of a tile
ROUTED_CASE = "qwen3-moe"
SHORT_SPAN_ROWS = 8  # a longer span may round otherwise
PROMPT_LENGTHS = 2, 11, 55  # a short span, a long one, and one whose drafts cross a page early
CLEAN_SUMMARY = re.compile(r"ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: 0 hazards")


def load_script(path: Path) -> Any:
    module = ModuleType(path.name)
    module.__file__ = str(path)
    SourceFileLoader(path.name, str(path)).exec_module(module)
    return module


def find_sanitizer() -> str | None:
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = os.get_exec_path() + [f"{toolkit}/bin" for toolkit in toolkits if toolkit]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def skipped_step(name: str, reason: str) -> Step:
    def skip(_: Task) -> str:
        raise Skip(reason)

    return Step(name, 1, skip)


class Qualification:
    def __init__(self, bundle: Path, cases: Path, scratch: Path, options: Namespace, machine: dict[str, Any]) -> None:
        """`machine` has the facts of that step."""
        self.scratch, self.rehearsal, self.machine, self.target = scratch, options.rehearse, machine, machine["target"]
        self.ingot, self.check, self.cases = bundle / "ingot", bundle / "conformance/check", cases
        self.builds = Builds(self.ingot, scratch, self.target)
        self.conformance = load_script(self.check)
        self.shapes = REHEARSAL if self.rehearsal else FULL
        self.sanitizer = options.sanitizer or (None if self.rehearsal else find_sanitizer())
        self.references: dict[str, list[Path]] = {}  # the CPU's logits, by comparison

    def logits(self, name: str, batch: Batch, vocabulary: int, device: str) -> tuple[list[object], list[Path]]:
        """A command that feeds the batch the same tokens every time, and the files that it will write."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        command: list[object] = [self.scratch / name, "logits", "--device", device, "--prefill", batch.prefill]
        outputs = [folder / f"{i}.npy" for i in range(len(batch.lengths))]
        for i, length in enumerate(batch.lengths):
            (folder / str(i)).write_text(" ".join(map(str, random.Random(i).choices(range(vocabulary), k=length))))
            command += ["--tokens", folder / str(i), "--output", outputs[i]]
        return command, outputs

    # Checks

    def conform(self, case: str, target: str, task: Task) -> str:
        output = task.call(
            sys.executable, self.check, case, "--ingot", self.ingot, "--target", target, "--cases", self.cases
        )
        task.facts["error"] = float(output.split()[2])
        return f"error {task.facts['error']:.1e} with the kernels for {target}"

    def conform_on_ranks(self, case: str, degrees: str, task: Task) -> str:
        flags = ["--ingot", self.ingot, "--target", self.target, "--cases", self.cases, "--parallel", degrees]
        output = task.call(*ranks.with_copies([sys.executable, self.check, case, *flags]))
        task.facts["error"] = float(output.split()[2])
        return f"error {task.facts['error']:.1e} in the case {case} with {degrees}"

    def refer(self, name: str, model: Model, batch: Batch, task: Task) -> str:
        command, self.references[name] = self.logits(model.name, batch, model.vocabulary, "cpu")
        task.call(*command, "--threads", CORES_PER_STEP)
        return f"{sum(batch.lengths)} rows of logits on the CPU"

    def compare(self, name: str, model: Model, batch: Batch, start: ranks.Start, task: Task) -> str:
        results = []
        for _ in range(2):
            command, outputs = self.logits(model.name, batch, model.vocabulary, "cuda")
            call_on_gpu(task, *start(command))
            results.append(outputs)
        gpu, again, cpu = *results, self.references[name]
        try:
            errors = sorted(sum(map(self.conformance.row_errors, gpu, cpu, batch.lengths), []))
            task.facts.update(median_error=errors[len(errors) // 2], worst_error=errors[-1])
            self.conformance.judge(errors, model.tolerance)
        except self.conformance.Failure as failure:
            raise Failure(f"against the CPU, {failure}") from failure
        if any(first.read_bytes() != second.read_bytes() for first, second in zip(gpu, again, strict=True)):
            raise Failure("two runs on the GPU gave different bits")
        return "median error {median_error:.1e}, worst {worst_error:.1e}; the same bits twice".format_map(task.facts)

    def equal_bits(self, model: Model, task: Task) -> str:
        def digests(sequences: int, tokens: int) -> list[bytes]:
            command, outputs = self.logits(model.name, self.shapes.bits_batch, model.vocabulary, "cuda")
            task.call(*command, "--batch", sequences, "--chunk", tokens)
            found = [hashlib.sha256(output.read_bytes()).digest() for output in outputs]
            shutil.rmtree(outputs[0].parent)
            return found

        alone = digests(1, 1)
        for sequences, tokens in self.shapes.bits_steps:
            both = zip(digests(sequences, tokens), alone, self.shapes.bits_batch.lengths, strict=True)
            if changed := sum(got != want for got, want, length in both if min(length, tokens) <= SHORT_SPAN_ROWS):
                raise Failure(f"in steps of {sequences} x {tokens} tokens, {changed} sequences got different bits")
        return "the same bits alone and in steps of " + ", ".join(
            "{} x {}".format(*each) for each in self.shapes.bits_steps
        )

    def equal_texts(self, model: Model, task: Task) -> str:
        """`bench` also counts the drafts. A draw among the likeliest few follows the logits, and falls into no loop."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        (folder / "template").write_text("{{ messages[0].content }}")
        command: list[object] = [self.scratch / model.name, "bench", "--device", "cuda", "--json"]
        command += ["--chat-template", folder / "template", "--new-tokens", self.shapes.speculated_tokens]
        command += ["--temperature", 1, "--top-k", 3, "--seed", 1]
        for length in PROMPT_LENGTHS:
            (folder / str(length)).write_text("a" * length)
            command += ["--prompt", folder / str(length)]
        for batch in 1, len(PROMPT_LENGTHS):
            plain, drafted = (
                json.loads(call_on_gpu(task, *command, "--batch", batch, "--speculate", length))
                for length in ("off", 4)
            )
            if [answer["text"] for answer in drafted["answers"]] != [answer["text"] for answer in plain["answers"]]:
                raise Failure(f"in a batch of {batch}, --speculate 4 changed a text")
            task.facts.update(accepted=drafted["accepted_tokens"], drafted=drafted["drafted_tokens"])
            if not 0 < task.facts["accepted"] < task.facts["drafted"]:
                raise Failure(
                    "{accepted} of {drafted} guesses were right, which proves too little".format_map(task.facts)
                )
        return "the texts of plain decoding, with {accepted} of {drafted} guesses right".format_map(task.facts)

    def tune(self, task: Task) -> str:
        source, flags = self.builds.source_and_flags(self.shapes.tuned)
        output, knobs = self.scratch / "tuning.yaml", self.shapes.tuned_knobs
        task.call(self.ingot, "tune", source, *flags, "--device", "cuda", "--knobs", knobs, "-o", output)
        task.facts.update(progress=task.errors.splitlines(), tuning=output.read_text())
        if rejected := [line for line in task.facts["progress"] if "is rejected" in line]:
            raise Failure(rejected[0])
        return f"{'(simulator) ' * self.rehearsal}shapes that beat the heuristic: {task.facts['tuning'].count(': {')}"

    def sanitize(self, tool: str, task: Task) -> str:
        if not self.sanitizer:
            raise Skip("compute-sanitizer cannot watch the simulator" if self.rehearsal else "no compute-sanitizer")
        first, batch = self.shapes.sanitized[0], self.shapes.sanitized_batch
        vocabulary = json.loads((self.cases / FIRST_CASE / "model/config.json").read_text())["vocab_size"]
        sampling = "--ids --max-tokens 2 --temperature 0.8 --top-k 40 --top-p 0.9 --seed 1"
        commands: list[list[object]] = [
            self.logits(f"case-{FIRST_CASE}", batch, vocabulary, "cuda")[0],
            [self.scratch / first.name, "run", "a", "--device", "cuda", *sampling.split()],
            *(self.logits(model.name, batch, model.vocabulary, "cuda")[0] for model in self.shapes.sanitized),
        ]
        flags = ["--tool", tool, "--error-exitcode", 1, "--print-limit", 10]
        for command in commands:
            try:
                output = task.call(self.sanitizer, *flags, *command)
            except Failure as failure:
                if "Device not supported" in task.output:  # as under gVisor
                    raise Skip("compute-sanitizer cannot watch this machine's card") from failure
                raise
            if not CLEAN_SUMMARY.search(output):
                raise Failure(f"no clean summary: {gist(output)}")
        return f"{len(commands)} runs are clean"

    # The steps

    def case_step(self, case: str) -> Step:
        build = self.builds.case_step(self.cases / case)
        return Step(f"conformance/{case}", 180, partial(self.conform, case, self.target), needs=(build,))

    def fallback_steps(self) -> list[Step]:
        """The driver compiles PTX, and launches do not overlap. If only this passes, suspect those two."""
        ptx_is_too_new = version(self.machine["nvrtc"]) > version(self.machine["cuda"])
        if self.target.startswith("sm_8") or self.rehearsal or ptx_is_too_new:
            return []
        return [Step("conformance/fallback", 180, partial(self.conform, FIRST_CASE, "sm_80"))]

    def reference_step(self, name: str, model: Model, batch: Batch) -> Step:
        refer = partial(self.refer, name, model, batch)
        return Step(f"reference/{name}", 180, refer, needs=(self.builds.model_step(model),), uses=Use.CORES)

    def compare_step(self, name: str) -> Step:
        model, batch = self.shapes.comparisons[name]
        needs = self.builds.model_step(model), self.reference_step(name, model, batch)
        return Step(f"compare/{name}", 60, partial(self.compare, name, model, batch, ranks.plainly), needs=needs)

    def ranks_step(self, name: str, degrees: str, start: ranks.Start, mpi: bool = False) -> Step:
        """The reference has the same ranks, as threads, since synthetic weights depend on how they are cut."""
        whole, batch = self.shapes.divided
        threads, model = with_ranks(whole, degrees), with_ranks(whole, degrees, mpi)
        needs = self.builds.model_step(model), self.reference_step(threads.name, threads, batch)
        return Step(f"parallel/{name}", 60, partial(self.compare, threads.name, model, batch, start), needs=needs)

    def parallel_steps(self) -> list[Step]:
        cards, has_mpi = self.machine["cards"], shutil.which("mpicc") and shutil.which("mpiexec")
        steps = [
            self.ranks_step("tensor", "tensor=2", ranks.with_copies),
            self.ranks_step("nccl", ranks.over_cards(cards), ranks.with_nccl)
            if cards > 1
            else skipped_step("parallel/nccl", "this machine has one card"),
            self.ranks_step("nccl-threads", "tensor=2", ranks.with_nccl_on_one_card),
        ]
        if self.rehearsal:
            return steps
        return [
            *steps,
            self.ranks_step("nccl-processes", "tensor=2", ranks.as_two_machines, mpi=True)
            if has_mpi
            else skipped_step("parallel/nccl-processes", "no mpicc and mpiexec"),
            self.ranks_step("pipeline", "tensor=2,pipeline=2", ranks.with_copies),
            Step("parallel/experts", 180, partial(self.conform_on_ranks, ROUTED_CASE, "tensor=2,experts=2")),
        ]

    def bits_step(self, name: str) -> Step:
        model = self.shapes.bits[name]
        return Step(f"bits/{name}", 120, partial(self.equal_bits, model), needs=(self.builds.model_step(model),))

    def speculation_step(self, name: str) -> Step:
        model = self.shapes.speculating[name]
        return Step(f"speculate/{name}", 120, partial(self.equal_texts, model), needs=(self.builds.model_step(model),))

    def sanitize_step(self, tool: str) -> Step:
        builds = self.builds.case_step(self.cases / FIRST_CASE), *map(self.builds.model_step, self.shapes.sanitized)
        return Step(f"sanitize/{tool}", 240, partial(self.sanitize, tool), needs=builds if self.sanitizer else ())

    def steps(self) -> list[Step]:
        timings = Timings(self.builds, self.shapes, self.rehearsal)
        cases = [] if self.rehearsal else sorted(path.parent.name for path in self.cases.glob("*/case.json"))
        return [
            *timings.first_steps(),
            self.case_step(FIRST_CASE),
            self.sanitize_step("memcheck"),
            *self.fallback_steps(),
            *map(self.bits_step, self.shapes.bits),
            *map(self.speculation_step, self.shapes.speculating),
            *map(self.compare_step, self.shapes.comparisons),
            *self.parallel_steps(),
            *timings.other_steps(),
            *(self.case_step(case) for case in cases if case != FIRST_CASE),
            *map(self.sanitize_step, ("racecheck", "initcheck", "synccheck")),
            Step("tune", 300, self.tune, uses=Use.MACHINE),
        ]
