"""One planted mistake of each kind that the simulator catches in a kernel, beside a twin that is correct."""

import re
from ctypes import c_size_t

import numpy as np
import pytest
from gpu import CudaError, compile_file

# Kernel, what the message says, and the instruction that it points at.
PLANTED = [
    ("global_overrun", r"thread \(63,0,0\): out of bounds: 4 bytes at offset 512 of an allocation of 512", "st.global"),
    ("global_underrun", r"block \(0,0,0\), thread \(0,0,0\): out of bounds: 4 bytes at offset -4", "ld.global"),
    ("misaligned", "misaligned: 16 bytes", "ld.global"),
    ("static_shared_overrun", r"thread \(63,0,0\): out of bounds: shared", "st.shared"),
    ("dynamic_shared_overrun", r"thread \(63,0,0\): out of bounds: shared", "st.shared"),
    ("local_overrun", "out of bounds: 4 bytes at offset 32 of 32 bytes of local", "ld.local"),
    ("unwritten_global", "global memory that nothing has written", "ld.global"),
    ("unwritten_shared", r"thread \(0,0,0\): reads shared memory that nothing has written", "ld.shared"),
    ("missing_copy_wait", "missing wait", "ld.shared"),
    ("missing_barrier_after_write", "shared race: .* which warp [01]", "(ld|st).shared"),
    ("missing_barrier_after_read", "shared race: writes .* warp [01] read", "st.shared"),
    ("missing_barrier_after_copy", "shared race: reads .* wrote", "ld.shared"),
    ("missing_warp_barrier", "shared race: reads .* another lane of warp [01] wrote", "ld.shared"),
    ("two_writers", "shared race: writes .* which warp [01] wrote", "st.shared"),
    ("missing_barrier_after_atomic", "shared race", "ld.shared"),
    ("missing_barrier_in_global", "global race: reads what another warp wrote", "ld.global"),
    ("warps_write_one_place", "global race: overwrites what another warp wrote", "st.global"),
    ("mismatched_barrier", "mismatched barrier", "bar.sync"),
    ("divergent_barrier", "divergent warp", "(bar|shfl).sync"),
    ("barrier_deadlock", "deadlock", "bar.sync"),
    ("outside_member_mask", r"thread \((31|63),0,0\): the thread is not in its own member mask", "shfl"),
    ("partial_matrix_warp", "needs all 32 lanes", "movmatrix"),
    ("trapping", r"thread \(63,0,0\): the kernel trapped", "trap"),
    ("blocks_write_one_place", "global race: overwrites what another block wrote", "st.global"),
    ("block_reads_neighbour", "global race", "ld.global"),
    ("block_overwrites_input", "global race: (reads|overwrites) what another block", "(ld|st).global"),
    ("read_only_load_of_output", "read-only .* that this launch wrote", "ld.global.nc"),
    ("spin_on_other_block", "deadlock: the block spins", "ld.volatile"),
    ("read_before_atomic", "global race: .* with no atomic before", "ld.global.cg"),
    ("lone_fence_before_barrier", "global race: .* did not publish", "ld.global.cg"),
    ("last_block_without_fence", "global race: .* did not publish", "ld.global.cg"),
    ("last_block_without_barrier", "global race: .* did not publish", "ld.global.cg"),
    ("last_block_through_cache", "global race: .* cache that may be stale", "ld.global"),
]


def assert_points_at(report, ptx, kernel, message, instruction):
    """The report names the kernel and a line inside it, and quotes that line."""
    heading, quoted = report.splitlines()
    assert re.search(message, heading)
    number = int(re.match(rf"ingot-sim: kernel {kernel}, PTX line (\d+)", heading)[1])
    lines = ptx.splitlines()[:number]
    assert re.findall(r"\.entry (\w+)", "\n".join(lines))[-1] == kernel
    assert quoted.strip() == lines[-1].strip()
    assert re.search(instruction, quoted)


def run(gpu, ptx, kernel, source=None):
    gpu.load(ptx)
    source = source or gpu.upload(np.arange(128, dtype=np.int32))
    gpu.launch(kernel, 2, 64, source, gpu.empty(128, np.int32), shared_bytes=256)
    gpu.synchronize()


