"""The steps that measure. Each sets its figure beside a floor or beside PyTorch, and none requires a speed."""

import json
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

from .builds import Builds, call_on_gpu
from .floors import Costs, Rates, Span, Work, total
from .runner import NEXT_LINE, Skip, Step, Task, Use
from .shapes import Bench, Model, Shapes

HERE = Path(__file__).parent
PYTORCH_STEPS = 16


def facts_of(task: Task, name: str) -> dict[str, Any]:
    """Those of a step that has passed in any part, or none."""
    report = task.runner.report
    return dict(report.steps[name]["facts"]) if report.has_passed(name) else {}


def bench_names(benchmarks: Iterable[str]) -> tuple[str, ...]:
    return tuple(f"bench/{name}" for name in benchmarks)


def decoding_spans(bench: Bench) -> list[Span]:
    """The step in the middle, whose work is the mean."""
    done = (bench.new_tokens - 1) / 2
    depths = [bench.first_depth or bench.depth] + [bench.depth] * (bench.batch - 1)
    return [Span(depth + done) for depth in depths] + [Span(done * bench.piece, bench.piece, 0)] * bool(bench.piece)


def beside_floor(seconds: float, work: Work, rates: Rates) -> tuple[dict[str, Any], str]:
    floor, limit = rates.least_seconds(work)
    facts = {"seconds": seconds, "floor_seconds": floor, "limit": limit, **work._asdict()}
    return facts, f"{seconds * 1e3:.4g} ms, {seconds / floor:.2f} times its {limit} floor of {floor * 1e3:.4g}"


