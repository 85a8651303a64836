// Initialization, the device, and its primary context: the only context there is.
#include "tests/sim/driver/api.h"

#include <pthread.h>
#include <stdio.h>

#include "tests/sim/card.h"
#include "tests/sim/driver/stream.h"
#include "tests/sim/memory/heap.h"

struct CUctx_st {
    int retained;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool initialized;
static struct CUctx_st primary;
static _Thread_local int times_current; // the depth of this thread's context stack

CUresult api_enter(Needs needs, const char *call) {
    pthread_mutex_lock(&lock);
    if (!initialized) return decline(CUDA_ERROR_NOT_INITIALIZED, "%s: cuInit has not succeeded", call);
    if (needs == NEEDS_INIT) return CUDA_SUCCESS;
    if (!times_current || !primary.retained)
        return decline(CUDA_ERROR_INVALID_CONTEXT, "%s: no context is current on this thread", call);
    return fault_status();
}

void api_leave(const CUresult *entered) {
    (void)entered;
    pthread_mutex_unlock(&lock);
}

CUresult cuInit(unsigned int Flags) {
    if (Flags) return CUDA_ERROR_INVALID_VALUE;
    pthread_mutex_lock(&lock);
    bool ready = initialized = initialized || settings_read();
    pthread_mutex_unlock(&lock);
    return ready ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *driverVersion) {
    *driverVersion = settings_driver_version();
    return CUDA_SUCCESS;
}

// NVRTC asks any driver that it finds for a private table, and crashes if the function is missing.
CUresult cuGetExportTable(const void **ppExportTable, const CUuuid *pExportTableId) {
    (void)pExportTableId;
    *ppExportTable = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}

static CUresult check_device(CUdevice device) {
    return device ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER(NEEDS_INIT);
    *count = 1;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER(NEEDS_INIT);
    *device = 0;
    return check_device(ordinal);
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
    ENTER(NEEDS_INIT);
    snprintf(name, max_of(0, len), "Simulated %s", settings.card->name);
    return check_device(dev);
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice dev) {
    ENTER(NEEDS_INIT);
    *bytes = settings.memory_bytes;
    return check_device(dev);
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
    ENTER(NEEDS_INIT);
    const Card *card = settings.card;
    const struct {
        CUdevice_attribute attribute;
        int value;
    } answers[] = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, card->arch / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, card->arch % 10},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, settings.multiprocessors},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR, card->multiprocessor_threads},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, DEFAULT_SHARED_BYTES},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, card->block_shared_kib << 10},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
         (card->block_shared_kib << 10) + RESERVED_SHARED_BYTES},
        {CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK, RESERVED_SHARED_BYTES},
        {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, MAX_BLOCK_THREADS},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, MAX_BLOCK_THREADS},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, MAX_BLOCK_THREADS},
        {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, MAX_BLOCK_Z},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, MAX_GRID_X},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, MAX_GRID_YZ},
        {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, MAX_GRID_YZ},
        {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK, 1 << 16},
        {CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR, 1 << 16},
        {CU_DEVICE_ATTRIBUTE_WARP_SIZE, LANES},
        {CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING, 1},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, CU_COMPUTEMODE_DEFAULT},
    };
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        if (answers[i].attribute != attrib) continue;
        *pi = answers[i].value;
        return check_device(dev);
    }
    return decline(CUDA_ERROR_NOT_SUPPORTED, "%s: attribute %d is not simulated", __func__, attrib);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
    ENTER(NEEDS_INIT);
    TRY(check_device(dev));
    primary.retained++;
    *pctx = &primary;
    return CUDA_SUCCESS;
}

// The last release destroys everything in the context, and with it the record of a fault.
CUresult cuDevicePrimaryCtxRelease(CUdevice dev) {
    ENTER(NEEDS_INIT);
    TRY(check_device(dev));
    if (!primary.retained) return decline(CUDA_ERROR_INVALID_CONTEXT, "%s: the context is not retained", __func__);
    if (--primary.retained) return CUDA_SUCCESS;
    streams_finish_all();
    handles_destroy_all();
    heap_free_all();
    fault_clear();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx) {
    ENTER(NEEDS_INIT);
    if (ctx && ctx != &primary) return CUDA_ERROR_INVALID_CONTEXT;
    times_current = ctx ? max_of(1, times_current) : max_of(0, times_current - 1);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx) {
    ENTER(NEEDS_INIT);
    *pctx = times_current ? &primary : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
    ENTER(NEEDS_INIT);
    if (ctx != &primary) return CUDA_ERROR_INVALID_CONTEXT;
    times_current++;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx) {
    ENTER(NEEDS_INIT);
    if (!times_current) return CUDA_ERROR_INVALID_CONTEXT;
    times_current--;
    if (pctx) *pctx = &primary;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    ENTER(NEEDS_CONTEXT);
    TRY(streams_forbid_capture(__func__));
    return streams_finish_all();
}
