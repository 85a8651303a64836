// The part of the CUDA driver API that ingot uses, declared here so that it builds without the toolkit and loads
// libcuda.so.1 only when it runs. tests/unit/driver_test.c holds these declarations against the real cuda.h.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "runtime/base/error.h"

typedef unsigned long long DevicePointer;
typedef struct CUctx_st *Context;
typedef struct CUmod_st *Module;
typedef struct CUfunc_st *Function;
typedef struct CUstream_st *Stream;
typedef struct CUevent_st *Event;
typedef struct CUgraph_st *CapturedGraph;
typedef struct CUgraphExec_st *ExecutableGraph;

enum {
    DRIVER_OLDEST_VERSION = 12000, // 1000 * major + 10 * minor
    DRIVER_CAPTURES_DEPENDENT_LAUNCHES = 12030,
    DRIVER_NO_DEVICE = 100,
    DRIVER_UNSUPPORTED_PTX_VERSION = 222,
    DEVICE_MULTIPROCESSORS = 16,
    DEVICE_MAJOR = 75,
    DEVICE_MINOR = 76,
    FUNCTION_MAX_DYNAMIC_SHARED_BYTES = 8,
    FUNCTION_SHARED_CARVEOUT_PERCENT = 9,
    HOST_MEMORY_MAPPED = 2,
    EVENT_UNTIMED = 2,
    STREAM_NON_BLOCKING = 1,
    CAPTURE_THREAD_LOCAL = 1,
    LAUNCH_PROGRAMMATIC_SERIALIZATION = 6,
    TENSOR_OF_16_BITS = 1,
    TENSOR_SWIZZLE_128 = 3,
    TENSOR_FETCH_256 = 3,
};

typedef struct TensorMap {
    _Alignas(128) char opaque[128];
} TensorMap;

typedef struct LaunchAttribute {
    int id;
    _Alignas(8) int value;
    char rest_of_value[60];
} LaunchAttribute;

typedef struct LaunchConfig {
    unsigned grid[3], block[3], shared_bytes;
    Stream stream;
    LaunchAttribute *attributes;
    unsigned attribute_count;
} LaunchConfig;

// Each function's name without "cu", the version that its symbol carries, and its parameters. All return 0 on success.
#define DRIVER_FUNCTIONS(X)                                                                                            \
    X(Init, , unsigned)                                                                                                \
    X(DriverGetVersion, , int *)                                                                                       \
    X(GetErrorName, , unsigned, const char **)                                                                         \
    X(DeviceGetCount, , int *)                                                                                         \
    X(DeviceGet, , int *, int)                                                                                         \
    X(DeviceGetName, , char *, int, int)                                                                               \
    X(DeviceGetAttribute, , int *, unsigned, int)                                                                      \
    X(DevicePrimaryCtxRetain, , Context *, int)                                                                        \
    X(DevicePrimaryCtxRelease, _v2, int)                                                                               \
    X(CtxSetCurrent, , Context)                                                                                        \
    X(ModuleLoadData, , Module *, const void *)                                                                        \
    X(ModuleUnload, , Module)                                                                                          \
    X(ModuleGetFunction, , Function *, Module, const char *)                                                           \
    X(FuncSetAttribute, , Function, unsigned, int)                                                                     \
    X(OccupancyMaxActiveBlocksPerMultiprocessor, , int *, Function, int, size_t)                                       \
    X(MemGetInfo, _v2, size_t *, size_t *)                                                                             \
    X(MemAlloc, _v2, DevicePointer *, size_t)                                                                          \
    X(MemFree, _v2, DevicePointer)                                                                                     \
    X(MemAllocHost, _v2, void **, size_t)                                                                              \
    X(MemHostAlloc, , void **, size_t, unsigned)                                                                       \
    X(MemHostGetDevicePointer, _v2, DevicePointer *, void *, unsigned)                                                 \
    X(MemFreeHost, , void *)                                                                                           \
    X(MemsetD8Async, , DevicePointer, unsigned char, size_t, Stream)                                                   \
    X(MemcpyHtoDAsync, _v2, DevicePointer, const void *, size_t, Stream)                                               \
    X(MemcpyDtoHAsync, _v2, void *, DevicePointer, size_t, Stream)                                                     \
    X(MemcpyDtoDAsync, _v2, DevicePointer, DevicePointer, size_t, Stream)                                              \
    X(StreamCreate, , Stream *, unsigned)                                                                              \
    X(StreamDestroy, _v2, Stream)                                                                                      \
    X(StreamSynchronize, , Stream)                                                                                     \
    X(StreamBeginCapture, _v2, Stream, unsigned)                                                                       \
    X(StreamEndCapture, , Stream, CapturedGraph *)                                                                     \
    X(EventCreate, , Event *, unsigned)                                                                                \
    X(EventDestroy, _v2, Event)                                                                                        \
    X(EventRecord, , Event, Stream)                                                                                    \
    X(EventSynchronize, , Event)                                                                                       \
    X(EventElapsedTime, , float *, Event, Event) /* older drivers lack its _v2 */                                      \
    X(GraphInstantiateWithFlags, , ExecutableGraph *, CapturedGraph, unsigned long long)                               \
    X(GraphLaunch, , ExecutableGraph, Stream)                                                                          \
    X(GraphExecDestroy, , ExecutableGraph)                                                                             \
    X(GraphDestroy, , CapturedGraph)                                                                                   \
    X(TensorMapEncodeTiled, , TensorMap *, unsigned, uint32_t, void *, const uint64_t *, const uint64_t *,             \
      const uint32_t *, const uint32_t *, unsigned, unsigned, unsigned, unsigned)                                      \
    X(LaunchKernelEx, , const LaunchConfig *, Function, void **, void **)

typedef struct Driver {
#define DECLARE(name, version, ...) unsigned (*(name))(__VA_ARGS__);
    DRIVER_FUNCTIONS(DECLARE)
#undef DECLARE
    int version;
} Driver;

// Loads and initializes the driver. It stays loaded.
bool driver_load(Driver *driver, Error *error);

bool driver_check(const Driver *driver, unsigned status, const char *function, Error *error);

// Calls a function of the driver, and is true if that succeeds.
#define CUDA(driver, error, name, ...) driver_check((driver), (driver)->name(__VA_ARGS__), "cu" #name, (error))
