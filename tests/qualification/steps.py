"""What qualification checks, most valuable first."""

import json
import os
import platform
import random
import re
import shutil
import signal
import sys
import tempfile
from argparse import Namespace
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from .bundle import MANIFEST
from .runner import Failure, Report, Runner, Skip, Step, Task, gist
from .shapes import FULL, REHEARSAL, Batch, Model

REHEARSAL_NOTICE = "REHEARSAL in the simulator, with small shapes: no figure here is a GPU measurement."
SANITIZER_TOOLS = ("memcheck", "racecheck", "initcheck", "synccheck")
SANITIZED_CASE = "bamba"  # its sizes are no multiples of a tile
CLEAN_SUMMARY = re.compile(r"ERROR SUMMARY: 0 errors|RACECHECK SUMMARY: 0 hazards")
ONE_LETTER_TOKENIZER = {
    "model": {"type": "BPE", "vocab": {"a": 0}, "merges": []},
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
    "decoder": {"type": "ByteLevel"},
}


def load_script(path: Path) -> Any:
    module = ModuleType(path.name)
    module.__file__ = str(path)
    SourceFileLoader(path.name, str(path)).exec_module(module)
    return module


def find_sanitizer() -> str | None:
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    folders = os.get_exec_path() + [f"{toolkit}/bin" for toolkit in toolkits if toolkit]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


