"""The simulator and NVRTC through ctypes, for the simulator's own tests."""

from __future__ import annotations

import _ctypes
import ctypes
import enum
import functools
import os
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

PROGRAMMATIC_STREAM_SERIALIZATION = 6
MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
TENSOR_MAP_TYPES = {1: 0, 2: 1}  # unsigned, by their bytes


class StreamFlags(enum.IntEnum):
    BLOCKING = 0
    NON_BLOCKING = 1


class CudaError(Exception):
    """A driver call failed. The argument is the status's name."""


class LaunchAttribute(ctypes.Structure):
    _fields_ = (("id", c_uint64), ("value", c_int * 16))


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", ctypes.POINTER(LaunchAttribute)),
        ("attribute_count", c_uint),
    )


@dataclass
class Buffer:
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def _as_parameter_(self) -> c_uint64:
        return c_uint64(self.address)


def pointer_to(array: NDArray[Any]) -> c_void_p:
    return c_void_p(array.ctypes.data)


def to_bf16(values: NDArray[Any]) -> NDArray[np.uint16]:
    """Truncates."""
    return (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16)


def from_bf16(bits: NDArray[Any]) -> NDArray[np.float32]:
    return (bits.astype(np.uint32) << 16).view(np.float32)


@functools.cache
def compile_cuda(source: str, *options: str, arch: str = "compute_80") -> str:
    nvrtc = ctypes.CDLL(os.environ["INGOT_NVRTC"])
    program, size = c_void_p(), c_size_t()
    nvrtc.nvrtcCreateProgram(byref(program), source.encode(), b"test.cu", 0, None, None)
    flags = [flag.encode() for flag in (f"-arch={arch}", "-std=c++17", *options)]
    failed = nvrtc.nvrtcCompileProgram(program, len(flags), (c_char_p * len(flags))(*flags))
    product = "ProgramLog" if failed else "PTX"
    getattr(nvrtc, f"nvrtcGet{product}Size")(program, byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{product}")(program, text)
    nvrtc.nvrtcDestroyProgram(byref(program))
    if failed:
        raise ValueError(text.value.decode())
    return text.value.decode()


def compile_file(name: str, *options: str, arch: str = "compute_80") -> str:
    """With its cache on, NVRTC would keep the simulator loaded, and the next Gpu would not be a fresh one."""
    return compile_cuda((Path(__file__).parent / name).read_text(), "-no-cache", *options, arch=arch)


def three(size: int | Sequence[int]) -> ctypes.Array[c_uint]:
    return (c_uint * 3)(*([size, 1, 1] if isinstance(size, int) else [*size, 1, 1][:3]))


class Gpu:
    """A fresh copy of the simulator, with a context and a stream. It reads the environment as it starts."""

    def __init__(self) -> None:
        self.library = ctypes.CDLL(os.environ["INGOT_SIM_LIBRARY"])
        self.is_open = True
        self.retained: list[int] = []

    def start(self) -> None:
        self.call("cuInit", 0)
        self.call("cuCtxSetCurrent", self.retain(0))
        self.stream = self.create("cuStreamCreate", StreamFlags.BLOCKING)

    def retain(self, device: int) -> c_void_p:
        context = self.create("cuDevicePrimaryCtxRetain", device)
        self.retained.append(device)
        return context

    def close(self) -> None:
        """Unloads the library, which writes the counters."""
        if self.is_open:
            for device in self.retained:
                self.library.cuDevicePrimaryCtxRelease_v2(device)
            _ctypes.dlclose(self.library._handle)
        self.is_open = False

    def call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self.library, function)(*arguments):
            name = c_char_p()
            self.library.cuGetErrorName(status, byref(name))
            raise CudaError((name.value or b"").decode())

    def create(self, function: str, *arguments: Any) -> c_void_p:
        """Calls a function whose first parameter receives a handle."""
        handle = c_void_p()
        self.call(function, byref(handle), *arguments)
        return handle

    def ask(self, function: str, *arguments: Any) -> int:
        """Calls a function whose first parameter receives a number."""
        return self.create(function, *arguments).value or 0

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> Buffer:
        like = np.empty(shape, dtype)
        return Buffer(self.ask("cuMemAlloc_v2", c_size_t(like.nbytes)), like.shape, like.dtype)

    def pinned(self, count: int) -> NDArray[np.int32]:
        address = self.ask("cuMemAllocHost_v2", c_size_t(4 * count))
        return np.ctypeslib.as_array((c_int * count).from_address(address))

    def upload(self, array: NDArray[Any]) -> Buffer:
        array = np.ascontiguousarray(array)
        buffer = self.empty(array.shape, array.dtype)
        self.call("cuMemcpyHtoD_v2", buffer, pointer_to(array), c_size_t(array.nbytes))
        return buffer

    def download(self, buffer: Buffer) -> NDArray[Any]:
        array = np.empty(buffer.shape, buffer.dtype)
        self.call("cuMemcpyDtoH_v2", pointer_to(array), buffer, c_size_t(array.nbytes))
        return array

    def tensor_map(self, buffer: Buffer, box: Sequence[int]) -> bytes:
        """Swizzled as widely as the box. As in numpy, the innermost dimension comes last."""
        rank, room = len(box), ctypes.create_string_buffer(128 + 64)
        aligned = ctypes.addressof(room) + -ctypes.addressof(room) % 64
        sizes, strides = buffer.shape[::-1], np.empty(buffer.shape, buffer.dtype).strides[-2::-1]
        extents = (c_uint64 * rank)(*sizes), (c_uint64 * rank)(*strides), (c_uint * rank)(*box[::-1])
        options = (c_uint * rank)(*[1] * rank), 0, {32: 1, 64: 2, 128: 3}[box[-1] * buffer.dtype.itemsize], 0, 0
        kind = TENSOR_MAP_TYPES[buffer.dtype.itemsize]
        self.call("cuTensorMapEncodeTiled", c_void_p(aligned), kind, rank, buffer, *extents, *options)
        return ctypes.string_at(aligned, 128)

    def load(self, ptx: str) -> None:
        self.module = self.create("cuModuleLoadData", ptx.encode())

    def kernel(self, name: str) -> c_void_p:
        return self.create("cuModuleGetFunction", self.module, name.encode())

    def allow_shared(self, name: str, shared_bytes: int) -> None:
        self.call("cuFuncSetAttribute", self.kernel(name), MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes)

    def launch(
        self,
        name: str,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        *arguments: Buffer | int | bytes,
        shared_bytes: int = 0,
        programmatic: bool = False,
    ) -> None:
        """Integers are passed in 64 bits, of which a narrower parameter takes the low ones."""
        numbers = [item.address if isinstance(item, Buffer) else item for item in arguments]
        packed = [item if isinstance(item, bytes) else bytes(c_uint64(item)) for item in numbers]
        attribute = ctypes.pointer(LaunchAttribute(PROGRAMMATIC_STREAM_SERIALIZATION, (programmatic,)))
        config = LaunchConfig(three(grid), three(block), shared_bytes, self.stream, attribute, 1)
        self.call("cuLaunchKernelEx", byref(config), self.kernel(name), (c_char_p * len(packed))(*packed), None)

    def synchronize(self) -> None:
        self.call("cuStreamSynchronize", self.stream)