@pytest.mark.parametrize(("kernel", "message", "instruction"), PLANTED, ids=[row[0] for row in PLANTED])
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_planted_fault(open_gpu, capfd, seed, kernel, message, instruction):
    gpu = open_gpu(seed=seed)
    run(gpu, compile_file("faults.cu", "-DPLANTED=0"), kernel)
    assert capfd.readouterr().err == ""

    ptx = compile_file("faults.cu", "-DPLANTED=1")
    with pytest.raises(CudaError) as first:
        run(gpu, ptx, kernel)
    assert_points_at(capfd.readouterr().err, ptx, kernel, message, instruction)
    with pytest.raises(CudaError, match=str(first.value)):
        gpu.empty(1)


@pytest.mark.parametrize("kind", ["host pointer", "freed"])
def test_pointer_to_no_device_memory(gpu, capfd, kind):
    ptx = compile_file("faults.cu", "-DPLANTED=0")
    freed = gpu.upload(np.zeros(128, np.int32))
    gpu.call("cuMemFree_v2", freed)
    with pytest.raises(CudaError, match="ILLEGAL_ADDRESS"):
        run(gpu, ptx, "global_overrun", freed if kind == "freed" else gpu.pinned(128).ctypes.data)
    assert_points_at(capfd.readouterr().err, ptx, "global_overrun", kind, "ld.global")


@pytest.mark.parametrize(
    ("replacement", "message"),
    [
        ("frobnicate;", "unknown instruction"),
        ("trap.gently;", "unknown instruction: .gently"),
        ("add.s32 %r1, %r1;", "too few operands"),
        ("add.s64 %r1, %r1, 1;", "wrong width"),
        ("mov.u32 %r1, %nowhere;", "unknown name %nowhere"),
        ("griddepcontrol.wait;", "needs sm_90"),
    ],
)
def test_instruction_that_cannot_be_decoded(gpu, capfd, replacement, message):
    ptx = compile_file("faults.cu", "-DPLANTED=0").replace("trap;", replacement)
    run(gpu, ptx, "global_overrun")  # the module's other kernels are not affected
    with pytest.raises(CudaError, match="INVALID_PTX"):
        run(gpu, ptx, "trapping")
    assert_points_at(capfd.readouterr().err, ptx, "trapping", message, replacement)


# A chain is kernels with the buffers that they read and write. The mistake, if any, is in the last.
CHAINS = [
    ("careful a b, careful b c, careful c a", None, None),
    ("careful a b, reads_early a c", None, None),
    ("careful a b, reads_early b c", "before griddepcontrol.wait", "ld.global"),
    ("careful a b, copy c d, reads_early b c", None, None),
    ("careful a b, never_waits c d", None, None),
    ("careful a b, never_waits c a", "before griddepcontrol.wait", "st.global"),
    ("careful a b, releases_late c d, reads_early b a", None, None),
    ("careful a b, careful c d, reads_early b a", "before griddepcontrol.wait", "ld.global"),
    ("careful a b, careful c d, careful b a", None, None),
    ("careful a b, never_waits c d, careful b a", "never ran griddepcontrol.wait", "ld.global"),
    ("careful a b, reads_read_only a c", None, None),
    ("careful a b, reads_read_only b c", "may move above", "ld.global.nc"),
]


@pytest.mark.parametrize(("chain", "message", "instruction"), CHAINS)
def test_dependent_launches(gpu, capfd, chain, message, instruction):
    ptx = compile_file("dependent.cu", arch="compute_90")
    gpu.load(ptx)
    buffers = {name: gpu.upload(np.zeros(32, np.int32)) for name in "abcd"}
    links = [link.split() for link in chain.split(",")]

    def run_chain(programmatic):
        for kernel, source, target in links:
            if kernel == "copy":
                gpu.call("cuMemcpyDtoDAsync_v2", buffers[target], buffers[source], c_size_t(128), gpu.stream)
            else:
                gpu.launch(kernel, 1, 32, buffers[source], buffers[target], programmatic=programmatic)
        gpu.synchronize()

    run_chain(programmatic=False)
    if not message:
        run_chain(programmatic=True)
        assert capfd.readouterr().err == ""
        return
    with pytest.raises(CudaError):
        run_chain(programmatic=True)
    assert_points_at(capfd.readouterr().err, ptx, links[-1][0], message, instruction)
