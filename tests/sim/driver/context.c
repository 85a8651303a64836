// Initialization, the library's lock, the devices, and their primary contexts: the only contexts there are.
#include "tests/sim/driver/api.h"

#include <pthread.h>
#include <stdio.h>

#include "runtime/base/clock.h"
#include "tests/sim/card.h"
#include "tests/sim/driver/stream.h"
#include "tests/sim/memory/heap.h"

enum { MAX_CONTEXT_DEPTH = 16, PAUSE_NANOSECONDS = 1000000, SECOND_NANOSECONDS = 1000000000 };

struct CUctx_st {
    int retained;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t progressed = PTHREAD_COND_INITIALIZER;
static u64 progress;
static double progress_seconds;
static bool initialized;
static struct CUctx_st primaries[MAX_DEVICES];
static _Thread_local CUcontext stack[MAX_CONTEXT_DEPTH];
static _Thread_local int depth;

CUresult api_enter(Needs needs, const char *call) {
    pthread_mutex_lock(&lock);
    if (!initialized) return decline(CUDA_ERROR_NOT_INITIALIZED, "%s: cuInit has not succeeded", call);
    if (needs == NEEDS_INIT) return CUDA_SUCCESS;
    if (!depth || !stack[depth - 1]->retained)
        return decline(CUDA_ERROR_INVALID_CONTEXT, "%s: no context is current on this thread", call);
    current_device = stack[depth - 1] - primaries;
    return fault_status();
}

void api_leave(const CUresult *entered) {
    (void)entered;
    pthread_mutex_unlock(&lock);
}

void api_note_progress(void) {
    progress++;
    progress_seconds = clock_seconds();
    pthread_cond_broadcast(&progressed);
}

u64 api_progress(void) {
    return progress;
}

void api_pause(void) {
    struct timespec end;
    clock_gettime(CLOCK_MONOTONIC, &end);
    end.tv_nsec += PAUSE_NANOSECONDS;
    end = (struct timespec){end.tv_sec + end.tv_nsec / SECOND_NANOSECONDS, end.tv_nsec % SECOND_NANOSECONDS};
    int device = current_device;
    pthread_cond_clockwait(&progressed, &lock, CLOCK_MONOTONIC, &end);
    while (!initialized) pthread_cond_wait(&progressed, &lock); // the process is exiting
    current_device = device;
}

bool api_is_overdue(double start_seconds) {
    double now = clock_seconds(), limit = settings.timeout_seconds;
    return now - start_seconds > limit && now - progress_seconds > limit;
}

// A process may exit while another of its threads runs a kernel.
__attribute__((destructor)) static void unload(void) {
    bool is_alone = !pthread_mutex_trylock(&lock);
    counters_write();
    if (!is_alone) return;
    counters_release();
    launch_release_buffers();
    initialized = false;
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
    return (u64)device < settings.devices ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER(NEEDS_INIT);
    *count = settings.devices;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER(NEEDS_INIT);
    *device = ordinal;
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
    current_device = dev;
    if (!primaries[dev].retained++) streams_begin_context();
    *pctx = &primaries[dev];
    return CUDA_SUCCESS;
}

// The last release destroys everything in the context. The record of a fault goes with the last context.
CUresult cuDevicePrimaryCtxRelease(CUdevice dev) {
    ENTER(NEEDS_INIT);
    TRY(check_device(dev));
    CUcontext context = &primaries[dev];
    if (!context->retained) return decline(CUDA_ERROR_INVALID_CONTEXT, "%s: the context is not retained", __func__);
    current_device = dev;
    if (context->retained == 1) streams_finish_all();
    if (--context->retained) return CUDA_SUCCESS;
    handles_destroy_all();
    collectives_reset_device();
    heap_free_all();
    for (int i = 0; i < MAX_DEVICES; i++)
        if (primaries[i].retained) return CUDA_SUCCESS;
    fault_clear();
    return CUDA_SUCCESS;
}

static CUresult check_context(CUcontext context) {
    for (u64 i = 0; i < settings.devices; i++)
        if (context == &primaries[i]) return CUDA_SUCCESS;
    return CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxSetCurrent(CUcontext ctx) {
    ENTER(NEEDS_INIT);
    if (ctx) TRY(check_context(ctx));
    if (depth) depth--;
    if (ctx) stack[depth++] = ctx;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx) {
    ENTER(NEEDS_INIT);
    *pctx = depth ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
    ENTER(NEEDS_INIT);
    TRY(check_context(ctx));
    if (depth == MAX_CONTEXT_DEPTH)
        return decline(CUDA_ERROR_NOT_SUPPORTED, "%s: so deep a stack is not simulated", __func__);
    stack[depth++] = ctx;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx) {
    ENTER(NEEDS_INIT);
    if (!depth) return CUDA_ERROR_INVALID_CONTEXT;
    depth--;
    if (pctx) *pctx = stack[depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    ENTER(NEEDS_CONTEXT);
    TRY(streams_forbid_capture(__func__));
    return streams_finish_all();
}
