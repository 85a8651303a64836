// The CUDA back end's sessions.
//
// Kernels read the step from device memory, and their grids only have to be large enough. So a decode step, in which
// every sequence has one token and needs logits, is one graph for each power of two of sequences, captured when the
// session opens. Any other step, and any that is profiled, launches its kernels one by one.
#include <stddef.h>
#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/exec/cuda/gpu.h"
#include "runtime/exec/cuda/stopwatch.h"
#include "runtime/exec/cuda/tensor_maps.h"
#include "templates/cuda/service.h"

enum { GRAPH_SIZES = 10, MAX_PROGRAMS = 3 };
_Static_assert(1 << (GRAPH_SIZES - 1) == MAX_SEQUENCES, "a graph for every batch");

typedef struct GpuSession {
    const Model *model;
    const Gpu *gpu;
    const Driver *driver;
    Stream stream;
    DevicePointer regions[REGION_COUNT]; // the session's own
    DevicePointer tokens, cublas_workspace;
    CublasHandle cublas; // NULL unless the plan uses it
    uintptr_t *addresses[MAX_PROGRAMS];
    HostBuffers buffers; // pinned, as one allocation that starts with the step
    ExecutableGraph graphs[GRAPH_SIZES];
    Stopwatch *stopwatch; // NULL unless it is profiled
} GpuSession;

// The counts of a step, or upper bounds on them.
typedef struct Extent {
    int rows, spans, outputs;
    const Step *step; // NULL for any step in which each span has one row
} Extent;

// Launching

// `kernel` is its index in the plan, or the count of those for sampling.
static bool launch_kernel(const GpuSession *session, int kernel, LaunchConfig config, bool dependent,
                          const void *arguments, Error *error) {
    const Gpu *gpu = session->gpu;
    Function function = kernel < session->model->device_plan->kernel_count ? gpu->kernels[kernel] : gpu->sample;
    if (!session->stopwatch) return gpu_launch(gpu, function, config, dependent, arguments, error);
    return gpu_launch(gpu, function, config, false, arguments, error) &&
           stopwatch_lap(session->stopwatch, kernel, error);
}

// The arguments of launch `i` of a program.
static const uintptr_t *arguments_of(const GpuSession *session, const ProgramPlan *program, int i) {
    return session->addresses[program - session->model->device_plan->programs] + program->launches[i].first_argument;
}

static bool call_gemm(const GpuSession *session, const ProgramPlan *program, int i, int rows, Error *error) {
    const CudaPlan *plan = session->model->plan->cuda;
    return cublas_multiply(&session->gpu->cublas, session->cublas, plan->gemms[program->launches[i].index],
                           plan->operand_dtype, rows, arguments_of(session, program, i), error) ||
           (error_prefix(error, "kernel %s", plan->kernels[program->launches[i + 1].index].name), false);
}

// A kernel may overlap with the one before it, but not with a library's.
static bool call_kernel(const GpuSession *session, const ProgramPlan *program, int i, int rows, int spans,
                        Error *error) {
    const Launch *launch = &program->launches[i];
    const CudaKernelPlan *kernel = &session->model->plan->cuda->kernels[launch->index];
    Grid grid = kernel_grid(kernel, rows, spans, session->gpu->multiprocessors);
    LaunchConfig config = {{grid.x, grid.y, grid.z},
                           {kernel_threads(kernel, session->gpu->has_warpgroups), 1, 1},
                           gpu_shared_bytes(session->gpu, kernel, rows),
                           .stream = session->stream};
    bool dependent = i > 0 && launch[-1].kind == LAUNCH_KERNEL;
    return launch_kernel(session, launch->index, config, dependent, arguments_of(session, program, i), error) ||
           (error_prefix(error, "kernel %s", kernel->name), false);
}

static const ProgramPlan *program_taking(const GpuSession *session, int rows) {
    const DevicePlan *plan = session->model->device_plan;
    return &plan->programs[program_for(plan, rows)];
}

static bool has_spans(const Step *step, Stage stage, SpanKind kind) {
    if (!step) return kind_takes(kind, 1);
    for (int i = 0; i < step->span_count; i++)
        if (kind_takes(kind, span_in(stage == STAGE_HEAD, step->spans[i]).rows)) return true;
    return false;
}

