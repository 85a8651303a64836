// The CPU back end: a team of threads runs the generated kernels of one instruction set, with a barrier after each.
#include "runtime/exec/backend.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/clock.h"
#include "runtime/base/numbers.h"
#include "runtime/base/thread_state.h"
#include "runtime/exec/cpu/instruction_set.h"
#include "runtime/exec/cpu/memory.h"
#include "runtime/exec/cpu/numa.h"
#include "runtime/exec/cpu/sample.h"
#include "runtime/exec/cpu/threads.h"
#include "runtime/exec/cpu/weights.h"
#include "runtime/exec/parallel/transport.h"

typedef struct Cpu {
    InstructionSet isa;
    Streaming streaming;
    const void *constants, *matrices;
    void *drawn;            // the matrices, if they are synthetic
    atomic_bool has_placed; // them on NUMA nodes
    CpuThreads threads;
} Cpu;

typedef struct CpuSession {
    const Model *model;
    const Cpu *cpu;
    char *memory; // all of the session's regions and the team's buffers
    uint64_t memory_bytes;
    HostBuffers buffers;
    uintptr_t regions[REGION_COUNT];
    const float *logits;
    float *adjusted;   // a row of logits for each thread
    const Draw *draws; // while it draws; NULL if all are plain
    uintptr_t *addresses;
    Team *team;
    bool owns_team;     // otherwise it is that of the session beside this one
    char *shared, *own; // for the workers
    uint64_t own_bytes; // of each
    KernelTime *times;  // NULL unless it is profiled
    double timed_until;
    FileStamp stamp; // of a rank's weights, when its step began
} CpuSession;

// The model

static void unload(Model *model) {
    Cpu *cpu = model->device;
    pages_unmap(cpu->drawn, model->plan->matrix_bytes);
    free(cpu);
}

// Where the ranks are threads, the first answers for all.
static uint64_t resident_bytes(const Model *model) {
    bool is_part = model->transport && (model->transport->rank || !model->transport->shares_memory);
    return is_part ? model->plan->own_matrix_bytes : model->plan->matrix_bytes;
}

// The mapped weights of a draft model's owner count as free, and must stay too.
static bool check_memory(Model *model, Error *error) {
    bool is_beside_mapping = model->owner && !model->owner->plan->synthetic;
    uint64_t bytes = resident_bytes(model) + (is_beside_mapping ? resident_bytes(model->owner) : 0);
    model->lacks_memory = !memory_check_free(bytes, error);
    return !model->lacks_memory;
}

static void name_device(Model *model, const Cpu *cpu, DeviceChoice choice) {
    int count = cpu->threads.count;
    char decoding[32] = "";
    if (cpu->threads.decoding_count < count)
        snprintf(decoding, sizeof decoding, ", %d for decoding", cpu->threads.decoding_count);
    snprintf(model->device_name, sizeof model->device_name, "cpu (%s, %d thread%s%s%s)", instruction_set_name(cpu->isa),
             count, count == 1 ? "" : "s", decoding, choice.threads > count ? ": there are no more cores" : "");
}

static bool load(Model *model, DeviceChoice choice, Error *error) {
    const ModelPlan *plan = model->plan;
    InstructionSet isa;
    Section constants, matrices = model->matrices;
    if (!instruction_set_choose(&plan->cpu, choice.instruction_set, &isa, error) || !check_memory(model, error) ||
        !image_read(&model->image, SECTION_CONSTANTS, &constants, error))
        return false;
    Cpu *cpu = model->device = malloc(sizeof *cpu);
    if (!cpu) return FAIL(error, "out of memory");
    *cpu = (Cpu){isa, instruction_set_streaming(isa), constants.bytes, .matrices = matrices.bytes};
    cpu_threads_choose(&cpu->threads, model, choice);
    name_device(model, cpu, choice);
    if (!plan->synthetic) return true;
    cpu->matrices = cpu->drawn = pages_map(plan->matrix_bytes, error);
    if (cpu->drawn && weights_draw(plan, cpu->drawn, cpu->threads.count, error)) return true;
    unload(model);
    return false;
}

