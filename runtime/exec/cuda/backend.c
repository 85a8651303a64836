// The CUDA back end's sessions.
//
// A step is `load_step`, a graph or two, the draw and an event, all on one stream. Nothing is copied for a plain draw:
// the first kernel reads the host's memory, and the last writes to it. The host fills one upload while the device may
// still have to read the other. Two are enough, since step n has been waited for when step n + 2 is submitted.
//
// Of several ranks only the first draws. The others have no sampler, and are waited for after each step.
#include <stdlib.h>
#include <string.h>

#include "runtime/exec/cuda/collectives.h"
#include "runtime/exec/cuda/launcher.h"
#include "runtime/exec/cuda/sampler.h"
#include "runtime/exec/cuda/tensor_maps.h"
#include "templates/cuda/service.h"

typedef struct StepUpload {
    Step step;
    int carried[MAX_SEQUENCES];
    PageEntry entries[];
} StepUpload;

typedef struct GpuSession {
    const Model *model;
    const Gpu *gpu;
    const Driver *driver;
    Stream stream;
    DevicePointer regions[REGION_COUNT]; // the session's own
    DevicePointer cublas_workspace;
    CublasHandle cublas; // NULL unless the plan uses it
    Launcher *launcher;
    Sampler *sampler; // NULL on ranks but the first
    HostBuffers buffers;
    MappedMemory uploads[2];
    int last_upload;
    Event drawn;
    Stopwatch *stopwatch; // NULL unless it is profiled
} GpuSession;

// Opening and closing

static void close_session(void *context) {
    GpuSession *session = context;
    const Driver *driver = session->driver;
    driver->CtxSetCurrent(session->gpu->context);
    if (session->stream) driver->StreamSynchronize(session->stream);
    launcher_close(session->launcher);
    sampler_close(session->sampler);
    if (session->cublas) session->gpu->cublas.Destroy(session->cublas);
    if (session->cublas_workspace) driver->MemFree(session->cublas_workspace);
    if (session->stream != session->gpu->stream) driver->StreamDestroy(session->stream);
    if (session->drawn) driver->EventDestroy(session->drawn);
    stopwatch_close(session->stopwatch);
    for (int region = 0; region < REGION_COUNT; region++)
        if (session->regions[region]) driver->MemFree(session->regions[region]);
    for (int i = 0; i < 2; i++)
        if (session->uploads[i].host) driver->MemFreeHost(session->uploads[i].host);
    free(session->buffers.step);
    free(session->buffers.page_table);
    free(session);
}

static uint64_t region_bytes(const Model *model, const SessionSizes *sizes, Region region) {
    const Gpu *gpu = model->device;
    if (region != REGION_MAPS) return sizes->bytes[region];
    return gpu->has_warpgroups * sizeof(TensorMap) * model->plan->cuda->map_count;
}

static uint64_t cublas_bytes(const Model *model) {
    return model->plan->cuda->gemms ? GEMM_WORKSPACE_BYTES : 0;
}

static uint64_t device_bytes(const Model *model, const SessionSizes *sizes) {
    uint64_t total = (model->plan->rank ? 0 : sampler_bytes(model, sizes->limits)) + cublas_bytes(model);
    for (Region region = 0; region < REGION_COUNT; region++) total += region_bytes(model, sizes, region);
    return total;
}

static bool allocate(GpuSession *session, const SessionSizes *sizes, Error *error) {
    const Gpu *gpu = session->gpu;
    const Model *model = session->model;
    uint64_t workspace_bytes = cublas_bytes(model);
    if (!gpu_check_free(gpu, device_bytes(model, sizes), "this many tokens and sequences", error)) return false;
    for (Region region = 0; region < REGION_COUNT; region++)
        if (!gpu_allocate(gpu, &session->regions[region], region_bytes(model, sizes, region), error)) return false;
    uint64_t upload_bytes = sizeof(StepUpload) + sizes->page_entries * sizeof(PageEntry);
    if (!gpu_allocate(gpu, &session->cublas_workspace, workspace_bytes, error) ||
        !gpu_allocate_mapped(gpu, &session->uploads[0], upload_bytes, error) ||
        !gpu_allocate_mapped(gpu, &session->uploads[1], upload_bytes, error))
        return false;
    session->buffers =
        (HostBuffers){.step = malloc(sizeof(Step)), .page_table = malloc(max_of(sizes->bytes[REGION_PAGE_TABLE], 1))};
    return (session->buffers.step && session->buffers.page_table) || FAIL(error, "out of memory");
}