static bool launch_stage(const GpuSession *session, const Step *step, Stage stage, int rows, int spans, Error *error) {
    const ProgramPlan *program = program_taking(session, rows);
    const CudaKernelPlan *kernels = session->model->plan->cuda->kernels;
    bool needed[] = {true, has_spans(step, stage, SHORT_SPANS), has_spans(step, stage, LONG_SPANS)};
    bool ok = true;
    for (int i = program->stage_starts[stage]; ok && i < program->stage_starts[stage + 1]; i++) {
        switch (program->launches[i].kind) {
        case LAUNCH_KERNEL:
            ok = !needed[kernels[program->launches[i].index].spans] ||
                 call_kernel(session, program, i, rows, spans, error);
            break;
        case LAUNCH_GEMM: ok = call_gemm(session, program, i, rows, error); break;
        }
    }
    return ok;
}

static bool launch_step(const GpuSession *session, Extent extent, Error *error) {
    if (!launch_stage(session, extent.step, STAGE_BODY, extent.rows, extent.spans, error)) return false;
    if (!extent.outputs) return true;
    SampleArguments arguments = {(const Step *)session->regions[REGION_STEP],
                                 (const float *)session->regions[REGION_LOGITS], (int *)session->tokens,
                                 session->model->plan->logits_width};
    LaunchConfig config = {{1, extent.outputs, 1}, {SAMPLE_THREADS, 1, 1}, .stream = session->stream};
    return launch_stage(session, extent.step, STAGE_HEAD, extent.outputs, min_of(extent.spans, extent.outputs),
                        error) &&
           launch_kernel(session, session->model->device_plan->kernel_count, config, true, &arguments, error);
}

// cuBLAS chooses and loads a kernel when it first meets a shape, which may allocate and wait for the whole context. A
// capture allows neither, so each product runs once before it, on whatever the scratch memory holds.
static bool warm_up_cublas(const GpuSession *session, int rows, Error *error) {
    const ProgramPlan *program = program_taking(session, rows);
    for (int i = 0; i < program->stage_starts[STAGE_COUNT]; i++)
        if (program->launches[i].kind == LAUNCH_GEMM && !call_gemm(session, program, i, rows, error)) return false;
    return CUDA(session->driver, error, StreamSynchronize, session->stream);
}

static bool capture(GpuSession *session, int size_index, Error *error) {
    const Driver *driver = session->driver;
    int rows = 1 << size_index;
    if (session->cublas && !warm_up_cublas(session, rows, error)) return false;
    if (!CUDA(driver, error, StreamBeginCapture, session->stream, CAPTURE_THREAD_LOCAL)) return false;
    bool launched = launch_step(session, (Extent){rows, rows, rows, NULL}, error);
    CapturedGraph graph = NULL;
    unsigned ended = driver->StreamEndCapture(session->stream, &graph);
    bool ok = launched && driver_check(driver, ended, "cuStreamEndCapture", error) &&
              CUDA(driver, error, GraphInstantiateWithFlags, &session->graphs[size_index], graph, 0);
    if (graph) driver->GraphDestroy(graph);
    return ok;
}

// Opening and closing

static void close_session(void *context) {
    GpuSession *session = context;
    const Driver *driver = session->driver;
    driver->CtxSetCurrent(session->gpu->context);
    if (session->stream) driver->StreamSynchronize(session->stream); // freeing need not wait for a fork's copies
    for (int i = 0; i < GRAPH_SIZES; i++)
        if (session->graphs[i]) driver->GraphExecDestroy(session->graphs[i]);
    if (session->cublas) session->gpu->cublas.Destroy(session->cublas);
    if (session->cublas_workspace) driver->MemFree(session->cublas_workspace);
    if (session->stream) driver->StreamDestroy(session->stream);
    stopwatch_close(session->stopwatch);
    for (int region = 0; region < REGION_COUNT; region++)
        if (session->regions[region]) driver->MemFree(session->regions[region]);
    if (session->tokens) driver->MemFree(session->tokens);
    if (session->buffers.step) driver->MemFreeHost(session->buffers.step);
    for (int i = 0; i < MAX_PROGRAMS; i++) free(session->addresses[i]);
    free(session);
}

