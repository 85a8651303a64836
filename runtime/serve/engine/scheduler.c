#include "runtime/serve/engine/scheduler.h"

#include <stdlib.h>

#include "runtime/exec/backend.h"
#include "runtime/serve/engine/logits.h"
#include "runtime/serve/engine/prefix_cache.h"
#include "runtime/serve/engine/queue.h"

enum {
    LEAST_BRANCH = 32,     // tokens that a snapshot at a branch must save
    CPU_PIECE_TOKENS = 96, // of prompts in a step that others are decoding in, since they wait for it
};

struct Scheduler {
    Model *model;
    SchedulerLimits limits;
    Session *session;
    Queue queue;
    float *logits; // [outputs][logits_width]
    LogitsWorkspace workspace;
    uint64_t steps, preemptions, yields;
    PrefixCache prefix_cache;
};

Scheduler *scheduler_open(Model *model, SchedulerLimits limits, Error *error) {
    uint64_t slot_bytes = max_of(model->device_plan->slot_bytes, 1), width = model->plan->logits_width;
    int snapshots = min_of(limits.prefix_bytes / slot_bytes, min_of(limits.snapshots, MAX_SEQUENCES - limits.batch));
    int outputs = min_of(limits.batch + limits.scored_tokens, MAX_OUTPUTS);
    Scheduler *scheduler = malloc(sizeof *scheduler);
    if (!scheduler) return error_set(error, "out of memory"), NULL;
    *scheduler = (Scheduler){model, limits, .logits = malloc(sizeof(float) * outputs * width),
                             .workspace = {malloc(2 * sizeof(float) * width), calloc(width, sizeof(int))}};
    SessionLimits sizes = {limits.batch + snapshots, limits.sequence_tokens, outputs, limits.cache_tokens,
                           limits.step_tokens};
    if (scheduler->logits && scheduler->workspace.logits && scheduler->workspace.counts)
        scheduler->session = session_open(model, sizes, error);
    else error_set(error, "out of memory");
    scheduler->prefix_cache = (PrefixCache){model, scheduler->session, snapshots, .budget_bytes = limits.prefix_bytes};
    if (scheduler->session) return scheduler;
    scheduler_close(scheduler);
    return NULL;
}

void scheduler_close(Scheduler *scheduler) {
    if (!scheduler) return;
    while (prefix_cache_drop_oldest(&scheduler->prefix_cache)) {
    }
    session_close(scheduler->session);
    free(scheduler->logits);
    free(scheduler->workspace.logits);
    free(scheduler->workspace.counts);
    free(scheduler);
}

void scheduler_add(Scheduler *scheduler, Generation *generation) {
    queue_add(&scheduler->queue, generation);
}

bool scheduler_is_idle(const Scheduler *scheduler) {
    return !scheduler->queue.waiting && !scheduler->queue.running_count;
}

SchedulerCounts scheduler_counts(const Scheduler *scheduler) {
    SchedulerCounts counts = {.running = scheduler->queue.running_count,
                              .snapshots = scheduler->prefix_cache.count,
                              .snapshot_bytes = scheduler->prefix_cache.bytes,
                              .steps = scheduler->steps,
                              .preemptions = scheduler->preemptions,
                              .yields = scheduler->yields};
    for (const Generation *generation = scheduler->queue.waiting; generation; generation = generation->next)
        counts.waiting++;
    return counts;
}

// Leaving

static Generation *stop_running(Scheduler *scheduler, int index) {
    Generation *generation = queue_stop(&scheduler->queue, index);
    session_end(scheduler->session, generation->sequence);
    return generation;
}

// What a cancelled one has computed is kept too, since its client may well ask again.
static bool end_finished(Scheduler *scheduler, Error *error) {
    for (int i = scheduler->queue.running_count; i-- > 0;) {
        Generation *generation = scheduler->queue.running[i];
        if (!generation->finish && atomic_load(&generation->cancelled)) generation->finish = FINISH_CANCELLED;
        if (!generation->finish) continue;
        if (generation->finish != FINISH_FAILED && !prefix_cache_store(&scheduler->prefix_cache, generation, error))
            return false;
        generation_end(stop_running(scheduler, i), generation->finish);
    }
    for (Generation **place = &scheduler->queue.waiting; *place;) {
        Generation *generation = *place;
        if (atomic_load(&generation->cancelled))
            *place = generation->next, generation_end(generation, FINISH_CANCELLED);
        else place = &generation->next;
    }
    return true;
}

