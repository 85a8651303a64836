"""Prints a Markdown table of what each kind of quantization costs a model on a text, on the CPU.

The reference is the unquantized --precise build. Two rows show plain round-to-nearest at int4-g32's size: this script
rounds the layers' linear weights itself, and builds the result from an F32 checkpoint. All the executables exist at
once, in TMPDIR.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "numerics"))
from executables import Device, Executable
from measures import log_softmax

CPU = Device("cpu", "cpu", os.environ)
GROUP = 32
ROWS_AT_ONCE = 64  # of logits in float64

INTEGER_VARIANTS = [
    "--quant int8-g32",
    "--quant int8-g32 --quant-head int8-g32",
    "--quant int4-g32",
    "--quant int4-g32 --quant-head int8-g32",
    "--quant int4-g32 --quant-head int4-g32",
    "--quant int4-g128",
]
VARIANTS = [
    "",
    *(flags + precise for flags in INTEGER_VARIANTS for precise in (" --precise", "")),
    "--quant fp8-channel",
    "--quant fp8-channel --quant-head fp8-channel",
    "--quant fp8-channel --activations fp8",
    "--quant fp8-block",
    "--quant fp8-block --activations fp8",
    "--kv-cache fp8",
]

# The scale of each group, from its weight of largest magnitude.
ScaleRule = Callable[[torch.Tensor], torch.Tensor]
BASELINES: dict[str, ScaleRule] = {
    "round to nearest, scale = largest magnitude / 7": lambda extreme: extreme.abs() / 7,
    "round to nearest, scale = signed extreme / -8": lambda extreme: extreme / -8,
}


@dataclass
class Row:
    label: str
    executable: Executable
    size_bytes: float
    is_size_estimated: bool = False
    perplexity: float = 0
    divergence_sum: float = 0
    equal_tops: int = 0


def run(*command: object, piped: bytes = b"") -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, input=piped, capture_output=True, check=False)
    if done.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr.decode(errors='replace').rstrip()}")
    return done.stdout.decode()


def is_spec(source: str) -> bool:
    return not source.startswith("hf:") and Path(source).is_file()


def find_checkpoint(source: str, base: Path = Path()) -> Path:
    """The folder behind a source that ingot has built, and so has downloaded."""
    if source.startswith("hf:"):
        name, _, revision = source.removeprefix("hf:").partition("@")
        return Path(hf_hub_download(name, "config.json", revision=revision or None, local_files_only=True)).parent
    path = base / Path(source).expanduser()
    if path.is_dir():
        return path
    spec = yaml.safe_load(path.read_text(encoding="utf-8-sig").replace("\t", " "))
    return find_checkpoint(spec.get("checkpoint") or spec["extends"], path.parent)


def round_to_nearest(weight: torch.Tensor, rule: ScaleRule) -> torch.Tensor:
    """Of an [output, input] matrix, in groups along the input."""
    rows, columns = weight.shape
    groups = torch.nn.functional.pad(weight, (0, -columns % GROUP)).reshape(rows, -1, GROUP)
    scales = rule(groups.gather(2, groups.abs().argmax(2, keepdim=True))).half().float()
    codes = torch.where(scales == 0, 0, groups / scales).round().clamp(-8, 7)
    return (codes * scales).reshape(rows, -1)[:, :columns]


def write_rounded(checkpoint: Path, folder: Path, rule: ScaleRule) -> float:
    """Returns the bytes that codes of four bits and their scales would save."""
    folder.mkdir()
    for path in checkpoint.glob("*.json"):
        shutil.copyfile(path, folder / path.name)
    is_transposed = json.loads((checkpoint / "config.json").read_text()).get("model_type") == "gpt2"
    saved_bytes = 0.0
    for shard in checkpoint.glob("model*.safetensors"):
        tensors = load_file(shard)
        for name, stored in tensors.items():
            weight = stored.float() if stored.is_floating_point() else stored
            if weight.ndim == 2 and re.search(r"\.\d+\..*weight$", name):  # only a layer's names hold a number
                weight = round_to_nearest(weight.T, rule).T if is_transposed else round_to_nearest(weight, rule)
                saved_bytes += stored.nbytes - stored.numel() * (4 + 16 / GROUP) / 8
            tensors[name] = weight.contiguous()
        save_file(tensors, folder / shard.name)
    return saved_bytes


def build(options: argparse.Namespace, label: str, source: object, flags: str, path: Path) -> Row:
    print(f"building {label}", file=sys.stderr)
    run(options.ingot, "build", source, "-o", path, "--target", "cpu", *flags.split())
    return Row(label, Executable(path), path.stat().st_size)


def build_baseline(options: argparse.Namespace, label: str, reference: Row, path: Path) -> Row:
    source = folder = path.with_suffix(".checkpoint")
    saved_bytes = write_rounded(find_checkpoint(options.model), folder, BASELINES[label])
    if is_spec(options.model):
        source = path.with_suffix(".yaml")
        source.write_text(json.dumps({"extends": str(Path(options.model).absolute()), "checkpoint": str(folder)}))
    executable = build(options, label, source, "--precise", path).executable
    shutil.rmtree(folder)
    return Row(label, executable, reference.size_bytes - saved_bytes, is_size_estimated=True)


def build_rows(options: argparse.Namespace, scratch: Path) -> list[Row]:
    """The reference comes first."""
    rows = [build(options, "unquantized `--precise`", options.model, "--precise", scratch / "0")]
    for flags in VARIANTS:
        label = f"`{flags}`" if flags else "unquantized"
        if re.search(options.only, label):
            rows.append(build(options, label, options.model, flags, scratch / str(len(rows))))
    for label in BASELINES:
        if re.search(options.only, label):
            rows.append(build_baseline(options, label, rows[0], scratch / str(len(rows))))
    return rows


def measure_perplexity(row: Row, text: Path, window: int | None) -> dict[str, Any]:
    print(f"scoring {row.label}", file=sys.stderr)
    flags = ["--window", window] if window else []
    facts = json.loads(run(row.executable.path, "perplexity", "--device", "cpu", "--json", *flags, "--", text))
    row.perplexity = facts["perplexity"]
    return facts


def windows(executable: Executable, text: Path, window: int) -> Iterator[tuple[list[int], slice]]:
    """Those of `perplexity`, each with the rows of its logits that are scored."""
    clean = text.read_bytes().decode("utf-8-sig").replace("\r\n", "\n").encode()
    ids, special, probe = (
        [int(word) for word in run(executable.path, "tokenize", piped=piped).split()] for piped in (clean, b"", b"a")
    )
    first = [token for token, other in zip(special, probe, strict=False) if token == other]
    ids, room = ids[len(first) : len(ids) - len(special) + len(first)], window - len(first)
    for start in range(0, len(ids), room):
        yield first + ids[start : start + room], slice(max(len(first) - 1, 0), -1)


def compare_window(rows: list[Row], tokens: list[int], scored: slice) -> int:
    """Adds to each row's sums, and returns the number of positions."""
    want = rows[0].executable.logits(CPU, tokens)[scored]
    for row in rows:
        got = want if row is rows[0] else row.executable.logits(CPU, tokens)[scored]
        row.equal_tops += int((got.argmax(1) == want.argmax(1)).sum())
        for start in range(0, len(want), ROWS_AT_ONCE):
            p, q = (log_softmax(logits[start : start + ROWS_AT_ONCE]) for logits in (want, got))
            row.divergence_sum += float((np.exp(p) * (p - q)).sum())
    return len(want)


