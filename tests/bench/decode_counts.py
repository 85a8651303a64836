"""Counts what a decoding step of a full-width layer does in the simulator. Nothing here is a timing.

Only the kernels that are counted run, mostly on zeros, so a long context costs nothing to fill. A count past its limit
exits with 1.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from serving import serving
from shapes import BAMBA_9B, LLAMA_8B, QWEN_30B, write_config

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "numerics"))
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from executables import Device, call, compile_model
from qualification.builds import tokenizer

Config = dict[str, Any]
Figure = tuple[bool, str]  # whether it is within its limits, and what it is

LAYERS = {
    "Bamba-9B": BAMBA_9B | dict(attn_layer_indices=[]),  # its attention layers have Llama's shape
    "Llama-3.1-8B": LLAMA_8B,
    "Qwen3-30B-A3B": QWEN_30B,
}
SMALL = QWEN_30B | dict(hidden_size=256, moe_intermediate_size=128, num_experts=32, num_attention_heads=4)
WEIGHT_BYTES = {"bf16": 2, "int4-g128": 0.5 + 2 / 128}
BATCHES = 1, 8, 32, 64
VOCABULARY, SHORT, LONG = 2048, 256, 32768
MULTIPROCESSORS = 132  # an H100's
MOST_READ, MOST_IMBALANCE = 1.05, 1.5
REQUESTS: dict[str, dict[str, Any]] = {
    "greedy": {"temperature": 0},
    "penalties, a bias and top-p": {"top_p": 0.9, "presence_penalty": 1, "logit_bias": {"1": 2}},
    "a pattern": {"structured_outputs": {"regex": "a{99}"}},
    "5 log-probabilities": {"logprobs": 5},
}
TOKEN_BYTES, ALTERNATIVE_BYTES = 32, 8  # the most for a token and its own log-probability; for each other one


class Layer:
    """A model of one layer, built for sm_90a."""

    def __init__(self, build: Path, folder: Path, config: Config, weights: str = "bf16") -> None:
        self.config, self.weight_bytes, self.counters = config, WEIGHT_BYTES[weights], folder / "counters.json"
        write_config(folder, config, num_hidden_layers=1, vocab_size=VOCABULARY)
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer(VOCABULARY)))
        flags = f"--synthetic-weights --target sm_90a --cpu-isa portable --context {LONG + 1}".split()
        self.model = compile_model(build / "ingot", folder, folder, *flags, *["--quant", weights] * (weights != "bf16"))
        self.report = json.loads(call(build / "ingot", "inspect", self.model.path, "--json").stdout)["devices"][0]
        self.kernels = {kernel["name"]: kernel for kernel in self.report["kernels"]}
        self.gpu = Device("sm_90a", "cuda", os.environ).with_variables(
            LD_LIBRARY_PATH=build / "sim", INGOT_SIM_ARCH="sm_90a", INGOT_SIM_COUNTERS=self.counters
        )

    def only(self, kernels: list[str]) -> Device:
        return self.gpu.with_variables(INGOT_SIM_ONLY=",".join(["load_step", *kernels, "sample"]))

    def counts(self) -> Any:
        return json.loads(self.counters.read_text())


def matrix_bytes(config: Config, weight_bytes: float) -> tuple[float, float]:
    """Those that every token meets, and one expert's."""
    width = config["hidden_size"]
    if heads := config.get("mamba_n_heads"):
        mixer = width * (3 * heads * config["mamba_d_head"] + 2 * config["mamba_d_state"] + heads)
    else:
        mixer = width * 2 * 128 * (config["num_attention_heads"] + config["num_key_value_heads"])
    if experts := config.get("num_experts"):  # the router stays in 16 bits
        return mixer * weight_bytes + 2 * experts * width, 3 * width * config["moe_intermediate_size"] * weight_bytes
    return (mixer + 3 * width * config["intermediate_size"]) * weight_bytes, 0


def count_weights(layer: Layer, batch: int) -> Figure:
    """A step of distinct tokens. A router needs real numbers, and the experts that were read are its choice."""
    dense, expert = matrix_bytes(layer.config, layer.weight_bytes)
    launches = [launch for program in layer.report["programs"] for launch in program["launches"]]
    products = {
        own["kernel"] for own in launches if own["layer"] == 0 and layer.kernels[own["kernel"]]["kind"] == "product"
    }
    layer.model.batch_logits(layer.gpu if expert else layer.only([*products]), [[i] for i in range(batch)])
    counted = {name: counts for name, counts in layer.counts()["kernels"].items() if name in products}
    size = layer.report["memory"]["matrix_bytes"]
    reads = {name: read for name, own in counted.items() for read in own["reads"] if read["allocation_bytes"] == size}
    of_experts = sum(read["distinct_bytes"] for name, read in reads.items() if "members" in layer.kernels[name]["cost"])
    experts, top = round(of_experts / expert) if expert else 0, layer.config.get("num_experts_per_tok", 0)
    necessary, read = dense + experts * expert, sum(read["bytes_read"] for read in reads.values())
    sectors = 32 * sum(read["sectors"] for read in reads.values()) / read
    conflicts = sum(own["main_loop_bank_conflicts"] for own in counted.values())
    largest = counted[max(reads, key=lambda name: reads[name]["bytes_read"])]
    return (
        1 <= read / necessary <= MOST_READ and sectors < 1.001 and not conflicts and top <= experts <= top * batch,
        f"batch {batch}: reads {read / necessary:.4f} of {necessary / 1e6:.1f} MB of weights"
        + f" with {experts} experts" * bool(expert)
        + f", in sectors of {sectors:.4f} times their size; {conflicts} conflicts in main loops; the largest product "
        f"has {largest['most_bytes_in_flight'] / largest['loading_blocks'] / 1024:.0f} KiB in flight "
        f"in each of {largest['loading_blocks']} blocks",
    )


