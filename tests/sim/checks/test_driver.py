"""The driver API: cards and their limits, streams and graphs, the host's mistakes, and the counters."""

import json
import os
import re
import subprocess
import sys
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from unittest.mock import ANY

import numpy as np
import pytest
from gpu import CudaError, StreamFlags, compile_file, pointer_to
from numpy.testing import assert_array_equal

LANES = np.arange(32, dtype=np.int32)
BYTES = c_size_t(LANES.nbytes)
MULTIPROCESSOR_COUNT, CAPABILITY_MAJOR, CAPABILITY_MINOR, OPT_IN_SHARED_BYTES = 16, 75, 76, 97
HOST_MEMORY_MAPPED, EVENT_UNTIMED = 2, 2


def with_programs(gpu):
    gpu.load(compile_file("programs.cu"))
    return gpu


@pytest.fixture
def gpu(open_gpu):
    return with_programs(open_gpu())


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [9, 0, 132, 227]),
        ({"multiprocessors": 3}, [9, 0, 3, 227]),
        ({"arch": "sm_80"}, [8, 0, 108, 163]),
        ({"arch": "sm_120a"}, [12, 0, 170, 99]),
    ],
)
def test_cards(open_gpu, settings, expected):
    gpu = with_programs(open_gpu(**settings))
    attributes = CAPABILITY_MAJOR, CAPABILITY_MINOR, MULTIPROCESSOR_COUNT, OPT_IN_SHARED_BYTES
    shared_bytes = expected[3] << 10
    assert [gpu.ask("cuDeviceGetAttribute", attribute, 0) for attribute in attributes] == [*expected[:3], shared_bytes]
    gpu.allow_shared("bounded", shared_bytes)
    gpu.launch("bounded", 1, 64, shared_bytes=shared_bytes)
    gpu.synchronize()
    with pytest.raises(CudaError, match="INVALID_VALUE"):
        gpu.allow_shared("strided", shared_bytes - 4095)  # it has 4096 static bytes


@pytest.mark.parametrize(
    "settings",
    [
        {"arch": "sm_91"},
        {"arch": "hopper"},
        {"seed": "-1"},
        {"memory_bytes": "1G"},
        {"multiprocessors": 0},
        {"devices": 33},
        {"nccl_fail": "1"},
        {"nccl_version": "2.28"},
    ],
)
def test_wrong_setting(open_gpu, capfd, settings):
    with pytest.raises(CudaError, match="NO_DEVICE"):
        open_gpu(**settings)
    assert f"INGOT_SIM_{next(iter(settings)).upper()}" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("card", "runs", "refused"),
    [("sm_89", "sm_80", "sm_90"), ("sm_90", "sm_90a", "sm_100"), ("sm_120", "sm_90", "sm_90a"),
     ("sm_103", "sm_100f", "sm_100a"), ("sm_120", "sm_100", "sm_100f")],
)  # fmt: skip
def test_targets(open_gpu, card, runs, refused):
    gpu = open_gpu(arch=card)
    for image in (f".version 8.8 .target {refused} .address_size 64", "\x7fELF"):
        with pytest.raises(CudaError, match="NO_BINARY_FOR_GPU"):
            gpu.load(image)
    gpu.load(f".version 8.8 .target {runs} .address_size 64")


@pytest.mark.parametrize(
    ("kernel", "threads", "shared_kib", "blocks"),
    [
        ("add_one", 32, 0, 32),
        ("add_one", 200, 0, 9),
        ("strided", 32, 109, 2),
        ("strided", 32, 110, 1),
        ("bounded", 65, 0, 0),
    ],
)
def test_occupancy(gpu, kernel, threads, shared_kib, blocks):
    gpu.allow_shared(kernel, shared_kib << 10)
    arguments = gpu.kernel(kernel), threads, c_size_t(shared_kib << 10)
    assert gpu.ask("cuOccupancyMaxActiveBlocksPerMultiprocessor", *arguments) == blocks


def test_old_driver(open_gpu):
    gpu = open_gpu(driver_version=12040)
    assert gpu.ask("cuDriverGetVersion") == 12040
    with pytest.raises(CudaError, match="UNSUPPORTED_PTX_VERSION"):
        gpu.load(".version 8.5 .target sm_80 .address_size 64")
    gpu.load(".version 8.4 .target sm_80 .address_size 64")


