"""The stand-in for NCCL: its results, when they arrive, its faults, and failures on request."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_size_t
from pathlib import Path

import numpy as np
import pytest
from gpu import Buffer, CudaError, StreamFlags, compile_file, pointer_to
from nccl import IN_PROGRESS, SUM, Device, NcclError, Rank, Result, UniqueId, connect, new_config, unique_id
from numpy.testing import assert_array_equal

VALUES = np.arange(32, dtype=np.float32)
TIMEOUT = 30  # only so that a broken simulator fails instead of hanging


@pytest.fixture
def open_ranks(open_gpu, monkeypatch):
    """Each rank has the buffers `source`, which holds VALUES times one more than its number, and `target`."""
    for name in ("NCCL_HOSTID", "NCCL_MULTI_RANK_GPU_ENABLE"):
        monkeypatch.delenv(name, raising=False)

    def start(count=2, **settings):
        gpu = open_gpu(**{"devices": count, "timeout": TIMEOUT, **settings})
        ranks = connect(*(Device(gpu, ordinal) for ordinal in range(count)))
        for number, rank in enumerate(ranks):
            rank.gpu, rank.source, rank.target = (
                gpu,
                rank.device.upload(VALUES * (number + 1)),
                rank.device.upload(-VALUES),
            )
        return ranks

    return start


def reduce(*ranks):
    for rank in ranks:
        rank.all_reduce(rank.source, rank.target)


def result(rank):
    return rank.device.read(rank.target)


def part(buffer, begin, end, dtype=np.float32):
    return Buffer(buffer.address + 4 * begin, (end - begin,), np.dtype(dtype))


def test_all_reduce_and_all_gather_in_place(open_ranks):
    ranks = open_ranks(4)
    for number, rank in enumerate(ranks):
        rank.all_reduce(rank.source, rank.target)
        rank.all_gather(part(rank.source, 8 * number, 8 * number + 8), rank.source)
        rank.all_reduce(rank.target, rank.target)
    for rank in ranks:
        assert_array_equal(result(rank), 40 * VALUES)
        assert_array_equal(rank.device.read(rank.source), VALUES * np.repeat([1, 2, 3, 4], 8))


def test_rounding_changes_with_the_size_and_not_with_the_rank(open_ranks):
    ranks = open_ranks(3)
    sums = []
    for count in (16, 32):
        for rank, term in zip(ranks, (1, 2**24, -(2**24)), strict=True):
            rank.all_reduce(rank.device.upload(np.full(count, term, np.float32)), rank.target)
        sums.append([result(rank)[:16].tolist() for rank in ranks])
        assert sums[-1] == [sums[-1][0]] * 3 and set(sums[-1][0]) <= {0, 1}
    assert sums[0] != sums[1]


@pytest.mark.parametrize("kind", ["all_reduce", "all_gather", "send"])
def test_unwritten_bytes_stay_unwritten(open_ranks, capfd, kind):
    a, b = open_ranks()
    b.source = b.device.empty(32)
    b.device.call("cuMemsetD32Async", b.source, 0, c_size_t(15), b.device.stream)
    if kind == "send":
        b.send(b.source, 0), a.receive(a.target, 1)
    else:
        for rank in (a, b):
            getattr(rank, kind)(part(rank.source, 0, 16 if kind == "all_gather" else 32), rank.target)
    written = 31 if kind == "all_gather" else 15
    assert np.isnan(result(a)).tolist() == [False] * written + [True] * (32 - written)
    a.device.load(compile_file("programs.cu"))
    a.device.launch("add_one", 1, 32, a.target, a.source)
    with pytest.raises(CudaError):
        a.device.synchronize()
    assert f"thread ({written},0,0): reads global memory that nothing has written" in capfd.readouterr().err


def test_send_waits_for_its_receive_and_runs_the_peer_no_further(open_ranks):
    a, b = open_ranks()
    event = a.device.create("cuEventCreate", 0)
    a.send(a.source, 1)
    a.device.call("cuEventRecord", event, a.device.stream)
    with pytest.raises(CudaError, match="NOT_READY"):
        a.device.call("cuEventQuery", event)
    host = b.device.pinned(32).view(np.float32)
    b.receive(b.target, 0)
    b.device.call("cuMemcpyDtoHAsync_v2", pointer_to(host), b.target, c_size_t(128), b.device.stream)
    a.device.call("cuEventQuery", event)
    assert np.isnan(host).all()
    b.device.synchronize()
    assert_array_equal(host, VALUES)


def test_group_progresses_together(open_ranks):
    ranks = open_ranks()
    for number, rank in enumerate(ranks):
        with rank.group():
            for begin in (0, 16):
                rank.send(part(rank.source, begin, begin + 16), 1 - number)
            for begin in (16, 0):
                rank.receive(part(rank.target, begin, begin + 16), 1 - number)
    assert_array_equal([result(rank) for rank in ranks], [np.roll(2 * VALUES, 16), np.roll(VALUES, 16)])


def test_a_thread_for_each_rank_with_blocking_communicators(open_gpu):
    gpu = open_gpu(devices=3, timeout=TIMEOUT)
    key = unique_id(gpu)

    def run(number):
        rank = Rank(Device(gpu, number), key, number, 3, new_config(blocking=True))
        values = rank.device.upload(VALUES)
        for _ in range(5):
            rank.all_reduce(values, values)
            rank.device.synchronize()
        rank.call("ncclCommFinalize", rank.handle)
        rank.call("ncclCommDestroy", rank.handle)
        return rank.device.read(values)

    with ThreadPoolExecutor(3) as threads:
        assert_array_equal(list(threads.map(run, range(3))), [3**5 * VALUES] * 3)


def test_waiting_through_other_ranks_is_no_deadlock(open_ranks):
    a, b, c = open_ranks(3)
    a.receive(a.target, 1)
    b.receive(b.target, 2), b.send(b.target, 0)
    assert a.device.is_waiting() and b.device.is_waiting()
    c.send(c.source, 1), c.receive(c.target, 0)
    a.send(a.target, 2)
    assert_array_equal(result(c), 3 * VALUES)


def test_graphs_and_counters(open_ranks, tmp_path):
    ranks = a, b = open_ranks(counters=tmp_path / "counters.json")
    a.send(part(a.source, 0, 5), 1), b.receive(part(b.target, 0, 5), 0)
    reduce(a, b)
    for rank in ranks:
        graph = rank.device.capture(lambda rank=rank: rank.all_reduce(rank.target, rank.target))
        for _ in range(2):
            rank.device.call("cuGraphLaunch", graph, rank.device.stream)
    assert_array_equal([result(a), result(b)], [12 * VALUES] * 2)
    a.gpu.close()
    sums = {"ncclAllReduce": {"calls": 3, "calls_in_graphs": 2, "bytes": 3 * 128}}
    message = {"calls": 1, "calls_in_graphs": 0, "bytes": 20}
    devices = json.loads((tmp_path / "counters.json").read_text())["devices"]
    assert [device["collectives"] for device in devices] == [sums | {"ncclSend": message}, sums | {"ncclRecv": message}]


def test_collective_ends_a_chain_of_dependent_launches(open_ranks):
    a, b = open_ranks()
    a.device.load(compile_file("dependent.cu", arch="compute_90"))
    copy, second_copy = a.device.empty(32), a.device.empty(32)
    reduce(b)
    a.device.launch("careful", 1, 32, a.source, copy)
    reduce(a)
    a.device.launch("reads_early", 1, 32, copy, second_copy, programmatic=True)
    assert_array_equal(a.device.read(second_copy), VALUES)


# Faults. Each mistake gets two ranks, and is followed by a wait on both.


def on_another_stream(rank):
    rank.device.stream = rank.device.create("cuStreamCreate", StreamFlags.NON_BLOCKING)
    return rank.device


def launch_reduction(rank, graph=None):
    rank.device.call("cuGraphLaunch", graph or rank.device.capture(lambda: reduce(rank)), rank.device.stream)


def launch_graphs_crosswise(a, b):
    a.device.capture(lambda: reduce(a))
    launch_reduction(a), launch_reduction(b)


def cross_communicators(a, b):
    other_a, other_b = connect(a.device, b.device)
    reduce(a), other_a.all_reduce(a.source, a.target)
    other_b.all_reduce(b.source, b.target), reduce(b)


def use_from_another_thread(a, _):
    with a.group(), ThreadPoolExecutor(1) as other:
        reduce(a)
        other.submit(reduce, a).result()


def copy_before_the_wait(a, b):
    reduce(a, b)
    b.device.synchronize()  # which runs the other rank's stream too
    a.device.download(a.target)


def launch_before_the_wait(a, b, source, target):
    a.device.load(compile_file("programs.cu"))
    reduce(a, b)
    b.device.synchronize()
    on_another_stream(a).launch("add_one", 1, 32, source, target)


def begin_reduction(rank):
    assert rank.begin("ncclAllReduce", rank.source, rank.target, *rank.arguments(rank.source, SUM))


def use_before_initialization(a, _):
    rank = Rank(a.device, unique_id(a.device), 0, 2)
    assert rank.state() == IN_PROGRESS
    rank.all_reduce(a.source, a.target)


def join(a, b, rank, count):
    key = unique_id(a.device)
    Rank(a.device, key, 0, 2), Rank(b.device, key, rank, count)


def use_stream_of(a, b):
    a.device.stream = b.device.stream
    reduce(a)


MISTAKES = {
    "come in a different order: rank . has nccl(AllGather of 16|AllReduce of 32) ncclFloat32": lambda a, b: [
        reduce(a),
        b.all_gather(part(b.source, 0, 16), b.target),
    ],
    "sizes differ: rank 0 has ncclSend of 32 ncclFloat32, and rank 1 has ncclRecv of 31": lambda a, b: [
        a.send(a.source, 1),
        b.receive(part(b.target, 0, 31), 0),
    ],
    "types differ": lambda a, b: [a.send(a.source, 1), b.receive(part(b.target, 0, 32, np.int32), 0)],
    "must all be in graphs, or none": lambda a, b: [launch_reduction(a), reduce(b)],
    "graphs were not captured together": launch_graphs_crosswise,
    "ncclAllReduce: .* is memory of device 1, used on device 0": lambda a, b: a.all_reduce(a.source, b.target),
    "the stream is of device 1, used on device 0": use_stream_of,
    "ncclAllGather: out of bounds: 256 bytes": lambda a, _: a.all_gather(a.source, a.target),
    "overlap, and are not in place": lambda _, b: b.all_gather(part(b.source, 0, 16), b.source),
    "ncclSend: there is no rank 2 of 2": lambda a, _: a.send(a.source, 2),
    "only sums of ncclFloat32": lambda a, _: a.all_reduce(part(a.source, 0, 32, np.int32), a.target),
    "another thread is using rank 0's communicator": use_from_another_thread,
    "cuMemcpyDtoH_v2: missing wait: ncclAllReduce on another stream writes": copy_before_the_wait,
    "add_one: missing wait: ncclAllReduce on another stream writes": lambda a, b: launch_before_the_wait(
        a, b, a.target, a.device.empty(32)
    ),
    "add_one: missing wait: ncclAllReduce on another stream reads": lambda a, b: launch_before_the_wait(
        a, b, a.device.upload(VALUES), a.source
    ),
    "cuStreamSynchronize: ncclAllReduce may not be in the stream until": lambda a, _: begin_reduction(a),
    "ncclSend: ncclAllReduce is in progress": lambda a, _: [begin_reduction(a), a.send(a.source, 1)],
    "ncclCommInitRankConfig is in progress": use_before_initialization,
    "deadlock: rank .'s ncclSend of 32 ncclFloat32 waits for rank ., whose ncclSend": lambda a, b: [
        a.send(a.source, 1), a.receive(a.target, 1),
        b.send(b.source, 0), b.receive(b.target, 0),
    ],
    "deadlock: .* whose ncclAllReduce of 32 ncclFloat32 on another communicator": cross_communicators,
    "deadlock: .* rank 1, which has destroyed": lambda a, b: [b.call("ncclCommDestroy", b.handle), reduce(a)],
    "ncclCommDestroy: deadlock: .* graphs": lambda a, _: [
        a.device.capture(lambda: reduce(a)),
        a.call("ncclCommDestroy", a.handle),
    ],
    "was aborted or destroyed": lambda a, _: [a.call("ncclCommAbort", a.handle), reduce(a)],
    "is finalized": lambda a, _: [a.call("ncclCommFinalize", a.handle), reduce(a)],
    "is not a live communicator": lambda a, _: a.call("ncclCommDestroy", a.device.stream),
    "no open group": lambda a, _: a.call("ncclGroupEnd"),
    "rank 0 has joined before": lambda a, b: join(a, b, 0, 2),
    "rank 1 expects 3 ranks, and another expects 2": lambda a, b: join(a, b, 1, 3),
    "the id is not from ncclGetUniqueId": lambda a, _: Rank(a.device, UniqueId(), 0, 1),
    "not from NCCL_CONFIG_INITIALIZER": lambda a, _: Rank(a.device, unique_id(a.device), 0, 1, new_config(magic=0)),
}  # fmt: skip


@pytest.mark.parametrize("message", MISTAKES)
def test_mistake(open_ranks, capfd, message):
    a, b = open_ranks()
    with pytest.raises((CudaError, NcclError)):
        MISTAKES[message](a, b)
        a.device.synchronize()
    assert re.search(message, capfd.readouterr().err.splitlines()[0])
    with pytest.raises(CudaError):
        b.device.synchronize()


def test_other_streams_may_read_a_source_and_use_a_result_after_the_wait(open_ranks):
    a, b = open_ranks()
    a.device.load(compile_file("programs.cu"))
    reduce(a, b)
    first_stream, copy = a.device.stream, a.device.empty(32)
    on_another_stream(a).launch("add_one", 1, 32, a.source, copy)
    a.device.synchronize()
    a.device.call("cuStreamSynchronize", first_stream)
    a.device.launch("add_one", 1, 32, a.target, copy)
    assert_array_equal(a.device.read(copy).view(np.int32), (3 * VALUES).view(np.int32) + 1)


def test_deadlock_of_three_is_found_by_one_poll(open_ranks, capfd):
    ranks = open_ranks(3)
    for number, rank in enumerate(ranks):
        rank.send(rank.source, (number + 1) % 3), rank.receive(rank.target, (number - 1) % 3)
    with pytest.raises(CudaError, match="ILLEGAL_STATE"):
        ranks[0].device.call("cuStreamQuery", ranks[0].device.stream)
    assert "deadlock" in capfd.readouterr().err


def abort_with_a_graph(rank):
    rank.device.capture(lambda: rank.all_reduce(rank.source, rank.source))
    rank.call("ncclCommAbort", rank.handle)


@pytest.mark.parametrize(
    ("wait", "message"),
    [
        (
            lambda a: [a.send(a.source, 1), a.device.synchronize()],
            "ncclSend of 32 ncclFloat32 has waited 0 s for rank 1",
        ),
        (lambda a: Rank(a.device, unique_id(a.device), 0, 2).finish(), "has waited 0 s for rank 1 to join"),
        (abort_with_a_graph, "has waited 0 s for the communicator's graphs"),
    ],
)
def test_time_limit_ends_a_wait_for_a_host(open_ranks, capfd, wait, message):
    a, _ = open_ranks(timeout=0)
    with pytest.raises((CudaError, NcclError)):
        wait(a)
    assert message in capfd.readouterr().err


# Failures that a correct program may meet


@pytest.mark.parametrize(("setting", "state"), [("nccl_fail", Result.SYSTEM_ERROR), ("nccl_hang", Result.SUCCESS)])
def test_rank_fails_at_its_second_operation_and_aborting_ends_the_waits(open_ranks, capfd, setting, state):
    a, b = open_ranks(**{setting: "1:2"})
    reduce(a, b)
    assert_array_equal(result(a), 3 * VALUES)
    reduce(a, b)
    assert a.device.is_waiting() and b.device.is_waiting()
    assert (a.state(), b.state()) == (Result.SUCCESS, state)
    b.call("ncclCommAbort", b.handle)
    assert not result(b).any() and a.device.is_waiting()
    with ThreadPoolExecutor(1) as other:
        waiting = other.submit(result, a)
        a.call("ncclCommAbort", a.handle)
        assert not waiting.result().any()
    assert not capfd.readouterr().err


def test_abort_ends_a_graphs_collectives_and_returns_once_it_is_destroyed(open_ranks):
    a, _ = open_ranks()
    graph = a.device.capture(lambda: reduce(a))
    launch_reduction(a, graph)
    with ThreadPoolExecutor(1) as watchdog:
        aborted = watchdog.submit(a.call, "ncclCommAbort", a.handle)
        assert not result(a).any() and not aborted.done()
        a.device.call("cuGraphExecDestroy", graph)
        aborted.result()


def test_failed_initialization(open_gpu):
    gpu = open_gpu(devices=2, nccl_fail="1:0")
    key = unique_id(gpu)
    a, b = (Rank(Device(gpu, number), key, number, 2) for number in range(2))
    with pytest.raises(NcclError, match="SYSTEM_ERROR"):
        b.finish()
    assert "INGOT_SIM_NCCL_FAIL" in b.last_error()
    assert [a.state(), a.state()] == [IN_PROGRESS] * 2


@pytest.mark.parametrize(("version", "enabled", "works"), [(22907, 1, False), (23000, 0, False), (23000, 1, True)])
def test_two_ranks_on_one_device(open_gpu, monkeypatch, version, enabled, works):
    monkeypatch.setenv("NCCL_MULTI_RANK_GPU_ENABLE", str(enabled))
    gpu = open_gpu(nccl_version=version, timeout=TIMEOUT)
    assert gpu.ask("ncclGetVersion") == version
    devices = Device(gpu, 0), Device(gpu, 0)
    if not works:
        with pytest.raises(NcclError, match="INVALID_USAGE"):
            connect(*devices)
        return
    buffers = [device.upload(VALUES) for device in devices]
    for rank, buffer in zip(connect(*devices), buffers, strict=True):
        rank.all_reduce(buffer, buffer)
    assert_array_equal(devices[0].read(buffers[0]), 2 * VALUES)


# Processes

PEER = """
import sys
import numpy as np
from gpu import Gpu
from nccl import Device, Rank, UniqueId

