#include "runtime/exec/parallel/rank.h"

#include <stdlib.h>

#include "runtime/base/cores.h"
#include "runtime/exec/parallel/parallel.h"

typedef struct KeptBlock {
    struct KeptBlock *next;
    uintptr_t id;
    const char *address;
    size_t size;
} KeptBlock;

Rank rank_of(const Model *opened, Transport *transport) {
    return (Rank){.model = {opened->plan->parallel->ranks[transport->rank], opened->context, opened->image,
                            opened->external, opened->matrices, .transport = transport}};
}

bool rank_fail(const Rank *rank, Error *error) {
    return transport_fail(rank->model.transport, error);
}

// The model

// Ranks work in step, so each gets the same share.
static int own_threads(const Transport *transport, int wanted) {
    int threads = cores_available() / transport->core_sharers;
    return max_of(1, wanted ? min_of(threads, wanted / transport->local_count) : threads);
}

static bool load(Model *model, DeviceChoice choice, ByteView instruction_set, RankReply *reply, Error *error) {
    choice.instruction_set = instruction_set.size ? (const char *)instruction_set.bytes : NULL;
    choice.threads = own_threads(model->transport, choice.threads);
    if (!model_load_rank(model, choice, error)) return false;
    memcpy(reply->device_name, model->device_name, sizeof reply->device_name);
    reply->upload_seconds = model->upload_seconds;
    return true;
}

// Kept blocks

static KeptBlock **find_block(Rank *rank, uintptr_t id) {
    KeptBlock **link = &rank->blocks;
    while (*link && (*link)->id != id) link = &(*link)->next;
    return link;
}

static void keep(Rank *rank, uintptr_t id, ByteView bytes, Error *refusal) {
    KeptBlock *block = malloc(sizeof *block);
    const char *address = block ? rank->model.backend->keep(&rank->model, &bytes, refusal) : NULL;
    if (!block) error_set(refusal, "out of memory");
    if (address) *block = (KeptBlock){rank->blocks, id, address, bytes.size}, rank->blocks = block;
    else free(block);
}

static void discard(Rank *rank, uintptr_t id) {
    KeptBlock **link = find_block(rank, id), *block = *link;
    if (!block) return;
    *link = block->next;
    rank->model.backend->discard(&rank->model, block->address, block->size);
    free(block);
}

// Sessions

RankSession *rank_session(const Rank *rank, uintptr_t id) {
    RankSession *session = rank->sessions;
    while (session && session->id != id) session = session->next;
    return session;
}

static void open_session(Rank *rank, uintptr_t id, SessionLimits limits, Error *refusal) {
    const Model *model = &rank->model;
    SessionSizes sizes = session_sizes(model, limits);
    RankSession *session = malloc(sizeof *session + sizes.bytes[REGION_EMBEDDINGS]);
    if (!session) {
        error_set(refusal, "out of memory");
        return;
    }
    *session = (RankSession){rank->sessions, id, .embeddings = (char *)(session + 1)};
    session->device = model->backend->open(model, &sizes, &session->buffers, refusal);
    if (session->device) rank->sessions = session;
    else free(session);
}

static void close_session(Rank *rank, uintptr_t id) {
    RankSession **link = &rank->sessions;
    while (*link && (*link)->id != id) link = &(*link)->next;
    RankSession *session = *link;
    if (!session) return;
    *link = session->next;
    rank->model.backend->close(session->device);
    free(session->times);
    free(session);
}

// Followers are profiled too, since GPUs must agree on whether a step is a graph.
static bool profile(const Model *model, RankSession *session, KernelTime *times, Error *error) {
    if (times && model->plan->rank) {
        if (!session->times) session->times = calloc(profile_time_count(model->device_plan), sizeof *times);
        if (!(times = session->times)) return FAIL(error, "out of memory");
    }
    return model->backend->profile(session->device, times, error);
}

void rank_unload(Rank *rank) {
    while (rank->sessions) close_session(rank, rank->sessions->id);
    while (rank->blocks) discard(rank, rank->blocks->id);
    model_unload(&rank->model);
}

// Steps

static bool wait_for_device(const Rank *rank, const RankSession *session, Error *error) {
    const Backend *backend = rank->model.backend;
    return !backend->wait || backend->wait(session->device, error);
}

bool rank_drain(const Rank *rank, Error *error) {
    const RankSession *any = rank->sessions;
    return !any || rank->model.backend->read(any->device, REGION_STEP, &(char){0}, 0, error) || rank_fail(rank, error);
}

static bool write_embeddings(const Rank *rank, const RankSession *session, uint64_t offset, ByteView values,
                             Error *error) {
    return wait_for_device(rank, session, error) &&
           rank->model.backend->write(session->device, REGION_EMBEDDINGS, offset,
                                      memcpy(session->embeddings + offset, values.bytes, values.size), values.size,
                                      error);
}