static bool allocate(GpuSession *session, const SessionSizes *sizes, Error *error) {
    const Gpu *gpu = session->gpu;
    uint64_t token_bytes = MAX_OUTPUTS * sizeof(int);
    uint64_t workspace_bytes = session->model->plan->cuda->gemms ? GEMM_WORKSPACE_BYTES : 0;
    uint64_t total = token_bytes + workspace_bytes;
    for (int region = 0; region < REGION_COUNT; region++) total += sizes->bytes[region];
    if (!gpu_check_free(gpu, total, "this many tokens and sequences", error)) return false;
    for (int region = 0; region < REGION_COUNT; region++)
        if (!gpu_allocate(gpu, &session->regions[region], sizes->bytes[region], error)) return false;
    void *pinned;
    if (!gpu_allocate(gpu, &session->tokens, token_bytes, error) ||
        !gpu_allocate(gpu, &session->cublas_workspace, workspace_bytes, error) ||
        !CUDA(session->driver, error, MemAllocHost, &pinned,
              sizeof(Step) + token_bytes + sizes->bytes[REGION_PAGE_TABLE]))
        return false;
    int *tokens = (int *)((Step *)pinned + 1);
    session->buffers = (HostBuffers){pinned, tokens + MAX_OUTPUTS, tokens};
    return true;
}

static bool fill_session(GpuSession *session, const SessionSizes *sizes, Error *error) {
    const Driver *driver = session->driver;
    const DevicePlan *plan = session->model->device_plan;
    if (!CUDA(driver, error, CtxSetCurrent, session->gpu->context) || !allocate(session, sizes, error) ||
        !CUDA(driver, error, StreamCreate, &session->stream, STREAM_NON_BLOCKING))
        return false;
    if (plan->counter_bytes &&
        !CUDA(driver, error, MemsetD8Async, session->regions[REGION_COUNTERS], 0, plan->counter_bytes, session->stream))
        return false;

    uintptr_t bases[REGION_COUNT];
    for (int region = 0; region < REGION_COUNT; region++) bases[region] = session->regions[region];
    bases[REGION_CONSTANTS] = session->gpu->constants;
    bases[REGION_MATRICES] = session->gpu->matrices;
    if (!tensor_maps_write(session->gpu, session->model->plan->cuda, bases, sizes->scratch_rows, session->stream,
                           error))
        return false;
    if (session->cublas_workspace &&
        !cublas_open(&session->gpu->cublas, &session->cublas, session->stream, session->cublas_workspace, error))
        return false;
    for (int i = 0; i < plan->program_count; i++) {
        session->addresses[i] = program_resolve(&plan->programs[i], bases, sizes->scratch_rows);
        if (!session->addresses[i]) return FAIL(error, "out of memory");
    }
    int batch = min_of(min_of(sizes->limits.sequences, sizes->limits.outputs), sizes->limits.step_tokens);
    for (int i = 0; 1 << i < 2 * batch; i++)
        if (!capture(session, i, error)) return false;
    return true;
}

static void *open_session(const Model *model, const SessionSizes *sizes, HostBuffers *buffers, Error *error) {
    GpuSession *session = malloc(sizeof *session);
    if (!session) return error_set(error, "out of memory"), NULL;
    const Gpu *gpu = model->device;
    *session = (GpuSession){model, gpu, .driver = &gpu->driver};
    SessionSizes with_maps = *sizes;
    with_maps.bytes[REGION_MAPS] = gpu->has_warpgroups * sizeof(TensorMap) * model->plan->cuda->map_count;
    if (!fill_session(session, &with_maps, error)) return close_session(session), NULL;
    *buffers = session->buffers;
    return session;
}

// Steps

// Copies bytes [begin, end) of a region's copy on the host, which starts at `host`.
static bool send(const GpuSession *session, Region region, const void *host, const void *begin, const void *end,
                 Error *error) {
    return begin == end || CUDA(session->driver, error, MemcpyHtoDAsync,
                                session->regions[region] + ((const char *)begin - (const char *)host), begin,
                                (const char *)end - (const char *)begin, session->stream);
}

static bool send_step(const GpuSession *session, Error *error) {
    const Step *step = session->buffers.step;
    const int *table = session->buffers.page_table;
    for (const Span *span = step->spans; span < step->spans + step->span_count; span++) {
        for (int pool = 0; pool < session->model->device_plan->pool_count; pool++) {
            const int *pages = table + page_table_start(session->model, span->slot, pool);
            if (!send(session, REGION_PAGE_TABLE, table, pages + divide_up(span->position, PAGE_TOKENS),
                      pages + divide_up(span->position + span->rows, PAGE_TOKENS), error))
                return false;
        }
    }
    return send(session, REGION_STEP, step, step, step->rows + step->row_count, error) &&
           send(session, REGION_STEP, step, step->spans, step->spans + step->span_count, error) &&
           send(session, REGION_STEP, step, step->outputs, step->outputs + step->output_count, error);
}

