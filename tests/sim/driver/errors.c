#include "tests/sim/driver/api.h"

typedef struct Status {
    CUresult code;
    const char *name, *text;
} Status;

#define STATUS(code, text)                                                                                             \
    { code, #code, text }

// Those that the simulator can return.
static const Status statuses[] = {
    STATUS(CUDA_SUCCESS, "no error"),
    STATUS(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
    STATUS(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
    STATUS(CUDA_ERROR_NOT_INITIALIZED, "the driver is not initialized"),
    STATUS(CUDA_ERROR_NO_DEVICE, "no device"),
    STATUS(CUDA_ERROR_INVALID_DEVICE, "no such device"),
    STATUS(CUDA_ERROR_INVALID_CONTEXT, "invalid context"),
    STATUS(CUDA_ERROR_NO_BINARY_FOR_GPU, "the image has no code for this device"),
    STATUS(CUDA_ERROR_INVALID_PTX, "invalid PTX"),
    STATUS(CUDA_ERROR_UNSUPPORTED_PTX_VERSION, "the PTX is newer than the driver"),
    STATUS(CUDA_ERROR_OPERATING_SYSTEM, "a system call failed"),
    STATUS(CUDA_ERROR_INVALID_HANDLE, "invalid handle"),
    STATUS(CUDA_ERROR_ILLEGAL_STATE, "not possible in this state"),
    STATUS(CUDA_ERROR_NOT_FOUND, "no such name"),
    STATUS(CUDA_ERROR_NOT_READY, "not finished yet"),
    STATUS(CUDA_ERROR_ILLEGAL_ADDRESS, "illegal memory access"),
    STATUS(CUDA_ERROR_LAUNCH_TIMEOUT, "the kernel did not end"),
    STATUS(CUDA_ERROR_ILLEGAL_INSTRUCTION, "illegal instruction"),
    STATUS(CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned address"),
    STATUS(CUDA_ERROR_INVALID_ADDRESS_SPACE, "wrong address space"),
    STATUS(CUDA_ERROR_INVALID_PC, "invalid branch target"),
    STATUS(CUDA_ERROR_LAUNCH_FAILED, "the kernel faulted"),
    STATUS(CUDA_ERROR_NOT_SUPPORTED, "not simulated"),
    STATUS(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "not allowed while a stream is capturing"),
};

static const Status *find(CUresult code) {
    static const Status unknown = {CUDA_ERROR_UNKNOWN, NULL, NULL};
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        if (statuses[i].code == code) return &statuses[i];
    return &unknown;
}

CUresult cuGetErrorName(CUresult error, const char **pStr) {
    *pStr = find(error)->name;
    return *pStr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **pStr) {
    *pStr = find(error)->text;
    return *pStr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
