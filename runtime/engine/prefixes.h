// Snapshots of sequences, from which a later prompt with the same start and adapter goes on. A snapshot is a fork that
// is never stepped, so nothing writes to it. The least recently used go first.
#pragma once

#include "runtime/core/session.h"

typedef struct Snapshot {
    int sequence, length;
    int32_t *tokens; // owned
    const Adapter *adapter;
} Snapshot;

typedef struct Prefixes {
    Session *session;
    int capacity; // 0 keeps none
    uint64_t budget_bytes, bytes;
    int count;
    Snapshot snapshots[STEP_ROWS]; // the most recently used last
} Prefixes;

typedef struct Match {
    int sequence, length; // to fork; a length of 0 for none
    int shared;           // the most tokens that any snapshot has in common, whether or not it can be forked there
} Match;

// The best start for these tokens, which then counts as used.
Match prefixes_find(Prefixes *prefixes, const Adapter *adapter, const int32_t *tokens, int count);

// Keeps a sequence, which has been fed these tokens, if there is room or room can be made.
bool prefixes_keep(Prefixes *prefixes, int sequence, const Adapter *adapter, const int32_t *tokens, int count,
                   Error *error);

// False if there is none.
bool prefixes_drop_oldest(Prefixes *prefixes);

// Returns how many there were.
int prefixes_drop_adapter(Prefixes *prefixes, const Adapter *adapter);
