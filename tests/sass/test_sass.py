"""The machine code of one layer of published shapes: what the assembler may undo, and the simulator cannot see.

Kernels are picked by their kind and program in `inspect`'s report, never by name.
"""

import importlib.metadata
import json
import os
import subprocess
from dataclasses import dataclass

import pytest
from bench.shapes import BAMBA_9B, LLAMA_8B, QWEN_30B, write_config
from qualification.layers import OTHER_LAYERS, with_vocabulary
from sass_tools import COPY, parse

LAYERS = {
    "llama": (LLAMA_8B, ""),
    "llama-int4": (LLAMA_8B, "quant: int4-g128"),
    "llama-fp8": (LLAMA_8B, "quant: fp8-channel\nactivations: fp8"),
    "llama-superblocks": (LLAMA_8B, "quant: {format: q4_k, rules: {o_proj: nvfp4, down_proj: q6_k}, head: ingot4}"),
    # Floats and three kinds of codes in one build, for CI
    "llama-mixed": (
        LLAMA_8B,
        "quant: {rules: {o_proj: int4-g128, down_proj: fp8-channel}, head: q4_k}\nactivations: fp8",
    ),
    "bamba": (BAMBA_9B | dict(attn_layer_indices=[]), ""),
    "delta-net": (with_vocabulary(OTHER_LAYERS["delta-net"].config, 8192), ""),
    "qwen": (QWEN_30B, ""),
    "qwen-superblocks": (QWEN_30B, "quant: {format: ingot5, rules: {down_proj: nvfp4, o_proj: iq4_xs}, head: q2_k}"),
}
TARGETS = "sm_80", "sm_89", "sm_90a", "sm_120"
IN_CI = ("llama-mixed", "sm_90a"), ("qwen", "sm_80")
BUILDS = [*IN_CI, *((name, target) for name in LAYERS for target in TARGETS if name != "llama-mixed")]
LEAST_IN_FLIGHT = 16
FEW_ROWS = 64
RECURRENT = "bamba", "delta-net"

pytestmark = [pytest.mark.wide, pytest.mark.exhaustive(when=lambda layer: layer not in IN_CI)]


@dataclass
class Layer:
    name: str
    target: str
    device: dict  # of the report
    code: dict  # by kernel

    def kernels(self, kinds, prefills):
        """The report's entries, from the programs for many rows or from the others."""
        programs = [program for program in self.device["programs"] if (program["max_rows"] > FEW_ROWS) == prefills]
        names = {launch["kernel"] for program in programs for launch in program["launches"]}
        return [kernel for kernel in self.device["kernels"] if kernel["name"] in names and kernel["kind"] in kinds]

    def matrix_instructions(self, name):
        return {self.code[name].code[i].opcode.partition(".")[0] for i in self.code[name].find(r"\w+MMA")}


@pytest.fixture(scope="module", params=list(dict.fromkeys(BUILDS)), ids="-".join)
def layer(request, ingot, simulator, quick_malloc, tmp_path_factory):
    """It takes `simulator` to be skipped without a toolkit. The second command finds the cubin in the kernel cache."""
    (name, target), folder = request.param, tmp_path_factory.mktemp("layer")
    config, settings = LAYERS[name]
    (folder / "spec.yaml").write_text(f"checkpoint: {write_config(folder, config, num_hidden_layers=1)}\n{settings}\n")
    command = [ingot, "inspect", folder / "spec.yaml", "--synthetic-weights", "--target", target]
    report = json.loads(subprocess.check_output([*command, "--json"], env=os.environ | quick_malloc))
    (device,) = (own for own in report["devices"] if own["targets"])
    (folder / "cubin").write_bytes(subprocess.check_output([*command, "--show", "cubin"]))
    (nvdisasm,) = (file for file in importlib.metadata.files("nvidia-cuda-nvdisasm") if file.name == "nvdisasm")
    code = parse(subprocess.check_output([nvdisasm.locate(), "--print-code", folder / "cubin"], text=True))
    assert {kernel["name"] for kernel in device["kernels"]} <= {name for name, own in code.items() if own.find("EXIT")}
    return Layer(name, target, device, code)


def is_in_fp8(kernel):
    return any("fp8" in operation.get("format", "") for operation in kernel["fusions"][0])


