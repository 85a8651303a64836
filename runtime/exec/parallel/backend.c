// The back end of several ranks. It sends a call to the followers as a command, and then runs the same command on
// rank 0, which in a pipeline may be later (backlog.h). A lock is held for each whole call, so all ranks see all
// sessions' commands in one order.
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/base/cores.h"
#include "runtime/exec/parallel/backlog.h"
#include "runtime/exec/parallel/parallel.h"
#include "runtime/exec/parallel/threads.h"

// Rank 0 need not wait for a follower in a step without outputs. So every so many steps it asks for a reply, and takes
// the one before. It has run that step by then, since its backlog has at most MAX_RANKS.
enum { STEPS_BETWEEN_REPLIES = 2 * MAX_RANKS };

// Rank 0's record of a rank.
typedef struct RankRecord {
    RankReply reply;     // to the last command that wanted one
    uint64_t free_bytes; // when it was last asked
    const Model *opened; // this and the next two are for a follower that is a thread
    Transport *transport;
    pthread_t thread;
} RankRecord;

typedef struct Leader {
    Backend backend;           // without what the ranks' kind of device lacks
    DevicePlan device_plan;    // rank 0's, but with all ranks' state
    Model opened;              // for the threads to read while the model changes
    ThreadTransports *threads; // NULL under MPI
    int count, started_threads;
    Transport *transport;

    pthread_mutex_t lock; // for all below, and the transport
    Rank own;
    Backlog backlog;
    ByteBuffer message;
    uintptr_t last_id;
    uint64_t steps, least_free_bytes;
    int owed_replies; // by each follower
    RankRecord records[];
} Leader;

typedef struct ParallelSession {
    Leader *leader;
    uintptr_t id;
    void *own;                   // the session of rank 0's back end
    uint64_t submitted, resumed; // steps
    bool has_outputs[MAX_RANKS]; // of those in between, by their numbers modulo that
    Step step;
    int page_table[];
} ParallelSession;

// Commands

static bool fail(Leader *leader, Error *error) {
    return rank_fail(&leader->own, error);
}

static void compose(Leader *leader, RankCommand command, ByteView payload) {
    leader->message.size = 0;
    bytes_append(&leader->message, &command, sizeof command);
    bytes_append(&leader->message, payload.bytes, payload.size);
}

static bool has_stages(const Leader *leader) {
    return leader->opened.plan->parallel->degrees.pipeline > 1;
}

static bool run_own(Leader *leader, Error *error) {
    ByteView message = bytes_view(&leader->message);
    if (leader->backlog.steps || (has_stages(leader) && message_is_step(message)))
        return backlog_add(&leader->backlog, &leader->own, message, error);
    return rank_execute(&leader->own, message, &leader->records->reply, error);
}

// Gives a rank the message. Rank 0 must be the last, since it may wait for the others.
static bool deliver(Leader *leader, int rank, Error *error) {
    Transport *transport = leader->transport;
    if (leader->message.failed) return error_set(error, "out of memory"), fail(leader, error);
    if (rank == 0) return run_own(leader, error);
    return transport->send(transport, CHANNEL_COMMANDS, rank, bytes_view(&leader->message), error) ||
           fail(leader, error);
}

static bool deliver_from(Leader *leader, int first_rank, Error *error) {
    for (int rank = leader->count - 1; rank >= first_rank; rank--)
        if (!deliver(leader, rank, error)) return false;
    return true;
}

static bool take_replies(Leader *leader, Error *error) {
    Transport *transport = leader->transport;
    for (; leader->owed_replies; leader->owed_replies--)
        for (int rank = 1; rank < leader->count; rank++)
            if (!transport->receive(transport, CHANNEL_COMMANDS, rank, &leader->records[rank].reply, sizeof(RankReply),
                                    error))
                return fail(leader, error);
    return true;
}

