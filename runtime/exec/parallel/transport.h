// One rank's end of the messages between the hosts' sides of ranks, which are threads of one process or MPI's
// processes. One thread at a time uses it, but for `abort` and `check`.
//
// Messages from one rank to another on one channel arrive in order. Once any rank has aborted, died or hung, every call
// fails, also one that is waiting.
#pragma once

#include <stdlib.h>
#include <string.h>

#include "runtime/base/bytes.h"
#include "runtime/base/error.h"

typedef enum Channel {
    CHANNEL_COMMANDS, // from rank 0, and the replies to them. A wait may be long, so it must leave the core idle
    CHANNEL_VALUES,   // within a command, such as a step's activations
    CHANNEL_COUNT,
} Channel;

typedef struct Transport Transport;

struct Transport {
    int rank, rank_count;
    int local_rank, local_count; // among those of this machine
    int core_sharers;            // how many ranks may run on this one's cores, itself included
    bool shares_memory;          // the ranks are threads

    // Takes a copy if it must, and does not wait for the peer.
    bool (*send)(Transport *transport, Channel channel, int peer, ByteView message, Error *error);

    // The first fails unless the message has `size` bytes. The second takes any, in place of what `message` held.
    bool (*receive)(Transport *transport, Channel channel, int peer, void *to, size_t size, Error *error);
    bool (*receive_any)(Transport *transport, Channel channel, int peer, ByteBuffer *message, Error *error);

    // Over the rank's group. Each value is added in the order of the ranks, so its bits do not depend on `count`.
    bool (*all_reduce)(Transport *transport, const float *input, float *result, size_t count, Error *error);

    // Ends all ranks' work. The first cause is the one that they report.
    void (*abort)(Transport *transport, const Error *cause);

    // Fails once that has happened. For a rank that waits for something else, such as its GPU.
    bool (*check)(Transport *transport, Error *error);
};

// Puts the rank before the message, unless that begins with one.
static inline void blame_rank(int rank, Error *error) {
    if (strncmp(error->message, "rank ", strlen("rank ")) != 0) error_prefix(error, "rank %d", rank);
}

// Aborts because of `error`, and replaces that by the first cause of all, which names its rank. Returns false.
static inline bool transport_fail(Transport *transport, Error *error) {
    blame_rank(transport->rank, error);
    transport->abort(transport, error);
    transport->check(transport, error);
    return false;
}

// How long ranks wait for each other. `*seconds` keeps its value unless the variable has a valid one, which may be inf.
static inline bool read_timeout_variable(const char *name, double *seconds, Error *error) {
    const char *text = getenv(name);
    if (!text || !*text) return true;
    char *end;
    double given = strtod(text, &end);
    if (*end || !(given >= 1)) return FAIL(error, "%s takes seconds, at least 1, not '%s'", name, text);
    *seconds = given;
    return true;
}
