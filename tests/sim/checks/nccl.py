"""The stand-in for NCCL through ctypes. Communicators are non-blocking, so one thread can play several ranks."""

from __future__ import annotations

import contextlib
import ctypes
import enum
from collections.abc import Callable, Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

import numpy as np
from gpu import Buffer, Gpu, StreamFlags
from numpy.typing import NDArray

IN_PROGRESS, NOT_READY, SUM, CAPTURE_THREAD_LOCAL = 7, 600, 0, 1
TYPES = {np.dtype(np.int32): 2, np.dtype(np.float32): 7}


class Result(enum.IntEnum):
    SUCCESS = 0
    CUDA_ERROR = 1
    SYSTEM_ERROR = 2
    INVALID_ARGUMENT = 4
    INVALID_USAGE = 5


class NcclError(Exception):
    """A call failed. The argument is the result's name."""


class UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 128),)


class Config(ctypes.Structure):
    """That of NCCL 2.14."""

    _fields_ = (("size", c_size_t), ("magic", c_uint), ("version", c_uint), ("blocking", c_int), ("unset", c_int))


def new_config(blocking: bool = False, magic: int = 0xCAFEBEEF) -> Config:
    return Config(ctypes.sizeof(Config), magic, 21400, blocking, -(2**31))


def unique_id(gpu: Gpu) -> UniqueId:
    result = UniqueId()
    assert gpu.library.ncclGetUniqueId(byref(result)) == Result.SUCCESS
    return result


class Device(Gpu):
    """A context and a stream in a simulator that is running. Every call makes the context current."""

    def __init__(self, gpu: Gpu, ordinal: int) -> None:
        self.library = gpu.library
        self.context = gpu.retain(ordinal)
        self.stream = self.create("cuStreamCreate", StreamFlags.NON_BLOCKING)

    def call(self, function: str, *arguments: Any) -> None:
        self.library.cuCtxSetCurrent(self.context)
        super().call(function, *arguments)

    def is_waiting(self) -> bool:
        self.call("cuCtxSetCurrent", self.context)
        return bool(self.library.cuStreamQuery(self.stream) == NOT_READY)

    def read(self, buffer: Buffer) -> NDArray[Any]:
        self.synchronize()
        return self.download(buffer)

    def capture(self, work: Callable[[], object]) -> c_void_p:
        self.call("cuStreamBeginCapture_v2", self.stream, CAPTURE_THREAD_LOCAL)
        work()
        graph = c_void_p()
        self.call("cuStreamEndCapture", self.stream, byref(graph))
        executable = self.create("cuGraphInstantiateWithFlags", graph, c_uint64(0))
        self.call("cuGraphDestroy", graph)
        return executable


class Rank:
    """One end of a communicator. It begins to initialize, and `finish` waits for that."""

    def __init__(self, device: Device, key: UniqueId, rank: int, count: int, config: Config | None = None) -> None:
        self.device, self.library, self.handle = device, device.library, c_void_p()
        device.call("cuCtxSetCurrent", device.context)
        self.begin("ncclCommInitRankConfig", byref(self.handle), count, key, rank, byref(config or new_config()))

    def begin(self, function: str, *arguments: Any) -> bool:
        """Whether the call is still in progress."""
        result = getattr(self.library, function)(*arguments)
        if result not in (Result.SUCCESS, IN_PROGRESS):
            raise NcclError(Result(result).name)
        return bool(result)

    def state(self) -> int:
        state = c_int()
        self.begin("ncclCommGetAsyncError", self.handle, byref(state))
        return state.value

    def finish(self) -> None:
        while (state := self.state()) == IN_PROGRESS:
            pass
        if state:
            raise NcclError(Result(state).name)

    def call(self, function: str, *arguments: Any) -> None:
        if self.begin(function, *arguments):
            self.finish()

    def last_error(self) -> str:
        self.library.ncclGetLastError.restype = c_char_p
        return str(self.library.ncclGetLastError(None).decode())

    @contextlib.contextmanager
    def group(self) -> Iterator[None]:
        self.call("ncclGroupStart")
        try:
            yield
        finally:
            self.call("ncclGroupEnd")

    def arguments(self, buffer: Buffer, *middle: int) -> tuple[Any, ...]:
        return c_size_t(buffer.shape[0]), TYPES[buffer.dtype], *middle, self.handle, self.device.stream

    def all_reduce(self, source: Buffer, target: Buffer) -> None:
        self.call("ncclAllReduce", source, target, *self.arguments(source, SUM))

    def all_gather(self, source: Buffer, target: Buffer) -> None:
        self.call("ncclAllGather", source, target, *self.arguments(source))

    def send(self, source: Buffer, peer: int) -> None:
        self.call("ncclSend", source, *self.arguments(source, peer))

    def receive(self, target: Buffer, peer: int) -> None:
        self.call("ncclRecv", target, *self.arguments(target, peer))


def connect(*devices: Device) -> list[Rank]:
    key = unique_id(devices[0])
    ranks = [Rank(device, key, rank, len(devices)) for rank, device in enumerate(devices)]
    for rank in ranks:
        rank.finish()
    return ranks