// A follower waits for its own device after each step.
static bool finish_steps(Leader *leader, Error *error) {
    return backlog_shorten(&leader->backlog, &leader->own, 0, error) && rank_drain(&leader->own, error);
}

// Runs a command between steps, and returns with all ranks' replies. `payloads` has one for each rank, or is NULL.
// Whatever allocates or frees comes this way: beside a collective that waits for a peer, that can deadlock GPUs.
static bool ask(Leader *leader, RankCommand command, const ByteView *payloads, Error *error) {
    if (!finish_steps(leader, error)) return false;
    command.wants_reply = true;
    for (int rank = leader->count - 1; rank >= 0; rank--) {
        compose(leader, command, payloads ? payloads[rank] : (ByteView){0});
        if (!deliver(leader, rank, error)) return false;
    }
    leader->owed_replies++;
    return take_replies(leader, error);
}

// Counts the ranks that have refused, and gives the first one's reason.
static int count_refusals(const Leader *leader, Error *error) {
    int count = 0;
    for (int rank = 0; rank < leader->count; rank++) {
        const Error *refusal = &leader->records[rank].reply.refusal;
        if (*refusal->message && !count++) *error = *refusal, blame_rank(rank, error);
    }
    return count;
}

// All ranks make something, or none does. Returns its id, or 0.
static uintptr_t create(Leader *leader, RankCommand command, const ByteView *payloads, RankCommandKind undoing,
                        Error *error) {
    command.id = ++leader->last_id;
    if (!ask(leader, command, payloads, error)) return 0;
    if (!count_refusals(leader, error)) return command.id;
    ask(leader, (RankCommand){undoing, .id = command.id}, NULL, &(Error){0});
    return 0;
}

static Leader *lock(Leader *leader) {
    pthread_mutex_lock(&leader->lock);
    return leader;
}

static bool unlock(Leader *leader, bool result) {
    pthread_mutex_unlock(&leader->lock);
    return result;
}

// Loading

static void *follow(void *context) {
    const RankRecord *record = context;
    parallel_follow(record->opened, record->transport, &(Error){0}); // rank 0 has the cause from the transport
    return NULL;
}

static bool start_threads(Leader *leader, Error *error) {
    while (leader->started_threads < leader->count - 1) {
        int rank = leader->started_threads + 1;
        RankRecord *record = &leader->records[rank];
        record->opened = &leader->opened, record->transport = thread_transport_of(leader->threads, rank);
        int problem = pthread_create(&record->thread, NULL, follow, record);
        if (problem) return FAIL(error, "cannot start a thread for rank %d: %s", rank, strerror(problem));
        leader->started_threads++;
    }
    return true;
}

// After a failure the followers have unloaded by themselves.
static void unload(Model *model) {
    Leader *leader = model->device;
    if (leader->own.model.backend) ask(leader, (RankCommand){.kind = RANK_UNLOAD}, NULL, &(Error){0});
    rank_unload(&leader->own);
    if (leader->threads) parallel_dismiss(leader->transport), model->transport = NULL;
    for (int rank = 1; rank <= leader->started_threads; rank++) pthread_join(leader->records[rank].thread, NULL);
    thread_transports_close(leader->threads);
    pthread_mutex_destroy(&leader->lock);
    free(leader->backlog.messages.bytes);
    free(leader->message.bytes);
    free(leader);
}

// Only where no rank has a GPU does `auto` take the CPU.
static bool choose_device(Leader *leader, DeviceChoice *choice, Error *why_no_gpu, Error *error) {
    if (choice->kind != DEVICE_AUTO) return true;
    if (!ask(leader, (RankCommand){.kind = RANK_FIND_GPU}, NULL, error)) return false;
    int without = count_refusals(leader, error);
    if (without && without < leader->count)
        return error_prefix(error, "only %d of %d ranks have a GPU", leader->count - without, leader->count), false;
    choice->kind = without ? DEVICE_CPU : DEVICE_CUDA;
    if (without) *why_no_gpu = leader->records->reply.refusal;
    return true;
}

