"""Warps with different jobs, on sm_90a: one planted mistake of each kind, beside a twin that is correct."""

import numpy as np
import pytest
from gpu import CudaError, compile_file, to_bf16
from test_faults import assert_points_at

UNORDERED = "missing wait: a copy|shared race"

# Kernel, what the message says, and the instruction that it points at.
PLANTED = [
    ("ring_lone_producer", "shared race: reads .* which warp 0 wrote", "ld.shared"),
    ("ring_lone_consumer", "shared race: writes .* which warp [1-7] read", "cp.async.bulk"),
    ("ring_early_arrival", "shared race: writes .* which warp [1-7] read", "cp.async.ca"),
    ("ring_no_wait_to_fill", "shared race|still in flight", "cp.async.bulk|ld.shared"),
    ("ring_no_wait_to_read", UNORDERED, "ld.shared|cp.async.ca"),
    ("ring_too_few_arrivals", "shared race", "st.shared"),
    ("ring_too_many_arrivals", "deadlock: phase . of the mbarrier .* lacks (1 of 8|32 of 32) arrivals", "try_wait"),
    ("copy_that_another_waited_for", "only other warps have waited", "ld.shared"),
    ("waiter_left_behind", "missed phase: phase 1 .* before warp 1", "mbarrier.arrive"),
    ("global_without_wait", "global race: reads what another warp wrote", "ld.global"),
    ("bulk_copy_misaligned", "misaligned", "cp.async.bulk"),
    ("barrier_of_others", "shared race: reads .* which warp [4-7] wrote|nothing has written", "ld.shared"),
    ("registers_not_given_up", "deadlock: the block started with at most 128 registers", "setmaxnreg.inc"),
    ("registers_of_one_warp", "setmaxnreg needs all four", ""),
    ("store_without_proxy_fence", "missing fence: a wgmma reads shared address 1024,", "wgmma.mma_async"),
    ("early_proxy_fence", "missing fence", "wgmma.mma_async"),
    ("a_overwritten_in_flight", "overwrites the A of a wgmma", "mov.b32 a, 1"),
    ("sums_overwritten_in_flight", "overwrites the sums of a wgmma", "mov.b32 s2"),
    ("sums_read_in_flight", "reads the sums of a wgmma", "add.f32"),
    ("operand_overwritten_in_flight", "shared race: writes .* which a wgmma of warp [0-3] read", "st.shared"),
    ("product_never_waited_for", "the warp ends with a wgmma in flight", "exit"),
]


def compiled(planted):
    return compile_file("pipelines.cu", f"-DPLANTED={planted}", arch="compute_90a")


def run(gpu, ptx, kernel):
    gpu.load(ptx)
    out = gpu.empty((2, 8, 32), np.int32)
    gpu.launch(kernel, 2, 256, gpu.upload(np.arange(4096, dtype=np.int32)), out)
    return gpu.download(out)


@pytest.mark.parametrize(("kernel", "message", "instruction"), PLANTED, ids=[row[0] for row in PLANTED])
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_planted_fault(open_gpu, capfd, seed, kernel, message, instruction):
    gpu = open_gpu(seed=seed)
    out = run(gpu, compiled(0), kernel)
    assert capfd.readouterr().err == ""
    if kernel.startswith("ring"):
        assert (out[:, 1:] == np.arange(256).reshape(8, 32).sum(0)).all()

    with pytest.raises(CudaError):
        run(gpu, compiled(1), kernel)
    assert_points_at(capfd.readouterr().err, compiled(1), kernel, message, instruction)


def both_products(gpu, kind, operands):
    gpu.load(compiled(0))
    out = gpu.empty((2, 128, 4))
    gpu.launch(f"both_products_{kind}", 1, 256, gpu.upload(operands), out)
    return gpu.download(out)


def test_16_bit_wgmma_and_mma_give_the_same_bits(gpu):
    by_wgmma, by_mma = both_products(gpu, "bf16", to_bf16(np.random.default_rng(1).normal(size=72 * 16)))
    assert by_mma.std() > 1
    np.testing.assert_array_equal(by_wgmma, by_mma)


def test_fp8_wgmma_keeps_fewer_bits_than_mma(gpu):
    by_wgmma, by_mma = both_products(gpu, "e4m3", np.random.default_rng(2).integers(0x20, 0x48, 72 * 32, np.uint8))
    assert (by_wgmma != by_mma).mean() > 0.9
    np.testing.assert_allclose(by_wgmma, by_mma, rtol=2**-13)
