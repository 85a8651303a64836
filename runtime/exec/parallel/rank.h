// One rank's part of a model, and what it does on rank 0's commands. Rank 0 has one too.
#pragma once

#include "runtime/exec/parallel/command.h"
#include "runtime/exec/parallel/transport.h"

typedef struct RankSession {
    struct RankSession *next;
    uintptr_t id;
    void *device; // the session of the rank's own back end
    HostBuffers buffers;
    uint64_t steps;    // that it has begun
    char *embeddings;  // a GPU reads them after their message has gone
    KernelTime *times; // a follower's, which nobody reads
} RankSession;

typedef struct Rank {
    Model model; // it borrows the images
    RankSession *sessions;
    struct KeptBlock *blocks;
} Rank;

Rank rank_of(const Model *opened, Transport *transport);

// Closes and discards all that is left. It may be loaded again.
void rank_unload(Rank *rank);

// A refusal is in the reply. Any other failure leaves the ranks out of step, and so is as rank_fail.
bool rank_execute(Rank *rank, ByteView message, RankReply *reply, Error *error);

// Waits for the rank's device, whose sessions share a stream. A failure is as rank_fail.
bool rank_drain(const Rank *rank, Error *error);

// As transport_fail.
bool rank_fail(const Rank *rank, Error *error);

RankSession *rank_session(const Rank *rank, uintptr_t id); // NULL if it has none such
