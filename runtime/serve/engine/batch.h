// What goes into a step: the next token of each generation that decodes, and pieces of the others' prompts.
#pragma once

#include "runtime/serve/engine/prefix_cache.h"
#include "runtime/serve/engine/queue.h"

typedef struct Batch {
    Feed feeds[MAX_SEQUENCES];
    Generation *fed[MAX_SEQUENCES]; // NULL for one that has left since
    int lengths[MAX_SEQUENCES];     // of their sequences after the step
    int count;
    int next_turn;           // the queue's `turn` once it has been submitted
    int steps_in_flight;     // when it was drawn, with its own
    Draw draws[MAX_OUTPUTS]; // by output, once it has been drawn
} Batch;

// A generation whose last token is still being drawn gets that token carried over, unless its length ends it there or
// the session carries none. In a pipeline, a batch takes only its share of those that decode. `scored_tokens` is as in
// SchedulerLimits. The batch may come out empty.
void batch_fill(Batch *batch, const Queue *queue, const PrefixCache *cache, int scored_tokens);
