// Allocating, copying and filling.
#include "tests/sim/driver/api.h"

#include <stdlib.h>

#include "tests/sim/card.h"
#include "tests/sim/counters.h"
#include "tests/sim/driver/stream.h"
#include "tests/sim/memory/heap.h"

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    ENTER(NEEDS_CONTEXT);
    *total = settings.memory_bytes;
    *free = settings.memory_bytes - heap_bytes_in_use();
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
    ENTER(NEEDS_CONTEXT);
    TRY(streams_forbid_capture(__func__));
    if (!bytesize) return decline(CUDA_ERROR_INVALID_VALUE, "%s: the size is 0", __func__);
    *dptr = heap_allocate(bytesize, false);
    counters_note_memory();
    return *dptr ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr dptr) {
    ENTER(NEEDS_CONTEXT);
    TRY(streams_forbid_capture(__func__));
    TRY(streams_finish_all());
    if (!dptr || heap_free(dptr)) return CUDA_SUCCESS;
    if (is_device_address(dptr) && device_of(dptr) != (u32)current_device)
        return fault(CUDA_ERROR_INVALID_VALUE, "%s: %s", __func__, heap_explain(dptr, 1).text);
    return fault(CUDA_ERROR_INVALID_VALUE, "%s: 0x%llx is not the start of a live allocation", __func__, dptr);
}

static void free_mapped(void *bytes) {
    heap_free(heap_address_of(bytes));
}

// Mapped memory lies in the heap, where kernels reach it. The host writes it unseen, so all of it counts as written.
static CUresult allocate_mapped(void **pointer, size_t bytes) {
    u64 address = heap_allocate(bytes, true);
    if (!address) return CUDA_ERROR_OUT_OF_MEMORY;
    heap_fill(address, &(u8){POISON_BYTE}, 1, bytes);
    *pointer = heap_find(address, bytes)->bytes;
    handle_add((Handle){PINNED_HANDLE, *pointer, bytes, .destroy = free_mapped});
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *pdptr, void *p, unsigned int Flags) {
    ENTER(NEEDS_CONTEXT);
    if (!Flags && (*pdptr = heap_address_of(p))) return CUDA_SUCCESS;
    return decline(CUDA_ERROR_INVALID_VALUE, "%s: %p is not the start of mapped memory", __func__, p);
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned int Flags) {
    ENTER(NEEDS_CONTEXT);
    TRY(streams_forbid_capture(__func__));
    if (Flags & CU_MEMHOSTALLOC_DEVICEMAP) return allocate_mapped(pp, bytesize);
    if (posix_memalign(pp, 4096, bytesize) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
    handle_add((Handle){PINNED_HANDLE, memset(*pp, POISON_BYTE, bytesize), bytesize, .destroy = free});
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **pp, size_t bytesize) {
    return cuMemHostAlloc(pp, bytesize, 0);
}

CUresult cuMemFreeHost(void *p) {
    ENTER(NEEDS_CONTEXT);
    TRY(streams_forbid_capture(__func__));
    TRY(streams_finish_all());
    return p ? handle_destroy(PINNED_HANDLE, p, __func__) : CUDA_SUCCESS;
}

typedef enum Mode { SYNCHRONOUS, ASYNCHRONOUS } Mode;

// The host waits for a copy to or from its own memory, unless the call is asynchronous and the memory is pinned. It
// waits for nothing else.
static CUresult submit(Command command, CUstream stream, Mode mode, const char *call) {
    ENTER_AS(NEEDS_CONTEXT, call);
    if (!command.bytes) return CUDA_SUCCESS;
    bool on_host = command.kind == UPLOAD || command.kind == DOWNLOAD;
    command.call = call;
    command.pinned = on_host && pinned_allocation(command.kind == UPLOAD ? command.source : command.target);
    TRY(stream_submit(stream, &command));
    if (on_host) counters_add_host_copy(), counters_add_transfer(command.kind == DOWNLOAD, command.bytes);
    return on_host && (mode == SYNCHRONOUS || !command.pinned) ? stream_finish(stream, call) : CUDA_SUCCESS;
}

static Command copy(CommandKind kind, u64 target, u64 source, size_t bytes) {
    return (Command){kind, .target = target, .source = source, .bytes = bytes};
}

static Command fill(u64 target, u32 element, u32 element_bytes, size_t count) {
    return (Command){FILL, .target = target, .bytes = count * element_bytes, .element = element, element_bytes};
}

CUresult cuMemcpyHtoD(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount) {
    return submit(copy(UPLOAD, dstDevice, (u64)srcHost, ByteCount), NULL, SYNCHRONOUS, __func__);
}

CUresult cuMemcpyDtoH(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount) {
    return submit(copy(DOWNLOAD, (u64)dstHost, srcDevice, ByteCount), NULL, SYNCHRONOUS, __func__);
}

CUresult cuMemcpyDtoD(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount) {
    return submit(copy(DEVICE_COPY, dstDevice, srcDevice, ByteCount), NULL, SYNCHRONOUS, __func__);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount, CUstream hStream) {
    return submit(copy(UPLOAD, dstDevice, (u64)srcHost, ByteCount), hStream, ASYNCHRONOUS, __func__);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream) {
    return submit(copy(DOWNLOAD, (u64)dstHost, srcDevice, ByteCount), hStream, ASYNCHRONOUS, __func__);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream) {
    return submit(copy(DEVICE_COPY, dstDevice, srcDevice, ByteCount), hStream, ASYNCHRONOUS, __func__);
}

CUresult cuMemsetD8(CUdeviceptr dstDevice, unsigned char uc, size_t N) {
    return submit(fill(dstDevice, uc, sizeof uc, N), NULL, SYNCHRONOUS, __func__);
}

CUresult cuMemsetD32(CUdeviceptr dstDevice, unsigned int ui, size_t N) {
    return submit(fill(dstDevice, ui, sizeof ui, N), NULL, SYNCHRONOUS, __func__);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream) {
    return submit(fill(dstDevice, uc, sizeof uc, N), hStream, ASYNCHRONOUS, __func__);
}

CUresult cuMemsetD32Async(CUdeviceptr dstDevice, unsigned int ui, size_t N, CUstream hStream) {
    return submit(fill(dstDevice, ui, sizeof ui, N), hStream, ASYNCHRONOUS, __func__);
}