def test_syntax_error(gpu, capfd):
    with pytest.raises(CudaError, match="INVALID_PTX"):
        gpu.load(".version 8.0\n.target sm_80\n.address_size 64\n.entry cut_off(")
    assert "PTX line 4: syntax error" in capfd.readouterr().err


def test_events_tell_time_only_once_the_host_has_waited(gpu):
    start, end, unused = (gpu.create("cuEventCreate", 0) for _ in range(3))
    milliseconds = c_float()
    gpu.call("cuEventRecord", start, gpu.stream)
    gpu.launch("bounded", 1, 64)
    gpu.call("cuEventRecord", end, gpu.stream)
    with pytest.raises(CudaError, match="NOT_READY"):
        gpu.call("cuEventElapsedTime", byref(milliseconds), start, end)
    gpu.synchronize()
    gpu.call("cuEventElapsedTime", byref(milliseconds), start, end)
    assert milliseconds.value > 0
    with pytest.raises(CudaError, match="INVALID_HANDLE"):
        gpu.call("cuEventElapsedTime", byref(milliseconds), start, unused)
    gpu.call("cuEventDestroy_v2", end)
    with pytest.raises(CudaError, match="INVALID_HANDLE"):
        gpu.call("cuEventRecord", end, gpu.stream)


def test_waiting_for_an_event_runs_no_further_and_shows_mapped_memory(gpu):
    def mapped():
        host = c_void_p()
        gpu.call("cuMemHostAlloc", byref(host), BYTES, HOST_MEMORY_MAPPED)
        words = np.ctypeslib.as_array((c_int * LANES.size).from_address(host.value))
        return words, gpu.ask("cuMemHostGetDevicePointer_v2", host, 0)

    (first, first_address), (second, second_address), (third, third_address) = mapped(), mapped(), mapped()
    event = gpu.create("cuEventCreate", EVENT_UNTIMED)
    first[:] = LANES
    gpu.launch("add_one", 1, 32, first_address, second_address)
    gpu.call("cuEventRecord", event, gpu.stream)
    gpu.launch("add_one", 1, 32, second_address, third_address)
    gpu.call("cuEventSynchronize", event)
    assert_array_equal([second, third], [LANES + 1, np.full_like(LANES, -1)])
    gpu.synchronize()
    assert_array_equal(third, LANES + 2)


def test_full_card(open_gpu):
    gpu = open_gpu(memory_bytes=1000)
    first = gpu.empty(200)
    assert gpu.ask("cuMemGetInfo_v2", byref(c_size_t())) == 200
    with pytest.raises(CudaError, match="OUT_OF_MEMORY"):
        gpu.empty(51)
    gpu.call("cuMemFree_v2", first)
    gpu.empty(250)


@pytest.mark.parametrize(
    ("grid", "block", "options", "message"),
    [
        (0, 64, {}, "grid"),
        ((1, 65536), 64, {}, "grid"),
        (1, 65, {}, "limit of 64 threads"),
        (1, 64, {"shared_bytes": 49153}, "dynamic shared memory"),
        (1, 64, {"programmatic": True}, "needs sm_90"),
    ],
)
def test_launch_past_a_limit(open_gpu, capfd, grid, block, options, message):
    gpu = with_programs(open_gpu(arch="sm_89"))
    gpu.launch("bounded", 1, 64, shared_bytes=49152)
    with pytest.raises(CudaError, match="INVALID_VALUE"):
        gpu.launch("bounded", grid, block, **options)
    assert re.match(rf"ingot-sim: kernel bounded, PTX line \d+: .*{message}", capfd.readouterr().err)


