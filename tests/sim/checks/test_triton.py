"""Calibration. Another compiler's idea of the fragment layouts, shuffles and copies must give the right numbers."""

import re

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from gpu import CudaError, from_bf16, to_bf16
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon._runtime import GluonASTSource
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.hopper import mbarrier

FP8_PRODUCT = "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32"


@triton.jit
def product(a, b, c, rows, n: tl.constexpr, k: tl.constexpr, b_by_rows: tl.constexpr):
    row = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    column = tl.program_id(1) * 64 + tl.arange(0, 64)[None, :]
    total = tl.zeros((64, 64), tl.float32)
    for start in range(0, k, 32):
        inner = start + tl.arange(0, 32)
        left = tl.load(a + row * k + inner[None, :], mask=row < rows, other=0.0)
        right = tl.load(b + (inner[:, None] * n + column if b_by_rows else column * k + inner[:, None]))
        total = tl.dot(left, right, total)
    tl.store(c + row * n + column, total, mask=row < rows)


@triton.jit
def softmax(x, y, width):
    index = tl.arange(0, 1024)
    row = tl.load(x + tl.program_id(0) * width + index, mask=index < width, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(y + tl.program_id(0) * width + index, weights / tl.sum(weights, 0), mask=index < width)


@triton.jit
def running_sum(x, y):
    index = tl.arange(0, 512)
    tl.store(y + index, tl.cumsum(tl.load(x + index), 0))


@triton.jit
def attention(q, k, v, out):
    tile = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    scores = tl.dot(tl.load(q + tile), tl.trans(tl.load(k + tile))) * 0.125
    weights = tl.exp(scores - tl.max(scores, 1)[:, None])
    mixed = tl.dot(weights.to(tl.float16), tl.load(v + tile)) / tl.sum(weights, 1)[:, None]
    tl.store(out + tile, mixed.to(tl.float16))


@triton.jit
def boxed_product(a, b, c, n: tl.constexpr, k: tl.constexpr):
    total = tl.zeros((64, 128), tl.float32)
    for start in range(0, k, 64):
        total = tl.dot(a.load([tl.program_id(0) * 64, start]), b.load([tl.program_id(1) * 128, start]).T, total)
    row = tl.program_id(0) * 64 + tl.arange(0, 64)[:, None]
    tl.store(c + row * n + tl.program_id(1) * 128 + tl.arange(0, 128)[None, :], total)


@triton.jit
def box_copy(tensor, out, width: tl.constexpr):
    box = tl.reshape(tensor.load([1, 16, 32]), (64, width))
    tl.store(out + tl.arange(0, 64)[:, None] * width + tl.arange(0, width)[None, :], box)


@triton.jit
def chained_product(q, k, v, out):
    tile = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    first = tl.dot(tl.load(q + tile), tl.trans(tl.load(k + tile)))
    tl.store(out + tile, tl.dot(first.to(tl.float16), tl.trans(tl.load(v + tile))))


@triton.jit
def to_fp8_and_back(x, codes, y):
    index = tl.arange(0, 2048)
    tl.store(codes + index, tl.load(x + index).to(tl.float8e4nv))
    tl.debug_barrier()
    tl.store(y + index, tl.load(codes + index).to(tl.float16))


@gluon.jit
def indices(rows: gl.constexpr, columns: gl.constexpr, layout: gl.constexpr):
    row, column = gl.arange(0, rows, gl.SliceLayout(1, layout)), gl.arange(0, columns, gl.SliceLayout(0, layout))
    return row[:, None] * columns + column[None, :]


@gluon.jit
def tile_indices(rows: gl.constexpr, columns: gl.constexpr):
    return indices(rows, columns, gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0]))


