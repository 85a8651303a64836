"""Several devices: what each has for itself, and the use of one's objects on another."""

import json
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_size_t

import numpy as np
import pytest
from gpu import CudaError, compile_file
from nccl import Device
from numpy.testing import assert_array_equal

LANES = np.arange(32, dtype=np.int32)


def two_devices(gpu):
    devices = Device(gpu, 0), Device(gpu, 1)
    for device in devices:
        device.load(compile_file("programs.cu"))
    return devices


def test_each_device_has_its_own_memory_and_counters(open_gpu, tmp_path):
    gpu = open_gpu(devices=2, memory_bytes=1000, counters=tmp_path / "counters.json")
    first, second = Device(gpu, 0), Device(gpu, 1)
    assert gpu.ask("cuDeviceGetCount") == 2
    with pytest.raises(CudaError, match="INVALID_DEVICE"):
        gpu.ask("cuDeviceGet", 2)
    first.call("cuMemFree_v2", first.empty(200))
    first.empty(100)
    second.empty(250)
    assert [device.ask("cuMemGetInfo_v2", byref(c_size_t())) for device in (first, second)] == [600, 0]
    gpu.close()
    devices = json.loads((tmp_path / "counters.json").read_text())["devices"]
    assert [device["most_bytes_allocated"] for device in devices] == [800, 1000]


def test_releasing_one_context_leaves_the_other(open_gpu):
    gpu = open_gpu(devices=2)
    first, second = two_devices(gpu)
    values = first.upload(LANES)
    first.launch("add_one", 1, 32, values, values)
    second.upload(LANES)
    gpu.call("cuDevicePrimaryCtxRelease_v2", gpu.retained.pop())
    assert_array_equal(first.read(values), LANES + 1)


def test_threads_capture_and_allocate_side_by_side(open_gpu):
    first, second = two_devices(open_gpu(devices=2))

    def count(device, during_capture):
        values = device.upload(LANES)
        graph = device.capture(lambda: [device.launch("add_one", 1, 32, values, values), during_capture()])
        for _ in range(3):
            device.call("cuGraphLaunch", graph, device.stream)
        assert_array_equal(device.read(values), LANES + 3)

    with ThreadPoolExecutor(1) as other:
        count(first, lambda: other.submit(count, second, lambda: None).result())


def launch_with(device, **borrowed):
    vars(device).update(borrowed)
    device.launch("bounded", 1, 32)


def launch_function_of(own, other):
    own.call("cuLaunchKernel", other.kernel("bounded"), 1, 1, 1, 32, 1, 1, 0, own.stream, None, None)


MISTAKES = {
    "kernel's pointer": lambda own, other: own.launch("add_one", 1, 32, other.upload(LANES), own.empty(32)),
    "copy": lambda own, other: own.download(other.upload(LANES)),
    "free": lambda own, other: own.call("cuMemFree_v2", other.empty(1)),
    "stream": lambda own, other: launch_with(own, stream=other.stream),
    "module": lambda own, other: launch_with(own, module=other.module),
    "function": launch_function_of,
    "event": lambda own, other: own.call("cuEventRecord", other.create("cuEventCreate", 0), own.stream),
    "graph": lambda own, other: own.call("cuGraphLaunch", other.capture(lambda: None), own.stream),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_object_of_another_device(open_gpu, capfd, name):
    own, other = two_devices(open_gpu(devices=2))
    with pytest.raises(CudaError):
        MISTAKES[name](own, other)
        own.synchronize()
    assert "of device 1, used on device 0" in capfd.readouterr().err