def test_seed_decides_the_order(open_gpu):
    def tickets(seed):
        gpu = with_programs(open_gpu(seed=seed))
        out = gpu.empty((8, 8), np.int32)
        gpu.launch("take_tickets", 8, 256, gpu.upload(np.int32([0])), out)
        return gpu.download(out)

    first, again, other = tickets(1), tickets(1), tickets(2)
    assert_array_equal(first, again)
    assert (first // 8 != other // 8).any(), "blocks"
    assert (first % 8 != other % 8).any(), "warps"


def test_unwritten_memory_stays_poisoned_through_a_copy(gpu, capfd):
    source, target = gpu.empty(32, np.int32), gpu.upload(LANES)
    gpu.call("cuMemsetD32_v2", source, 7, c_size_t(31))
    gpu.call("cuMemcpyDtoD_v2", target, source, BYTES)
    assert gpu.download(target).tolist() == [7] * 31 + [-1]
    gpu.launch("add_one", 1, 32, target, source)
    with pytest.raises(CudaError):
        gpu.synchronize()
    assert "thread (31,0,0): reads global memory that nothing has written" in capfd.readouterr().err


def round_trip(gpu, host, device):
    gpu.call("cuMemcpyHtoDAsync_v2", device, pointer_to(host), BYTES, gpu.stream)
    gpu.launch("add_one", 1, 32, device, device)
    gpu.call("cuMemcpyDtoHAsync_v2", pointer_to(host), device, BYTES, gpu.stream)


def capture(gpu, work):
    gpu.call("cuStreamBeginCapture_v2", gpu.stream, 0)
    work()
    graph = c_void_p()
    gpu.call("cuStreamEndCapture", gpu.stream, byref(graph))
    executable = gpu.create("cuGraphInstantiateWithFlags", graph, c_uint64(0))
    gpu.call("cuGraphDestroy", graph)
    return executable


def test_results_arrive_only_at_the_wait(gpu):
    host = gpu.pinned(32)
    host[:] = LANES
    round_trip(gpu, host, gpu.empty(32))
    assert_array_equal(host, LANES)
    gpu.synchronize()
    assert_array_equal(host, LANES + 1)


@pytest.mark.parametrize(("flags", "added"), [(StreamFlags.BLOCKING, 1), (StreamFlags.NON_BLOCKING, 0)])
def test_default_stream_waits_for_blocking_streams_only(gpu, flags, added):
    gpu.stream = gpu.create("cuStreamCreate", flags)
    values = gpu.upload(LANES)
    gpu.launch("add_one", 1, 32, values, values)
    assert_array_equal(gpu.download(values), LANES + added)


def test_graph_reads_pinned_memory_when_it_runs(gpu):
    host, device = gpu.pinned(32), gpu.empty(32)
    graph = capture(gpu, lambda: round_trip(gpu, host, device))
    host[:] = LANES
    for _ in range(3):
        gpu.call("cuGraphLaunch", graph, gpu.stream)
    gpu.call("cuGraphExecDestroy", graph)
    gpu.synchronize()
    assert_array_equal(host, LANES + 3)


def change_source_in_flight(gpu, device):
    host = gpu.pinned(32)
    round_trip(gpu, host, device)
    host[31] = 0
    gpu.synchronize()


def launch_graph_after_free(gpu, device):
    host = gpu.pinned(32)
    graph = capture(gpu, lambda: round_trip(gpu, host, device))
    gpu.call("cuMemFree_v2", device)
    gpu.call("cuGraphLaunch", graph, gpu.stream)


HOST_MISTAKES = [
    (lambda gpu, device: gpu.call("cuMemcpyHtoD_v2", device, device, BYTES), "is a device address"),
    (lambda gpu, device: gpu.call("cuMemcpyDtoD_v2", device, pointer_to(LANES), BYTES), "is a host pointer"),
    (lambda gpu, device: gpu.call("cuMemsetD8_v2", device, 0, c_size_t(129)), "out of bounds: 129 bytes"),
    (lambda gpu, device: round_trip(gpu, gpu.pinned(31), device), "pinned memory is too short"),
    (lambda gpu, device: [gpu.call("cuMemFree_v2", device) for _ in range(2)], "not the start of a live allocation"),
    (lambda gpu, device: gpu.call("cuGraphLaunch", gpu.stream, gpu.stream), "not a live executable graph"),
    (lambda gpu, device: capture(gpu, gpu.synchronize), "cuStreamSynchronize: not allowed while"),
    (lambda gpu, device: capture(gpu, lambda: gpu.empty(1)), "cuMemAlloc_v2: not allowed while"),
    (lambda gpu, device: capture(gpu, lambda: gpu.download(device)), "cuMemcpyDtoH_v2: not allowed while"),
    (lambda gpu, device: capture(gpu, lambda: round_trip(gpu, LANES.copy(), device)), "not allowed while"),
    (lambda gpu, device: [gpu.call("cuCtxSetCurrent", None), gpu.empty(1)], "no context is current"),
    (change_source_in_flight, "the host changed the source"),
    (launch_graph_after_free, "freed"),
]


@pytest.mark.parametrize(("mistake", "message"), HOST_MISTAKES, ids=[row[1] for row in HOST_MISTAKES])
def test_host_mistake(gpu, capfd, mistake, message):
    device = gpu.upload(LANES)
    with pytest.raises(CudaError):
        mistake(gpu, device)
    assert message in capfd.readouterr().err


def test_nvrtc_survives_finding_the_simulator():
    script = "import gpu; print(gpu.compile_cuda('__global__ void k() {}'))"
    environment = os.environ | {"LD_LIBRARY_PATH": str(Path(os.environ["INGOT_SIM_LIBRARY"]).parent)}
    output = subprocess.check_output([sys.executable, "-Bc", script], cwd=Path(__file__).parent, env=environment)
    assert b".entry" in output


@pytest.fixture
def count(open_gpu, tmp_path):
    def run(work):
        gpu = with_programs(open_gpu(counters=tmp_path / "counters.json"))
        work(gpu)
        gpu.synchronize()
        gpu.close()
        return json.loads((tmp_path / "counters.json").read_text())

    return run


@pytest.mark.parametrize(
    ("stride", "distinct_bytes", "sectors", "conflicts"),
    [(0, 4, 1, 0), (1, 128, 4, 0), (2, 128, 8, 1), (31, 128, 32, 0), (32, 128, 32, 31)],
)
def test_traffic_counters(count, stride, distinct_bytes, sectors, conflicts):
    zeros = np.zeros(1024, np.int32)
    counters = count(lambda gpu: gpu.launch("strided", (3, 2), 32, gpu.upload(zeros), gpu.empty(6), stride))
    read = {"bytes_read": 6 * distinct_bytes, "sectors": 6 * sectors, "distinct_bytes": 32 * sectors}
    read |= {"most_block_bytes": distinct_bytes, "mean_block_bytes": distinct_bytes}
    assert counters["kernels"]["strided"] == {
        "max_grid": [3, 2, 1],
        "launches": 1,
        "programmatic_launches": 0,
        "blocks": 6,
        "global_bytes_read": 6 * distinct_bytes,
        "global_bytes_written": 6 * 4,
        "global_requests": 6 * 2,
        "global_sectors": 6 * (sectors + 1),
        "shared_requests": 6 * 2,
        "bank_conflicts": 6 * conflicts,
        "main_loop_bank_conflicts": 0,
        "loading_blocks": 0,
        "mean_bytes_in_flight": 0,
        "most_bytes_in_flight": 0,
        "bulk_copies": 0,
        "tensor_copies": 0,
        "warpgroup_instructions": 0,
        "matrix_instructions": 0,
        "atomics": 0,
        "reads": [{"allocation": ANY, "allocation_bytes": zeros.nbytes, **read}],
    }


@pytest.mark.parametrize(("kernel", "loads"), [("loads_one_ahead", 2), ("loads_three_ahead", 4), ("copies_ahead", 3)])
def test_bytes_in_flight(count, kernel, loads):
    """Each of two warps waits 64 times for 512 bytes. Before the last waits, fewer loads are left."""
    zeros = np.zeros(64 * 64 * 4, np.int32)
    counters = count(lambda gpu: gpu.launch(kernel, 1, 64, gpu.upload(zeros), gpu.empty(64), 64))["kernels"][kernel]
    assert counters["most_bytes_in_flight"] == 2 * 512 * loads
    assert counters["mean_bytes_in_flight"] == 2 * sum(512 * min(loads, left) for left in range(1, 65)) // 64


def test_main_loops_have_their_own_count_of_conflicts(count):
    counters = count(lambda gpu: gpu.launch("conflicting_loop", 1, 32, gpu.empty(32), 5))["kernels"]["conflicting_loop"]
    assert (counters["bank_conflicts"], counters["main_loop_bank_conflicts"]) == (2 * 1 + 5, 5)


def test_reads_are_counted_by_allocation(count):
    def work(gpu):
        small, twin, large = (gpu.upload(np.zeros(words, np.int32)) for words in (32, 32, 128))
        out = gpu.empty(128)
        for source in (small, large, small, twin):
            gpu.launch("add_one", 1, 32, source, out)
        gpu.launch("zero_fill", 1, 32, large, out)
        gpu.launch(
            "gather", 1, 32, gpu.upload(np.uint64([small.address] * 16 + [large.address, twin.address] * 8)), out
        )

    kernels = count(work)["kernels"]
    reads = {name: [(r["allocation_bytes"], r["bytes_read"]) for r in kernels[name]["reads"]] for name in kernels}
    assert reads == {
        "add_one": [(128, 256), (512, 128), (128, 128)],
        "zero_fill": [(512, (LANES % 17).sum())],
        "gather": [(256, 256), (128, 64), (512, 32), (128, 32)],  # its second load spans three allocations
    }
    small, large, twin = (r["allocation"] for r in kernels["add_one"]["reads"])
    assert (twin, large) == (small + 1, small + 2)
    assert kernels["zero_fill"]["reads"][0]["allocation"] == large


def test_busiest_block_and_bytes_to_the_host(count):
    def work(gpu):
        source, out = gpu.upload(np.zeros(1024, np.int32)), gpu.empty(3, np.int32)
        gpu.launch("strided", 1, 32, source, out, 1)
        gpu.launch("strided", 3, 32, source, out, 0)
        gpu.download(out)
        host = c_void_p()
        gpu.call("cuMemHostAlloc", byref(host), BYTES, HOST_MEMORY_MAPPED)
        gpu.launch("add_one", 1, 2, source, gpu.ask("cuMemHostGetDevicePointer_v2", host, 0))

    counters = count(work)
    (read,) = counters["kernels"]["strided"]["reads"]
    assert (read["most_block_bytes"], read["mean_block_bytes"]) == (128, (128 + 3 * 4) // 4)
    assert counters["bytes_to_host"] == 12 + 8


def test_only_the_named_kernels_run_and_find_zeros(open_gpu):
    gpu = open_gpu(only="add,add_one")
    gpu.load(compile_file("programs.cu"))
    first, second = gpu.empty(128, np.int32), gpu.empty(128, np.int32)
    gpu.launch("zero_fill", 1, 32, gpu.upload(np.ones(128, np.int32)), first)
    gpu.launch("add_one", 1, 32, first, second)
    assert gpu.download(second).tolist() == [1] * 32 + [0] * 96


def test_launch_counters(count):
    def work(gpu):
        zeros, out = gpu.upload(np.zeros(128, np.int32)), gpu.empty(128)
        gpu.launch("small_product", 1, 32, zeros, out)
        gpu.launch("take_tickets", 5, 96, zeros, out)
        graph = capture(gpu, lambda: [gpu.launch("bounded", grid, 1, programmatic=True) for grid in (4, (1, 1, 3))])
        for _ in range(3):
            gpu.call("cuGraphLaunch", graph, gpu.stream)

    counters = count(work)
    kernels = counters.pop("kernels")
    assert (counters.pop("host_copies"), counters.pop("overlapped_waits")) == (1, 0)
    assert (counters.pop("bytes_from_host"), counters.pop("bytes_to_host")) == (512, 0)
    assert counters.pop("devices") == [{"launches": 8, "most_bytes_allocated": ANY, "collectives": {}}]
    assert counters == {"launches": 8, "programmatic_launches": 3, "graphs": 1, "graph_launches": 3}
    assert kernels["bounded"]["max_grid"] == [4, 1, 3]
    assert kernels["small_product"]["matrix_instructions"] == 1
    assert kernels["small_product"]["bank_conflicts"] == 0
    assert kernels["take_tickets"]["atomics"] == 15
