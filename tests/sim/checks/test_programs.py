"""Whole kernels from NVRTC, against numpy."""

import struct

import numpy as np
import pytest
from gpu import compile_file, from_bf16, to_bf16
from numpy.testing import assert_allclose, assert_array_equal

LANES = np.arange(32, dtype=np.int32)
VALUES = np.random.default_rng(5).integers(-100, 100, 128, np.int32)


@pytest.fixture(params=["compute_80", "compute_120"])
def run(open_gpu, request):
    """From compute_100 on, NVRTC has another optimizer, with other habits."""
    gpu = open_gpu(arch="sm_120")

    def launch(kernel, *inputs, shape=32, dtype=np.int32, grid=1, block=32):
        gpu.load(compile_file("programs.cu", arch=request.param))
        out = gpu.upload(np.zeros(shape, dtype))
        gpu.launch(kernel, grid, block, *[x if isinstance(x, bytes) else gpu.upload(x) for x in inputs], out)
        return gpu.download(out)

    return launch


def test_every_thread_runs_once(run):
    assert_array_equal(run("coordinates", shape=24 * 42, grid=(2, 3, 4), block=(7, 3, 2)), np.arange(24 * 42))


def test_lanes_meet_after_a_divergent_loop(run):
    def steps(n):
        return 0 if n in (1, 40) else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    assert_array_equal(run("collatz", LANES + 1), sum(map(steps, range(1, 33))))


def test_indexed_branch(run):
    assert_array_equal(run("jump_table"), 10 + 10 * (LANES % 3))


def test_state_spaces_and_calls(run):
    small = np.array([-1, 2, -3, 4, -5, 6])
    settings = struct.pack("6bhq", *small, -7, 1 << 40)
    pointee = np.choose(LANES % 3, [LANES, 2 * LANES, 3 * (LANES % 8)]).astype(np.int64)
    tables = small[LANES % 6] + (LANES % 4) ** 2 + np.array([-1, -2, -3, 0])[LANES % 4]
    expected = np.where(pointee == 3, 0, (1 << 40) - 7 * pointee) + tables
    assert_array_equal(run("state_spaces", settings, LANES, dtype=np.int64), expected)


def test_narrow_accesses(run):
    low = VALUES[:32].astype(np.uint8)
    expected = [low[::-1], low.view(np.uint16).repeat(2), low.astype(np.int32) << 8]
    assert_array_equal(run("narrow_accesses", VALUES, shape=(3, 32)), expected)


def test_collectives(run):
    values = VALUES[:32]
    same_half = LANES[:, None] // 16 == LANES // 16

    def as_masks(members):
        return (members.astype(np.int64) << LANES).sum(-1).astype(np.int32)

    expected = [
        values[np.where(LANES % 8 >= 3, LANES - 3, LANES)],
        values[np.where(LANES % 16 < 13, LANES + 3, LANES)],
        values[LANES // 4 * 4 + 1],
        as_masks(same_half & (values > 0)),
        np.where(LANES < 16, 1, 2),
        as_masks(values[:, None] & 3 == values & 3),
        values.reshape(2, 16).min(1).repeat(16),
        np.full(32, values.sum()),
        np.full(32, (values > 0).sum()),
        np.where(LANES % 4, 0, 0x11111111),
    ]
    assert_array_equal(run("collectives", values, shape=(10, 32)), expected)


def test_warp_barrier_in_both_branches(run):
    assert_array_equal(run("swap_neighbours", VALUES), VALUES[LANES ^ 1])


def test_named_barrier(run):
    assert_array_equal(run("hand_over", VALUES, block=64), VALUES[31::-1])


def test_atomics(run):
    largest_unsigned = VALUES[VALUES.view(np.uint32).argmax()]
    half_each = np.float32(64).view(np.int32)
    expected = [VALUES.sum(), VALUES.min(), largest_unsigned, np.bitwise_xor.reduce(VALUES), 128 % 10, half_each, 256]
    assert_array_equal(run("atomics", VALUES, shape=7, grid=2, block=64), expected)


def test_copies_fill_with_zeros(run):
    source = np.random.default_rng(6).integers(1, 256, (32, 16), np.uint8)
    expected = np.where(np.arange(16) < LANES[:, None] % 17, source, 0)
    assert_array_equal(run("zero_fill", source, shape=(32, 16), dtype=np.uint8), expected)


def test_small_product(run):
    rows = to_bf16(np.random.default_rng(7).integers(-9, 9, (24, 8)))
    expected = from_bf16(rows[:16]) @ from_bf16(rows[16:])
    assert_array_equal(run("small_product", rows, shape=(16, 8), dtype=np.float32), expected)


def test_maths_library(run):
    """Large arguments take the slow reductions, which use local arrays, carries and calls."""
    inputs = np.geomspace(0.1, 1e20, 32).astype(np.float32)
    x = inputs.astype(np.float64)
    out = run("maths", inputs, shape=(9, 32), dtype=np.float64)
    assert_allclose(out[:7], [np.sin(x), np.log(x), np.exp(1 / x), np.tanh(x), x**0.3, np.log1p(x), x**-0.5], rtol=1e-6)
    assert_allclose(out[7:], [np.cos(x), np.log(x)], rtol=1e-15)