static const char *keep(const Model *model, const ByteView *block, Error *error) {
    void *pages = weight_watch_begin(model->watch, &(FileStamp){0}, error) ? pages_map(block->size, error) : NULL;
    return pages ? memcpy(pages, block->bytes, block->size) : NULL;
}

static void discard(const Model *model, const char *address, size_t size) {
    (void)model;
    pages_unmap((void *)address, size);
}

// Sessions

static void close_session(void *context) {
    CpuSession *session = context;
    if (session->owns_team) team_stop(session->team);
    free(session->addresses);
    pages_unmap(session->memory, session->memory_bytes);
    free(session);
}

static uint64_t reserve(CpuSession *session, uint64_t bytes) {
    uint64_t offset = session->memory_bytes;
    session->memory_bytes += round_up(bytes, 4096);
    return offset;
}

static bool find_team(CpuSession *session, const SessionSizes *sizes, Error *error) {
    if (sizes->other && sizes->other_backend->team) session->team = sizes->other_backend->team(sizes->other);
    session->owns_team = !session->team;
    if (session->owns_team) session->team = cpu_threads_start(&session->cpu->threads, error);
    return session->team != NULL;
}

static Team *team_of(void *context) {
    return ((CpuSession *)context)->team;
}

static bool fill_session(CpuSession *session, const SessionSizes *sizes, Error *error) {
    const CpuPlan *plan = &session->model->plan->cpu;
    uint64_t threads = team_threads(session->team), row_bytes = plan->widest_input * sizeof(float);
    session->own_bytes = (TILE_FLOAT_ROWS + 2) * row_bytes;
    uint64_t tokens = reserve(session, MAX_OUTPUTS * sizeof(int)), own = reserve(session, threads * session->own_bytes);
    uint64_t shared = reserve(session, (CPU_STEP_ROWS + TILE_FLOAT_ROWS) * row_bytes);
    uint64_t logprobs = reserve(session, sizes->limits.outputs * sizeof(Logprobs));
    uint64_t adjusted = reserve(session, sizeof(float) * threads * session->model->plan->logits_width);
    uintptr_t *bases = session->regions;
    for (int region = 0; region < REGION_COUNT; region++) bases[region] = reserve(session, sizes->bytes[region]);
    char *memory = session->memory = pages_map(session->memory_bytes, error);
    if (!memory) return false;
    for (int region = 0; region < REGION_COUNT; region++) bases[region] += (uintptr_t)memory;
    bases[REGION_CONSTANTS] = (uintptr_t)session->cpu->constants;
    bases[REGION_MATRICES] = (uintptr_t)session->cpu->matrices;

    session->buffers = (HostBuffers){(Step *)bases[REGION_STEP], (int *)bases[REGION_PAGE_TABLE],
                                     (int *)(memory + tokens), (Logprobs *)(memory + logprobs)};
    session->shared = memory + shared, session->own = memory + own;
    session->adjusted = (float *)(memory + adjusted);
    session->logits = (const float *)bases[REGION_LOGITS];
    session->addresses = program_resolve(plan->device.programs, bases, sizes->scratch_rows);
    return session->addresses || FAIL(error, "out of memory");
}

// By the first session, since the pages are mapped only once they have been checked.
static void place_matrices(Cpu *cpu, const ModelPlan *plan, Team *team) {
    if (!atomic_exchange(&cpu->has_placed, true))
        numa_place_matrices(team, &cpu->threads.topology, cpu->threads.decoding_count, plan, cpu->matrices);
}

static void *open_session(const Model *model, const SessionSizes *sizes, HostBuffers *buffers, Error *error) {
    CpuSession *session = malloc(sizeof *session);
    if (!session) return error_set(error, "out of memory"), NULL;
    *session = (CpuSession){model, .cpu = model->device};
    if (!find_team(session, sizes, error) || !fill_session(session, sizes, error)) return close_session(session), NULL;
    place_matrices(model->device, model->plan, session->team);
    *buffers = session->buffers;
    return session;
}

static int step_launches(const CpuSession *session) {
    const ProgramPlan *program = session->model->device_plan->programs;
    return program->stage_starts[session->buffers.step->output_count ? STAGE_COUNT : STAGE_HEAD];
}

