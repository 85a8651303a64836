"""The report's figures, against calculations from the config, the cubin and the simulator's counters."""

import itertools
import json
import math
import os
import struct

import pytest
from cli_tools import CASES, run
from inspect_tools import BAMBA_9B, about, device_of, named, write_config

HIDDEN, MLP, INNER, STATE, MAMBA_HEADS, KV_WIDTH, VOCABULARY = 4096, 14336, 8192, 128, 128, 1024, 128256
CONVOLVED = INNER + 2 * STATE
MAMBA_MATRICES = HIDDEN * (INNER + CONVOLVED + MAMBA_HEADS) + INNER * HIDDEN
ATTENTION_MATRICES = 2 * HIDDEN * (HIDDEN + KV_WIDTH)
MULTIPLIED = 29 * MAMBA_MATRICES + 3 * ATTENTION_MATRICES + 32 * 3 * HIDDEN * MLP + VOCABULARY * HIDDEN
STATE_BYTES = 29 * 4 * (INNER * STATE + 3 * CONVOLVED)
# For 7 tentative tokens: the convolution's inputs and the scan's values, and rings of 15 for its keys and decays.
JOURNAL_BYTES = 29 * 4 * (7 * (CONVOLVED + INNER) + 15 * (STATE + MAMBA_HEADS))


@pytest.fixture(scope="module")
def large(report_of, tmp_path_factory):
    config = write_config(tmp_path_factory.mktemp("large"), "bamba", **BAMBA_9B)
    return report_of(config, "--synthetic-weights", "--target", "cpu", "--context", "32k")


def work(report, step, subject, device="cpu"):
    """The bytes and flops of one launch."""
    group = about(named(device_of(report, device)["steps"], step)["kernels"], subject)[0]
    return group["bytes"] / group["launches"], group["flops"] / group["launches"]


def test_a_product_with_its_norm_and_activation(large):
    weights = 2 * MLP * HIDDEN * 2 + 4 * HIDDEN
    flops = 2 * 2 * MLP * HIDDEN + (3 + 1) * HIDDEN + 2 * MLP
    for step, rows in [("decode", 1), ("prefill", 512)]:
        assert work(large, step, "gate_proj_up_proj") == (weights + rows * 4 * (HIDDEN + MLP), rows * flops)


def test_a_batch_shares_the_weights_and_no_state(large):
    weights = 2 * MLP * HIDDEN * 2 + 4 * HIDDEN
    assert work(large, "decode-batch", "gate_proj_up_proj")[0] == weights + 64 * 4 * (HIDDEN + MLP)
    assert work(large, "decode-batch", "attend") == tuple(64 * each for each in work(large, "decode", "attend"))
    assert work(large, "decode-batch", "scan")[0] > 64 * 2 * 4 * INNER * STATE
    assert work(large, "decode-batch", "lm_head")[1] == 64 * work(large, "decode", "lm_head")[1]


def test_a_scan_reads_and_writes_its_state_once(large):
    fixed = 2 * 4 * INNER * STATE + 2 * 4 * MAMBA_HEADS
    row = 4 * (CONVOLVED + MAMBA_HEADS + 2 * INNER)  # u, b, c, dt; the gate and the result
    assert work(large, "prefill", "scan") == (fixed + 512 * row, 512 * INNER * (5 * STATE + 3 + 1))


