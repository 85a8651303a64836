"""Divided models against transformers' logits, and drawn layers against their undivided selves.

INGOT_SEEDS=FIRST-LAST draws other layers than the usual ones.
"""

import os
import re

import numpy as np
import pytest
from conformance_cases import DESCRIPTIONS, Case, three_ways
from drawn_layers import DrawnLayers
from drawn_reference import DrawnReference
from executables import BEST_SET, cpu
from measures import assert_conforms, assert_same_bits, assert_within

FIRST, _, LAST = os.environ.get("INGOT_SEEDS", "").partition("-")
SEEDS = range(int(FIRST), int(LAST or FIRST) + 1) if FIRST else [1]

IN_CI = {
    "bamba-groups": "tensor=4",  # a norm's groups span ranks, and B, C, keys and values are repeated
    "zamba2": "tensor=2,pipeline=2",  # the embedding goes from stage to stage, and both have the shared block
    "gemma4-per-layer": "pipeline=3",  # later stages share a cache, and lie in the head
    "lora-deepseek-v4": "tensor=2,experts=2",
    "qwen3-next": "tensor=3",
}
PRECISE = [*IN_CI.items(), *((name, "tensor=3") for name in sorted(DESCRIPTIONS.keys() - IN_CI.keys()))]
SIMULATED = [*IN_CI.items(), ("deepseek-v3", "tensor=4"), ("gpt-oss", "tensor=2,experts=2"), ("olmo2", "tensor=4")]


def runs_of(build, name, parallel, *flags, **options):
    """Each of a case's runs, with the executable and the flags for it."""
    runs, folder = DESCRIPTIONS[name]["runs"], Case(name, DESCRIPTIONS[name]["runs"][0]["name"]).folder
    adapters = [run["adapter"] for run in runs if run["adapter"]]
    flags += tuple(word for adapter in adapters for word in ("--lora", f"{adapter}={folder / adapter}"))
    executable = build(folder / "model", "--parallel", parallel, *flags, sets=BEST_SET, **options)
    return [(Case(name, run["name"]), executable, ["--adapter", run["adapter"]] * bool(run["adapter"])) for run in runs]


@pytest.mark.exhaustive(when=lambda name: name not in IN_CI)
@pytest.mark.parametrize(("name", "parallel"), PRECISE)
def test_conformance_on_the_cpu(build, name, parallel):
    for case, executable, flags in runs_of(build, name, parallel, "--precise"):
        prefilled, *others = three_ways(executable, cpu(), case, *flags)
        assert_within(prefilled, case.logits, 1e-4)
        for logits in others:
            assert_same_bits(logits, prefilled)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "parallel"), SIMULATED)
def test_conformance_in_the_simulator(build, card, build_folder, name, parallel):
    if not (build_folder / "sim/libnccl.so.2").exists():
        pytest.skip("needs nccl.h")
    for case, executable, flags in runs_of(build, name, parallel, gpus="sm_90a"):
        for logits in three_ways(executable, card(INGOT_SIM_DEVICES="4"), case, *flags):
            assert_conforms(logits, case.logits, case.tolerance, case.reach)


@pytest.mark.parametrize("seed", SEEDS)
def test_drawn_layers_are_as_undivided(build, tmp_path, seed):
    layers = DrawnLayers(seed, 9)
    reference = DrawnReference(layers, tmp_path, 20)
    spec = reference.write_checkpoint(tmp_path)
    parallel = layers.random.choice(["tensor=2", "tensor=3", "tensor=5", "tensor=2,experts=2", "experts=3"])
    flags = "--precise", "--context", 128
    fusion = ["--no-fuse"] * (seed % 3 == 0)
    want = build(spec, *flags, sets=BEST_SET).logits(cpu(), reference.tokens)
    divided = build(spec, *flags, *fusion, "--parallel", parallel, sets=BEST_SET)
    assert "all_reduce" in (divided.build("cpu", tuple(BEST_SET)).emitted / "cpu-rank1.plan").read_text()
    distances = reference.distances(divided.logits(cpu(), reference.tokens, "--chunk", 7), want)
    for probe, error in zip(layers.probes, distances / reference.distances(want, np.zeros_like(want)), strict=True):
        assert error <= 1e-4, f"with {parallel}, {probe.name} is off by {error:.2g}:\n{probe.body}"


@pytest.mark.parametrize("parallel", ["tensor=4", "tensor=2,experts=2"])
def test_ranks_with_equal_parts_share_their_kernels(compiler, tmp_path, parallel):
    (spec := tmp_path / "spec.yaml").write_text(
        """\
layers:
  block(x): |
    x = x + self_attention(x, "attention", 8, 2, 32, null, bias=true)
    x = x + mamba2(x, "mixer", 8, 32, 16, 1, 4, silu, [0, inf], 1e-5, 1, false, true)
    x + gated_experts(x, "experts", route(router(x, "router", 8), 2), 8, 64, silu, bias=true)
model: linear(stack([block] * 2, "layers", embedding("embed", 256, 64)), "head", 256)
checkpoint: .
"""
    )
    (tmp_path / "config.json").write_text("{}")
    compiler.build(spec, "--synthetic-weights", "--parallel", parallel, "--emit", tmp_path / "emitted").succeeded()
    tables = re.findall(r"_cpu_launches\[\] = \{(.*?)\n\};", (tmp_path / "emitted/model.c").read_text(), re.DOTALL)
    first, *others = (re.findall(r"LAUNCH_KERNEL, (\d+)", table) for table in tables)
    assert others == [first[:-1]] * 3  # the first rank also joins the logits


def test_a_pipeline_needs_a_layer_for_each_stage(compiler):
    result = compiler.build(Case("llama").checkpoint, "--parallel", "pipeline=3")
    result.failed("a pipeline of 3 stages needs as many layers, but the model has 2")
