// Modules, their kernels' attributes, and launches.
#include "tests/sim/driver/api.h"

#include <stdlib.h>

#include "tests/sim/card.h"
#include "tests/sim/decode/decode.h"
#include "tests/sim/driver/stream.h"
#include "tests/sim/module.h"

static void destroy_module(void *module) {
    module_unload(module);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER(NEEDS_CONTEXT);
    TRY(streams_forbid_capture(__func__));
    Module *loaded;
    TRY(module_load(&loaded, image));
    handle_add((Handle){MODULE_HANDLE, loaded, .destroy = destroy_module});
    *module = (CUmodule)loaded;
    return CUDA_SUCCESS;
}

// The options steer a compiler that is not here. Logs come back empty, since faults go to standard error.
CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned int numOptions, CUjit_option *options,
                            void **optionValues) {
    for (unsigned int i = 0; i < numOptions; i++)
        if (options[i] == CU_JIT_INFO_LOG_BUFFER || options[i] == CU_JIT_ERROR_LOG_BUFFER)
            *(char *)optionValues[i] = '\0';
    return cuModuleLoadData(module, image);
}

CUresult cuModuleUnload(CUmodule hmod) {
    ENTER(NEEDS_CONTEXT);
    TRY(streams_finish_all());
    return handle_destroy(MODULE_HANDLE, hmod, __func__);
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check(MODULE_HANDLE, hmod, __func__));
    *hfunc = (CUfunction)module_kernel((Module *)hmod, name);
    return *hfunc ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleGetGlobal(CUdeviceptr *dptr, size_t *bytes, CUmodule hmod, const char *name) {
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check(MODULE_HANDLE, hmod, __func__));
    const ModuleVariable *placed = module_variable((const Module *)hmod, name);
    if (!placed) return CUDA_ERROR_NOT_FOUND;
    if (dptr) *dptr = placed->address;
    if (bytes) *bytes = variable_bytes(placed->variable);
    return CUDA_SUCCESS;
}

static CUresult open_kernel(Kernel *kernel, const char *call) {
    TRY(kernel_check(kernel, call));
    return decode_kernel(kernel);
}

