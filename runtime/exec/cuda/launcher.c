// Kernels read the step from device memory, and their grids only have to be large enough. So counts are rounded up to
// buckets, and all steps in the same buckets share a graph. The first such step launches its kernels one by one, and
// the graph is captured while they run. That also lets cuBLAS and the driver load what they need, which a capture
// does not allow.
#include "runtime/exec/cuda/launcher.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_GRAPHS = 128, MAX_PROGRAMS = 3 };

// Upper bounds on what a stage has to do.
typedef struct Extent {
    int rows, spans;
    unsigned kinds; // a bit for each SpanKind that has any spans
} Extent;

// Stages that are launched together. One that is left out has no rows.
typedef struct Stages {
    Extent extents[STAGE_COUNT];
} Stages;

typedef struct CachedGraph {
    Stages stages;
    ExecutableGraph graph; // NULL if the entry is free
    uint64_t last_used;
} CachedGraph;

struct Launcher {
    const Model *model;
    const Gpu *gpu;
    Stream stream;
    CublasHandle cublas;
    int most_rows;
    uintptr_t *addresses[MAX_PROGRAMS];
    Stopwatch *stopwatch; // that of the step being launched
    uint64_t uses;
    CachedGraph graphs[MAX_GRAPHS];
    GpuKernel kernels[]; // zero for one that no step of the session can need
};

static bool load_stage(Launcher *launcher, const ProgramPlan *program, Stage stage, Error *error) {
    const CudaKernelPlan *plans = launcher->model->plan->cuda->kernels;
    for (int i = program->stage_starts[stage]; i < program->stage_starts[stage + 1]; i++) {
        int index = program->launches[i].index;
        if (program->launches[i].kind != LAUNCH_KERNEL || launcher->kernels[index].function) continue;
        if (!gpu_load_kernel(launcher->gpu, &plans[index], &launcher->kernels[index], error))
            return error_prefix(error, "kernel %s", plans[index].name), false;
    }
    return true;
}

// The driver loads a kernel when it is first asked for, so programs for more rows than the session has cost nothing.
static bool load_kernels(Launcher *launcher, SessionLimits limits, Error *error) {
    const DevicePlan *plan = launcher->model->device_plan;
    int rows[] = {[STAGE_BODY] = limits.step_tokens, [STAGE_HEAD] = min_of(limits.outputs, limits.step_tokens)};
    for (Stage stage = 0; stage < STAGE_COUNT; stage++)
        for (int i = 0; i <= program_for(plan, rows[stage]); i++)
            if (!load_stage(launcher, &plan->programs[i], stage, error)) return false;
    return true;
}

Launcher *launcher_open(const Model *model, const SessionSizes *sizes, const uintptr_t bases[REGION_COUNT],
                        Stream stream, CublasHandle cublas, Error *error) {
    Launcher *launcher = calloc(1, sizeof *launcher + model->device_plan->kernel_count * sizeof(GpuKernel));
    if (!launcher) return error_set(error, "out of memory"), NULL;
    *launcher = (Launcher){model, model->device, stream, cublas, .most_rows = sizes->limits.step_tokens};
    for (int i = 0; i < model->device_plan->program_count; i++) {
        launcher->addresses[i] = program_resolve(&model->device_plan->programs[i], bases, sizes->scratch_rows);
        if (!launcher->addresses[i]) return launcher_close(launcher), error_set(error, "out of memory"), NULL;
    }
    return load_kernels(launcher, sizes->limits, error) ? launcher : (launcher_close(launcher), NULL);
}

void launcher_close(Launcher *launcher) {
    if (!launcher) return;
    for (int i = 0; i < MAX_GRAPHS; i++)
        if (launcher->graphs[i].graph) launcher->gpu->driver.GraphExecDestroy(launcher->graphs[i].graph);
    for (int i = 0; i < MAX_PROGRAMS; i++) free(launcher->addresses[i]);
    free(launcher);
}

// Buckets

// Powers of two up to 16, then whole tiles of 16 and of 64 rows, and from 1,024 on eight sizes for each doubling.
static int bucket_of(int count) {
    int power = 1;
    while (power < count) power *= 2;
    return power <= 16 ? power : round_up(count, power <= 64 ? 16 : max_of(64, power / 16));
}

static const ProgramPlan *program_taking(const Launcher *launcher, int rows) {
    const DevicePlan *plan = launcher->model->device_plan;
    return &plan->programs[program_for(plan, rows)];
}

// It stays within the program that the true count takes.
static Extent extent_of(const Launcher *launcher, const Step *step, Stage stage) {
    int rows = stage == STAGE_HEAD ? step->output_count : step->row_count, spans = 0;
    if (!rows) return (Extent){0};
    unsigned kinds = 1 << ALL_SPANS;
    for (int i = 0; i < step->span_count; i++) {
        int own = span_in(stage == STAGE_HEAD, step->spans[i]).rows;
        spans += own > 0;
        kinds |= kind_takes(SHORT_SPANS, own) << SHORT_SPANS | kind_takes(LONG_SPANS, own) << LONG_SPANS;
    }
    rows = min_of(bucket_of(rows), min_of(program_taking(launcher, rows)->max_rows, launcher->most_rows));
    return (Extent){rows, min_of(bucket_of(spans), rows), kinds};
}

// Launching

