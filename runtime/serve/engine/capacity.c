// The limits start at their least and are raised in turn, the most useful first. Each turn may spend a share of the
// memory that is left, so that a long context or large slots cannot starve what comes after them.
#include "runtime/serve/engine/capacity.h"

#include <limits.h>

// Tokens of cache that come with each further sequence, so that none has a slot and no pages to run in.
enum { SEQUENCE_CACHE_TOKENS = 512 };

typedef struct Choice {
    const Model *model;
    SchedulerLimits limits, least, most;
    int64_t room;
} Choice;

// Some limits raise others.
static SchedulerLimits completed(const Choice *choice) {
    SchedulerLimits limits = choice->limits;
    int64_t for_batch = (limits.batch - choice->least.batch) * min_of(SEQUENCE_CACHE_TOKENS, limits.sequence_tokens);
    int64_t needed = min_of(max_of(limits.sequence_tokens, for_batch), choice->most.cache_tokens);
    limits.cache_tokens = max_of(limits.cache_tokens, needed);
    limits.step_tokens = max_of(limits.step_tokens, limits.batch);
    return limits;
}

static int64_t bytes_taken(const Choice *choice) {
    return scheduler_bytes(choice->model, completed(choice));
}

// `limit` is a field of the choice's `limits`.
static void raise_limit(Choice *choice, int *limit, int goal, int percent) {
    int64_t taken = bytes_taken(choice);
    int64_t allowed = taken + max_of(choice->room - taken, 0) * percent / 100;
    int fitting = *limit;
    while (fitting < goal) {
        *limit = goal - (goal - fitting) / 2;
        if (bytes_taken(choice) <= allowed) fitting = *limit;
        else goal = *limit - 1;
    }
    *limit = fitting;
}

SchedulerLimits capacity_choose(const Model *model, SchedulerLimits least, SchedulerLimits most, uint64_t room) {
    Choice choice = {model, least, least, most, room};
    choice.limits.prefix_bytes = most.prefix_bytes;
#define RAISE(field, enough, percent) raise_limit(&choice, &choice.limits.field, min_of(most.field, enough), percent)
    // What a few users need,
    RAISE(step_tokens, 512, 20);
    RAISE(batch, 8, 20);
    RAISE(snapshots, 2, 10);
    RAISE(sequence_tokens, INT_MAX, 100);
    // and then throughput.
    RAISE(step_tokens, INT_MAX, 25);
    RAISE(scored_tokens, INT_MAX, 5);
    RAISE(batch, INT_MAX, 75);
    RAISE(snapshots, MAX_SEQUENCES - choice.limits.batch, 50);
    int64_t all_full =
        (int64_t)(choice.limits.batch + choice.limits.snapshots) * round_up(choice.limits.sequence_tokens, PAGE_TOKENS);
    RAISE(cache_tokens, all_full, 100);
#undef RAISE
    return completed(&choice);
}