def count_context(layer: Layer, depths: list[int]) -> Figure:
    """Attention or the scan, for a batch whose first sequence may be longer. `bench`'s warm-up counts too."""
    step = next(step for step in layer.report["steps"] if step["name"] == ("decode-batch" if depths[1:] else "decode"))
    (name,) = (own["name"] for own in step["kernels"] if layer.kernels[own["name"]]["kind"] in ("attend", "scan"))
    flags = f"--batch {len(depths)} --first-depth {depths[0]} --depth {depths[-1]} --prompt-tokens 0 --new-tokens 1"
    layer.model.call(layer.only([name]), "bench", *flags.split())
    counted, config = layer.counts()["kernels"][name], layer.config
    read = max(counted["reads"], key=lambda read: read["bytes_read"])
    title = f"{len(depths) - 1} of {depths[-1]} tokens and " * bool(depths[1:]) + f"one of {depths[0]}"
    if heads := config.get("mamba_n_heads"):
        necessary = len(depths) * 4 * heads * config["mamba_d_head"] * config["mamba_d_state"]
        ratio = read["bytes_read"] / necessary
        return 1 <= ratio <= MOST_READ, f"{title}: reads {ratio:.4f} of {necessary / 1e6:.1f} MB of states"
    necessary = sum(depth + 1 for depth in depths) * 2 * 2 * 128 * config["num_key_value_heads"]
    # As if the busiest block shared its multiprocessor with others as busy.
    blocks, ratio = math.prod(counted["max_grid"]), read["bytes_read"] / necessary
    imbalance = read["most_block_bytes"] * math.ceil(blocks / MULTIPROCESSORS) / (necessary / MULTIPROCESSORS)
    return (
        1 <= ratio <= MOST_READ and (imbalance <= MOST_IMBALANCE or not depths[1:]),
        f"{title}: reads {ratio:.4f} of {necessary / 1e6:.1f} MB of cache in {blocks} blocks; "
        f"a multiprocessor gets at most {imbalance:.2f} times the mean",
    )


def count_returned(layer: Layer, name: str, tokens: int = 8) -> Figure:
    """All that the card sends to a server over its life."""
    with serving(layer.model.path, "--device", "cuda", "--batch", 2, environment=layer.gpu.environment) as server:
        answer = server.ask(prompt=[1, 2, 3], max_tokens=tokens, **REQUESTS[name])
    each = layer.counts()["bytes_to_host"] / answer["usage"]["completion_tokens"]
    return (
        0 < each <= TOKEN_BYTES + ALTERNATIVE_BYTES * REQUESTS[name].get("logprobs", 0),
        f"{name}: {each:.0f} bytes return for a token, whose logits have {4 * VOCABULARY}",
    )


def figures(options: argparse.Namespace) -> Iterator[tuple[str, Figure]]:
    for name, config in LAYERS.items():
        for weights in WEIGHT_BYTES:
            if not re.search(options.only, title := f"{name}, {weights}"):
                continue
            with tempfile.TemporaryDirectory() as scratch:
                layer = Layer(options.build, Path(scratch), config, weights)
                for batch in BATCHES:
                    yield title, count_weights(layer, batch)
                for depths in ([options.depth], [LONG] + [SHORT] * 63) if weights == "bf16" else ():
                    yield title, count_context(layer, depths)
    if re.search(options.only, "serve"):
        with tempfile.TemporaryDirectory() as scratch:
            layer = Layer(options.build, Path(scratch), SMALL)
            for name in REQUESTS:
                yield "serve", count_returned(layer, name)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="the folder with ingot and sim/")
    parser.add_argument("--depth", type=int, default=8192, help=f"of a sequence alone; at most {LONG}")
    parser.add_argument("--only", default="", metavar="REGEX", help="of titles such as 'Bamba-9B, bf16' and 'serve'")
    print("The simulator's counts for sm_90a. None is a time.")
    missed = False
    for title, (within, text) in figures(parser.parse_args()):
        print(f"{'ok  ' if within else 'MISS'} {title}, {text}", flush=True)
        missed |= not within
    return missed


if __name__ == "__main__":
    sys.exit(main())
