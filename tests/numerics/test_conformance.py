"""Every conformance case with float weights against transformers' logits, on every device."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from conformance_cases import CONFORMANCE, FLOAT_CASES, Case, three_ways
from executables import BEST_SET, INSTRUCTION_SETS, IS_BRIEF, LESSER_SETS
from measures import assert_conforms, assert_within

# Between them these have every kind of kernel and every dtype, at sizes that miss the tiles.
PRECISE = ["llama-narrow-f32", "llama-head-256-mixed", "llama-linear-f16", "mamba2-odd-groups", "bamba-legacy"]
PRECISE += ["qwen3-yarn-options", "gpt2-published", "bloom-six-heads", "zamba2-repeated"]
PRECISE += ["zamba2-head-224", "zamba2-three-blocks", "qwen3.5"]
PRECISE += ["phi3", "lfm2", "ministral3", "muse-glimmer", "falcon-h1", "smollm3", "granite", "olmo2", "olmo3"]
PRECISE += ["gemma2", "gemma3", "gemma4-per-layer", "gemma4-unified"]
UNFUSED = ["llama-head-256-mixed", "bamba-legacy"]
BUILT_FOR_SM_80 = ["bamba-long", "llama-head-256-mixed", "mamba2-state-256-f16"]  # the others hold compute_80 PTX
SIMULATED = [name for name in FLOAT_CASES if name.startswith(("llama", "mamba2", "bamba"))]
SIMULATED += ["qwen2-window-yarn", "qwen3-yarn-options", "gpt2-published", "bloom-six-heads", "zamba2-repeated"]
SIMULATED += ["nemotron-h-biases", "granite-rope", "zamba2-head-128", "zamba2-head-160", "zamba2-head-224"]
SIMULATED += ["zamba2-long-context", "mistral-layer-types", "yarn-top-level-length", "qwen3.5"]
SIMULATED += ["phi3", "lfm2", "ministral3", "muse-glimmer", "falcon-h1", "olmo3"]
SIMULATED += ["gemma2", "gemma3", "gemma4-per-layer", "gemma4-unified"]

# CI runs every case on the best instruction set, and these elsewhere.
CI_ON_EVERY_SET = ["bamba", "llama-head-256-mixed", "gpt2-published", "bloom-six-heads", "zamba2-repeated"]
CI_SIMULATED = [*CI_ON_EVERY_SET, "mamba2-state-256-f16", "qwen2-window-yarn"]
CI_PRECISE = ["llama-narrow-f32", "bamba-legacy", "llama-head-256-mixed", "zamba2-repeated"]


def plain(build, name):
    gpus = "sm_80,sm_90a" if name in BUILT_FOR_SM_80 else "sm_90a" if name in SIMULATED else None
    return build(Case(name).checkpoint, gpus=gpus, whole=name == "bamba")


@pytest.mark.basic(when=lambda name, device: device in BEST_SET or (name, device) == ("bamba", "sm_90a"))
@pytest.mark.exhaustive(when=lambda name, device: device in LESSER_SETS and name not in CI_ON_EVERY_SET)
@pytest.mark.exhaustive(when=lambda name, device: device.startswith("sm_") and name not in CI_SIMULATED)
@pytest.mark.parametrize(
    ("name", "device"),
    [(name, device) for name in FLOAT_CASES for device in INSTRUCTION_SETS]
    + [(name, "sm_90a") for name in SIMULATED]
    + [(name, "sm_80") for name in BUILT_FOR_SM_80],
    indirect=["device"],
)
def test_default_build(build, name, device):
    case = Case(name)
    for logits in three_ways(plain(build, name), device, case):
        assert_conforms(logits, case.logits, case.tolerance)


@pytest.mark.exhaustive(when=lambda name, device: name not in (PRECISE[:1] if device in LESSER_SETS else CI_PRECISE))
@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
@pytest.mark.parametrize("name", PRECISE)
def test_precise_build(build, name, device):
    case = Case(name)
    for logits in three_ways(
        build(case.checkpoint, "--precise", whole=name == PRECISE[0] and not IS_BRIEF), device, case
    ):
        assert_within(logits, case.logits, 1e-4)


@pytest.mark.exhaustive(when=lambda device: device in LESSER_SETS)
@pytest.mark.parametrize("device", INSTRUCTION_SETS, indirect=True)
@pytest.mark.parametrize("name", UNFUSED)
def test_precise_build_is_the_same_unfused(build, name, device):
    case = Case(name)
    fused = three_ways(build(case.checkpoint, "--precise"), device, case)
    unfused = three_ways(build(case.checkpoint, "--precise", "--no-fuse"), device, case)
    assert_within(np.concatenate(unfused), np.concatenate(fused), 1e-4)


@pytest.mark.parametrize("device", [*INSTRUCTION_SETS, "sm_90a"], indirect=True)
def test_unfused_build(build, device):
    case = Case("bamba-legacy")
    for logits in three_ways(build(case.checkpoint, "--no-fuse", gpus="sm_90a"), device, case):
        assert_conforms(logits, case.logits, case.tolerance)


@pytest.mark.parametrize(
    ("name", "device", "module", "dependent"),
    [
        ("bamba", "sm_90a", "sm_90a.ptx", True),
        ("bamba", "sm_120", "compute_80.ptx", False),
        # The largest tiles, on the cards with the least shared memory.
        ("llama-head-256-mixed", "sm_86", "sm_80.ptx", False),
        ("mamba2-state-256-f16", "sm_120", "sm_80.ptx", False),
    ],
    indirect=["device"],
)
def test_launches_are_dependent_only_with_kernels_that_wait(build, tmp_path, name, device, module, dependent):
    case, executable, counters = Case(name), plain(build, name), tmp_path / "counters.json"
    for logits in three_ways(executable, device.with_variables(INGOT_SIM_COUNTERS=counters), case):
        assert_conforms(logits, case.logits, case.tolerance)
    assert (json.loads(counters.read_text())["programmatic_launches"] > 0) == dependent
    assert module in executable.call(device, "bench", "--prompt-tokens", 1, "--new-tokens", 1).stderr.decode()


@pytest.mark.parametrize("source", ["mamba2", "mixtral"])
def test_the_runner_notices_one_wrong_row(ingot, quick, tmp_path, source):
    case = Case(source)
    for name in "right", "wrong":
        shutil.copytree(case.folder, tmp_path / name)
    case.logits[-1] *= 1.2
    np.save(tmp_path / "wrong" / "base.npy", case.logits)
    command = [sys.executable, CONFORMANCE / "check", "--ingot", ingot, "--cases", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | quick(BEST_SET))
    assert done.returncode == 1
    assert [line.split()[:2] for line in done.stdout.splitlines()[:2]] == [["ok", "right"], ["FAIL", "wrong"]]