@gluon.jit
def laid_out_product(a, b, c, n: gl.constexpr, swizzle: gl.constexpr, a_form: gl.constexpr, b_turned: gl.constexpr):
    bits: gl.constexpr = a.dtype.element_ty.primitive_bitwidth
    k: gl.constexpr = 1024 // bits
    sums: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, n, 256 // bits])
    left, right = gl.load(a + tile_indices(64, k)), gl.load(b + tile_indices(k, n))
    if a_form == "registers":
        left = gl.convert_layout(left, gl.DotOperandLayout(0, sums, 32 // bits))
    else:
        layout: gl.constexpr = gl.NVMMASharedLayout(swizzle, bits, transposed=a_form == "turned")
        left = gl.allocate_shared_memory(left.dtype, [64, k], layout, left)
    right = gl.allocate_shared_memory(
        right.dtype, [k, n], gl.NVMMASharedLayout(swizzle, bits, transposed=not b_turned), right
    )
    hopper.fence_async_shared()
    total = hopper.warpgroup_mma(left, right, gl.zeros((64, n), gl.float32, sums))
    gl.store(c + indices(64, n, sums), total)


@gluon.jit
def stored_fragments(x, y, turned: gl.constexpr):
    fragments = gl.load(x + indices(64, 32, gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 32, 16])))
    tile = gl.allocate_shared_memory(gl.float16, [64, 32], gl.NVMMASharedLayout(64, 16, transposed=turned), fragments)
    index = tile_indices(64, 32)
    gl.store(y + index, tile.load(index.type.layout))


@gluon.jit
def produce(a, b, c, left, right, full, empty):
    for turn in range(6):
        mbarrier.wait(empty.index(turn % 2), turn // 2 % 2 ^ 1)
        index = tile_indices(64, 64)
        async_copy.async_load(left.index(turn % 2), a + 4096 * turn + index)
        async_copy.async_load(right.index(turn % 2), b + 4096 * turn + index)
        async_copy.mbarrier_arrive(full.index(turn % 2), increment_count=False)


@gluon.jit
def consume(a, b, c, left, right, full, empty):
    total = gl.zeros((64, 64), gl.float32, gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16]))
    for turn in range(6):
        mbarrier.wait(full.index(turn % 2), turn // 2 % 2)
        total = hopper.warpgroup_mma(left.index(turn % 2), right.index(turn % 2), total)
        mbarrier.arrive(empty.index(turn % 2))
    gl.store(c + indices(64, 64, total.type.layout), total)


@gluon.jit
def specialized_product(a, b, c):
    left = gl.allocate_shared_memory(gl.float16, [2, 64, 64], gl.NVMMASharedLayout(128, 16))
    right = gl.allocate_shared_memory(gl.float16, [2, 64, 64], gl.NVMMASharedLayout(128, 16))
    full, empty = mbarrier.allocate_mbarrier(2), mbarrier.allocate_mbarrier(2)
    for stage in gl.static_range(2):
        mbarrier.init(full.index(stage), 128)
        mbarrier.init(empty.index(stage), 1)
    arguments = a, b, c, left, right, full, empty
    gl.warp_specialize([(consume, arguments), (produce, arguments)], [4], [40])


def run(gpu, function, types, grid, *arguments, uses, capability=80, **constants):
    signature = dict(zip(function.arg_names, types + ["constexpr"] * len(constants), strict=True))
    aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(types) if kind.startswith("*")}
    source = (GluonASTSource if function.is_gluon() else ASTSource)(function, signature, constants, aligned)
    target = GPUTarget("cuda", capability, 32)
    kernel = triton.compile(source, target=target, options={"num_warps": 4, "num_stages": 3, "ptx_version": 86})
    for instruction in uses:
        assert re.search(instruction, kernel.asm["ptx"])
    gpu.load(kernel.asm["ptx"])
    gpu.allow_shared(function.__name__, kernel.metadata.shared)
    scratch = (0, 0)  # two pointers that Triton appends
    gpu.launch(
        function.__name__,
        grid,
        32 * kernel.metadata.num_warps,
        *arguments,
        *scratch,
        shared_bytes=kernel.metadata.shared,
    )


def descriptor(gpu, array, box):
    """Triton passes a map, and then sizes and strides that these kernels do not read."""
    return gpu.tensor_map(gpu.upload(array), box), *[0] * 2 * array.ndim


def from_e4m3(codes):
    return torch.from_numpy(codes).view(torch.float8_e4m3fn).double().numpy()


def rounded(values, kind):
    """The values as the device holds them, and as numbers."""
    if kind == "fp8e4nv":
        codes = torch.from_numpy(values).to(torch.float8_e4m3fn).view(torch.uint8).numpy()
        return codes, from_e4m3(codes)
    if kind == "bf16":
        return to_bf16(values), from_bf16(to_bf16(values))
    halves = values.astype(np.float16)  # tf32 holds these exactly too
    return halves.astype(np.float32) if kind == "fp32" else halves, halves