// Since the last that was recorded.
static void record_time(CpuSession *session, int index) {
    if (!session->times) return;
    double now = clock_seconds();
    session->times[index].launches++;
    session->times[index].seconds += now - session->timed_until;
    session->timed_until = now;
}

// In a profile the first worker keeps the time, from one barrier to the next.
static void run_kernel(Worker *worker, void *context, int index) {
    CpuSession *session = context;
    const Launch *launch = &session->model->device_plan->programs->launches[index];
    CpuKernel *kernel = session->model->plan->cpu.kernels[session->cpu->isa][launch->index];
    worker->shared = session->shared, worker->own = session->own + worker->index * session->own_bytes;
    worker->streaming = session->cpu->streaming;
    kernel(worker, (void *const *)session->addresses + launch->first_argument);
    if (!session->times) return;
    worker_wait(worker);
    if (!worker->index) record_time(session, launch->index);
}

static bool is_last_collective(const CpuSession *session, int index) {
    const Launch *launches = session->model->device_plan->programs->launches;
    for (int i = index + 1, count = step_launches(session); i < count; i++)
        if (launches[i].kind == LAUNCH_COLLECTIVE) return false;
    return true;
}

// Rank 0 may hand out tokens as soon as a step's last collective is done, so the weights are checked before it.
static bool communicate(const CpuSession *session, int index, Error *error) {
    const Model *model = session->model;
    const ProgramPlan *program = model->device_plan->programs;
    const Launch *launch = &program->launches[index];
    const CollectivePlan *collective = &model->device_plan->collectives[launch->index];
    const Step *step = session->buffers.step;
    size_t rows = index < program->stage_starts[STAGE_HEAD] ? step->row_count : step->output_count;
    size_t count = rows * collective->width, bytes = count * sizeof(float);
    const void *input = (const void *)session->addresses[launch->first_argument + COLLECTIVE_INPUT];
    void *result = (void *)session->addresses[launch->first_argument + COLLECTIVE_RESULT];
    Transport *transport = model->transport;
    if (is_last_collective(session, index) && !weight_watch_end(model->watch, session->stamp, error)) return false;
    switch (collective->kind) {
    case COLLECTIVE_SEND:
        return transport->send(transport, CHANNEL_VALUES, collective->peer, (ByteView){input, bytes}, error);
    case COLLECTIVE_RECEIVE:
        return transport->receive(transport, CHANNEL_VALUES, collective->peer, result, bytes, error);
    default: return transport->all_reduce(transport, input, result, count, error);
    }
}

// Collectives come between the team's jobs, so that a wait for another rank does not count as the team's being held up.
static bool run_launches(CpuSession *session, Error *error) {
    const DevicePlan *plan = session->model->device_plan;
    const Launch *launches = plan->programs->launches;
    int threads = cpu_threads_for_step(&session->cpu->threads, session->buffers.step->row_count);
    for (int first = 0, end = 0, count = step_launches(session); first < count; first = ++end) {
        while (end < count && launches[end].kind != LAUNCH_COLLECTIVE) end++;
        team_run_stages(session->team, threads, run_kernel, session, first, end);
        if (end == count) break;
        if (!communicate(session, end, error)) return false;
        record_time(session, collective_time_index(plan, plan->collectives[launches[end].index].kind));
    }
    return true;
}

static ThreadState begin_work(CpuSession *session) {
    if (session->times) session->timed_until = clock_seconds();
    return thread_borrow(session->cpu->isa == ISA_AMX);
}

// The kernels read the host's own step and page table. A rank watches its weights here, since it has no Session.
static bool submit(void *context, StepExtras extras, Error *error) {
    (void)extras;
    CpuSession *session = context;
    WeightWatch *watch = session->model->transport ? session->model->watch : NULL;
    if (!weight_watch_begin(watch, &session->stamp, error)) return false;
    ThreadState callers = begin_work(session);
    bool ok = run_launches(session, error);
    thread_give_back(&callers);
    return ok && weight_watch_end(watch, session->stamp, error);
}