def print_table(rows: list[Row], facts: dict[str, Any]) -> None:
    count = facts["tokens"]
    print("| Variant | File (MB) | Perplexity | Change | Mean KL (nats) | Same top token |")
    print("|---|--:|--:|--:|--:|--:|")
    for row in rows:
        size = f"{'about ' if row.is_size_estimated else ''}{row.size_bytes / 1e6:.1f}"
        change = row.perplexity / rows[0].perplexity - 1
        print(
            f"| {row.label} | {size} | {row.perplexity:.3f} | {change:+.2%} | {row.divergence_sum / count:.5f} "
            f"| {row.equal_tops / count:.1%} |"
        )
    print(f"\n{count} tokens in windows of {facts['window']}, on {facts['device']}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", nargs="?", default="hf:HuggingFaceTB/SmolLM2-135M-Instruct", help="a source for `ingot build`"
    )
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument("--ingot", default="build/ingot")
    parser.add_argument("--window", type=int, help="as for `perplexity`")
    parser.add_argument("--only", default="", metavar="REGEX", help="the reference, and the rows whose labels match")
    options = parser.parse_args()
    if not options.text.is_file():
        parser.error(f"{options.text} is not a file")
    with tempfile.TemporaryDirectory() as scratch:
        rows = build_rows(options, Path(scratch))
        facts = measure_perplexity(rows[0], options.text, options.window)
        for row in rows[1:]:
            measure_perplexity(row, options.text, options.window)
        compared = 0
        for tokens, scored in windows(rows[0].executable, options.text, facts["window"]):
            compared += compare_window(rows, tokens, scored)
            print(f"compared {compared} of {facts['tokens']} tokens", file=sys.stderr)
    if compared != facts["tokens"]:
        sys.exit("the windows here are not those that `perplexity` scored")
    print_table(rows, facts)


if __name__ == "__main__":
    main()
