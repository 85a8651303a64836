#include "runtime/exec/cuda/gpu.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/numbers.h"
#include "runtime/exec/cuda/collectives.h"
#include "runtime/exec/cuda/upload.h"

bool gpu_free_bytes(const Model *model, uint64_t *bytes, Error *error) {
    const Gpu *gpu = model->device;
    if (!CUDA(&gpu->driver, error, CtxSetCurrent, gpu->context) ||
        !CUDA(&gpu->driver, error, MemGetInfo, bytes, &(size_t){0}))
        return false;
    *bytes /= max_of(gpu->sharers, 1);
    return true;
}

bool gpu_check_free(const Gpu *gpu, uint64_t bytes, const char *purpose, Error *error) {
    size_t free_bytes;
    if (!CUDA(&gpu->driver, error, MemGetInfo, &free_bytes, &(size_t){0})) return false;
    return bytes <= free_bytes ||
           FAIL(error, "the GPU needs %.1f MB for %s, but has %.1f MB free", bytes / 1e6, purpose, free_bytes / 1e6);
}

bool gpu_allocate(const Gpu *gpu, DevicePointer *pointer, uint64_t bytes, Error *error) {
    return !bytes || CUDA(&gpu->driver, error, MemAlloc, pointer, bytes);
}

bool gpu_allocate_mapped(const Gpu *gpu, MappedMemory *memory, uint64_t bytes, Error *error) {
    return CUDA(&gpu->driver, error, MemHostAlloc, &memory->host, bytes, HOST_MEMORY_MAPPED) &&
           CUDA(&gpu->driver, error, MemHostGetDevicePointer, &memory->device, memory->host, 0);
}

bool gpu_launch(const Gpu *gpu, Function function, LaunchConfig config, bool dependent, const void *arguments,
                Error *error) {
    LaunchAttribute early_start = {.id = LAUNCH_PROGRAMMATIC_SERIALIZATION, .value = 1};
    config.attributes = &early_start;
    config.attribute_count = dependent && gpu->dependent_launches;
    return CUDA(&gpu->driver, error, LaunchKernelEx, &config, function, (void *[]){(void *)arguments}, NULL);
}

// Kernels

static bool can_run(const CudaTarget *target, bool cubin, int capability) {
    if (cubin && (!target->has_cubin || target->capability / 10 != capability / 10)) return false;
    return target->exact ? target->capability == capability : target->capability <= capability;
}

// The PTX's header names the compiler: "Cuda compilation tools, release 13.0, ...".
static void explain_old_driver(const Gpu *gpu, const char *ptx, Error *error) {
    const char *release = strstr(ptx, "release ");
    release = release ? release + strlen("release ") : "a later version";
    error_set(error, "the NVIDIA driver supports CUDA %d.%d, but these kernels need %.*s", gpu->driver.version / 1000,
              gpu->driver.version % 1000 / 10, (int)strcspn(release, ",\n"), release);
}

// Takes the best cubin that the driver accepts, or else the best PTX. Says in `chosen` which.
static bool load_module(Gpu *gpu, const Model *model, int capability, char *chosen, size_t size, Error *error) {
    const CudaPlan *plan = model->plan->cuda;
    error_set(error, "this GPU is sm_%d, but the kernels need sm_%d or later", capability,
              plan->targets[plan->target_count - 1].capability);
    for (int i = 0; i < 2 * plan->target_count; i++) {
        const CudaTarget *target = &plan->targets[i % plan->target_count];
        bool cubin = i < plan->target_count;
        if (!can_run(target, cubin, capability)) continue;
        snprintf(chosen, size, "%s.%s", target->name, cubin ? "cubin" : "ptx");
        char *code = image_decompress(&model->image, chosen, &(size_t){0}, error);
        if (!code) return false;
        unsigned status = gpu->driver.ModuleLoadData(&gpu->module, code);
        bool is_too_new = !cubin && status == DRIVER_UNSUPPORTED_PTX_VERSION;
        if (is_too_new) explain_old_driver(gpu, code, error);
        free(code);
        if (status) gpu->module = NULL;
        if (is_too_new) return false;
        gpu->dependent_launches = target->capability >= 90 && gpu->driver.version >= DRIVER_CAPTURES_DEPENDENT_LAUNCHES;
        gpu->has_warpgroups = target_has_warpgroups(*target);
        if (driver_check(&gpu->driver, status, "cuModuleLoadData", error)) return true;
    }
    return false;
}

// With all of a multiprocessor's cache as shared memory, a launch can be resident beside the one before it.
static bool find_kernel(const Gpu *gpu, const char *name, int shared_bytes, Function *function, Error *error) {
    const Driver *driver = &gpu->driver;
    return CUDA(driver, error, ModuleGetFunction, function, gpu->module, name) &&
           CUDA(driver, error, FuncSetAttribute, *function, FUNCTION_MAX_DYNAMIC_SHARED_BYTES, shared_bytes) &&
           CUDA(driver, error, FuncSetAttribute, *function, FUNCTION_SHARED_CARVEOUT_PERCENT, 100);
}

