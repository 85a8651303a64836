#include "runtime/serve/engine/batch.h"

#include <stdlib.h>

// Those that decode wait for the prompts in their step.
enum {
    CPU_PIECE_TOKENS = 96,  // of all prompts
    GPU_PIECE_TOKENS = 512, // for each prompt
    GPU_TILE_ROWS = 128,    // the last tile of a product costs as much as a full one
};

static void add_feed(Batch *batch, Generation *generation, Feed feed) {
    batch->fed[batch->count] = generation;
    batch->lengths[batch->count] = generation->fed + feed.count;
    batch->feeds[batch->count++] = feed;
}

// It is tentative, since it may turn out to end the answer.
static void add_carried_token(Batch *batch, Generation *generation) {
    add_feed(batch, generation,
             (Feed){generation->sequence, NULL, 1, 1, generation_sampling(generation), .tentative = 1});
}

typedef struct Filling {
    Batch *batch;
    const PrefixCache *cache;
    int spare_outputs; // for scoring, beyond one for each feed
} Filling;

static int tokens_left(const Generation *generation) {
    return generation->count - generation->fed;
}

// Returns how many tokens that takes, which end where a snapshot is due. Of a prompt that is scored, each token needs
// its logits, unless it had them before the generation was preempted.
static int add_tokens(Filling *filling, Generation *generation, int most) {
    Batch *batch = filling->batch;
    int count = 1, left = tokens_left(generation);
    int unwanted = generation_is_scoring(generation) ? max_of(generation->scored - generation->fed, 0) : left - 1;
    most = min_of(min_of(most, left), unwanted + 1 + filling->spare_outputs);
    while (count < most && !prefix_cache_wants(filling->cache, generation, generation->fed + count)) count++;
    int outputs = max_of(count - unwanted, 0);
    filling->spare_outputs -= max_of(outputs - 1, 0);
    add_feed(batch, generation,
             (Feed){generation->sequence, generation->tokens + generation->fed, count, outputs,
                    .sampling = generation_sampling(generation)});
    return count;
}

// Up to `most` of those that decode and have no step in flight. Those that are left over go first in the next batch.
static void add_decoding(Filling *filling, const Queue *queue, int most) {
    filling->batch->next_turn = 0;
    for (int i = 0; i < queue->running_count; i++) {
        int index = (queue->turn + i) % queue->running_count;
        if (tokens_left(queue->running[index]) != 1) continue;
        if (!most--) {
            filling->batch->next_turn = index;
            return;
        }
        add_tokens(filling, queue->running[index], 1);
    }
}

static int compare_tokens_left(const void *a, const void *b) {
    return tokens_left(*(Generation *const *)a) - tokens_left(*(Generation *const *)b);
}

// The oldest prompt may have half of the rows, so that equal prompts do not all end late. The others share the rest
// equally, and what a short one leaves goes to the longer.
static void add_prompts(Filling *filling, Generation **prompts, int count, int rows) {
    int reserved = min_of(tokens_left(prompts[0]), divide_up(rows, 2));
    rows -= reserved;
    qsort(prompts + 1, count - 1, sizeof(Generation *), compare_tokens_left);
    for (int i = 1; i < count && rows; i++) rows -= add_tokens(filling, prompts[i], divide_up(rows, count - i));
    add_tokens(filling, prompts[0], reserved + rows);
}

// On a GPU one prompt delays the others little, and a backlog still gets the whole budget. In a pipeline, those that
// decode wait for the prompts of other steps too.
static int rows_for_prompts(const Filling *filling, Generation *const *prompts, int count, bool any_decodes) {
    const PrefixCache *cache = filling->cache;
    int64_t tokens = 0;
    for (int i = 0; i < count; i++) tokens += prompts[i]->count - prompts[i]->cached_tokens;
    int decoding = filling->batch->count;
    int rows =
        min_of(session_limits(cache->session).step_tokens - decoding, session_piece_tokens(cache->session, tokens));
    if (!any_decodes) return rows;
    if (!model_is_on_gpu(cache->model)) return min_of(rows, CPU_PIECE_TOKENS);
    return min_of(rows, count * GPU_PIECE_TOKENS - decoding % GPU_TILE_ROWS);
}

void batch_fill(Batch *batch, const Queue *queue, const PrefixCache *cache, int scored_tokens) {
    Filling filling = {batch, cache, scored_tokens};
    Generation *prompts[MAX_SEQUENCES];
    bool carries = session_is_asynchronous(cache->session);
    int prompt_count = 0, decoding = 0; // the second counts those of other steps too
    batch->count = 0;
    for (int i = 0; i < queue->running_count; i++) {
        Generation *generation = queue->running[i];
        int left = tokens_left(generation);
        if (left > 1) prompts[prompt_count++] = generation;
        else if (left == 1 || generation_tokens_allowed(generation, cache->model) > 1) {
            decoding++;
            if (!left && carries) add_carried_token(batch, generation);
        }
    }
    add_decoding(&filling, queue, divide_up(decoding, session_depth(cache->session)));
    batch->only_decodes = !prompt_count;
    for (int i = 0; i < batch->count; i++)
        batch->only_decodes &= batch->fed[i]->fed >= (int)batch->fed[i]->request->prompt.count;
    if (prompt_count)
        add_prompts(&filling, prompts, prompt_count, rows_for_prompts(&filling, prompts, prompt_count, decoding));
}

void batch_set_draft(Batch *batch, int feed, int length) {
    Feed *own = &batch->feeds[feed];
    batch->lengths[feed] += length - own->tentative;
    own->count = own->outputs = 1 + length, own->tentative = length;
}