class Qualification:
    def __init__(self, bundle: Path, scratch: Path, options: Namespace) -> None:
        self.scratch, self.rehearsal = scratch, options.rehearse
        self.ingot, self.check, self.cases = (
            bundle / "ingot",
            bundle / "conformance/check",
            bundle / "conformance/cases",
        )
        self.manifest = json.loads((bundle / MANIFEST).read_text())
        self.conformance = load_script(self.check)
        self.shapes = REHEARSAL if self.rehearsal else FULL
        self.sanitizer = options.sanitizer or (None if self.rehearsal else find_sanitizer())
        self.target = ""
        self.speeds: dict[str, dict[str, Any]] = {}  # of the benchmarks that have run

    def machine(self, task: Task) -> str:
        glibc = platform.libc_ver()[1]
        if [int(part) for part in glibc.split(".")[:2]] < self.manifest["glibc"]:
            raise Failure("this bundle needs glibc {}.{}, not {}".format(*self.manifest["glibc"], glibc))
        card = json.loads(task.call(sys.executable, Path(__file__).with_name("card.py")))
        if card["name"].startswith("Simulated") != self.rehearsal:
            raise Failure(f"the card is '{card['name']}', but --rehearse and the simulator go together")
        self.target = "sm_90a" if card["capability"] == 90 else f"sm_{card['capability']}"
        task.facts.update(card, target=self.target, glibc=glibc, ingot=task.call(self.ingot, "--version").strip())
        return "{name}, {target}, driver for CUDA {cuda}; glibc {glibc}; {ingot}".format_map(task.facts)

    # Executables

    def build(self, name: str, source: Path, flags: list[object], task: Task) -> str:
        task.call(self.ingot, "build", source, "-o", self.scratch / name, "--target", self.target, *flags)
        task.facts.update(json.loads(task.call(self.scratch / name, "info", "--json")))
        return "{layers} layers, {parameters:,} parameters".format_map(task.facts)

    def source_and_flags(self, model: Model) -> tuple[Path, list[object]]:
        source = self.scratch / f"{model.name}.source"
        source.mkdir(exist_ok=True)
        (source / "config.json").write_text(json.dumps(model.config()))
        (source / "tokenizer.json").write_text(json.dumps(ONE_LETTER_TOKENIZER))
        return source, ["--synthetic-weights", "--context", model.context, *model.flags.split()]

    def build_synthetic(self, model: Model, task: Task) -> str:
        return self.build(model.name, *self.source_and_flags(model), task)

    def call_on_gpu(self, task: Task, *command: object) -> str:
        try:
            return task.call(*command)
        except Failure as failure:
            if "no libcublas" in str(failure):
                raise Skip("no cuBLAS") from failure
            raise

    def executable(self, name: str) -> Path:
        if not (self.scratch / name).exists():
            raise Failure(f"{name} was not built")
        return self.scratch / name

    def logits(self, name: str, batch: Batch, vocabulary: int, device: str) -> tuple[list[object], list[Path]]:
        """A command that feeds the batch the same tokens every time, and the files that it will write."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        command: list[object] = [self.executable(name), "logits", "--device", device, "--prefill", batch.prefill]
        outputs = [folder / f"{i}.npy" for i in range(len(batch.lengths))]
        for i, length in enumerate(batch.lengths):
            (folder / str(i)).write_text(" ".join(map(str, random.Random(i).choices(range(vocabulary), k=length))))
            command += ["--tokens", folder / str(i), "--output", outputs[i]]
        return command, outputs

    # Checks

    def conform(self, case: str, target: str, task: Task) -> str:
        output = task.call(sys.executable, self.check, case, "--ingot", self.ingot, "--target", target)
        task.facts["error"] = float(output.split()[2])
        return f"error {task.facts['error']:.1e} with the kernels for {target}"

    def compare(self, model: Model, batch: Batch, task: Task) -> str:
        results = []
        for device in ("cuda", "cuda", "cpu"):
            command, outputs = self.logits(model.name, batch, model.vocabulary, device)
            self.call_on_gpu(task, *command)
            results.append(outputs)
        gpu, again, cpu = results
        try:
            errors = sorted(sum(map(self.conformance.row_errors, gpu, cpu, batch.lengths), []))
            task.facts.update(median_error=errors[len(errors) // 2], worst_error=errors[-1])
            self.conformance.judge(errors, model.tolerance, routed=False, precise=False)
        except self.conformance.Failure as failure:
            raise Failure(f"against the CPU, {failure}") from failure
        if any(first.read_bytes() != second.read_bytes() for first, second in zip(gpu, again, strict=True)):
            raise Failure("two runs on the GPU gave different bits")
        return "median error {median_error:.1e}, worst {worst_error:.1e}; the same bits twice".format_map(task.facts)

    def bench(self, name: str, task: Task) -> str:
        model, bench = self.shapes.benchmarks[name]
        program = self.executable(model.name)
        flags = [word for key, value in bench._asdict().items() for word in (f"--{key.replace('_', '-')}", value)]
        result = json.loads(
            self.call_on_gpu(task, program, "bench", "--device", "cuda", "--json", "--bandwidth", *flags)
        )
        self.speeds[name] = result
        info = json.loads(task.call(program, "info", "--json"))

        # A decode step reads every matrix but the embedding table, reads the cache, and reads and writes the states.
        cache = (bench.depth + bench.new_tokens // 2) * info["cuda_bytes_per_token"]
        step_bytes = result["weight_bytes"] - 2 * model.vocabulary * model.width
        step_bytes += bench.batch * (cache + 2 * info["cuda_bytes_per_sequence"])
        rate, bandwidth = step_bytes * result["decode_tokens_per_s"] / bench.batch, result["read_bytes_per_s"]
        task.facts.update(result, decode_bytes_per_s=rate)
        return (
            f"{'(simulator) ' * self.rehearsal}prefill {result['prefill_tokens_per_s']:.0f} tokens/s, "
            f"decode {result['decode_tokens_per_s']:.1f} tokens/s: {rate / 1e9:.4g} GB/s, "
            f"{rate / bandwidth:.0%} of the {bandwidth / 1e9:.4g} GB/s of plain reading"
            + self.beside(self.shapes.beside_cublas.get(name), result, "prefill", task)
        )

    def beside(self, name: str | None, other: dict[str, Any], phase: str, task: Task) -> str:
        """Sets one of ingot's own benchmarks, if that has run, beside another engine's figures."""
        if name not in self.speeds:
            return ""
        task.facts["ingot_share"] = self.speeds[name][f"{phase}_tokens_per_s"] / other[f"{phase}_tokens_per_s"]
        return f"; ingot's own {phase} has {task.facts['ingot_share']:.0%} of that speed"

    def pytorch(self, name: str, task: Task) -> str:
        model, bench = self.shapes.benchmarks[name]
        config, device = self.source_and_flags(model)[0] / "config.json", "cpu" if self.rehearsal else "cuda"
        script = Path(__file__).with_name("pytorch_decode.py")
        task.facts.update(json.loads(task.call(sys.executable, script, config, device, bench.new_tokens)))
        if "missing" in task.facts:
            raise Skip(task.facts["missing"])
        figures = "PyTorch {version} decodes {decode_tokens_per_s:.1f} tokens/s".format_map(task.facts)
        return f"(on the CPU) {figures}" if self.rehearsal else figures + self.beside(name, task.facts, "decode", task)

    def tune(self, task: Task) -> str:
        source, flags = self.source_and_flags(self.shapes.tuned)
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
        vocabulary = json.loads((self.cases / SANITIZED_CASE / "model/config.json").read_text())["vocab_size"]
        sampling = "--ids --max-tokens 2 --temperature 0.8 --top-k 40 --top-p 0.9 --seed 1"
        commands: list[list[object]] = [
            self.logits(SANITIZED_CASE, batch, vocabulary, "cuda")[0],
            [self.executable(first.name), "run", "a", "--device", "cuda", *sampling.split()],
            *(self.logits(model.name, batch, model.vocabulary, "cuda")[0] for model in self.shapes.sanitized),
        ]
        for command in commands:
            output = task.call(self.sanitizer, "--tool", tool, "--error-exitcode", 1, "--print-limit", 10, *command)
            if not CLEAN_SUMMARY.search(output):
                raise Failure(f"no clean summary: {gist(output)}")
        return f"{len(commands)} runs are clean"

    # The order

    def builds(self) -> list[Step]:
        models = self.shapes.models()
        steps = [Step(f"build/{model.name}", 120, partial(self.build_synthetic, model)) for model in models]
        source = self.cases / SANITIZED_CASE / "model"
        sanitized_case = Step(f"build/{SANITIZED_CASE}", 120, partial(self.build, SANITIZED_CASE, source, []))
        return steps + [sanitized_case] * bool(self.sanitizer)

    def conformance_cases(self) -> list[Step]:
        cases = [SANITIZED_CASE] if self.rehearsal else sorted(path.name for path in self.cases.glob("*/"))
        steps = [Step(f"conformance/{case}", 120, partial(self.conform, case, self.target)) for case in cases]
        if self.target.startswith("sm_8") or self.rehearsal:
            return steps
        # The driver compiles PTX, and launches do not overlap. If only this passes, suspect those two.
        return [*steps, Step("conformance/fallback", 120, partial(self.conform, SANITIZED_CASE, "sm_80"))]

    def stages(self) -> list[list[Step]]:
        """The steps of one stage run side by side. A benchmark has the machine to itself."""
        comparisons = self.shapes.comparisons.items()
        return [
            self.builds() + self.conformance_cases(),
            [Step(f"compare/{name}", 60, partial(self.compare, *work)) for name, work in comparisons],
            *([Step(f"bench/{name}", 45, partial(self.bench, name))] for name in self.shapes.benchmarks),
            *([Step(f"pytorch/{name}", 45, partial(self.pytorch, name))] for name in self.shapes.beside_pytorch),
            [Step("tune", 180, self.tune)],
            [Step(f"sanitize/{tool}", 240, partial(self.sanitize, tool)) for tool in SANITIZER_TOOLS],
        ]


def select(stages: list[list[Step]], prefixes: list[str]) -> list[list[Step]]:
    names = [step.name for stage in stages for step in stage]
    for prefix in prefixes:
        if not any(name.startswith(prefix) for name in names):
            raise Failure(f"no step's name starts with '{prefix}'; the steps are {', '.join(names)}")
    wanted = ("build/", *prefixes) if prefixes else ""
    return [[step for step in stage if step.name.startswith(wanted)] for stage in stages]


def qualify(bundle: Path, report_folder: Path, options: Namespace) -> int:
    with tempfile.TemporaryDirectory(prefix="ingot-qualify-", ignore_cleanup_errors=True) as scratch:
        qualification = Qualification(bundle, Path(scratch), options)
        revision = qualification.manifest["revision"]
        report = Report(report_folder, {"revision": revision, "rehearsal": options.rehearse})
        runner = Runner(report, Path(scratch), options.deadline)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, runner.interrupt)

        report.say(REHEARSAL_NOTICE if options.rehearse else f"Qualifying ingot at {revision}")
        at_once = max(1, len(os.sched_getaffinity(0)) // 2)  # a build keeps several cores busy
        if runner.run(Step("machine", 30, qualification.machine)):
            for stage in select(qualification.stages(), options.only):
                runner.run_together(stage, at_once)
        if options.rehearse:
            report.say(REHEARSAL_NOTICE)
        report.say("{passed} passed, {failed} failed, {skipped} skipped".format_map(report.outcomes()))
        print(f"The report is in {report_folder}")
        return 1 if report.outcomes()["failed"] else 0