static bool receive(const GpuSession *session, void *to, DevicePointer from, size_t bytes, Error *error) {
    return (!bytes || CUDA(session->driver, error, MemcpyDtoHAsync, to, from, bytes, session->stream)) &&
           CUDA(session->driver, error, StreamSynchronize, session->stream);
}

static bool step(void *context, Error *error) {
    const GpuSession *session = context;
    const Step *step = session->buffers.step;
    Extent extent = {step->row_count, step->span_count, step->output_count, step};
    int size_index = 0;
    while (1 << size_index < extent.rows) size_index++;
    Stopwatch *stopwatch = session->stopwatch;
    bool has_graph = extent.rows == extent.spans && extent.rows == extent.outputs && !stopwatch;
    return CUDA(session->driver, error, CtxSetCurrent, session->gpu->context) && send_step(session, error) &&
           (!stopwatch || stopwatch_start(stopwatch, error)) &&
           (has_graph ? CUDA(session->driver, error, GraphLaunch, session->graphs[size_index], session->stream)
                      : launch_step(session, extent, error)) &&
           receive(session, session->buffers.tokens, session->tokens, extent.outputs * sizeof(int), error) &&
           (!stopwatch || stopwatch_read(stopwatch, error));
}

static bool profile(void *context, KernelTime *times, Error *error) {
    GpuSession *session = context;
    const DevicePlan *plan = session->model->device_plan;
    if (!CUDA(session->driver, error, CtxSetCurrent, session->gpu->context)) return false;
    stopwatch_close(session->stopwatch);
    int most_launches = 1; // sampling; the stages may come from different programs
    for (int i = 0; i < plan->program_count; i++) most_launches += plan->programs[i].stage_starts[STAGE_COUNT];
    session->stopwatch = times ? stopwatch_open(session->driver, session->stream, most_launches, times, error) : NULL;
    return !times || session->stopwatch;
}

static bool read_region(void *context, Region region, void *to, uint64_t bytes, Error *error) {
    const GpuSession *session = context;
    return CUDA(session->driver, error, CtxSetCurrent, session->gpu->context) &&
           receive(session, to, session->regions[region], bytes, error);
}

// The source may be read until the next step has ended.
static bool write_region(void *context, Region region, uint64_t offset, const void *from, uint64_t bytes,
                         Error *error) {
    const GpuSession *session = context;
    return CUDA(session->driver, error, CtxSetCurrent, session->gpu->context) &&
           CUDA(session->driver, error, MemcpyHtoDAsync, session->regions[region] + offset, from, bytes,
                session->stream);
}

static bool copy_state(void *context, Region region, uint64_t to, uint64_t from, uint64_t bytes, Error *error) {
    const GpuSession *session = context;
    DevicePointer start = session->regions[region];
    return CUDA(session->driver, error, CtxSetCurrent, session->gpu->context) &&
           CUDA(session->driver, error, MemcpyDtoDAsync, start + to, start + from, bytes, session->stream);
}

// Waits, since the host may write these entries again before any step has.
static bool send_pages(void *context, const int *begin, const int *end, Error *error) {
    const GpuSession *session = context;
    return CUDA(session->driver, error, CtxSetCurrent, session->gpu->context) &&
           send(session, REGION_PAGE_TABLE, session->buffers.page_table, begin, end, error) &&
           receive(session, NULL, 0, 0, error);
}

static bool read_weights(void *context, uint64_t *bytes, Error *error) {
    const GpuSession *session = context;
    const Gpu *gpu = session->gpu;
    *bytes = session->model->plan->cuda->matrix_bytes;
    ReadArguments arguments = {(const void *)gpu->matrices, *bytes, (unsigned *)session->tokens};
    LaunchConfig config = {{4 * gpu->multiprocessors, 1, 1}, {SERVICE_THREADS, 1, 1}, .stream = session->stream};
    return CUDA(session->driver, error, CtxSetCurrent, gpu->context) &&
           gpu_launch(gpu, gpu->read_memory, config, false, &arguments, error) && receive(session, NULL, 0, 0, error);
}

const Backend cuda_backend = {gpu_load,    gpu_unload,   gpu_keep,   gpu_discard, open_session, close_session, step,
                              read_region, write_region, copy_state, send_pages,  read_weights, profile};
