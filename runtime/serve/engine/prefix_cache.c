#include "runtime/serve/engine/prefix_cache.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/serve/engine/common_prefix.h"

static Snapshot take_out(PrefixCache *cache, int index) {
    Snapshot *place = &cache->snapshots[index], snapshot = *place;
    memmove(place, place + 1, (--cache->count - index) * sizeof *place);
    return snapshot;
}

static void count_bytes(PrefixCache *cache) {
    int sequences[MAX_SEQUENCES];
    for (int i = 0; i < cache->count; i++) sequences[i] = cache->snapshots[i].sequence;
    cache->bytes = session_held_bytes(cache->session, sequences, cache->count);
}

static void drop(PrefixCache *cache, int index) {
    Snapshot snapshot = take_out(cache, index);
    session_end(cache->session, snapshot.sequence);
    count_bytes(cache);
    free(snapshot.tokens);
}

bool prefix_cache_drop_oldest(PrefixCache *cache) {
    if (!cache->count) return false;
    drop(cache, 0);
    return true;
}

int prefix_cache_drop_adapter(PrefixCache *cache, const Adapter *adapter) {
    int before = cache->count;
    for (int i = before; i-- > 0;)
        if (cache->snapshots[i].adapter == adapter) drop(cache, i);
    return before - cache->count;
}

// Finding

static int shared_length(const Snapshot *snapshot, const Adapter *adapter, const Scope *scope, const int32_t *tokens,
                         int count) {
    if (snapshot->adapter != adapter || memcmp(&snapshot->scope, scope, sizeof *scope) != 0) return 0;
    return common_prefix_length(snapshot->tokens, tokens, min_of(count, snapshot->known));
}

PrefixMatch prefix_cache_find(PrefixCache *cache, const Generation *generation) {
    const Request *request = generation->request;
    PrefixMatch match = {0};
    int best = -1, most = generation_is_scoring(generation) ? generation->scored : generation->count - 1;
    for (int i = cache->count; i-- > 0;) {
        const Snapshot *snapshot = &cache->snapshots[i];
        int boundary =
            shared_length(snapshot, request->adapter, &request->scope, generation->tokens, generation->count);
        while (!snapshot->is_boundary[boundary]) boundary--;
        int length = session_fork_length(cache->session, snapshot->sequence, min_of(boundary, most));
        match.boundary = max_of(match.boundary, boundary);
        if (length > match.length) match.sequence = snapshot->sequence, match.length = length, best = i;
    }
    if (best < 0) return match;
    Snapshot used = take_out(cache, best);
    cache->snapshots[cache->count++] = used;
    return match;
}

// Keeping

bool prefix_cache_wants(const PrefixCache *cache, const Generation *generation, int length) {
    const Request *request = generation->request;
    bool all_of_prompt = length == (int)request->prompt.count - 1 && (!request->turn_end || request->has_siblings);
    return cache->capacity && (length == request->turn_end || length == generation->branch || all_of_prompt);
}

// All but its sequence. Without memory it has no tokens.
static Snapshot describe(const Model *model, const Generation *generation) {
    const Request *request = generation->request;
    int known = min_of(generation->fed + 1, generation->count);
    Snapshot snapshot = {-1,
                         generation->fed,
                         request->adapter,
                         request->scope,
                         known,
                         .tokens = malloc(known * sizeof(int32_t) + (known + 1) * sizeof(bool))};
    if (!snapshot.tokens) return snapshot;
    memcpy(snapshot.tokens, generation->tokens, known * sizeof(int32_t));
    snapshot.is_boundary = (bool *)(snapshot.tokens + known);
    int answer_end = generation->new_tokens ? generation->fed : 0;
    for (int i = 0; i <= known; i++)
        snapshot.is_boundary[i] = i % PAGE_TOKENS == 0 || i == request->turn_end || i == (int)request->prompt.count ||
                                  i == answer_end || i == generation->branch ||
                                  model_ends_at(model, request->adapter, snapshot.tokens[i - 1]);
    return snapshot;
}

// Whether one can stand in for another. It needs all the other's boundaries, or the number of snapshots would tell a
// client that its guess is the start of another's prompt.
static bool covers(const PrefixCache *cache, const Snapshot *longer, const Snapshot *shorter) {
    bool ok =
        shared_length(longer, shorter->adapter, &shorter->scope, shorter->tokens, shorter->known) == shorter->known &&
        session_fork_length(cache->session, longer->sequence, shorter->length) == shorter->length;
    for (int i = 0; ok && i <= shorter->known; i++) ok = longer->is_boundary[i] || !shorter->is_boundary[i];
    return ok;
}

bool prefix_cache_store(PrefixCache *cache, const Generation *generation, Error *error) {
    if (!cache->capacity || !generation->fed ||
        session_held_bytes(cache->session, &generation->sequence, 1) > cache->budget_bytes)
        return true;
    Snapshot snapshot = describe(cache->model, generation);
    if (!snapshot.tokens) return true; // only time is lost
    for (int i = 0; i < cache->count; i++)
        if (covers(cache, &cache->snapshots[i], &snapshot)) return free(snapshot.tokens), true;

    if (cache->count == cache->capacity) drop(cache, 0);
    bool ok;
    do ok = session_fork(cache->session, generation->sequence, snapshot.length, &snapshot.sequence, error);
    while (ok && snapshot.sequence < 0 && prefix_cache_drop_oldest(cache));
    if (!ok || snapshot.sequence < 0) return free(snapshot.tokens), ok;

    for (int i = cache->count; i-- > 0;)
        if (covers(cache, &snapshot, &cache->snapshots[i])) drop(cache, i);
    cache->snapshots[cache->count++] = snapshot;
    count_bytes(cache);
    while (cache->bytes > cache->budget_bytes && prefix_cache_drop_oldest(cache)) {
    }
    return true;
}