bool gpu_load_kernel(const Gpu *gpu, const CudaKernelPlan *plan, GpuKernel *kernel, Error *error) {
    int shared_bytes = kernel_shared_bytes(plan, gpu->has_warpgroups), resident;
    if (!find_kernel(gpu, plan->name, shared_bytes, &kernel->function, error) ||
        !CUDA(&gpu->driver, error, OccupancyMaxActiveBlocksPerMultiprocessor, &resident, kernel->function,
              kernel_threads(plan, gpu->has_warpgroups), shared_bytes))
        return false;
    kernel->plan = *plan;
    kernel->plan.blocks_per_multiprocessor = min_of(plan->blocks_per_multiprocessor, resident);
    kernel->plan.warpgroup_blocks = min_of(plan->warpgroup_blocks, resident);
    return resident || FAIL(error, "a block does not fit this GPU's multiprocessors");
}

static bool find_services(Gpu *gpu, Error *error) {
    const Driver *driver = &gpu->driver;
    return find_kernel(gpu, "load_step", 0, &gpu->load_step, error) &&
           CUDA(driver, error, ModuleGetFunction, &gpu->read_memory, gpu->module, "read_memory");
}

// Adapters

const char *gpu_keep(const Model *model, const ByteView *block, Error *error) {
    size_t size = block->size;
    const Gpu *gpu = model->device;
    const Driver *driver = &gpu->driver;
    DevicePointer kept = 0;
    Stream stream = NULL;
    bool ok = weight_watch_begin(model->watch, &(FileStamp){0}, error) &&
              CUDA(driver, error, CtxSetCurrent, gpu->context) && gpu_check_free(gpu, size, "it", error) &&
              gpu_allocate(gpu, &kept, size, error) &&
              CUDA(driver, error, StreamCreate, &stream, STREAM_NON_BLOCKING) &&
              CUDA(driver, error, MemcpyHtoDAsync, kept, block->bytes, size, stream) &&
              CUDA(driver, error, StreamSynchronize, stream);
    if (stream) driver->StreamDestroy(stream);
    if (!ok && kept) driver->MemFree(kept);
    return ok ? (const char *)kept : NULL;
}

void gpu_discard(const Model *model, const char *address, size_t size) {
    (void)size;
    const Gpu *gpu = model->device;
    gpu->driver.CtxSetCurrent(gpu->context);
    gpu->driver.MemFree((DevicePointer)address);
}

// The device

bool gpu_take_card(Gpu *gpu, Model *model, int ordinal, Error *error) {
    const Driver *driver = &gpu->driver;
    int count, major, minor;
    char name[128], module[sizeof(SectionEntry){0}.name];
    if (!CUDA(driver, error, DeviceGetCount, &count)) return false;
    if (ordinal >= count) return FAIL(error, "there is no GPU %d: the NVIDIA driver finds %d", ordinal, count);
    bool ok = CUDA(driver, error, DeviceGet, &gpu->device, ordinal) &&
              CUDA(driver, error, DeviceGetName, name, sizeof name, gpu->device) &&
              CUDA(driver, error, DeviceGetAttribute, &major, DEVICE_MAJOR, gpu->device) &&
              CUDA(driver, error, DeviceGetAttribute, &minor, DEVICE_MINOR, gpu->device) &&
              CUDA(driver, error, DeviceGetAttribute, &gpu->multiprocessors, DEVICE_MULTIPROCESSORS, gpu->device) &&
              CUDA(driver, error, DevicePrimaryCtxRetain, &gpu->context, gpu->device) &&
              CUDA(driver, error, CtxSetCurrent, gpu->context) &&
              (!model->plan->cuda->gemms || cublas_load(&gpu->cublas, driver->version, error)) &&
              load_module(gpu, model, 10 * major + minor, module, sizeof module, error) && find_services(gpu, error);
    if (ok) snprintf(model->device_name, sizeof model->device_name, "cuda:%d (%s, %s)", ordinal, name, module);
    return ok;
}

// A draft model takes its steps while a pipeline's are in flight. Their sends wait for this thread, and where the ranks
// share the driver, making a graph may wait for those.
static bool runs_beside_collectives(const Model *model) {
    const ParallelPlan *parallel = model->owner ? model->owner->plan->parallel : NULL;
    return parallel && parallel->degrees.pipeline > 1 && !parallel->mpi;
}

static bool prepare(Gpu *gpu, Model *model, DeviceChoice choice, Error *error) {
    gpu->lacks_graphs = runs_beside_collectives(model);
    if (model->plan->parallel) {
        gpu->collectives = model->plan->parallel->gpu_collectives;
        return gpu->collectives->load(gpu, model, choice, error);
    }
    return driver_load(&gpu->driver, error) && gpu_take_card(gpu, model, choice.ordinal, error) &&
           upload_weights(gpu, model, device_choice_threads(choice), error);
}

bool gpu_load(Model *model, DeviceChoice choice, Error *error) {
    Gpu *gpu = model->device = calloc(1, sizeof *gpu);
    if (!gpu) return FAIL(error, "out of memory");
    Error problem; // trying a cubin first may set one that does not matter
    if (prepare(gpu, model, choice, &problem)) return true;
    *error = problem;
    gpu_unload(model);
    return false;
}

void gpu_unload(Model *model) {
    Gpu *gpu = model->device;
    const Driver *driver = &gpu->driver;
    if (gpu->collectives) gpu->collectives->unload(gpu);
    if (gpu->context) {
        driver->CtxSetCurrent(gpu->context);
        if (gpu->matrices) driver->MemFree(gpu->matrices);
        if (gpu->constants) driver->MemFree(gpu->constants);
        if (gpu->module) driver->ModuleUnload(gpu->module);
        driver->DevicePrimaryCtxRelease(gpu->device);
    }
    free(gpu);
}
