#include "runtime/engine/prefixes.h"

#include <stdlib.h>
#include <string.h>

static Snapshot take_out(Prefixes *prefixes, int index) {
    Snapshot *place = &prefixes->snapshots[index], snapshot = *place;
    memmove(place, place + 1, (--prefixes->count - index) * sizeof *place);
    return snapshot;
}

static void count_bytes(Prefixes *prefixes) {
    int sequences[STEP_ROWS];
    for (int i = 0; i < prefixes->count; i++) sequences[i] = prefixes->snapshots[i].sequence;
    prefixes->bytes = session_held_bytes(prefixes->session, sequences, prefixes->count);
}

static void drop(Prefixes *prefixes, int index) {
    Snapshot snapshot = take_out(prefixes, index);
    session_end(prefixes->session, snapshot.sequence);
    count_bytes(prefixes);
    free(snapshot.tokens);
}

bool prefixes_drop_oldest(Prefixes *prefixes) {
    if (!prefixes->count) return false;
    drop(prefixes, 0);
    return true;
}

int prefixes_drop_adapter(Prefixes *prefixes, const Adapter *adapter) {
    int before = prefixes->count;
    for (int i = before; i-- > 0;)
        if (prefixes->snapshots[i].adapter == adapter) drop(prefixes, i);
    return before - prefixes->count;
}

static int shared_length(const Snapshot *snapshot, const Adapter *adapter, const int32_t *tokens, int count) {
    int shared = 0, most = snapshot->adapter == adapter ? min_of(count, snapshot->length) : 0;
    while (shared < most && snapshot->tokens[shared] == tokens[shared]) shared++;
    return shared;
}

Match prefixes_find(Prefixes *prefixes, const Adapter *adapter, const int32_t *tokens, int count) {
    Match match = {0};
    int best = -1;
    for (int i = prefixes->count; i-- > 0;) {
        const Snapshot *snapshot = &prefixes->snapshots[i];
        int shared = shared_length(snapshot, adapter, tokens, count);
        int length = session_fork_length(prefixes->session, snapshot->sequence, shared);
        match.shared = max_of(match.shared, shared);
        if (length > match.length) match.sequence = snapshot->sequence, match.length = length, best = i;
    }
    if (best < 0) return match;
    Snapshot used = take_out(prefixes, best);
    prefixes->snapshots[prefixes->count++] = used;
    return match;
}

// Those that the new snapshot can stand in for.
static void drop_covered(Prefixes *prefixes, const Snapshot *latest) {
    for (int i = prefixes->count; i-- > 0;) {
        const Snapshot *older = &prefixes->snapshots[i];
        if (shared_length(older, latest->adapter, latest->tokens, latest->length) == older->length &&
            session_fork_length(prefixes->session, latest->sequence, older->length) == older->length)
            drop(prefixes, i);
    }
}

bool prefixes_keep(Prefixes *prefixes, int sequence, const Adapter *adapter, const int32_t *tokens, int count,
                   Error *error) {
    if (!prefixes->capacity || !count || prefixes_find(prefixes, adapter, tokens, count).length == count ||
        session_held_bytes(prefixes->session, &sequence, 1) > prefixes->budget_bytes)
        return true;
    Snapshot snapshot = {-1, count, malloc(count * sizeof *tokens), .adapter = adapter};
    if (!snapshot.tokens) return true; // only time is lost
    memcpy(snapshot.tokens, tokens, count * sizeof *tokens);
    if (prefixes->count == prefixes->capacity) drop(prefixes, 0);
    bool ok;
    do ok = session_fork(prefixes->session, sequence, count, &snapshot.sequence, error);
    while (ok && snapshot.sequence < 0 && prefixes_drop_oldest(prefixes));
    if (!ok || snapshot.sequence < 0) return free(snapshot.tokens), ok;

    drop_covered(prefixes, &snapshot);
    prefixes->snapshots[prefixes->count++] = snapshot;
    count_bytes(prefixes);
    while (prefixes->bytes > prefixes->budget_bytes && prefixes_drop_oldest(prefixes)) {
    }
    return true;
}
