// Snapshots of sequences, from which a later prompt with the same start, adapter and scope goes on. A snapshot is a
// fork that is never stepped, so nothing writes to it. The least recently used go first.
//
// A client learns how much of its prompt was reused. If that could be any number, it could guess another's prompt a
// token at a time. So reuse stops at a boundary: the end of a page, a message, a prompt or an answer.
#pragma once

#include "runtime/serve/engine/generation.h"

typedef struct Snapshot {
    int sequence, length;
    const Adapter *adapter;
    Scope scope;
    int known;         // tokens: those that it was fed, and the next if there was one
    int32_t *tokens;   // owned
    bool *is_boundary; // [known + 1], by the number of tokens before it; in the same allocation
} Snapshot;

typedef struct PrefixCache {
    const Model *model;
    Session *session;
    int capacity; // 0 keeps none
    uint64_t budget_bytes, bytes;
    int count;
    Snapshot snapshots[MAX_SEQUENCES]; // the most recently used last
} PrefixCache;

typedef struct PrefixMatch {
    int sequence, length; // to fork; a length of 0 for none
    int boundary;         // the last that any snapshot has in common, whether or not it can be forked there
} PrefixMatch;

// The best start for a generation, which then counts as used. It leaves the tokens whose logits are needed.
PrefixMatch prefix_cache_find(PrefixCache *cache, const Generation *generation);

// Whether a later prompt is likely to start with exactly so many of its tokens: those of the turn, those that it shares
// with an earlier prompt, or all that an equal prompt can reuse.
bool prefix_cache_wants(const PrefixCache *cache, const Generation *generation, int length);

// Keeps what a generation has been fed, if there is room or room can be made.
bool prefix_cache_store(PrefixCache *cache, const Generation *generation, Error *error);

// False if there is none.
bool prefix_cache_drop_oldest(PrefixCache *cache);

// Returns how many there were.
int prefix_cache_drop_adapter(PrefixCache *cache, const Adapter *adapter);