@pytest.mark.parametrize(
    ("kind", "b_by_rows", "uses"),
    [
        ("bf16", True, ["m16n8k16.row.col.f32.bf16", "x4.trans"]),
        ("bf16", False, ["m16n8k16.row.col.f32.bf16", "x4.shared"]),
        ("fp16", True, ["m16n8k16.row.col.f32.f16", "x4.trans"]),
        ("fp32", True, ["m16n8k8.row.col.f32.tf32"]),
        ("fp8e4nv", True, [FP8_PRODUCT]),
        ("fp8e4nv", False, [FP8_PRODUCT, "x4.shared"]),
        ("bf16", False, ["wgmma.*m64n64k16.f32.bf16"]),
        ("fp16", False, ["wgmma.*m64n64k16.f32.f16"]),
        ("bf16", True, ["wgmma.*m64n64k16.f32.bf16.*, 0, 1;"]),
    ],
)
def test_product(gpu, kind, b_by_rows, uses):
    rows, n, k = 100, 128, 256  # the last tile of rows is partly zero-filled
    random = np.random.default_rng(1)
    (a_bits, a), (b_bits, b) = rounded(random.normal(size=(rows, k)), kind), rounded(random.normal(size=(k, n)), kind)
    c = gpu.empty((rows, n))
    arguments = gpu.upload(a_bits), gpu.upload(b_bits if b_by_rows else b_bits.T), c, rows
    types = [f"*{kind}", f"*{kind}", "*fp32", "i32"]
    constants = {"n": n, "k": k, "b_by_rows": b_by_rows}
    capability = 89 if FP8_PRODUCT in uses else 90 if "wgmma" in uses[0] else 80
    run(gpu, product, types, (2, 2), *arguments, uses=["cp.async.cg", *uses], capability=capability, **constants)
    # Products are exact, so only 256 additions in f32, of sums up to about 64, round.
    np.testing.assert_allclose(gpu.download(c), a.astype(np.float64) @ b.astype(np.float64), rtol=0, atol=1e-4)


def fp8_outer_product(gpu):
    """Every code times every code. The other 31 terms of each sum are zero."""
    codes = np.zeros((256, 32), np.uint8)
    codes[:, 21] = np.arange(256)
    c = gpu.empty((256, 256))
    arguments = gpu.upload(codes), gpu.upload(codes), c, 256
    types = ["*fp8e4nv", "*fp8e4nv", "*fp32", "i32"]
    run(gpu, product, types, (4, 4), *arguments, uses=[FP8_PRODUCT], capability=89, n=256, k=32, b_by_rows=False)
    return gpu.download(c)


def test_every_fp8_code(gpu):
    values = from_e4m3(np.arange(256, dtype=np.uint8))
    np.testing.assert_array_equal(fp8_outer_product(gpu), np.outer(values, values))


def test_fp8_product_needs_sm_89(gpu, capfd):
    load = gpu.load
    gpu.load = lambda ptx: load(ptx.replace(".target sm_89", ".target sm_86"))
    with pytest.raises(CudaError, match="INVALID_PTX"):
        fp8_outer_product(gpu)
    assert "needs sm_89, and the module is for sm_86" in capfd.readouterr().err


def test_softmax(gpu):
    x = np.random.default_rng(2).normal(scale=3, size=(5, 1000)).astype(np.float32)
    y = gpu.empty(x.shape)
    run(gpu, softmax, ["*fp32", "*fp32", "i32"], 5, gpu.upload(x), y, 1000, uses=["shfl.sync.bfly", "ex2"])
    weights = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(gpu.download(y), weights / weights.sum(1, keepdims=True), rtol=1e-5)


def test_scan(gpu):
    x = np.random.default_rng(3).integers(-1000, 1000, 512, np.int32)
    y = gpu.empty(512, np.int32)
    run(gpu, running_sum, ["*i32", "*i32"], 1, gpu.upload(x), y, uses=["shfl.sync.up"])
    np.testing.assert_array_equal(gpu.download(y), np.cumsum(x))


@pytest.mark.parametrize(("capability", "uses"), [(80, ["mma.sync"]), (90, ["wgmma.*, 1, 1, 1;"])])
def test_attention(gpu, capability, uses):
    """One product's result is the next one's operand without leaving the registers."""
    q, k, v = np.random.default_rng(4).normal(size=(3, 64, 64)).astype(np.float16)
    out = gpu.empty((64, 64), np.float16)
    arguments = *map(gpu.upload, (q, k, v)), out
    run(gpu, attention, ["*fp16"] * 4, 1, *arguments, uses=["cvt.rn.f16x2.f32", *uses], capability=capability)
    weights = np.exp(q.astype(np.float64) @ k.astype(np.float64).T / 8)
    expected = weights @ v.astype(np.float64) / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(gpu.download(out), expected, rtol=0, atol=1e-3)  # two roundings to f16, near 1