CUresult cuFuncGetAttribute(int *pi, CUfunction_attribute attrib, CUfunction hfunc) {
    ENTER(NEEDS_CONTEXT);
    Kernel *kernel = (Kernel *)hfunc;
    TRY(open_kernel(kernel, __func__));
    switch (attrib) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *pi = launch_thread_limit(kernel); break;
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: *pi = kernel->static_shared_bytes; break;
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: *pi = launch_dynamic_shared_limit(kernel); break;
    case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES: *pi = kernel->local_bytes; break;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION: *pi = arch_of(kernel->module->syntax.target); break;
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION: *pi = settings.card->arch; break;
    case CU_FUNC_ATTRIBUTE_NUM_REGS: *pi = 0; break; // only the assembler knows
    default: return decline(CUDA_ERROR_NOT_SUPPORTED, "%s: attribute %d is not simulated", __func__, attrib);
    }
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value) {
    ENTER(NEEDS_CONTEXT);
    Kernel *kernel = (Kernel *)hfunc;
    TRY(open_kernel(kernel, __func__));
    if (attrib == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return CUDA_SUCCESS; // a hint
    if (attrib != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        return decline(CUDA_ERROR_NOT_SUPPORTED, "%s: attribute %d is not simulated", __func__, attrib);
    int limit = (settings.card->block_shared_kib << 10) - (int)kernel->static_shared_bytes;
    if (value < 0 || value > limit)
        return decline(CUDA_ERROR_INVALID_VALUE,
                       "kernel %s, PTX line %d: %d bytes of dynamic shared memory, past the %d that sm_%d leaves it",
                       kernel->function->name, kernel->function->line, value, limit, settings.card->arch);
    kernel->max_dynamic_shared_bytes = value;
    return CUDA_SUCCESS;
}

// Registers are left out, since only the assembler knows them.
CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *numBlocks, CUfunction func, int blockSize,
                                                     size_t dynamicSMemSize) {
    ENTER(NEEDS_CONTEXT);
    Kernel *kernel = (Kernel *)func;
    TRY(open_kernel(kernel, __func__));
    if (blockSize <= 0) return decline(CUDA_ERROR_INVALID_VALUE, "%s: a block of %d threads", __func__, blockSize);
    *numBlocks = 0;
    if ((u32)blockSize > launch_thread_limit(kernel) || dynamicSMemSize > launch_dynamic_shared_limit(kernel))
        return CUDA_SUCCESS;
    const Card *card = settings.card;
    s64 by_threads = card->multiprocessor_threads / LANES / divide_up(blockSize, LANES);
    s64 by_memory = ((card->block_shared_kib << 10) + RESERVED_SHARED_BYTES) /
                    (kernel->static_shared_bytes + dynamicSMemSize + RESERVED_SHARED_BYTES);
    *numBlocks = min_of(card->multiprocessor_blocks, min_of(by_threads, by_memory));
    return CUDA_SUCCESS;
}

// Arguments come as an array of pointers, or in `extra` as one packed buffer.
static CUresult pack_parameters(const Kernel *kernel, u8 *packed, void **arguments, void **extra, const char *call) {
    if (arguments && !extra) {
        for (size_t i = 0; i < kernel->parameters.count; i++) {
            Extent extent = kernel->parameters.items[i];
            memcpy(packed + extent.begin, arguments[i], extent.end - extent.begin);
        }
        return CUDA_SUCCESS;
    }
    const void *buffer = NULL;
    size_t bytes = 0;
    for (; extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE) bytes = *(const size_t *)extra[1];
    }
    if (arguments || (buffer ? bytes : 0) != kernel->parameter_bytes)
        return fault(CUDA_ERROR_INVALID_VALUE, "%s: kernel %s takes %u bytes of parameters, given in one way", call,
                     kernel->function->name, kernel->parameter_bytes);
    if (buffer) memcpy(packed, buffer, bytes);
    return CUDA_SUCCESS;
}

static CUresult submit_launch(const CUlaunchConfig *config, Kernel *kernel, void **arguments, void **extra,
                              const char *call) {
    ENTER_AS(NEEDS_CONTEXT, call);
    TRY(kernel_check(kernel, call));
    u8 parameters[MAX_PARAMETER_BYTES];
    memset(parameters, 0, kernel->parameter_bytes);
    TRY(pack_parameters(kernel, parameters, arguments, extra, call));
    Launch launch = {
        .kernel = kernel,
        .grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
        .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
        .dynamic_shared_bytes = config->sharedMemBytes,
        .parameters = parameters,
    };
    for (unsigned int i = 0; i < config->numAttrs; i++) {
        const CUlaunchAttribute *attribute = &config->attrs[i];
        if (attribute->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            launch.programmatic = attribute->value.programmaticStreamSerializationAllowed;
        else if (attribute->id != CU_LAUNCH_ATTRIBUTE_IGNORE)
            return fault(CUDA_ERROR_NOT_SUPPORTED, "%s: attribute %d is not simulated", call, attribute->id);
    }
    return stream_submit(config->hStream, &(Command){LAUNCH, call, .launch = launch});
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **kernelParams, void **extra) {
    return submit_launch(config, (Kernel *)f, kernelParams, extra, __func__);
}

CUresult cuLaunchKernel(CUfunction f, unsigned int gridDimX, unsigned int gridDimY, unsigned int gridDimZ,
                        unsigned int blockDimX, unsigned int blockDimY, unsigned int blockDimZ,
                        unsigned int sharedMemBytes, CUstream hStream, void **kernelParams, void **extra) {
    CUlaunchConfig config = {gridDimX,  gridDimY,       gridDimZ, blockDimX, blockDimY,
                             blockDimZ, sharedMemBytes, hStream,  NULL,      0};
    return submit_launch(&config, (Kernel *)f, kernelParams, extra, __func__);
}
