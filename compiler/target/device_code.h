// The kernels and launches of one kind of device.
#pragma once

#include "compiler/target/kernel_spec.h"

typedef struct EmittedKernel {
    const char *name;
    const char *text; // with `$` for the name
    const char *summary;
    const char *header; // its template's file
    CudaKernelPlan launch;
    bool uses_tensor_cores;
} EmittedKernel;

typedef struct EmittedLaunch {
    KernelList kernels;
    int emitted; // index among the source's kernels or, for a collective, in the rank's `collectives`
    LIST(Address) arguments;
    const LibraryCall *call; // before it, or NULL
    StringList shapes;       // the names under which it is tuned
} EmittedLaunch;

typedef struct EmittedProgram {
    const Program *program;
    LIST(EmittedLaunch) launches;
} EmittedProgram;

// The kernels of all ranks.
typedef struct KernelSource {
    Text text;
    LIST(EmittedKernel) kernels;
    StringList headers; // the templates that they use
} KernelSource;

// What one rank runs.
typedef struct DeviceCode {
    KernelSource *source;
    LIST(EmittedProgram) programs;
    LIST(CollectivePlan) collectives;
    int counters;
    TensorMaps maps;
    BufferSize scratch; // the most of any program
} DeviceCode;

// The budget of a session that asks for none.
int device_code_usual_rows(const DeviceCode *code);

// What a back end does for device_code_schedule.
typedef struct CodeGenerator {
    // Specializes the template of the writer's kernel. It is called before buffers are placed, and again after.
    KernelSpec (*lower)(KernelWriter *writer);

    // Whether kernels of one template can run in one launch.
    bool (*can_share)(const KernelSpec *const *specs, int count);

    // Appends the launch's source to the writer's text. Returns a spec that stands for the whole launch.
    KernelSpec (*write_launch)(KernelWriter *writer, KernelList kernels);
} CodeGenerator;

// Gives each rank, in `codes`, a program of which the target, entry point and options are given. Adds the kernels that
// are new.
void device_code_schedule(DeviceCode *codes, const WeightStore *store, Program given, const CodeGenerator *generator);

// One for each rank, with no programs.
DeviceCode *device_code_new(const WeightStore *store);

// Appends to the text the templates' includes, then `definitions`, and then the kernels.
void kernel_source_write(KernelSource *source, const char *folder, const char *definitions);

// What a launch computes, in the spec's terms and safe to put in a comment: "q_proj, k_proj: normalize rope ...".
const char *launch_summary(Arena *arena, KernelList kernels);

static inline const Node *launch_anchor(const EmittedLaunch *launch) {
    return launch->kernels.items[0]->anchor;
}

static inline bool launch_is_collective(const EmittedLaunch *launch) {
    return launch->kernels.items[0]->kind == KERNEL_COLLECTIVE;
}

static inline Format cache_format(const Packing *packing, CodeOptions options) {
    return options.fp8_cache ? E4M3 : (Format)packing->half_dtype;
}

// The back ends (cpu.c, cuda.c). They return one for each rank.
DeviceCode *cpu_code(const WeightStore *store, CodeOptions options);
DeviceCode *cuda_code(const WeightStore *store, CodeOptions options);