static const uintptr_t *arguments_of(const Launcher *launcher, const ProgramPlan *program, const Launch *launch) {
    return launcher->addresses[program - launcher->model->device_plan->programs] + launch->first_argument;
}

static bool call_gemm(const Launcher *launcher, const Launch *launch, const uintptr_t *arguments, int rows,
                      Error *error) {
    const CudaPlan *plan = launcher->model->plan->cuda;
    return cublas_multiply(&launcher->gpu->cublas, launcher->cublas, plan->gemms[launch->index], plan->operand_dtype,
                           rows, arguments, error) ||
           (error_prefix(error, "kernel %s", plan->kernels[launch[1].index].name), false);
}

static bool call_kernel(const Launcher *launcher, int index, const uintptr_t *arguments, Extent extent, bool dependent,
                        Error *error) {
    const Gpu *gpu = launcher->gpu;
    const CudaKernelPlan *kernel = &launcher->kernels[index].plan;
    Grid grid = kernel_grid(kernel, gpu->has_warpgroups, extent.rows, extent.spans, gpu->multiprocessors);
    LaunchConfig config = {{grid.x, grid.y, grid.z},
                           {kernel_threads(kernel, gpu->has_warpgroups), 1, 1},
                           kernel_shared_bytes(kernel, gpu->has_warpgroups),
                           .stream = launcher->stream};
    return (gpu_launch(gpu, launcher->kernels[index].function, config, dependent && !launcher->stopwatch, arguments,
                       error) &&
            (!launcher->stopwatch || stopwatch_lap(launcher->stopwatch, index, error))) ||
           (error_prefix(error, "kernel %s", kernel->name), false);
}

// A kernel may overlap with the one before it, but not with a library's.
static bool launch_stages(const Launcher *launcher, const Stages *stages, Error *error) {
    const CudaKernelPlan *kernels = launcher->model->plan->cuda->kernels;
    bool ok = true, follows_kernel = false;
    for (int stage = 0; stage < STAGE_COUNT; stage++) {
        Extent extent = stages->extents[stage];
        const ProgramPlan *program = program_taking(launcher, extent.rows);
        for (int i = program->stage_starts[stage]; ok && extent.rows && i < program->stage_starts[stage + 1]; i++) {
            const Launch *launch = &program->launches[i];
            const uintptr_t *arguments = arguments_of(launcher, program, launch);
            bool is_kernel = launch->kind == LAUNCH_KERNEL;
            if (is_kernel && !(extent.kinds >> kernels[launch->index].spans & 1)) continue;
            ok = is_kernel ? call_kernel(launcher, launch->index, arguments, extent, follows_kernel, error)
                           : call_gemm(launcher, launch, arguments, extent.rows, error);
            follows_kernel = is_kernel;
        }
    }
    return ok;
}

// Graphs

// The entry for these stages. If there is none, that which has gone unused the longest becomes it, without a graph.
// The driver frees a graph that is still running only once it has ended.
static CachedGraph *find_graph(Launcher *launcher, const Stages *stages) {
    CachedGraph *entry = launcher->graphs, *oldest = entry, *end = entry + MAX_GRAPHS;
    for (; entry < end && memcmp(&entry->stages, stages, sizeof *stages) != 0; entry++)
        if (entry->last_used < oldest->last_used) oldest = entry;
    if (entry == end) {
        if (oldest->graph) launcher->gpu->driver.GraphExecDestroy(oldest->graph);
        *(entry = oldest) = (CachedGraph){.stages = *stages};
    }
    entry->last_used = ++launcher->uses;
    return entry;
}

static bool capture(const Launcher *launcher, CachedGraph *entry, Error *error) {
    const Driver *driver = &launcher->gpu->driver;
    if (!CUDA(driver, error, StreamBeginCapture, launcher->stream, CAPTURE_THREAD_LOCAL)) return false;
    bool launched = launch_stages(launcher, &entry->stages, error);
    CapturedGraph graph = NULL;
    unsigned ended = driver->StreamEndCapture(launcher->stream, &graph);
    bool ok = launched && driver_check(driver, ended, "cuStreamEndCapture", error) &&
              CUDA(driver, error, GraphInstantiateWithFlags, &entry->graph, graph, 0);
    if (graph) driver->GraphDestroy(graph);
    return ok;
}

// A decoding step is one graph. In others the head has its own, or every pair of extents would need one.
bool launcher_run(Launcher *launcher, const Step *step, Stopwatch *stopwatch, Error *error) {
    Extent body = extent_of(launcher, step, STAGE_BODY), head = extent_of(launcher, step, STAGE_HEAD);
    Stages whole = {{body, head}}, apart[] = {{.extents[STAGE_BODY] = body}, {.extents[STAGE_HEAD] = head}};
    if ((launcher->stopwatch = stopwatch)) return launch_stages(launcher, &whole, error);

    int count = head.rows && head.rows != body.rows ? 2 : 1;
    CachedGraph *entries[2];
    for (int i = 0; i < count; i++) {
        const CachedGraph *entry = entries[i] = find_graph(launcher, count == 1 ? &whole : &apart[i]);
        if (!(entry->graph ? CUDA(&launcher->gpu->driver, error, GraphLaunch, entry->graph, launcher->stream)
                           : launch_stages(launcher, &entry->stages, error)))
            return false;
    }
    for (int i = 0; i < count; i++)
        if (!entries[i]->graph && !capture(launcher, entries[i], error)) return false;
    return true;
}