def test_warpgroup_product_of_registers(gpu):
    """Triton swizzles these operands itself, so wgmma is checked apart from tensor copies."""
    q, k, v = np.random.default_rng(5).integers(-3, 4, (3, 64, 64)).astype(np.float16)
    out = gpu.empty((64, 64))
    uses = [r"wgmma.*\}, \{%r", "wgmma.*}, %rd"]
    run(gpu, chained_product, ["*fp16"] * 3 + ["*fp32"], 1, *map(gpu.upload, (q, k, v)), out, uses=uses, capability=90)
    np.testing.assert_array_equal(gpu.download(out), q.astype(np.float64) @ k.T @ v.T)


@pytest.mark.parametrize(
    ("kind", "n", "swizzle", "a_form", "b_turned"),
    [
        ("bf16", 8, 32, "plain", False),
        ("bf16", 32, 32, "turned", True),
        ("fp16", 64, 64, "turned", True),
        ("bf16", 128, 128, "registers", True),
        ("fp8e4nv", 16, 64, "registers", False),
        ("fp8e4nv", 32, 128, "plain", False),
    ],
)
def test_warpgroup_layouts(gpu, kind, n, swizzle, a_form, b_turned):
    random, k = np.random.default_rng(7), 128 if kind == "fp8e4nv" else 64
    (a_bits, a), (b_bits, b) = (rounded(random.integers(-3, 4, shape) * 1.0, kind) for shape in ((64, k), (k, n)))
    c = gpu.empty((64, n))
    options = (
        "" if kind == "fp8e4nv" else ", 0" * (a_form == "plain") + ", 1" * (a_form == "turned") + f", {b_turned:d}"
    )
    types, uses = [f"*{kind}", f"*{kind}", "*fp32"], [rf"wgmma.*m64n{n}k.*, 1, 1{options};"]
    constants = {"n": n, "swizzle": swizzle, "a_form": a_form, "b_turned": b_turned}
    run(
        gpu,
        laid_out_product,
        types,
        1,
        gpu.upload(a_bits),
        gpu.upload(b_bits),
        c,
        uses=uses,
        capability=90,
        **constants,
    )
    np.testing.assert_array_equal(gpu.download(c), a.astype(np.float64) @ b)


@pytest.mark.parametrize("turned", [False, True])
def test_stmatrix(gpu, turned):
    x = np.arange(64 * 32, dtype=np.uint16)
    y, uses = gpu.empty(x.shape, np.uint16), ["stmatrix.*trans" if turned else "stmatrix.*x4.shared"]
    run(gpu, stored_fragments, ["*fp16"] * 2, 1, gpu.upload(x), y, uses=uses, capability=90, turned=turned)
    np.testing.assert_array_equal(gpu.download(y), x)


def test_producer_and_consumer_warps(gpu):
    a, b = np.random.default_rng(8).integers(-3, 4, (2, 6, 64, 64)).astype(np.float16)
    c = gpu.empty((64, 64))
    types = ["*fp16", "*fp16", "*fp32"]
    uses = ["setmaxnreg.inc", "cp.async.mbarrier.arrive.noinc", r"mbarrier.arrive.shared", r"bar.sync\s+\d+, 128"]
    run(gpu, specialized_product, types, 1, gpu.upload(a), gpu.upload(b), c, uses=uses, capability=90)
    np.testing.assert_array_equal(gpu.download(c), (a.astype(np.float64) @ b).sum(0))


def test_fp8_conversions(gpu):
    """Every code, the midpoints between them, the neighbours of both, and what is too large."""
    exact = from_e4m3(np.arange(127, dtype=np.uint8)).astype(np.float32)
    points = np.concatenate([exact, (exact[1:] + exact[:-1]) / 2, np.float32([464, 1e9, np.inf, np.nan])])
    x = np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf)])
    x = np.resize(np.concatenate([x, -x]), 2048)
    codes, y = gpu.empty(2048, np.uint8), gpu.empty(2048, np.float16)
    uses = ["cvt.rn.satfinite.e4m3x2.f32", "cvt.rn.f16x2.e4m3x2"]
    run(gpu, to_fp8_and_back, ["*fp32", "*fp8e4nv", "*fp16"], 1, gpu.upload(x), codes, y, uses=uses, capability=89)
    expected = rounded(x.clip(-448, 448), "fp8e4nv")[1]
    np.testing.assert_array_equal(from_e4m3(gpu.download(codes)), expected)
    np.testing.assert_array_equal(gpu.download(y), expected)


