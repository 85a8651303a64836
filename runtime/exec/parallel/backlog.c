#include "runtime/exec/parallel/backlog.h"

#include <stdalign.h>

static size_t entry_bytes(size_t message_bytes) {
    return sizeof(size_t) + round_up(message_bytes, alignof(RankCommand));
}

static ByteView oldest(const Backlog *backlog) {
    const uint8_t *entry = backlog->messages.bytes + backlog->first;
    ByteView message = {.bytes = entry + sizeof message.size};
    memcpy(&message.size, entry, sizeof message.size);
    return message;
}

// What has been run makes room first, so the buffer stops growing once the pipeline has been full.
bool backlog_add(Backlog *backlog, const Rank *rank, ByteView message, Error *error) {
    ByteBuffer *messages = &backlog->messages;
    if (backlog->first) memmove(messages->bytes, messages->bytes + backlog->first, messages->size -= backlog->first);
    backlog->first = 0;
    uint8_t *entry = bytes_extend(messages, entry_bytes(message.size));
    if (!entry) return error_set(error, "out of memory"), rank_fail(rank, error);
    memcpy(entry, &message.size, sizeof message.size);
    memcpy(entry + sizeof message.size, message.bytes, message.size);
    backlog->steps += message_is_step(message);
    return true;
}

// Once a rank has failed nothing is run, since a command may have been left out.
static bool run_oldest_step(Backlog *backlog, Rank *rank, Error *error) {
    Transport *transport = rank->model.transport;
    if (!transport->check(transport, error)) return false;
    backlog->steps--;
    do {
        ByteView message = oldest(backlog);
        backlog->first += entry_bytes(message.size);
        if (!rank_execute(rank, message, &(RankReply){0}, error)) return false;
    } while (backlog->first < backlog->messages.size && !message_is_step(oldest(backlog)));
    return true;
}

// A GPU may be given a session's next step only after a wait, which nobody makes for a step that runs before its draw.
bool backlog_advance(Backlog *backlog, Rank *rank, const RankSession *session, uint64_t steps, Error *error) {
    while (session->steps < steps)
        if (!run_oldest_step(backlog, rank, error) || (session->steps < steps && !rank_drain(rank, error)))
            return false;
    return true;
}

bool backlog_shorten(Backlog *backlog, Rank *rank, int steps, Error *error) {
    while (backlog->steps > steps)
        if (!run_oldest_step(backlog, rank, error) || !rank_drain(rank, error)) return false;
    return true;
}