static void preempt(Scheduler *scheduler, int index) {
    queue_put_first(&scheduler->queue, stop_running(scheduler, index));
}

// Starting

static bool runs_adapter(const Scheduler *scheduler, const Adapter *adapter) {
    for (int i = 0; i < scheduler->queue.running_count; i++)
        if (scheduler->queue.running[i]->request->adapter == adapter) return true;
    return false;
}

// Snapshots hold on to their adapter, but not at the cost of a request.
static bool find_adapter_slot(Scheduler *scheduler, const Adapter *adapter) {
    for (int i = 0; !model_has_slot_for(scheduler->model, adapter) && i < scheduler->prefix_cache.count; i++) {
        const Adapter *held = scheduler->prefix_cache.snapshots[i].adapter;
        if (held && !runs_adapter(scheduler, held)) prefix_cache_drop_adapter(&scheduler->prefix_cache, held);
    }
    return model_has_slot_for(scheduler->model, adapter);
}

static int token_count(const Generation *generation) {
    return generation->tokens ? generation->count : (int)generation->request->prompt.count;
}

// As if it shared none of its pages, and with one to grow into.
static int64_t tokens_to_run(const Generation *generation) {
    return round_up(token_count(generation), PAGE_TOKENS) + PAGE_TOKENS;
}

// Beside `more` tokens, and the running generations whose arrival was `since` or later.
static bool has_pages_for(const Scheduler *scheduler, const Generation *generation, uint64_t since, int64_t more) {
    for (int i = 0; i < scheduler->queue.running_count; i++)
        if (scheduler->queue.running[i]->arrival >= since) more += tokens_to_run(scheduler->queue.running[i]);
    return !more || !scheduler->model->device_plan->pool_count ||
           token_count(generation) + more <= scheduler->limits.cache_tokens;
}

// Another answer to the same request is still reading the prompt, and will leave a snapshot of it.
static bool waits_for_sibling(const Scheduler *scheduler, const Generation *generation) {
    for (int i = 0; scheduler->prefix_cache.capacity && i < scheduler->queue.running_count; i++)
        if (scheduler->queue.running[i]->request == generation->request && !scheduler->queue.running[i]->new_tokens)
            return true;
    return false;
}

static bool start_running(Scheduler *scheduler, Generation *generation, Error *error) {
    Adapter *adapter = generation->request->adapter;
    PrefixMatch match = prefix_cache_find(&scheduler->prefix_cache, generation);
    generation->sequence = -1;
    while (match.length && generation->sequence < 0) {
        if (!session_fork(scheduler->session, match.sequence, match.length, &generation->sequence, error)) return false;
        if (generation->sequence >= 0) break;
        prefix_cache_drop_oldest(&scheduler->prefix_cache);
        match = prefix_cache_find(&scheduler->prefix_cache, generation);
    }
    if (!match.length) generation->sequence = session_start(scheduler->session, adapter);
    generation->fed = match.length;
    generation->branch = match.boundary >= match.length + LEAST_BRANCH ? match.boundary : 0;
    if (!generation->new_tokens) generation->cached_tokens = match.length;
    scheduler->queue.running[scheduler->queue.running_count++] = generation;
    return true;
}

// Returns how it ended, or FINISH_NOT_YET if it now runs.
static Finish start(Scheduler *scheduler, Generation *generation) {
    Model *model = scheduler->model;
    const Request *request = generation->request;
    Error *error = &generation->error;
    if (request->kind == REQUEST_UNLOAD_ADAPTER) {
        prefix_cache_drop_adapter(&scheduler->prefix_cache, request->adapter);
        return model->plan->lora->library->unload(model, request->adapter, error) ? FINISH_STOP : FINISH_FAILED;
    }
    if (!model_make_ready(model, request->adapter, error)) return FINISH_FAILED;
    if (request->kind == REQUEST_LOAD_ADAPTER) return FINISH_STOP;
    bool ok =
        (generation->tokens || generation_begin(generation, model)) && start_running(scheduler, generation, error);
    return ok ? FINISH_NOT_YET : FINISH_FAILED;
}

static bool is_ready(const Generation *generation, const void *scheduler) {
    return !waits_for_sibling(scheduler, generation);
}

static bool has_capacity_for(const Scheduler *scheduler, const Generation *generation) {
    return generation->request->kind != REQUEST_ANSWER ||
           (scheduler->queue.running_count < scheduler->limits.batch && has_pages_for(scheduler, generation, 0, 0));
}

typedef struct Blocked {
    const Scheduler *scheduler;
    const Generation *generation; // whose turn it is, but which lacks room, or a slot for its adapter
} Blocked;

