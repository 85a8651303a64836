// Kernels read the step from device memory, and their grids only have to be large enough. So counts are rounded up to
// buckets, and all steps in the same buckets share a graph. The first such step launches its kernels one by one, and
// the graph is captured while they run. That also lets cuBLAS and the driver load what they need, which a capture
// does not allow.
//
// Ranks see the same steps, so they capture, launch and drop the same graphs, even ones that hold nothing of a rank's.
// NCCL requires that of all who take part in a captured collective ("Using NCCL with CUDA Graphs").
#include "runtime/exec/cuda/launcher.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/exec/cuda/collectives.h"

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
    int most_rows, most_outputs;
    DevicePointer step;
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
    *launcher = (Launcher){model,
                           model->device,
                           stream,
                           cublas,
                           sizes->limits.step_tokens,
                           sizes->limits.outputs,
                           .step = bases[REGION_STEP]};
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

static CollectiveKind collective_kind(const Launcher *launcher, const Launch *launch) {
    return launcher->model->device_plan->collectives[launch->index].kind;
}

// How many launches go together. A send and a receive never do, since both may use one buffer.
static int collectives_at(const Launcher *launcher, const Launch *first, const Launch *end) {
    CollectiveKind kind = collective_kind(launcher, first);
    const Launch *next = first + 1;
    while (kind != COLLECTIVE_ALL_REDUCE && next < end && next < first + MAX_RANKS && next->kind == LAUNCH_COLLECTIVE &&
           collective_kind(launcher, next) == kind)
        next++;
    return (int)(next - first);
}

static bool call_collectives(const Launcher *launcher, CollectiveLaunches run, Stage stage, Error *error) {
    if (stage == STAGE_HEAD) run.rows = min_of(run.rows, launcher->most_outputs);
    run.stage_rows = launcher->step + (stage == STAGE_HEAD ? offsetof(Step, output_count) : offsetof(Step, row_count));
    int entry = collective_time_index(launcher->model->device_plan, collective_kind(launcher, run.launches));
    return launcher->gpu->collectives->launch(launcher->gpu, &run, error) &&
           (!launcher->stopwatch || stopwatch_lap(launcher->stopwatch, entry, error));
}

// A kernel may overlap with the one before it, but not with a library's. A small all-reduce ends in `sum_ranks`.
static bool launch_stages(const Launcher *launcher, const Stages *stages, bool is_first_use, Error *error) {
    const CudaKernelPlan *kernels = launcher->model->plan->cuda->kernels;
    bool ok = true, follows_kernel = false;
    for (int stage = 0; stage < STAGE_COUNT; stage++) {
        Extent extent = stages->extents[stage];
        const ProgramPlan *program = program_taking(launcher, extent.rows);
        const uintptr_t *addresses = launcher->addresses[program - launcher->model->device_plan->programs];
        const Launch *launch = program->launches + program->stage_starts[stage],
                     *end = program->launches + program->stage_starts[stage + 1];
        for (; ok && extent.rows && launch < end; launch++) {
            const uintptr_t *arguments = addresses + launch->first_argument;
            if (launch->kind == LAUNCH_KERNEL) {
                if (!(extent.kinds >> kernels[launch->index].spans & 1)) continue;
                ok = call_kernel(launcher, launch->index, arguments, extent, follows_kernel, error);
                follows_kernel = true;
            } else if (launch->kind == LAUNCH_GEMM) {
                ok = call_gemm(launcher, launch, arguments, extent.rows, error);
                follows_kernel = false;
            } else {
                CollectiveLaunches run = {launch, collectives_at(launcher, launch, end), addresses, extent.rows,
                                          .is_first_use = is_first_use};
                ok = call_collectives(launcher, run, stage, error);
                follows_kernel =
                    extent.rows <= BATCH_ROWS && collective_kind(launcher, launch) == COLLECTIVE_ALL_REDUCE;
                launch += run.count - 1;
            }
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
    bool launched = launch_stages(launcher, &entry->stages, false, error);
    CapturedGraph graph = NULL;
    unsigned ended = driver->StreamEndCapture(launcher->stream, &graph);
    bool ok = launched && driver_check(driver, ended, "cuStreamEndCapture", error) &&
              CUDA(driver, error, GraphInstantiateWithFlags, &entry->graph, graph, 0);
    if (graph) driver->GraphDestroy(graph);
    return ok;
}

// Making a graph allocates, which can deadlock with a collective that another thread of the process has in flight.
static bool meet(const Gpu *gpu, Error *error) {
    return !gpu->collectives || gpu->collectives->meet(gpu, error);
}

// A decoding step is one graph. In others the head has its own, or every pair of extents would need one.
bool launcher_run(Launcher *launcher, const Step *step, Stopwatch *stopwatch, Error *error) {
    Extent body = extent_of(launcher, step, STAGE_BODY), head = extent_of(launcher, step, STAGE_HEAD);
    Stages whole = {{body, head}}, apart[] = {{.extents[STAGE_BODY] = body}, {.extents[STAGE_HEAD] = head}};
    launcher->stopwatch = stopwatch;
    if (stopwatch || launcher->gpu->lacks_graphs) return launch_stages(launcher, &whole, false, error);

    int count = head.rows && head.rows != body.rows ? 2 : 1;
    CachedGraph *entries[2];
    for (int i = 0; i < count; i++) {
        const CachedGraph *entry = entries[i] = find_graph(launcher, count == 1 ? &whole : &apart[i]);
        if (!(entry->graph ? CUDA(&launcher->gpu->driver, error, GraphLaunch, entry->graph, launcher->stream)
                           : launch_stages(launcher, &entry->stages, true, error)))
            return false;
    }
    for (int i = 0; i < count; i++)
        if (!entries[i]->graph &&
            !(meet(launcher->gpu, error) && capture(launcher, entries[i], error) && meet(launcher->gpu, error)))
            return false;
    return true;
}