@pytest.mark.parametrize(
    ("step", "rows", "length", "pairs"),
    [("decode", 1, 1024, 1024), ("decode-full", 1, 32768, 32768), ("prefill", 512, 512, 512 * 513 // 2)],
)
def test_attention_grows_with_the_context(large, step, rows, length, pairs):
    assert work(large, step, "attend") == (rows * 2 * 4 * HIDDEN + length * 2 * 2 * KV_WIDTH, pairs * 4 * HIDDEN)


@pytest.mark.parametrize(("flags", "element_bytes"), [([], 2), (["--precise"], 4)])
def test_a_window_limits_attention(report_of, flags, element_bytes):
    report = report_of(CASES / "mistral/model", "--target", "cpu", *flags)
    assert work(report, "decode", "attend") == (2 * 4 * 64 + 24 * 2 * 32 * element_bytes, 24 * 4 * 64)
    assert work(report, "prefill", "attend")[1] == 4 * 64 * sum(min(seen, 24) for seen in range(1, 513))


def test_a_decoded_token_reads_every_matrix_once(large):
    groups = named(device_of(large, "cpu")["steps"], "decode")["kernels"]
    moved = 2 * MULTIPLIED + 2 * STATE_BYTES + 3 * 1024 * 2 * 2 * KV_WIDTH
    flops = 2 * MULTIPLIED + 29 * 5 * INNER * STATE + 3 * 1024 * 4 * HIDDEN
    assert moved < sum(group["bytes"] for group in groups) < 1.002 * moved  # the rest is vectors and activations
    assert flops < sum(group["flops"] for group in groups) < 1.001 * flops


def test_memory(large):
    memory = device_of(large, "cpu")["memory"]
    assert memory["matrix_bytes"] == 2 * (MULTIPLIED + VOCABULARY * HIDDEN)
    assert memory["slot_bytes"] == STATE_BYTES + JOURNAL_BYTES
    assert memory["cache_bytes"] == 32768 * memory["cache_bytes_per_token"] == 32768 * 3 * 2 * 2 * KV_WIDTH


def test_the_report_of_a_large_model_is_small(large):
    assert [layer["type"] for layer in large["layers"]].count("attention") == 3
    assert len(large["graphs"]) <= 3
    assert len(json.dumps(large, separators=(",", ":"))) < 100_000


def test_float32_matrices_are_twice_the_bytes(report_of):
    checkpoint = CASES / "llama-narrow-f32/model"
    config = json.loads((checkpoint / "config.json").read_text())
    (head,) = about(device_of(report_of(checkpoint, "--target", "cpu"), "cpu")["kernels"], "lm_head")
    rows, columns = -(-config["vocab_size"] // 32) * 32, -(-config["hidden_size"] // 64) * 64
    assert head["cost"]["weight_bytes"] == 4 * (rows * columns + config["hidden_size"])


def test_buffers_fill_the_scratch_and_never_collide(bamba):
    for program in (program for device in bamba.report["devices"] for program in device["programs"]):
        buffers = program["buffers"]
        assert 0 <= program["scratch_bytes"] - max(b["offset"] + b["bytes"] for b in buffers) < 256
        for a, b in itertools.combinations(buffers, 2):
            together = a["first"] <= b["last"] and b["first"] <= a["last"]
            assert not (together and a["offset"] < b["offset"] + b["bytes"] and b["offset"] < a["offset"] + a["bytes"])
        for index, launch in enumerate(program["launches"]):
            for maker in launch["reads"]:
                first = maker - program["launches"][maker - 1]["kernel"].endswith("_long")  # it writes there too
                assert any(buffer["first"] == first and buffer["last"] >= index for buffer in buffers)


def test_a_gpu_moves_16_bit_operands(bamba, simulator):
    assert work(bamba.report, "decode", "o_proj", "cuda") == (2 * 64 * 64 + 2 * 64 + 2 * 4 * 64, 2 * 64 * 64 + 64)


def test_the_roofline_is_an_a100s(bamba, simulator):
    cuda = device_of(bamba.report, "cuda")
    assert "A100" in named(cuda["targets"], "sm_80")["card"]["name"]
    for step in cuda["steps"]:
        for group in step["kernels"]:
            on_tensor_cores = named(cuda["kernels"], group["name"])["kind"] in ("product", "attend") or (
                "scan" in group["name"] and group["rows"] > step["sequences"]
            )
            least = max(group["bytes"] / 2.039e12, group["flops"] / (312e12 if on_tensor_cores else 19.5e12))
            assert group["roofline"]["sm_80"]["least_seconds"] == pytest.approx(least, rel=1e-5, abs=0)


def resources_in(cubin):
    """By kernel, from the ELF file's own records."""
    (start,), (count, names_index) = struct.unpack_from("<Q", cubin, 40), struct.unpack_from("<HH", cubin, 60)
    headers = [struct.unpack_from("<I20xQQ", cubin, start + 64 * i) for i in range(count)]

    def string(table, offset):
        return cubin[table + offset : cubin.index(b"\0", table + offset)].decode()

    sections = {string(headers[names_index][1], name): (offset, size) for name, offset, size in headers}
    found = {}
    at, size = sections[".nv.info"]
    for _, attribute, _, symbol, value in struct.iter_unpack("<BBHII", cubin[at : at + size]):
        name = string(sections[".strtab"][0], *struct.unpack_from("<I", cubin, sections[".symtab"][0] + 24 * symbol))
        own = found.setdefault(name, {"static_shared_bytes": sections.get(f".nv.shared.{name}", (0, 0))[1]})
        if field := {0x2F: "registers", 0x11: "stack_bytes"}.get(attribute):
            own[field] = value
    return found


def test_registers_and_shared_memory_are_the_cubins(bamba, simulator):
    want = resources_in((bamba.kept / "sm_80.cubin").read_bytes())
    for kernel in device_of(bamba.report, "cuda")["kernels"]:
        assert len(want[kernel["name"]]) == 3
        assert want[kernel["name"]].items() <= kernel["resources"]["sm_80"].items()


# NVIDIA's calculator, for an A100. A line in has a block's threads, registers and shared bytes.
CALCULATOR = r"""
#include <stdio.h>
#include <cuda_occupancy.h>
int main(void) {
    cudaOccDeviceProp card = {8, 0, 1024, 2048, 65536, 65536, 32, 48 << 10, 164 << 10, 108, 163 << 10, 1024};
    cudaOccFuncAttributes kernel = {1024, .shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, 163 << 10};
    cudaOccDeviceState state = {CACHE_PREFER_NONE, SHAREDMEM_CARVEOUT_DEFAULT};
    cudaOccResult result;
    for (int threads, shared; scanf("%d %d %d", &threads, &kernel.numRegs, &shared) == 3;) {
        if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &card, &kernel, &state, threads, shared)) return 1;
        printf("%d\n", result.activeBlocksPerMultiprocessor);
    }
}
"""


def test_occupancy_is_that_of_nvidias_calculator(bamba, simulator, tmp_path):
    toolkit, program = os.environ.get("CUDA_HOME", "/usr/local/cuda"), tmp_path / "calculator"
    run("cc", "-x", "c", "-", f"-I{toolkit}/include", "-o", program, text=CALCULATOR).succeeded()
    cuda = device_of(bamba.report, "cuda")
    launches = [(kernel, kernel["full_launch"]) for kernel in cuda["kernels"] if "source" in kernel]
    launches += [(named(cuda["kernels"], own["name"]), own) for step in cuda["steps"] for own in step["kernels"]]
    blocks = [(launch["shape"], kernel["resources"]["sm_80"]) for kernel, launch in launches]
    lines = [
        f"{shape['threads']} {used['registers']} {shape['dynamic_shared_bytes'] + used['static_shared_bytes']}"
        for shape, used in blocks
    ]
    wanted = map(int, run(program, text="\n".join(lines)).succeeded().out.split())
    for (_, launch), resident in zip(launches, wanted, strict=True):
        got, shape = launch["occupancy"]["sm_80"], launch["shape"]
        assert got["resident_blocks"] == resident
        assert got["warp_share"] == pytest.approx(resident * shape["threads"] / 2048, rel=1e-5)
        assert got["waves"] == pytest.approx(math.prod(shape["grid"]) / resident / 108, rel=1e-5)
    assert {launch["occupancy"]["sm_80"]["limit"] for _, launch in launches} >= {"registers", "shared memory"}


def test_each_of_a_gpus_programs_has_a_step(bamba, simulator):
    steps = {step["name"]: (step["body"], step["head"]) for step in device_of(bamba.report, "cuda")["steps"]}
    assert steps == {
        "decode": ("cuda-decode", "cuda-decode"),
        "decode-batch": ("cuda-batch", "cuda-batch"),
        "prefill": ("cuda-prefill", "cuda-decode"),
    }


@pytest.mark.parametrize(
    ("step", "prompt", "new", "batch"), [("prefill", 80, 0, 1), ("decode", 0, 1, 1), ("decode-batch", 0, 1, 64)]
)
def test_grids_are_those_that_the_driver_gets(bamba, simulator, tmp_path, step, prompt, new, batch):
    env = simulator("sm_80", INGOT_SIM_COUNTERS=str(tmp_path / "counters"), INGOT_SIM_MULTIPROCESSORS="")  # the card's
    flags = f"--prompt-tokens={prompt}", f"--new-tokens={new}", f"--batch={batch}"
    run(bamba.path, "bench", "--device", "cuda", *flags, env=env).succeeded()
    counted = json.loads((tmp_path / "counters").read_text())["kernels"]
    groups = named(device_of(bamba.report, "cuda")["steps"], step)["kernels"]
    want = {group["name"]: (group["shape"]["grid"], 2 * group["launches"]) for group in groups}  # with the warm-up
    service = "unpack", "load_step"
    assert {name: (of["max_grid"], of["launches"]) for name, of in counted.items() if name not in service} == want