static bool load_ranks(Leader *leader, DeviceChoice choice, Error *error) {
    const char *name = choice.instruction_set;
    ByteView names[MAX_RANKS];
    for (int rank = 0; rank < MAX_RANKS; rank++)
        names[rank] = (ByteView){(const uint8_t *)name, name ? strlen(name) + 1 : 0};
    return ask(leader, (RankCommand){RANK_LOAD, .choice = choice}, names, error);
}

static const DevicePlan *device_plan_of(const Leader *leader, int rank) {
    const ModelPlan *plan = leader->opened.plan->parallel->ranks[rank];
    return model_is_on_gpu(&leader->own.model) ? &plan->cuda->device : &plan->cpu.device;
}

static void describe(Leader *leader, Model *model, DeviceChoice choice) {
    model->choice = leader->own.model.choice;
    model->choice.instruction_set = choice.instruction_set; // rank 0's was in a message
    leader->backend = parallel_backend;
    if (!has_stages(leader)) leader->backend.resume = NULL;
    if (!model_is_on_gpu(&leader->own.model)) leader->backend.free_bytes = NULL, leader->backend.session_bytes = NULL;
    leader->device_plan = *device_plan_of(leader, 0);
    for (int rank = 1; rank < leader->count; rank++) {
        const DevicePlan *plan = device_plan_of(leader, rank);
        leader->device_plan.slot_bytes += plan->slot_bytes;
        for (int pool = 0; pool < plan->pool_count; pool++)
            leader->device_plan.pools[pool].page_bytes += plan->pools[pool].page_bytes;
    }
    model->backend = &leader->backend, model->device_plan = &leader->device_plan;
    for (int rank = 0; rank < leader->count; rank++)
        model->upload_seconds = fmax(model->upload_seconds, leader->records[rank].reply.upload_seconds);

    const char *first = leader->records->reply.device_name,
               *last = leader->records[leader->count - 1].reply.device_name;
    bool is_same = strcmp(first, last) == 0;
    snprintf(model->device_name, sizeof model->device_name, "%d %sranks, %s %.100s%s%.100s", leader->count,
             leader->threads ? "" : "MPI ", is_same ? "each on" : "from", first, is_same ? "" : " to ",
             is_same ? "" : last);
}

static bool load(Model *model, DeviceChoice choice, Error *error) {
    const ParallelPlan *plan = model->plan->parallel;
    int count = rank_count(plan->degrees);
    if (plan->mpi && !model->transport) return FAIL(error, "the MPI ranks have not been started");
    Leader *leader = model->device = calloc(1, sizeof *leader + count * sizeof(RankRecord));
    if (!leader) return FAIL(error, "out of memory");
    if (!plan->mpi) {
        leader->threads = thread_transports_open(plan->degrees, cores_available(), error);
        if (!leader->threads) return free(leader), false;
        model->transport = thread_transport_of(leader->threads, 0);
    }
    leader->opened = *model, leader->count = count, leader->transport = model->transport;
    leader->own = rank_of(model, leader->transport);
    pthread_mutex_init(&leader->lock, NULL);
    bool ok = (!leader->threads || start_threads(leader, error)) &&
              choose_device(leader, &choice, &model->why_no_gpu, error) && load_ranks(leader, choice, error);
    if (ok) describe(leader, model, choice);
    else unload(model);
    return ok;
}

// Memory

static const char *keep(const Model *model, const ByteView *blocks, Error *error) {
    Leader *leader = lock(model->device);
    uintptr_t id = create(leader, (RankCommand){.kind = RANK_KEEP}, blocks, RANK_DISCARD, error);
    unlock(leader, true);
    return (const char *)id;
}

static void discard(const Model *model, const char *address, size_t size) {
    (void)size;
    Leader *leader = lock(model->device);
    unlock(leader, ask(leader, (RankCommand){RANK_DISCARD, .id = (uintptr_t)address}, NULL, &(Error){0}));
}

