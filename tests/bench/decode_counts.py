"""Counts what one decoding step of a full-width layer does in the simulator. Nothing here is a timing.

Only that step's kernels run, on zeros, so a long context costs nothing to fill. A count past its limit exits with 1.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shapes import BAMBA_9B, LLAMA_8B, QWEN_30B, write_config

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "numerics"))
from executables import Device, call, compile_model

LAYERS = {
    "Bamba-9B": BAMBA_9B | dict(attn_layer_indices=[]),  # its attention layers have Llama's shape
    "Llama-3.1-8B": LLAMA_8B,
    "Qwen3-30B-A3B": QWEN_30B,
}
WEIGHT_BYTES = {"bf16": 2, "int4-g128": 0.5 + 2 / 128}
MULTIPROCESSORS, REGISTERS, SHARED_BYTES = 132, 64 << 10, 228 << 10  # an H100's; the last two of each multiprocessor
MOST_READ, LEAST_IN_FLIGHT = 1.03, 32 << 10
OUTSIDE_THE_LAYER = re.compile("embedding|lm_head|sample")


def necessary_bytes(config: dict[str, Any], weight_bytes: float, depth: int) -> float:
    """The matrices that a token meets, and the cache or the state."""
    width = config["hidden_size"]
    if experts := config.get("num_experts"):
        mlp = 3 * width * config["moe_intermediate_size"] * config["num_experts_per_tok"] * weight_bytes
        mlp += 2 * experts * width  # the router stays in 16 bits
    else:
        mlp = 3 * width * config["intermediate_size"] * weight_bytes
    if heads := config.get("mamba_n_heads"):
        inner, state = heads * config["mamba_d_head"], config["mamba_d_state"]
        return float(mlp + width * (3 * inner + 2 * state + heads) * weight_bytes + 4 * inner * state)
    queries, keys = (128 * config[f"num_{kind}_heads"] for kind in ("attention", "key_value"))
    return float(mlp + width * 2 * (queries + keys) * weight_bytes + 2 * 2 * keys * (depth + 1))


@dataclass
class Counted:
    name: str
    blocks: int
    streamed: int  # bytes of weights, cache and state, as often as they are asked for
    sector_bytes: int  # in the sectors of those requests
    others: int  # activations and constants, once each: the second-level cache serves the other blocks
    spilled: int
    conflicts: int
    in_flight: float  # at its height, on the multiprocessor with the fewest blocks
    mean_in_flight: float  # the same over all waits, those at the end of a block's work too
    is_all_in_flight: bool  # the kernel asks for all its bytes before it waits for any


def count_kernel(name: str, counts: dict[str, Any], used: dict[str, int], shape: dict[str, Any], plan: str) -> Counted:
    sizes = {key: int(re.findall(rf"\.{key}_bytes = (\d+)", plan)[0]) for key in ("slot", "scratch")}  # the GPU's
    matrices = [int(size) for size in re.findall(r"\.matrix_bytes = (\d+)", plan)]
    page_bytes = [int(size) for size in re.findall(r"\.page_bytes = (\d+)", plan)]

    def is_streamed(size: int) -> bool:
        is_cache = size != sizes["scratch"] and any(size % page == 0 for page in page_bytes)
        return size in matrices or size == sizes["slot"] or is_cache

    streams = [read for read in counts["reads"] if is_streamed(read["allocation_bytes"])]
    shared = used["static_shared_bytes"] + shape["dynamic_shared_bytes"] + 1024
    resident = min(REGISTERS // (used["registers"] * shape["threads"]), SHARED_BYTES // shared)
    blocks, streamed = counts["loading_blocks"], sum(read["bytes_read"] for read in streams)
    share = min(resident, blocks // MULTIPROCESSORS) / max(1, blocks)
    return Counted(
        name,
        blocks,
        streamed,
        sector_bytes=32 * sum(read["sectors"] for read in streams),
        others=sum(read["distinct_bytes"] for read in counts["reads"] if read not in streams),
        spilled=used["spill_store_bytes"],
        conflicts=counts["main_loop_bank_conflicts"],
        in_flight=counts["most_bytes_in_flight"] * share,
        mean_in_flight=counts["mean_bytes_in_flight"] * share,
        is_all_in_flight=counts["most_bytes_in_flight"] >= streamed and blocks <= resident * MULTIPROCESSORS,
    )


def count_layer(options: argparse.Namespace, folder: Path, config: dict[str, Any], weights: str) -> list[Counted]:
    source, ingot = write_config(folder, config, num_hidden_layers=1, vocab_size=64), options.build / "ingot"
    flags = ["--synthetic-weights", "--target", "sm_90a", "--context", options.depth + 1]
    model = compile_model(ingot, source, folder, *flags, *(["--quant", weights] * (weights != "bf16")))
    devices = json.loads(call(ingot, "inspect", model.path, "--json").stdout)["devices"]
    report = next(device for device in devices if device["name"] == "cuda")
    shapes = {kernel["name"]: kernel["shape"] for kernel in report["steps"][0]["kernels"]}
    resources = {kernel["name"]: kernel["resources"]["sm_90a"] for kernel in report["kernels"]}
    counters = folder / "counters.json"
    gpu = Device("sm_90a", "cuda", os.environ).with_variables(
        LD_LIBRARY_PATH=options.build / "sim", INGOT_SIM_COUNTERS=counters, INGOT_SIM_ONLY=",".join(["load_step", *shapes])
    )
    model.logits(gpu, [0] * (options.depth + 1), "--prefill", options.depth)
    plan = (model.emitted / "model.c").read_text()
    # The prefill has launched those that both programs have, which come before any product.
    return [
        count_kernel(name, counts, resources[name], shapes[name], plan)
        for name, counts in json.loads(counters.read_text())["kernels"].items()
        if counts["launches"] == 1 and not OUTSIDE_THE_LAYER.search(name)
    ]


def report_layer(title: str, kernels: list[Counted], necessary: float) -> bool:
    streamed = sum(kernel.streamed for kernel in kernels)
    read = (streamed + sum(kernel.others for kernel in kernels)) / necessary
    sectors = sum(kernel.sector_bytes for kernel in kernels) / streamed
    spilled, conflicts = sum(kernel.spilled for kernel in kernels), sum(kernel.conflicts for kernel in kernels)
    large = [kernel for kernel in kernels if kernel.in_flight >= LEAST_IN_FLIGHT or not kernel.is_all_in_flight]
    in_flight, mean = min(kernel.in_flight for kernel in large), min(kernel.mean_in_flight for kernel in large)
    within = 1 <= read <= MOST_READ and sectors < 1.001 and not spilled + conflicts and in_flight >= LEAST_IN_FLIGHT
    print(
        f"{'ok  ' if within else 'MISS'} {title}: reads {read:.4f} of {necessary / 1e6:.1f} MB, in sectors of "
        f"{sectors:.4f} times their size; {spilled} bytes spilled; {conflicts} conflicts in main loops; "
        f"at least {in_flight / 1024:.0f} KiB in flight, and {mean / 1024:.0f} on average"
    )
    for kernel in kernels:
        flight = f"{kernel.in_flight / 1024:.0f} KiB in flight" + ": all that it reads" * kernel.is_all_in_flight
        print(f"       {kernel.name:30} {kernel.streamed / 1e6:8.2f} MB {kernel.blocks:5} blocks  {flight}", flush=True)
    return within


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="the folder with ingot and sim/")
    parser.add_argument("--depth", type=int, default=8192, help="the tokens before the step")
    parser.add_argument("--only", default="", metavar="REGEX")
    options = parser.parse_args()
    print(f"The simulator's counts for sm_90a, at batch 1 after {options.depth} tokens. None is a time.")
    results = []
    for name, config in LAYERS.items():
        for weights, weight_bytes in WEIGHT_BYTES.items():
            if not re.search(options.only, title := f"{name}, {weights}"):
                continue
            with tempfile.TemporaryDirectory() as scratch:
                kernels = count_layer(options, Path(scratch), config, weights)
            results.append(report_layer(title, kernels, necessary_bytes(config, weight_bytes, options.depth)))
    return not all(results)


if __name__ == "__main__":
    sys.exit(main())
