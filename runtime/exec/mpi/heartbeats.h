// A thread that tells all other ranks several times a second that this one lives, whatever its work is doing, and hears
// the same from them. A failure that it hears of fails the link. It also moves along what others have left to be sent.
#pragma once

#include "runtime/exec/mpi/link.h"

#define BEAT_SECONDS 0.2

typedef struct Heartbeats Heartbeats;

// What a heartbeat says.
typedef struct RankState {
    bool is_terminated; // it has had SIGTERM
    bool has_left;      // its work is done, and this is its last
    bool has_failed;    // its link has; the cause goes with it
    double timeout_seconds;
} RankState;

typedef struct PeerNews {
    uint64_t beats;
    RankState state; // in the last of them
} PeerNews;

// It takes the messages with `tag`.
Heartbeats *heartbeats_start(Link *link, int tag, int rank, int rank_count, RankState state, Error *error);

// Returns once that has been sent, or after a moment if MPI is stuck.
void heartbeats_tell(Heartbeats *heartbeats, RankState state);

PeerNews heartbeats_of(Heartbeats *heartbeats, int rank);

// They end when every rank has left, and may then be closed.
bool heartbeats_have_ended(const Heartbeats *heartbeats);
void heartbeats_close(Heartbeats *heartbeats);