gpu = Gpu()
gpu.start()
rank = Rank(Device(gpu, 1), UniqueId.from_buffer_copy(bytes.fromhex(sys.argv[1])), 1, 2)
rank.finish()
values = rank.device.upload(np.ones(32, np.float32))
rank.all_reduce(values, values)
rank.send(values, 0)
rank.send(values, 0)
sys.stdin.read()
"""


def test_rank_in_another_process_that_never_waits(open_gpu, capfd):
    gpu = open_gpu(devices=2, timeout=TIMEOUT)
    key = unique_id(gpu)
    command = [sys.executable, "-Bc", PEER, bytes(key).hex()]
    with subprocess.Popen(command, cwd=Path(__file__).parent, stdin=subprocess.PIPE):
        rank = Rank(Device(gpu, 0), key, 0, 2)
        rank.finish()
        values, received = rank.device.upload(VALUES), rank.device.empty(32)
        rank.all_reduce(values, values)
        rank.receive(received, 1)
        assert_array_equal([rank.device.read(values), rank.device.read(received)], [VALUES + 1] * 2)
        rank.send(values, 1)
        with pytest.raises(CudaError, match="ILLEGAL_STATE"):
            rank.device.synchronize()
    assert "deadlock: rank 0's ncclSend of 32 ncclFloat32 waits for rank 1, whose ncclSend" in capfd.readouterr().err