// Whether a generation can start now, and the blocked one no later for it.
static bool may_overtake(const Generation *generation, const void *context) {
    const Blocked *blocked = context;
    const Scheduler *scheduler = blocked->scheduler;
    const Adapter *adapter = generation->request->adapter;
    const Generation *first = blocked->generation;
    return has_capacity_for(scheduler, generation) && generation->arrival > first->arrival &&
           queue_lead(&scheduler->queue, generation, first) <= 0 && !waits_for_sibling(scheduler, generation) &&
           (!adapter || (adapter->address && model_has_slot_for(scheduler->model, first->request->adapter))) &&
           has_pages_for(scheduler, first, first->arrival, tokens_to_run(generation));
}

// Takes places and pages from those with more than their share, until the generation has room or none of them is left.
static bool preempt_for(Scheduler *scheduler, const Generation *generation, Error *error) {
    Queue *queue = &scheduler->queue;
    for (int victim;
         !has_capacity_for(scheduler, generation) && (victim = queue_find_victim(queue, generation)) >= 0;) {
        if (!prefix_cache_store(&scheduler->prefix_cache, queue->running[victim], error)) return false;
        preempt(scheduler, victim), scheduler->yields++;
    }
    return true;
}

static bool admit(Scheduler *scheduler, Error *error) {
    Queue *queue = &scheduler->queue;
    for (Generation *next; (next = queue_next(queue, is_ready, scheduler));) {
        const Request *request = next->request;
        bool has_slot = request->kind == REQUEST_UNLOAD_ADAPTER || find_adapter_slot(scheduler, request->adapter);
        if (has_slot && !preempt_for(scheduler, next, error)) return false;
        if (!has_slot || !has_capacity_for(scheduler, next))
            next = queue_next(queue, may_overtake, &(Blocked){scheduler, next});
        if (!next) break;
        queue_take(queue, next);
        Finish finish = start(scheduler, next);
        if (finish) generation_end(next, finish);
    }
    return true;
}

// Stepping

// Whether a later prompt is likely to start with exactly so many of its tokens: those of the turn, those that it shares
// with an earlier prompt, or all that an equal prompt can reuse.
static bool is_worth_keeping(const Scheduler *scheduler, const Generation *generation, int length) {
    const Request *request = generation->request;
    bool all_of_prompt = length == (int)request->prompt.count - 1 && (!request->turn_end || request->has_siblings);
    return scheduler->prefix_cache.capacity &&
           (length == request->turn_end || length == generation->branch || all_of_prompt);
}

typedef struct Batch {
    Feed feeds[MAX_SEQUENCES];
    Generation *fed[MAX_SEQUENCES];
    int count;
    int spare_outputs; // for scoring, beyond one for each feed
} Batch;

static int tokens_left(const Generation *generation) {
    return generation->count - generation->fed;
}

// Returns how many tokens that takes, which end where a snapshot is due. Of a prompt that is scored, each token needs
// its logits, unless it had them before the generation was preempted.
static int schedule_feed(const Scheduler *scheduler, Batch *batch, Generation *generation, int most) {
    int count = 1, left = tokens_left(generation);
    int unwanted = generation_is_scoring(generation) ? generation->scored - generation->fed : left - 1;
    most = min_of(most, unwanted + 1 + batch->spare_outputs);
    while (count < min_of(most, left) && !is_worth_keeping(scheduler, generation, generation->fed + count)) count++;
    int outputs = max_of(count - unwanted, 0);
    batch->spare_outputs -= max_of(outputs - 1, 0);
    batch->fed[batch->count] = generation;
    batch->feeds[batch->count++] = (Feed){generation->sequence, generation->tokens + generation->fed, count, outputs,
                                          .sampling = generation_sampling(generation)};
    return count;
}

static int compare_tokens_left(const void *a, const void *b) {
    return tokens_left(*(Generation *const *)a) - tokens_left(*(Generation *const *)b);
}

// The oldest prompt may have half of the rows, so that equal prompts do not all end late. The others share the rest
// equally, and what a short one leaves goes to the longer.
static void schedule_prompts(const Scheduler *scheduler, Batch *batch, Generation **prompts, int count, int rows) {
    int reserved = min_of(tokens_left(prompts[0]), divide_up(rows, 2));
    rows -= reserved;
    qsort(prompts + 1, count - 1, sizeof(Generation *), compare_tokens_left);
    for (int i = 1; i < count && rows; i++)
        rows -= schedule_feed(scheduler, batch, prompts[i], divide_up(rows, count - i));
    schedule_feed(scheduler, batch, prompts[0], reserved + rows);
}

