"""Measures KL divergence against size for ingot and for llama.cpp, and draws docs/quant-quality.svg.

The divergence is from the unquantized model, over the second halves of eight windows of 512 tokens, which is what
llama-perplexity scores. The head and the embedding have 8.5 bits a weight. A size is that of the weights alone. Each
point is kept in WORK/points.jsonl, so a run can be resumed; delete a line there to measure it again.
"""

from __future__ import annotations

import argparse
import json
import math
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from chart import DOCS, text
from gguf import GGUFReader
from quant_quality import CPU, Executable, log_softmax, run

WINDOW, WINDOWS, CALIBRATION_WINDOWS = 512, 8, 24
SCORED = slice(WINDOW // 2, WINDOW - 1)

GIVEN_TEXT, OWN_TEXT, NAMED, PEER = "auto-BITS, --calibrate", "auto-BITS", "Named formats", "llama.cpp, imatrix"
COLOURS = {GIVEN_TEXT: "#1b7a43", OWN_TEXT: "#6dbb8a", NAMED: "#777777", PEER: "#2f6db5"}
LEFT, TOP, WIDTH, HEIGHT = 60, 20, 680, 380  # of the plot, in pixels


@dataclass
class Point:
    series: str
    name: str
    megabytes: float
    divergence: float


class Ingot:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options

    def build(self, name: str, *flags: object) -> Executable:
        path = self.options.work / name
        run(self.options.ingot, "build", self.options.model, "-o", path, "--target", "cpu", *self.options.flags, *flags)
        return Executable(path)

    @cached_property
    def reference(self) -> list[tuple[list[int], Any]]:
        """Each window's tokens and its scored log-probabilities."""
        whole = self.build("whole")
        ids = [int(word) for word in run(whole.path, "tokenize", piped=self.options.text.read_bytes()).split()]
        if len(ids) < WINDOW * WINDOWS:
            sys.exit(f"{self.options.text} has {len(ids)} tokens, and {WINDOW * WINDOWS} are needed")
        windows = [ids[start : start + WINDOW] for start in range(0, WINDOW * WINDOWS, WINDOW)]
        return [(tokens, log_softmax(whole.logits(CPU, tokens)[SCORED])) for tokens in windows]

    def measure(self, name: str, *flags: object) -> tuple[float, float]:
        small = self.build("small", "--quant", name, "--quant-head", "int8-g32", *flags)
        divergences = [
            (np.exp(want) * (want - log_softmax(small.logits(CPU, tokens)[SCORED]))).sum(axis=1).mean()
            for tokens, want in self.reference
        ]
        shortest = ["--prompt-tokens", 1, "--new-tokens", 1]
        report = json.loads(run(small.path, "bench", "--device", "cpu", *shortest, "--bandwidth", "--json"))
        return report["weight_bytes"] / 1e6, float(np.mean(divergences))


def measure_peer(options: argparse.Namespace, kind: str) -> tuple[float, float]:
    """A type that ends in _M is llama.cpp's own mix. Any other is used for all the layers that it fits."""
    importance, base, small = (options.work / name for name in ("imatrix.gguf", "whole.kld", "small.gguf"))
    scoring = ["-f", options.text, "-c", WINDOW, "--chunks", WINDOWS, "--kl-divergence-base", base]
    if not importance.exists():
        fitting = ["-f", options.calibrate, "-c", WINDOW, "--chunks", CALIBRATION_WINDOWS, "--no-ppl"]
        run(options.llama / "llama-imatrix", "-m", options.gguf, *fitting, "-o", importance)
    if not base.exists():
        run(options.llama / "llama-perplexity", "-m", options.gguf, *scoring)
    flags = ["--imatrix", importance, "--token-embedding-type", "q8_0", "--output-tensor-type", "q8_0"]
    pure = [] if kind.endswith("_M") else ["--pure"]
    run(options.llama / "llama-quantize", *pure, *flags, options.gguf, small, kind)
    log = run(options.llama / "llama-perplexity", "-m", small, *scoring, "--kl-divergence")
    size = sum(tensor.n_bytes for tensor in GGUFReader(small).tensors)
    return size / 1e6, float(re.findall(r"Mean\s+KLD:\s+(\S+)", log)[0])


def wanted_points(options: argparse.Namespace) -> Iterator[tuple[str, str, Callable[[], tuple[float, float]]]]:
    ingot = Ingot(options)
    for bits in options.bits if options.calibrate else []:
        yield GIVEN_TEXT, bits, partial(ingot.measure, f"auto-{bits}", "--calibrate", options.calibrate)
    for bits in options.own_bits:
        yield OWN_TEXT, bits, partial(ingot.measure, f"auto-{bits}")
    for name in options.named:
        yield NAMED, name, partial(ingot.measure, name)
    for kind in options.types if options.llama else []:
        yield PEER, kind, partial(measure_peer, options, kind)


def measure_points(options: argparse.Namespace) -> list[Point]:
    options.work.mkdir(parents=True, exist_ok=True)
    kept = options.work / "points.jsonl"
    points = [Point(*json.loads(line)) for line in kept.read_text().splitlines()] if kept.exists() else []
    for series, name, measure in wanted_points(options):
        if not any((point.series, point.name) == (series, name) for point in points):
            print(f"measuring {series}: {name}", file=sys.stderr)
            points.append(Point(series, name, *measure()))
            kept.write_text("".join(json.dumps(astuple(point)) + "\n" for point in points))
    return sorted(points, key=lambda point: point.megabytes)


def shapes(points: list[Point], title: str) -> Iterator[str]:
    """The size is linear, and the divergence logarithmic."""
    sizes, logs = [point.megabytes for point in points], [math.log10(point.divergence) for point in points]
    step = 10 ** math.floor(math.log10(max(sizes))) / (10 if math.log10(max(sizes)) % 1 < 0.5 else 2)
    first, last = math.ceil(min(sizes) / step) - 1, math.floor(max(sizes) / step) + 1
    lowest, highest = min(logs) - 0.15, max(logs) + 0.15

    def place(megabytes: float, divergence: float) -> tuple[float, float]:
        across = (megabytes / step - first) / (last - first)
        return LEFT + WIDTH * across, TOP + HEIGHT * (highest - math.log10(divergence)) / (highest - lowest)

    for tick in range(first, last + 1):
        x = place(tick * step, 1)[0]
        yield f'<path d="M{x:.0f} {TOP}v{HEIGHT}" stroke="#e4e4e4"/>'
        yield text(x, TOP + HEIGHT + 15, f"{tick * step:g}", 'text-anchor="middle"')
    for value in (digit * 10.0**power for power in range(-6, 2) for digit in (1, 2, 5)):
        if lowest <= math.log10(value) <= highest:
            y = place(0, value)[1]
            yield f'<path d="M{LEFT} {y:.0f}h{WIDTH}" stroke="#e4e4e4"/>'
            yield text(LEFT - 6, y + 4, f"{value:g}", 'text-anchor="end"')
    yield text(LEFT + WIDTH / 2, TOP + HEIGHT + 34, "Weights (MB)", 'text-anchor="middle"')
    yield text(LEFT + WIDTH - 10, TOP + 18, f"{title}: mean KL, lower is better", 'text-anchor="end"')

    shown = [series for series in COLOURS if any(point.series == series for point in points)]
    for row, series in enumerate(shown):
        colour, own = COLOURS[series], [point for point in points if point.series == series]
        places = [place(point.megabytes, point.divergence) for point in own]
        yield text(LEFT + WIDTH - 10, TOP + 38 + 17 * row, series, f'text-anchor="end" fill="{colour}"')
        if series in (GIVEN_TEXT, OWN_TEXT):
            line = " ".join(f"{x:.0f},{y:.0f}" for x, y in places)
            yield f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>'
        for point, (x, y) in zip(own, places, strict=True):
            yield f'<circle cx="{x:.0f}" cy="{y:.0f}" r="3.5" fill="{colour}"/>'
            if series == PEER:
                yield text(x + 6, y + 3, point.name, f'font-size="10" fill="{colour}"')
            elif series == NAMED:
                yield text(x, y - 7, point.name, f'font-size="10" text-anchor="middle" fill="{colour}"')
            elif series == shown[0]:
                yield text(x - 6, y + 13, point.name, f'text-anchor="end" fill="{colour}"')


def draw(points: list[Point], title: str) -> str:
    size = f'width="{LEFT + WIDTH + 30}" height="{TOP + HEIGHT + 44}"'
    lines = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">']
    return "\n".join([*lines, f'<rect {size} fill="white"/>', *shapes(points, title), "</svg>", ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a source for `ingot build`, whose tokenizer adds no BOS")
    parser.add_argument("text", type=Path, help="a UTF-8 file to score")
    parser.add_argument("work", type=Path, help="a folder for this model and these texts")
    parser.add_argument("--calibrate", type=Path, metavar="FILE", help="another text, which both programs fit")
    parser.add_argument("--bits", nargs="*", default=["3", "3.5", "4", "4.5", "5", "6", "8"], help="with that text")
    parser.add_argument("--own-bits", nargs="*", default=["3", "4.5", "6"], help="with the model's own text")
    parser.add_argument("--named", nargs="*", default=["int4-g32", "int8-g32"], help="formats without calibration")
    parser.add_argument("--llama", type=Path, metavar="FOLDER", help="of llama-imatrix, -quantize and -perplexity")
    parser.add_argument("--gguf", type=Path, help="the model in BF16, for llama.cpp")
    parser.add_argument(
        "--types", nargs="*", default=["Q2_K", "Q3_K_M", "Q4_0", "IQ4_NL", "Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0"]
    )
    parser.add_argument("--ingot", default="build/ingot")
    parser.add_argument("--flags", type=str.split, default=[], help="more for `ingot build`")
    parser.add_argument("--title", help="of the chart; by default the model's name")
    parser.add_argument("--chart", type=Path, default=DOCS / "quant-quality.svg")
    options = parser.parse_args()
    if options.llama and not (options.gguf and options.calibrate):
        parser.error("--llama needs --gguf and --calibrate")
    points = measure_points(options)
    if not points:
        parser.error("there is nothing to measure")
    print("| Quantizer | Format | Weights (MB) | Mean KL (nats) |\n|---|---|--:|--:|")
    for point in points:
        print(f"| {point.series} | {point.name} | {point.megabytes:.1f} | {point.divergence:.4f} |")
    options.chart.write_text(draw(points, options.title or Path(options.model).name))


if __name__ == "__main__":
    main()
