// A GPU with a model's kernels and weights on it. backend.c has the sessions that run them.
#pragma once

#include "runtime/exec/backend.h"
#include "runtime/exec/cuda/cublas.h"
#include "runtime/exec/cuda/driver.h"

typedef struct Gpu {
    Driver driver;
    Cublas cublas; // if the plan uses it
    int device, multiprocessors;
    Context context;
    Module module;
    bool dependent_launches; // the module's kernels wait for their predecessors themselves
    bool has_warpgroups;     // the module is for sm_90a
    Function load_step, read_memory;
    bool lacks_graphs;
    DevicePointer constants, matrices;

    // Zero unless it is one of several ranks
    const struct GpuCollectives *collectives;
    struct GpuRank *rank; // theirs
    Stream stream;        // of all its sessions, so that all ranks run their collectives in one order
    int sharers;          // the ranks on this card
} Gpu;

bool gpu_load(Model *model, DeviceChoice choice, Error *error);
void gpu_unload(Model *model);
const char *gpu_keep(const Model *model, const ByteView *block, Error *error);
void gpu_discard(const Model *model, const char *address, size_t size);
bool gpu_free_bytes(const Model *model, uint64_t *bytes, Error *error);

// Makes the card's context current and loads the kernels, once the driver is loaded. Sets the model's `device_name`.
bool gpu_take_card(Gpu *gpu, Model *model, int ordinal, Error *error);

// Says how much is needed and how much is free, if `bytes` are not. `purpose` completes "the GPU needs ... for".
bool gpu_check_free(const Gpu *gpu, uint64_t bytes, const char *purpose, Error *error);

// Leaves `*pointer` 0 if there are no bytes.
bool gpu_allocate(const Gpu *gpu, DevicePointer *pointer, uint64_t bytes, Error *error);

// Pinned memory of the host's, which kernels read and write across the bus. MemFreeHost frees it.
typedef struct MappedMemory {
    void *host;
    DevicePointer device;
} MappedMemory;

bool gpu_allocate_mapped(const Gpu *gpu, MappedMemory *memory, uint64_t bytes, Error *error);

// A kernel on this card. A persistent one has no more blocks than are resident, or the rest would be a second wave.
typedef struct GpuKernel {
    Function function;
    CudaKernelPlan plan;
} GpuKernel;

bool gpu_load_kernel(const Gpu *gpu, const CudaKernelPlan *plan, GpuKernel *kernel, Error *error);

// `arguments` is the kernel's one parameter. A `dependent` kernel may start before the one ahead of it has ended.
bool gpu_launch(const Gpu *gpu, Function function, LaunchConfig config, bool dependent, const void *arguments,
                Error *error);