static void schedule_batch(const Scheduler *scheduler, Batch *batch) {
    Generation *prompts[MAX_SEQUENCES];
    int prompt_count = batch->count = 0;
    batch->spare_outputs = scheduler->limits.scored_tokens;
    for (int i = 0; i < scheduler->queue.running_count; i++) {
        Generation *generation = scheduler->queue.running[i];
        if (tokens_left(generation) == 1) schedule_feed(scheduler, batch, generation, 1);
        else prompts[prompt_count++] = generation;
    }
    int rows = session_limits(scheduler->session).step_tokens - batch->count;
    if (batch->count && scheduler->model->backend == &cpu_backend) rows = min_of(rows, CPU_PIECE_TOKENS);
    if (prompt_count) schedule_prompts(scheduler, batch, prompts, prompt_count, rows);
}

static void score_token(const Model *model, Generation *generation, const float *logits) {
    const Request *request = generation->request;
    const int32_t *token = &generation->tokens[++generation->scored];
    Logprobs logprobs =
        logits_score(logits, model_vocabulary(model, request->adapter), *token, request->top_prompt_logprobs);
    generation->report(generation, (GenerationEvent){.token = token, .logprobs = &logprobs, .is_of_prompt = true});
}

// `token` is the device's draw.
static void take_token(Scheduler *scheduler, Generation *generation, int32_t token, const float *logits) {
    const Model *model = scheduler->model;
    Logprobs logprobs;
    if (logits_need_processing(generation))
        token = logits_process_and_sample(generation, model, logits, scheduler->workspace, &logprobs);
    if (token >= 0) {
        generation_advance(generation, model, token, generation->request->logprobs ? &logprobs : NULL);
        return;
    }
    generation->finish = FINISH_FAILED;
    error_set(&generation->error, "the tokenizer has no token that can go on as the schema requires");
}

static void take_output(Scheduler *scheduler, Generation *generation, int output) {
    const float *logits = scheduler->logits + (size_t)output * scheduler->model->plan->logits_width;
    int32_t token;
    if (generation->finish) return;
    if (!session_token(scheduler->session, output, &token, &generation->error)) generation->finish = FINISH_FAILED;
    else if (generation_is_scoring(generation)) score_token(scheduler->model, generation, logits);
    else if (generation->request->draws_nothing) generation->finish = FINISH_LENGTH;
    else take_token(scheduler, generation, token, logits);
}

static bool run_step(Scheduler *scheduler, Error *error) {
    Batch batch;
    schedule_batch(scheduler, &batch);
    while (!session_find_pages(scheduler->session, batch.feeds, batch.count)) {
        if (prefix_cache_drop_oldest(&scheduler->prefix_cache)) continue;
        if (scheduler->queue.running_count == 1) break; // a session has pages for one sequence
        preempt(scheduler, scheduler->queue.running_count - 1), scheduler->preemptions++;
        schedule_batch(scheduler, &batch);
    }
    bool needs_logits = false;
    for (int i = 0; i < batch.count; i++)
        needs_logits |=
            batch.feeds[i].outputs && (generation_is_scoring(batch.fed[i]) || logits_need_processing(batch.fed[i]));
    if (!session_step(scheduler->session, batch.feeds, batch.count, error) ||
        (needs_logits && !session_copy_logits(scheduler->session, scheduler->logits, error)))
        return false;
    scheduler->steps++;

    for (int i = 0, output = 0; i < batch.count; i++) {
        Generation *generation = batch.fed[i];
        generation->fed += batch.feeds[i].count;
        bool has_more = tokens_left(generation) > 0;
        for (int j = 0; j < batch.feeds[i].outputs; j++) take_output(scheduler, generation, output++);
        if (has_more && is_worth_keeping(scheduler, generation, generation->fed) &&
            !prefix_cache_store(&scheduler->prefix_cache, generation, error))
            return false;
    }
    return true;
}

bool scheduler_step(Scheduler *scheduler, Error *error) {
    bool ok = end_finished(scheduler, error) && admit(scheduler, error);
    ok = ok && (!scheduler->queue.running_count || (run_step(scheduler, error) && end_finished(scheduler, error)));
    while (!ok && scheduler->queue.running_count) {
        Generation *generation = stop_running(scheduler, 0);
        generation->error = *error;
        generation_end(generation, FINISH_FAILED);
    }
    return ok;
}