static bool fill_session(GpuSession *session, const SessionSizes *sizes, Error *error) {
    const Driver *driver = session->driver;
    const DevicePlan *plan = session->model->device_plan;
    if (!CUDA(driver, error, CtxSetCurrent, session->gpu->context) || !allocate(session, sizes, error) ||
        (!session->stream && !CUDA(driver, error, StreamCreate, &session->stream, STREAM_NON_BLOCKING)) ||
        !CUDA(driver, error, EventCreate, &session->drawn, EVENT_UNTIMED))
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
    session->launcher = launcher_open(session->model, sizes, bases, session->stream, session->cublas, error);
    if (!session->launcher) return false;
    if (session->model->plan->rank) return true;
    session->sampler = sampler_open(session->model, sizes->limits, bases[REGION_STEP], bases[REGION_LOGITS],
                                    session->stream, &session->buffers, error);
    return session->sampler != NULL;
}

static void *open_session(const Model *model, const SessionSizes *sizes, HostBuffers *buffers, Error *error) {
    GpuSession *session = malloc(sizeof *session);
    if (!session) return error_set(error, "out of memory"), NULL;
    const Gpu *gpu = model->device;
    *session = (GpuSession){model, gpu, .driver = &gpu->driver, .stream = gpu->stream};
    if (!fill_session(session, sizes, error)) return close_session(session), NULL;
    *buffers = session->buffers;
    return session;
}

// Steps

static bool load_step(GpuSession *session, StepExtras extras, Error *error) {
    const Step *step = session->buffers.step;
    MappedMemory memory = session->uploads[session->last_upload ^= 1];
    StepUpload *upload = memory.host;
    memcpy(upload->step.rows, step->rows, step->row_count * sizeof(Row));
    memcpy(upload->step.spans, step->spans, step->span_count * sizeof(Span));
    memcpy(upload->step.outputs, step->outputs, step->output_count * sizeof(Output));
    memcpy(upload->carried, extras.carried, extras.carried_count * sizeof *extras.carried);
    memcpy(upload->entries, extras.entries, extras.entry_count * sizeof(PageEntry));

    const StepUpload *mapped = (const StepUpload *)memory.device;
    LoadStepArguments arguments = {&mapped->step,
                                   (Step *)session->regions[REGION_STEP],
                                   (int *)session->regions[REGION_PAGE_TABLE],
                                   session->sampler ? (const int *)sampler_tokens(session->sampler) : NULL,
                                   {mapped->carried, mapped->entries, extras.carried_count, extras.entry_count},
                                   step->row_count,
                                   step->span_count,
                                   step->output_count};
    LaunchConfig config = {{divide_up(max_of(step->row_count, extras.entry_count), LOAD_STEP_THREADS), 1, 1},
                           {LOAD_STEP_THREADS, 1, 1},
                           .stream = session->stream};
    return gpu_launch(session->gpu, session->gpu->load_step, config, false, &arguments, error);
}

// `checked` must follow.
static bool begin_wait(const GpuSession *session, Error *error) {
    const Gpu *gpu = session->gpu;
    return (!gpu->collectives || gpu->collectives->begin_wait(gpu, error)) &&
           CUDA(session->driver, error, CtxSetCurrent, gpu->context);
}

// A call may have failed because another rank has, and a wait may have ended only because of that.
static bool checked(const GpuSession *session, bool ok, Error *error) {
    const Gpu *gpu = session->gpu;
    return (!gpu->collectives || gpu->collectives->check(gpu, error)) && ok;
}