def test_weights_are_in_flight_before_the_wait(layer):
    """Which experts to fetch is known only after it. Before sm_90 launches do not overlap, and there is no wait."""
    products = [kernel["name"] for kernel in layer.kernels(["product"], False) if "members" not in kernel["cost"]]
    assert products
    if layer.target in ("sm_80", "sm_89"):
        assert not any(layer.code[name].find("ACQBULK") for name in products)
        return
    fetches = {name: layer.code[name].fetches_before_wait() for name in products}
    # One or two loads may be a norm's.
    late = [name for name, early in fetches.items() if len(early) < 4 and not any(each.is_a(COPY) for each in early)]
    assert not late


def test_five_blocks_fetch_a_state_and_its_journal_before_the_wait(layer):
    """A lane has 32 floats of the state, and 16 of a journaled token's keys."""
    kernels = layer.kernels(["scan", "delta_rule"], False)
    short = [kernel for kernel in kernels if not layer.matrix_instructions(kernel["name"])]
    assert bool(short) == (layer.name in RECURRENT)
    for kernel in short:
        assert kernel["resources"][layer.target]["registers"] <= 96
        if layer.target not in ("sm_80", "sm_89"):
            assert sum(load.words for load in layer.code[kernel["name"]].fetches_before_wait()) == 32 + 16


def test_merges_keep_their_loads_in_flight(layer):
    """One of fewer loads makes them all at once, or in a second round that depends on the first. It may repeat only for
    each row of the smallest program, which has a few."""
    smallest, *others = ({launch["kernel"] for launch in program["launches"]} for program in layer.device["programs"])

    def is_serial(name, merge):
        is_for_each_row = merge.stores and name in smallest.difference(*others)
        return merge.in_flight < LEAST_IN_FLIGHT and (merge.round_trips > 2 or (merge.repeats and not is_for_each_row))

    merges = [(name, merge) for name, kernel in layer.code.items() for merge in kernel.merges()]
    serial = [f"{name}: {merge}" for name, merge in merges if is_serial(name, merge)]
    assert merges and not serial, "\n".join(serial)


def test_a_prefills_products_use_the_cards_best_matrix_instruction(layer):
    plain, fp8 = {"sm_80": ("HMMA", "HMMA"), "sm_90a": ("HGMMA", "QGMMA")}.get(layer.target, ("HMMA", "QMMA"))
    wanted = {kernel["name"]: {fp8 if is_in_fp8(kernel) else plain} for kernel in layer.kernels(["product"], True)}
    assert wanted and {name: layer.matrix_instructions(name) for name in wanted} == wanted


def test_a_prefills_attention_and_scan_use_tensor_cores(layer):
    kinds = {kernel["name"]: kernel["kind"] for kernel in layer.kernels(["attend", "scan", "delta_rule"], True)}
    best = {"attend": "HGMMA" if layer.target == "sm_90a" else "HMMA", "scan": "HMMA", "delta_rule": "HMMA"}
    names = [own["name"] for own in layer.device["steps"][-1]["kernels"] if own["rows"] > FEW_ROWS]
    wanted = {name: {best[kinds[name]]} for name in names if name in kinds}
    assert wanted and {name: layer.matrix_instructions(name) for name in wanted} == wanted


def test_decoding_uses_tensor_cores(layer):
    names = [kernel["name"] for kernel in layer.kernels(["product", "attend"], False)]
    assert names and not [name for name in names if not layer.matrix_instructions(name)]


def test_no_kernel_uses_local_memory(layer):
    assert not [name for name, kernel in layer.code.items() if kernel.find("LDL|STL")]


def test_no_atomic_is_retried(layer):
    assert not [name for name, kernel in layer.code.items() if kernel.retry_loops()]


def test_consumers_get_the_registers_that_they_ask_for(layer):
    """One producer warpgroup gives some up, and the others wait for theirs: for ever, if the block has too few."""
    short = []
    for kernel in layer.device["kernels"]:
        code = layer.code[kernel["name"]]
        if asked := [int(code.code[i].operands.split()[-1], 16) for i in code.find("USETMAXREG")]:
            warpgroups = kernel["full_launch"]["shape"]["threads"] // 128
            given = -(-kernel["resources"][layer.target]["registers"] // 8) * 8
            short += [kernel["name"]] * (min(asked) + (warpgroups - 1) * max(asked) > warpgroups * given)
    assert not short
    assert any(own.find("USETMAXREG") for own in layer.code.values()) == (layer.target == "sm_90a")