static bool is_drawn(const CpuSession *session, int output) {
    return !session->draws || !session->draws[output].is_skipped;
}

static void draw_tokens(Worker *worker, void *context) {
    const CpuSession *session = context;
    const Step *step = session->buffers.step;
    size_t width = session->model->plan->logits_width;
    for (int i = 0, drawn = 0; i < step->output_count; i++)
        if (is_drawn(session, i) && drawn++ % worker->count == worker->index)
            session->buffers.tokens[i] =
                sample_token(session->logits + i * width, step->outputs[i], step->rows[step->outputs[i].row].position,
                             session->draws ? &session->draws[i] : &(Draw){0},
                             session->adjusted + worker->index * width, &session->buffers.logprobs[i]);
}

static bool draw(void *context, const Draw *draws, Error *error) {
    (void)error;
    CpuSession *session = context;
    session->draws = draws;
    int drawn = 0;
    for (int i = 0; i < session->buffers.step->output_count; i++) drawn += is_drawn(session, i);
    if (!drawn) return true;
    ThreadState callers = begin_work(session);
    if (drawn == 1) draw_tokens(&(Worker){.count = 1}, session);
    else team_run(session->team, draw_tokens, session);
    thread_give_back(&callers);
    record_time(session, session->model->device_plan->kernel_count);
    return true;
}

static bool profile(void *context, KernelTime *times, Error *error) {
    (void)error;
    ((CpuSession *)context)->times = times;
    return true;
}

static bool read_region(void *context, Region region, void *to, uint64_t bytes, Error *error) {
    (void)error;
    memcpy(to, (const char *)((CpuSession *)context)->regions[region], bytes);
    return true;
}

static bool write_region(void *context, Region region, uint64_t offset, const void *from, uint64_t bytes,
                         Error *error) {
    (void)error;
    memcpy((char *)((CpuSession *)context)->regions[region] + offset, from, bytes);
    return true;
}

static bool copy_state(void *context, Region region, int to, int from, Error *error) {
    (void)error;
    const CpuSession *session = context;
    char *start = (char *)session->regions[region];
    uint64_t bytes = state_bytes(session->model->device_plan, region);
    memcpy(start + to * bytes, start + from * bytes, bytes);
    return true;
}

// Touches every cache line, in several runs at once as the products do.
static void read_share(const Worker *worker, const char *all, uint64_t bytes) {
    enum { RUNS = 4, AHEAD_BYTES = 1024 };
    size_t run_bytes = bytes / CACHE_LINE / worker->count / RUNS * CACHE_LINE;
    const char *start = all + run_bytes * RUNS * worker->index;
    for (const char *line = start; line < start + run_bytes; line += CACHE_LINE) {
        for (int run = 0; run < RUNS; run++) {
            __builtin_prefetch(line + run * run_bytes + AHEAD_BYTES, 0, 2);
            (void)*(const volatile char *)(line + run * run_bytes);
        }
    }
}

static void read_matrices(Worker *worker, void *context, int stage) {
    (void)stage;
    const CpuSession *session = context;
    const ModelPlan *plan = session->model->plan;
    const char *matrices = session->cpu->matrices;
    if (!plan->parallel) read_share(worker, matrices, plan->matrix_bytes);
    for (const MatrixPlan *matrix = plan->matrices; plan->parallel && matrix < plan->matrices + plan->matrix_count;
         matrix++)
        if (!matrix->is_view) read_share(worker, matrices + matrix->offset, matrix_image_bytes(matrix));
}

static bool read_weights(void *context, uint64_t *bytes, Error *error) {
    (void)error;
    CpuSession *session = context;
    team_run_stages(session->team, session->cpu->threads.decoding_count, read_matrices, session, 0, 1);
    *bytes = session->model->plan->own_matrix_bytes;
    return true;
}

const Backend cpu_backend = {
    .load = load,
    .unload = unload,
    .keep = keep,
    .discard = discard,
    .open = open_session,
    .close = close_session,
    .team = team_of,
    .submit = submit,
    .draw = draw,
    .read = read_region,
    .write = write_region,
    .copy_state = copy_state,
    .read_weights = read_weights,
    .profile = profile,
};