static const uint8_t *take(void *to, const uint8_t *from, size_t size) {
    memcpy(to, from, size);
    return from + size;
}

static bool resolve_adapters(Rank *rank, Step *step, Error *error) {
    for (const Span *span = step->spans; span < step->spans + step->span_count; span++) {
        Row *rows = step->rows + span->first_row;
        if (!rows->adapter) continue;
        const KeptBlock *block = *find_block(rank, (uintptr_t)rows->adapter);
        if (!block) return FAIL(error, "a step names an adapter that is not loaded");
        for (int i = 0; i < span->rows; i++) rows[i].adapter = block->address;
    }
    return true;
}

// A follower has nothing else to do, so it waits for its GPU and reports a fault at once.
static bool run_step(Rank *rank, RankSession *session, StepCounts counts, const uint8_t *payload, Error *error) {
    Step *step = session->buffers.step;
    session->steps++;
    step->row_count = counts.rows, step->output_count = counts.outputs, step->span_count = counts.spans;
    payload = take(step->rows, payload, counts.rows * sizeof(Row));
    payload = take(step->outputs, payload, counts.outputs * sizeof(Output));
    payload = take(step->spans, payload, counts.spans * sizeof(Span));
    const PageEntry *entries = (const PageEntry *)payload;
    for (int i = 0; i < counts.entries; i++) session->buffers.page_table[entries[i].index] = entries[i].page;
    StepExtras extras = {&(int){0}, entries, .entry_count = counts.entries};
    return resolve_adapters(rank, step, error) && rank->model.backend->submit(session->device, extras, error) &&
           (rank->model.plan->rank == 0 || wait_for_device(rank, session, error));
}

// Commands

static bool run(Rank *rank, const RankCommand *command, ByteView payload, RankReply *reply, Error *error) {
    Model *model = &rank->model;
    RankSession *session = rank_session(rank, command->id);
    if (command->kind > RANK_LOAD && (!model->backend || !model->device_plan)) return FAIL(error, "no model is loaded");
    if (command->kind > RANK_CLOSE && !session) return FAIL(error, "a command names a session that is not open");
    switch (command->kind) {
    case RANK_FIND_GPU: return model_find_gpu(model, &reply->refusal), true;
    case RANK_LOAD: return load(model, command->choice, payload, reply, error);
    case RANK_UNLOAD: return rank_unload(rank), true;
    case RANK_FREE_BYTES: return model_free_bytes(model, &reply->bytes, error);
    case RANK_KEEP: return keep(rank, command->id, payload, &reply->refusal), true;
    case RANK_DISCARD: return discard(rank, command->id), true;
    case RANK_OPEN: return open_session(rank, command->id, command->limits, &reply->refusal), true;
    case RANK_CLOSE: return close_session(rank, command->id), true;
    case RANK_WRITE: return write_embeddings(rank, session, command->offset, payload, error);
    case RANK_STEP: return run_step(rank, session, command->counts, payload.bytes, error);
    case RANK_COPY_STATE:
        return model->backend->copy_state(session->device, command->copy.region, command->copy.to, command->copy.from,
                                          error);
    case RANK_READ_WEIGHTS: return model->backend->read_weights(session->device, &reply->bytes, error);
    case RANK_PROFILE: return profile(model, session, command->times, error);
    }
    return FAIL(error, "there is no command %d", command->kind);
}

bool rank_execute(Rank *rank, ByteView message, RankReply *reply, Error *error) {
    RankCommand command;
    memcpy(&command, message.bytes, sizeof command);
    *reply->refusal.message = '\0';
    return run(rank, &command, bytes_between(message, sizeof command, message.size), reply, error) ||
           rank_fail(rank, error);
}

static bool obey(Rank *rank, ByteView message, Error *error) {
    Transport *transport = rank->model.transport;
    RankReply reply = {0};
    return rank_execute(rank, message, &reply, error) &&
           (!((const RankCommand *)message.bytes)->wants_reply ||
            transport->send(transport, CHANNEL_COMMANDS, 0, (ByteView){(const uint8_t *)&reply, sizeof reply}, error));
}

bool parallel_follow(const Model *opened, Transport *transport, Error *error) {
    Rank rank = rank_of(opened, transport);
    ByteBuffer message = {0};
    bool ok;
    do ok = transport->receive_any(transport, CHANNEL_COMMANDS, 0, &message, error);
    while (ok && message.size && (ok = obey(&rank, bytes_view(&message), error)));
    if (!ok) rank_fail(&rank, error);
    rank_unload(&rank);
    free(message.bytes);
    return ok;
}

void parallel_dismiss(Transport *transport) {
    Error error;
    for (int rank = 1; rank < transport->rank_count; rank++)
        if (!transport->send(transport, CHANNEL_COMMANDS, rank, BYTES_OF(""), &error))
            transport->abort(transport, &error);
}