class Timings:
    def __init__(self, builds: Builds, shapes: Shapes, rehearsal: bool) -> None:
        self.builds, self.shapes, self.rehearsal = builds, shapes, rehearsal
        self.mark = "(simulator) " * rehearsal
        self.rates_step = Step("rates", 90, self.measure_rates, uses=Use.TIMER)

    def costs(self, model: Model) -> Costs:
        return Costs(json.loads(self.builds.report_of(model.name).read_text()))

    def rates(self, task: Task, costs: Costs, bytes_per_s: float) -> Rates:
        return Rates(bytes_per_s, facts_of(task, "rates").get("fp8_flops_per_s" if costs.in_fp8 else "flops_per_s"))

    def call_bench(self, task: Task, model: Model, *flags: object) -> Any:
        command = self.builds.scratch / model.name, "bench", "--device", "cuda", "--json", "--bandwidth"
        return json.loads(call_on_gpu(task, *command, *flags))

    def call_pytorch(self, task: Task, command: str, **arguments: object) -> Any:
        device = "cpu" if self.rehearsal else "cuda"
        result = json.loads(
            task.call(sys.executable, HERE / "pytorch_times.py", device, command, json.dumps(arguments))
        )
        if "missing" in result:
            raise Skip(result["missing"])
        return result

    def measure_rates(self, task: Task) -> str:
        try:
            task.facts.update(self.call_pytorch(task, "rates", size=self.shapes.square))
        except Skip as reason:
            return f"{reason}, so floors count only bytes"
        plain, fp8, copy = (task.facts[f"{key}_per_s"] for key in ("flops", "fp8_flops", "copy_bytes"))
        return (
            f"{'(on the CPU) ' * self.rehearsal}cuBLAS has {plain / 1e12:.4g} Tflop/s, and {fp8 / 1e12:.4g} in FP8; "
            f"a pinned copy has {copy / 1e9:.4g} GB/s"
        )

    def bench(self, name: str, task: Task) -> str:
        (model, bench), facts = self.shapes.benchmarks[name], task.facts
        facts.update(self.call_bench(task, model, "--profile", *bench.flags()))
        costs = self.costs(model)
        rates = self.rates(task, costs, facts["read_bytes_per_s"])
        step_seconds = bench.batch / facts["decode_tokens_per_s"]
        facts["step"], text = beside_floor(step_seconds, costs.step(decoding_spans(bench)), rates)
        lines = [f"decode {facts['decode_tokens_per_s']:.1f} tokens/s: {text}, at {rates.bytes_per_s / 1e9:.4g} GB/s"]
        if tokens := bench.prompt_tokens:
            work = costs.step([Span(bench.depth, tokens)] * bench.batch)
            facts["prefill"], text = beside_floor(bench.batch * tokens / facts["prefill_tokens_per_s"], work, rates)
            facts["products"] = costs.products(facts["profile"]["prefill"]["kernels"], bench.batch * tokens)
            lines.append(f"prefill {facts['prefill_tokens_per_s']:.0f} tokens/s: {text}")
        if bench.sampling:
            (timed,) = (own for own in facts["profile"]["decode"]["kernels"] if own["name"] == "sample")
            seconds = timed["seconds"] / bench.new_tokens
            facts["sampling"], text = beside_floor(seconds, Work(4 * model.vocabulary * bench.batch, 0), rates)
            lines.append(f"sampling {text}")
        if own := facts_of(task, f"bench/{self.shapes.beside_cublas.get(name)}"):
            facts["ingot_share"] = own["prefill_tokens_per_s"] / facts["prefill_tokens_per_s"]
            lines.append(f"ingot's own prefill has {facts['ingot_share']:.0%} of that speed")
        return self.mark + NEXT_LINE.join(lines)

    def products(self, task: Task) -> str:
        found = [
            product | {"benchmark": name}
            for name in self.shapes.beside_matmul
            for product in facts_of(task, f"bench/{name}").get("products", [])
        ]
        if not found:
            raise Skip("no benchmark has timed a prefill")
        result = self.call_pytorch(task, "products", shapes=[product["shape"] for product in found])
        lines = [
            f"each matmul beside PyTorch {result['version']}'s{' on the CPU' * self.rehearsal}, which has no epilogue"
        ]
        for product, seconds in zip(found, result["seconds"], strict=True):
            product["pytorch_seconds"], shape = seconds, "{rows} x {outputs} x {inputs}".format_map(product["shape"])
            lines.append(
                f"{product['benchmark']:22} {product['name']:28} {shape:22} {product['seconds'] * 1e6:8.1f} us, "
                f"{product['seconds'] / seconds:.2f} times {seconds * 1e6:.1f}"
            )
        task.facts["products"] = found
        return self.mark + NEXT_LINE.join(lines)

    def batches(self, model: Model) -> dict[str, Bench]:
        return {name: of[1] for name, of in self.shapes.benchmarks.items() if name.startswith(f"{model.name}/batch-")}

    def pytorch(self, model: Model, task: Task) -> str:
        batches = {
            name: [bench.batch, bench.depth + bench.new_tokens // 2 + 1] for name, bench in self.batches(model).items()
        }
        task.facts.update(
            self.call_pytorch(task, "decode", config=model.config(), batches=batches, steps=PYTORCH_STEPS)
        )
        lines = [f"{'(on the CPU) ' * self.rehearsal}PyTorch {task.facts['version']} decodes"]
        for name, seconds in task.facts["step_seconds"].items():
            lines.append(f"{name}: {batches[name][0] / seconds:.1f} tokens/s, {seconds * 1e3:.4g} ms")
            if own := facts_of(task, f"bench/{name}"):
                lines[-1] += f"; {self.mark}ingot has {seconds / own['step']['seconds']:.0%} of that speed"
        return NEXT_LINE.join(lines)

    def serve(self, name: str, task: Task) -> str:
        """The floor lets the prompts' arithmetic hide behind the steps that the answers need."""
        (model, load), facts = self.shapes.loads[name], task.facts
        costs, bandwidth = self.costs(model), self.call_bench(task, model, "--prompt-tokens", 0, "--new-tokens", 0)
        rates = self.rates(task, costs, bandwidth["read_bytes_per_s"])
        given = json.dumps(load._asdict() | {"vocabulary": model.vocabulary})
        facts.update(
            json.loads(call_on_gpu(task, sys.executable, HERE / "clients.py", self.builds.scratch / model.name, given))
        )
        prompt = costs.step([Span(0, load.prompt_tokens)])
        step = costs.step([Span(load.prompt_tokens + (load.new_tokens - 2) / 2)] * load.clients)
        work = total(
            [step] * (load.new_tokens - 1) * load.rounds + [Work(0, prompt.flops * load.clients * load.rounds)]
        )
        facts["all"], whole = beside_floor(facts["seconds"], work, rates)
        facts["first_token_alone"], alone = beside_floor(facts["first_token_alone_seconds"], prompt, rates)
        median, worst = (facts[f"first_token_{key}_seconds"] * 1e3 for key in ("median", "worst"))
        return (
            f"{self.mark}{load.clients} clients get {facts['tokens_per_s']:.0f} tokens/s: {whole}{NEXT_LINE}"
            f"first token after {median:.0f} ms at the median and {worst:.0f} at worst; alone after {alone}"
        )

    def upload(self, task: Task) -> str:
        facts = task.facts
        facts.update(self.call_bench(task, self.shapes.uploaded, "--prompt-tokens", 0, "--new-tokens", 0))
        rate = facts["upload_bytes"] / facts["upload_seconds"]
        text = f"{self.mark}{facts['upload_bytes'] / 1e9:.3g} GB from the page cache at {rate / 1e9:.3g} GB/s"
        copy = facts_of(task, "rates").get("copy_bytes_per_s")
        return f"{text}, {rate / copy:.0%} of a pinned copy's {copy / 1e9:.3g}" if copy else text

    # The steps

    def bench_step(self, name: str) -> Step:
        needs = self.rates_step, self.builds.model_step(self.shapes.benchmarks[name][0])
        follows = bench_names(own for other, own in self.shapes.beside_cublas.items() if other == name)
        return Step(f"bench/{name}", 60, partial(self.bench, name), needs, Use.TIMER, follows)

    def pytorch_step(self, model: Model) -> Step:
        follows = bench_names(self.batches(model))
        return Step(f"pytorch/{model.name}", 90, partial(self.pytorch, model), uses=Use.TIMER, follows=follows)

    def serve_step(self, name: str) -> Step:
        needs = self.rates_step, self.builds.model_step(self.shapes.loads[name][0])
        return Step(f"serve/{name}", 90, partial(self.serve, name), needs, Use.TIMER)

    def first_steps(self) -> list[Step]:
        return [
            *map(self.bench_step, self.shapes.headline),
            *map(self.serve_step, self.shapes.loads),
            Step("products", 90, self.products, uses=Use.TIMER, follows=bench_names(self.shapes.beside_matmul)),
        ]

    def other_steps(self) -> list[Step]:
        shapes = self.shapes
        return [
            Step("upload", 60, self.upload, (self.rates_step, self.builds.model_step(shapes.uploaded)), Use.MACHINE),
            *(self.bench_step(name) for name in shapes.benchmarks if name not in shapes.headline),
            *map(self.pytorch_step, shapes.beside_pytorch),
        ]