static bool free_bytes(const Model *model, uint64_t *bytes, Error *error) {
    Leader *leader = lock(model->device);
    if (!ask(leader, (RankCommand){.kind = RANK_FREE_BYTES}, NULL, error)) return unlock(leader, false);
    *bytes = INT64_MAX;
    for (RankRecord *record = leader->records; record < leader->records + leader->count; record++) {
        record->free_bytes = record->reply.bytes;
        *bytes = min_of(*bytes, record->free_bytes);
    }
    leader->least_free_bytes = *bytes;
    return unlock(leader, true);
}

// What a rank has free beyond the least is taken off its needs. So the result is within `free_bytes` exactly if every
// rank has room.
static uint64_t device_bytes(const Model *model, const SessionSizes *sizes) {
    Leader *leader = lock(model->device);
    Model of_rank = leader->own.model;
    int64_t most = 0;
    for (int rank = 0; rank < leader->count; rank++) {
        of_rank.plan = model->plan->parallel->ranks[rank], of_rank.device_plan = device_plan_of(leader, rank);
        SessionSizes own = session_sizes(&of_rank, sizes->limits);
        int64_t spare = leader->records[rank].free_bytes - leader->least_free_bytes;
        most = max_of(most, (int64_t)of_rank.backend->session_bytes(&of_rank, &own) - spare);
    }
    unlock(leader, true);
    return most;
}

// Sessions

static void *open_session(const Model *model, const SessionSizes *sizes, HostBuffers *buffers, Error *error) {
    ParallelSession *session = calloc(1, sizeof *session + sizes->bytes[REGION_PAGE_TABLE]);
    if (!session) return error_set(error, "out of memory"), NULL;
    Leader *leader = session->leader = lock(model->device);
    session->id = create(leader, (RankCommand){RANK_OPEN, .limits = sizes->limits}, NULL, RANK_CLOSE, error);
    const RankSession *own = rank_session(&leader->own, session->id);
    if (!unlock(leader, own != NULL)) return free(session), NULL;
    session->own = own->device;
    *buffers = (HostBuffers){&session->step, session->page_table, own->buffers.tokens, own->buffers.logprobs};
    return session;
}

static void close_session(void *context) {
    ParallelSession *session = context;
    Leader *leader = lock(session->leader);
    unlock(leader, ask(leader, (RankCommand){RANK_CLOSE, .id = session->id}, NULL, &(Error){0}));
    free(session);
}

static bool submit(void *context, StepExtras extras, Error *error) {
    ParallelSession *session = context;
    const Step *step = &session->step;
    Leader *leader = lock(session->leader);
    if (!backlog_shorten(&leader->backlog, &leader->own, MAX_RANKS - 1, error)) return unlock(leader, false);
    session->has_outputs[session->submitted++ % MAX_RANKS] = step->output_count > 0;
    RankCommand command = {RANK_STEP, ++leader->steps % STEPS_BETWEEN_REPLIES == 0, session->id,
                           .counts = {step->row_count, step->output_count, step->span_count, extras.entry_count}};
    if (command.wants_reply && !take_replies(leader, error)) return unlock(leader, false);
    leader->owed_replies += command.wants_reply;
    compose(leader, command, (ByteView){(const uint8_t *)step->rows, step->row_count * sizeof(Row)});
    bytes_append(&leader->message, step->outputs, step->output_count * sizeof(Output));
    bytes_append(&leader->message, step->spans, step->span_count * sizeof(Span));
    bytes_append(&leader->message, extras.entries, extras.entry_count * sizeof(PageEntry));
    return unlock(leader, deliver_from(leader, 0, error));
}

