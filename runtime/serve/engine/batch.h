// What goes into a step: the next token of each generation that decodes, and pieces of the others' prompts.
#pragma once

#include "runtime/serve/engine/prefix_cache.h"
#include "runtime/serve/engine/queue.h"

typedef struct Batch {
    Feed feeds[MAX_SEQUENCES];
    Generation *fed[MAX_SEQUENCES]; // NULL for one that has left since
    int lengths[MAX_SEQUENCES];     // of their sequences after the step
    int count;
    bool only_decodes;        // each feed is an answer's last token, perhaps with a draft, and no prompt waits
    int next_turn;            // the queue's `turn` once it has been submitted
    int steps_in_flight;      // when it was drawn, with its own
    Draw draws[MAX_OUTPUTS];  // by output, once it has been drawn
    int taken[MAX_SEQUENCES]; // how many of a feed's outputs are done with
    double submitted_at;      // in seconds
} Batch;

// A generation whose last token is still being drawn gets that token carried over, unless its length ends it there or
// the session carries none. In a pipeline, a batch takes only its share of those that decode. `scored_tokens` is as in
// SchedulerLimits. The batch may come out empty.
void batch_fill(Batch *batch, const Queue *queue, const PrefixCache *cache, int scored_tokens);

// Of a feed that decodes a known token. The draft is in its generation's `tokens`.
void batch_set_draft(Batch *batch, int feed, int length);

static inline int batch_draft_length(const Batch *batch, int feed) {
    return batch->feeds[feed].tokens ? batch->feeds[feed].tentative : 0;
}