def test_tensor_copy_of_bytes(gpu):
    tensor = np.random.default_rng(9).integers(0, 256, (4, 24, 112), np.uint8)
    out = gpu.empty((4, 16, 128), np.uint8)
    types, uses = ["tensordesc<u8[4,16,128]>", "*u8"], ["cp.async.bulk.tensor.3d"]
    run(gpu, box_copy, types, 1, *descriptor(gpu, tensor, (4, 16, 128)), out, uses=uses, capability=90, width=128)
    np.testing.assert_array_equal(gpu.download(out), np.pad(tensor, (0, 64))[1:5, 16:32, 32:160])


@pytest.mark.parametrize("width", [16, 32, 64])
def test_tensor_copy(gpu, width):
    """Triton reads the box itself, so each swizzle is checked apart from wgmma. The box reaches past the tensor."""
    tensor = np.arange(1, 1 + 4 * 24 * 56, dtype=np.uint16).reshape(4, 24, 56)
    out = gpu.empty((4, 16, width), np.uint16)
    types, uses = [f"tensordesc<fp16[4,16,{width}]>", "*fp16"], ["cp.async.bulk.tensor.3d", "ld.shared"]
    run(gpu, box_copy, types, 1, *descriptor(gpu, tensor, (4, 16, width)), out, uses=uses, capability=90, width=width)
    np.testing.assert_array_equal(gpu.download(out), np.pad(tensor, (0, 64))[1:5, 16:32, 32 : 32 + width])


def check_boxed_product(gpu):
    random = np.random.default_rng(6)
    (a_bits, a), (b_bits, b) = (rounded(random.normal(size=(rows, 440)), "bf16") for rows in (128, 256))
    c = gpu.empty((128, 256))
    arguments = *descriptor(gpu, a_bits, (64, 64)), *descriptor(gpu, b_bits, (128, 64)), c
    types = ["tensordesc<bf16[64,64]>", "tensordesc<bf16[128,64]>", "*fp32"]
    uses = ["cp.async.bulk.tensor.2d", "mbarrier.try_wait.parity", "wgmma.*m64n128k16", "wait_group.sync.aligned 1"]
    run(gpu, boxed_product, types, (2, 2), *arguments, uses=uses, capability=90, n=256, k=440)
    np.testing.assert_allclose(gpu.download(c), a.astype(np.float64) @ b.astype(np.float64).T, rtol=0, atol=1e-4)


def test_warpgroup_product_of_tensor_copies(gpu):
    check_boxed_product(gpu)


@pytest.mark.parametrize(
    ("correct", "planted", "message"),
    [
        (r"mbarrier.try_wait.*;", "mov.pred complete, 1;", "missing wait: a copy to shared address"),
        (r"(expect_tx.*), 24576;", r"\1, 24000;", "more bytes than their mbarrier expects"),
        (r"(expect_tx.*), 24576;", r"\1, 24592;", "deadlock"),
        (r"@%p\d+ mbarrier.init.*;", "", "shared memory that nothing has written"),
        (r"wgmma.fence.*;", "", "no wgmma.fence"),
        (r"wait_group.sync.aligned 1", "wait_group.sync.aligned 2", "shared race: writes .* which a wgmma of warp"),
        (r"wgmma.wait_group.sync.aligned 0;", "", "missing wait: reads the sums of a wgmma"),
        (r"(?s)(wait_group.sync.aligned 1;.*?)bar.sync\s+0;(.*?)bar.sync\s+0;", r"\1\2", "shared race|missing wait"),
        (r".target sm_90a", ".target sm_90", "needs sm_90a"),
    ],
)
def test_planted_fault_in_a_pipeline(gpu, capfd, correct, planted, message):
    load = gpu.load
    gpu.load = lambda ptx: load(re.sub(correct, planted, ptx))
    with pytest.raises(CudaError):
        check_boxed_product(gpu)
    assert re.search(message, capfd.readouterr().err)