static bool submit(void *context, StepExtras extras, Error *error) {
    GpuSession *session = context;
    bool ok = begin_wait(session, error) && load_step(session, extras, error) &&
              (!session->stopwatch || stopwatch_start(session->stopwatch, error)) &&
              launcher_run(session->launcher, session->buffers.step, session->stopwatch, error) &&
              (session->sampler || CUDA(session->driver, error, EventRecord, session->drawn, session->stream));
    return checked(session, ok, error);
}

static bool launch_draws(const GpuSession *session, const Draw *draws, Error *error) {
    return sampler_draw(session->sampler, session->buffers.step, draws, error) &&
           (!session->stopwatch || stopwatch_lap(session->stopwatch, session->model->device_plan->kernel_count, error));
}

static bool wait_for_draw(void *context, Error *error) {
    const GpuSession *session = context;
    bool ok = begin_wait(session, error) && CUDA(session->driver, error, EventSynchronize, session->drawn);
    return checked(session, ok, error);
}

// A stopwatch has the marks of one step, so it is read before the next comes.
static bool draw(void *context, const Draw *draws, Error *error) {
    GpuSession *session = context;
    return CUDA(session->driver, error, CtxSetCurrent, session->gpu->context) &&
           (!session->buffers.step->output_count || launch_draws(session, draws, error)) &&
           CUDA(session->driver, error, EventRecord, session->drawn, session->stream) &&
           (!session->stopwatch || (wait_for_draw(session, error) && stopwatch_read(session->stopwatch, error)));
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
    bool ok = begin_wait(session, error) &&
              (!bytes ||
               CUDA(session->driver, error, MemcpyDtoHAsync, to, session->regions[region], bytes, session->stream)) &&
              CUDA(session->driver, error, StreamSynchronize, session->stream);
    return checked(session, ok, error);
}

// The source may be read until the next step has ended.
static bool write_region(void *context, Region region, uint64_t offset, const void *from, uint64_t bytes,
                         Error *error) {
    const GpuSession *session = context;
    return CUDA(session->driver, error, CtxSetCurrent, session->gpu->context) &&
           CUDA(session->driver, error, MemcpyHtoDAsync, session->regions[region] + offset, from, bytes,
                session->stream);
}

static bool copy_state(void *context, Region region, int to, int from, Error *error) {
    const GpuSession *session = context;
    DevicePointer start = session->regions[region];
    uint64_t bytes = state_bytes(session->model->device_plan, region);
    if (!bytes) return true;
    return CUDA(session->driver, error, CtxSetCurrent, session->gpu->context) &&
           CUDA(session->driver, error, MemcpyDtoDAsync, start + to * bytes, start + from * bytes, bytes,
                session->stream);
}

static bool read_weights(void *context, uint64_t *bytes, Error *error) {
    const GpuSession *session = context;
    const Gpu *gpu = session->gpu;
    *bytes = session->model->plan->cuda->matrix_bytes;
    DevicePointer unused = session->sampler ? sampler_tokens(session->sampler) : session->regions[REGION_STEP];
    ReadArguments arguments = {(const void *)gpu->matrices, *bytes, (unsigned *)unused};
    LaunchConfig config = {{4 * gpu->multiprocessors, 1, 1}, {SERVICE_THREADS, 1, 1}, .stream = session->stream};
    return CUDA(session->driver, error, CtxSetCurrent, gpu->context) &&
           gpu_launch(gpu, gpu->read_memory, config, false, &arguments, error) &&
           CUDA(session->driver, error, StreamSynchronize, session->stream);
}

static bool find_gpu(Error *error) {
    return driver_load(&(Driver){0}, error);
}

const Backend cuda_backend = {
    .find = find_gpu,
    .load = gpu_load,
    .unload = gpu_unload,
    .keep = gpu_keep,
    .discard = gpu_discard,
    .open = open_session,
    .close = close_session,
    .submit = submit,
    .draw = draw,
    .wait = wait_for_draw,
    .read = read_region,
    .write = write_region,
    .copy_state = copy_state,
    .read_weights = read_weights,
    .profile = profile,
    .free_bytes = gpu_free_bytes,
    .session_bytes = device_bytes,
};