// Only embeddings are written, and only the group with the first layers reads them.
static bool write_region(void *context, Region region, uint64_t offset, const void *from, uint64_t bytes,
                         Error *error) {
    const ParallelSession *session = context;
    if (region != REGION_EMBEDDINGS) return FAIL(error, "region %d cannot be written on several ranks", region);
    Leader *leader = lock(session->leader);
    compose(leader, (RankCommand){RANK_WRITE, .id = session->id, .offset = offset}, (ByteView){from, bytes});
    int first_rank = leader->count - group_ranks(leader->opened.plan->parallel->degrees);
    return unlock(leader, deliver_from(leader, first_rank, error));
}

static bool copy_state(void *context, Region region, int to, int from, Error *error) {
    const ParallelSession *session = context;
    Leader *leader = lock(session->leader);
    compose(leader, (RankCommand){RANK_COPY_STATE, .id = session->id, .copy = {region, to, from}}, (ByteView){0});
    return unlock(leader, deliver_from(leader, 0, error));
}

static bool read_weights(void *context, uint64_t *bytes, Error *error) {
    const ParallelSession *session = context;
    Leader *leader = lock(session->leader);
    bool ok = ask(leader, (RankCommand){RANK_READ_WEIGHTS, .id = session->id}, NULL, error);
    *bytes = 0;
    for (int rank = 0; rank < leader->count; rank++) *bytes += leader->records[rank].reply.bytes;
    return unlock(leader, ok);
}

static bool profile(void *context, KernelTime *times, Error *error) {
    const ParallelSession *session = context;
    Leader *leader = lock(session->leader);
    return unlock(leader, ask(leader, (RankCommand){RANK_PROFILE, .id = session->id, .times = times}, NULL, error));
}

// What rank 0 does alone

// An abort ends a GPU's collectives and lets its kernels go on, so nothing from it counts until the ranks are checked.
static bool finish_own(Leader *leader, bool ok, Error *error) {
    return unlock(leader, ok ? leader->transport->check(leader->transport, error) : fail(leader, error));
}

// Another session's call may have run this one's steps already. That does no harm unless logits were written over.
static bool resume(void *context, Error *error) {
    ParallelSession *session = context;
    Leader *leader = lock(session->leader);
    const RankSession *own = rank_session(&leader->own, session->id);
    bool has_outputs = session->has_outputs[session->resumed++ % MAX_RANKS];
    bool ok = backlog_advance(&leader->backlog, &leader->own, own, session->resumed, error);
    if (has_outputs && own->steps > session->resumed)
        ok = FAIL(error, "a step's logits are lost: the model had other work while several steps were in flight");
    return unlock(leader, ok);
}

static bool draw(void *context, const Draw *draws, Error *error) {
    const ParallelSession *session = context;
    Leader *leader = lock(session->leader);
    return finish_own(leader, leader->own.model.backend->draw(session->own, draws, error), error);
}

static bool wait_for_draw(void *context, Error *error) {
    const ParallelSession *session = context;
    Leader *leader = lock(session->leader);
    const Backend *backend = leader->own.model.backend;
    return finish_own(leader, !backend->wait || backend->wait(session->own, error), error);
}

static bool read_region(void *context, Region region, void *to, uint64_t bytes, Error *error) {
    const ParallelSession *session = context;
    Leader *leader = lock(session->leader);
    return finish_own(leader, leader->own.model.backend->read(session->own, region, to, bytes, error), error);
}

static struct Team *team_of(void *context) {
    const ParallelSession *session = context;
    const Backend *backend = session->leader->own.model.backend;
    return backend->team ? backend->team(session->own) : NULL;
}

const Backend parallel_backend = {
    .load = load,
    .unload = unload,
    .keep = keep,
    .discard = discard,
    .open = open_session,
    .close = close_session,
    .submit = submit,
    .resume = resume,
    .draw = draw,
    .wait = wait_for_draw,
    .read = read_region,
    .write = write_region,
    .copy_state = copy_state,
    .read_weights = read_weights,
    .profile = profile,
    .team = team_of,
    .free_bytes = free_bytes,
    .session_bytes = device_bytes,
};
