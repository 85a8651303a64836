"""`gemm: cublas`, through the simulator's stand-in."""

import json
import subprocess

import numpy as np
import pytest
from conformance_cases import Case, three_ways
from executables import BEST_SET
from measures import assert_conforms


@pytest.fixture(autouse=True)
def stand_in(simulator, build_folder):
    if not (build_folder / "sim/libcublas.so.13").exists():
        pytest.skip("needs the header of cuBLAS")


def with_cublas(build, case, *flags):
    return build(case.checkpoint, "--gemm", "cublas", *flags, gpus="sm_90a", sets=BEST_SET)


def products(counters):
    return json.loads(counters.read_text())["kernels"].get("cublasGemmEx", {}).get("launches", 0)


@pytest.mark.parametrize(("name", "adapted"), [("llama-linear-f16", False), ("lora-bamba", True)])
def test_conformance(build, card, tmp_path, name, adapted):
    adapter = Case(name).adapters[0] if adapted else None
    case, counters = Case(name, adapter or "base"), tmp_path / "counters.json"
    model = with_cublas(build, case, *["--lora", f"{adapter}={case.folder}/{adapter}"] * adapted)
    device = card().with_variables(INGOT_SIM_COUNTERS=counters)
    for logits in three_ways(model, device, case, *["--adapter", adapter] * adapted):
        assert_conforms(logits, case.logits, case.tolerance)
    assert products(counters) == 0  # in the last way's pieces, which are batches
    model.logits(device, case.tokens, *["--adapter", adapter] * adapted)
    assert products(counters) > 0


def test_a_graph_holds_the_products_of_a_large_batch(build, card, tmp_path):
    case, counters = Case("llama-linear-f16"), tmp_path / "counters.json"
    model, device = with_cublas(build, case), card().with_variables(INGOT_SIM_COUNTERS=counters)
    sequences = [case.tokens[i % 11 : i % 11 + 3] for i in range(66)]
    alone = np.concatenate(model.batch_logits(device, sequences[:11], "--prefill", 0) * 6)
    assert products(counters) == 0
    assert_conforms(np.concatenate(model.batch_logits(device, sequences, "--prefill", 0)), alone, 0.004)
    assert products(counters) > 0 and json.loads(counters.read_text())["graph_launches"] > 0


@pytest.mark.parametrize(
    ("library", "cause"), [("/no/libcublas.so", "/no/libcublas.so"), ("libm.so.6", "has no cublas")]
)
def test_a_missing_library_is_named(build, card, library, cause):
    model = with_cublas(build, Case("llama-linear-f16"))
    command, environment = [model.path, "bench", "--prompt-tokens", "1", "--new-tokens", "1"], card().environment
    for device, status in ("cuda", 1), ("auto", 0):
        done = subprocess.run(
            [*command, "--device", device], env=environment | {"INGOT_CUBLAS": library}, capture_output=True, text=True
        )
        assert done.returncode == status and cause in done.stderr and "cublas" in done.stderr.lower()
    assert "running on cpu" in done.stderr
