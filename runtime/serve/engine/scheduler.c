#include "runtime/serve/engine/scheduler.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/base/clock.h"
#include "runtime/serve/engine/batch_draws.h"
#include "runtime/serve/engine/batch_ring.h"
#include "runtime/serve/engine/model_drafter.h"

enum { LEAST_BRANCH = 32 }; // tokens that a snapshot at a branch must save

struct Scheduler {
    Model *model;
    SchedulerLimits limits;
    Session *session;
    Queue queue;
    uint64_t steps, steps_in_flight, preemptions, yields;
    DecodingCounts decoding;
    PrefixCache prefix_cache;
    BatchRing in_flight;
    double waited_at;         // when the last step ended
    Speculation *speculation; // NULL if it is off
};

SessionLimits scheduler_session_limits(const Model *model, SchedulerLimits limits) {
    uint64_t slot_bytes = max_of(model->device_plan->slot_bytes, 1);
    int snapshots = min_of(limits.prefix_bytes / slot_bytes, min_of(limits.snapshots, MAX_SEQUENCES - limits.batch));
    int outputs = min_of(limits.batch + limits.scored_tokens, MAX_OUTPUTS);
    if (limits.draft_tokens) outputs = max_of(outputs, min_of(limits.batch * SHORT_SPAN_ROWS, BATCH_ROWS));
    return (SessionLimits){limits.batch + snapshots, limits.sequence_tokens, outputs,
                           limits.cache_tokens,      limits.step_tokens,     limits.batch};
}

uint64_t scheduler_bytes(const Model *model, SchedulerLimits limits) {
    SessionLimits main = scheduler_session_limits(model, limits);
    const Model *draft = limits.draft_tokens ? model->draft : NULL;
    return session_bytes(model, main) +
           (draft ? session_bytes(draft, model_drafter_limits(draft, main, limits.batch)) : 0);
}

static bool open_speculation(Scheduler *scheduler, Error *error) {
    const Model *model = scheduler->model;
    SessionLimits main = session_limits(scheduler->session);
    Speculation *speculation = scheduler->speculation = speculation_open(model, main, scheduler->limits.draft_tokens);
    if (!speculation || !speculation_add_drafter(speculation, schema_drafter_open(model)) ||
        !speculation_add_drafter(speculation, suffix_drafter_open()))
        return FAIL(error, "out of memory");
    if (!model->draft) return true;
    SessionLimits limits = model_drafter_limits(model->draft, main, scheduler->limits.batch);
    return speculation_add_drafter(speculation, model_drafter_open(model->draft, limits, scheduler->session, error));
}

Scheduler *scheduler_open(Model *model, SchedulerLimits limits, Error *error) {
    SessionLimits sizes = scheduler_session_limits(model, limits);
    int snapshots = sizes.sequences - limits.batch;
    Scheduler *scheduler = malloc(sizeof *scheduler);
    if (!scheduler) return error_set(error, "out of memory"), NULL;
    *scheduler = (Scheduler){model, .limits = limits};
    scheduler->session = session_open(model, sizes, error);
    scheduler->prefix_cache = (PrefixCache){model, scheduler->session, snapshots, .budget_bytes = limits.prefix_bytes};
    if (scheduler->session && batch_ring_open(&scheduler->in_flight, session_depth(scheduler->session), error) &&
        (!limits.draft_tokens || open_speculation(scheduler, error)))
        return scheduler;
    scheduler_close(scheduler);
    return NULL;
}

void scheduler_add_drafter(Scheduler *scheduler, Drafter *drafter) {
    speculation_add_drafter(scheduler->speculation, drafter);
}

SchedulerLimits scheduler_limits(const Scheduler *scheduler) {
    return scheduler->limits;
}

void scheduler_close(Scheduler *scheduler) {
    if (!scheduler) return;
    while (prefix_cache_drop_oldest(&scheduler->prefix_cache)) {
    }
    speculation_close(scheduler->speculation);
    session_close(scheduler->session);
    batch_ring_close(&scheduler->in_flight);
    free(scheduler);
}

void scheduler_add(Scheduler *scheduler, Generation *generation) {
    queue_add(&scheduler->queue, generation);
}

bool scheduler_is_idle(const Scheduler *scheduler) {
    return !scheduler->queue.waiting && !scheduler->queue.running_count && !scheduler->in_flight.count;
}

SchedulerCounts scheduler_counts(const Scheduler *scheduler) {
    SchedulerCounts counts = {.running = scheduler->queue.running_count,
                              .snapshots = scheduler->prefix_cache.count,
                              .snapshot_bytes = scheduler->prefix_cache.bytes,
                              .steps = scheduler->steps,
                              .steps_in_flight = scheduler->steps_in_flight,
                              .preemptions = scheduler->preemptions,
                              .yields = scheduler->yields,
                              .decoding = scheduler->decoding};
    for (const Generation *generation = scheduler->queue.waiting; generation; generation = generation->next)
        counts.waiting++;
    return counts;
}

// Leaving

static Generation *stop_running(Scheduler *scheduler, int index) {
    Generation *generation = queue_stop(&scheduler->queue, index);
    if (scheduler->speculation) speculation_forget(scheduler->speculation, generation);
    session_end(scheduler->session, generation->sequence);
    batch_ring_forget(&scheduler->in_flight, generation);
    return generation;
}

// What a cancelled one has computed is kept too, since its client may well ask again. So a draft is verified first.
static bool end_finished(Scheduler *scheduler, Error *error) {
    for (int i = scheduler->queue.running_count; i-- > 0;) {
        Generation *generation = scheduler->queue.running[i];
        bool has_draft = generation->fed > generation->count;
        if (!generation->finish && !has_draft && atomic_load(&generation->cancelled))
            generation->finish = FINISH_CANCELLED;
        if (!generation->finish) continue;
        if (generation->finish != FINISH_FAILED && !prefix_cache_store(&scheduler->prefix_cache, generation, error))
            return false;
        generation_end(stop_running(scheduler, i), generation->finish);
    }
    return true;
}

static void end_cancelled_waiting(Scheduler *scheduler) {
    for (Generation **place = &scheduler->queue.waiting; *place;) {
        Generation *generation = *place;
        if (atomic_load(&generation->cancelled))
            *place = generation->next, generation_end(generation, FINISH_CANCELLED);
        else place = &generation->next;
    }
}

static void preempt(Scheduler *scheduler, int index) {
    queue_put_first(&scheduler->queue, stop_running(scheduler, index));
}

// Results

// Starts drawing for the oldest step in flight, if there is one.
static bool draw_step(Scheduler *scheduler, Error *error) {
    BatchRing *in_flight = &scheduler->in_flight;
    if (!in_flight->count || in_flight->is_drawing) return true;
    Batch *batch = batch_ring_at(in_flight, 0);
    batch->steps_in_flight = in_flight->count;
    in_flight->is_drawing = true;
    return batch_draw(batch, scheduler->model, scheduler->session, error);
}

static bool wait_for_step(Scheduler *scheduler, const Batch *batch, Error *error) {
    if (!session_wait(scheduler->session, error)) return false;
    double start = fmax(batch->submitted_at, scheduler->waited_at);
    scheduler->waited_at = clock_seconds();
    if (scheduler->speculation) speculation_add_time(scheduler->speculation, batch, scheduler->waited_at - start);
    return true;
}

static void count_step(DecodingCounts *counts, int drafted, int tokens) {
    counts->steps++, counts->drafted_tokens += drafted, counts->accepted_tokens += tokens - 1;
}

// Leaves it with all but its last token fed. The rest is tentative.
static void take_back(Scheduler *scheduler, Generation *generation) {
    session_take_back(scheduler->session, generation->sequence, generation->fed - (generation->count - 1));
    generation->fed = generation->count - 1;
}

// A wrong guess that overflows spoils the rows before it, since attention weighs its values by 0. So nothing of the
// sequence is kept. If the answer itself overflows, it will do so again without a draft.
static void start_over(Scheduler *scheduler, const Generation *generation) {
    int index = 0;
    while (scheduler->queue.running[index] != generation) index++;
    preempt(scheduler, index);
}

// Waits for the step that is being drawn, if there is one. A generation then takes back the wrong part of its draft or,
// if it has ended, the token that the next step carries.
static bool finish_step(Scheduler *scheduler, Error *error) {
    if (!scheduler->in_flight.is_drawing) return true;
    Batch *batch = batch_ring_take(&scheduler->in_flight);
    int counts[MAX_SEQUENCES] = {0}; // of the generations' tokens before
    for (int i = 0; i < batch->count; i++) counts[i] = batch->fed[i] ? batch->fed[i]->count : 0;
    if (!wait_for_step(scheduler, batch, error) ||
        !batch_take_results(batch, scheduler->model, scheduler->session, error))
        return false;
    bool is_of_use = false; // a step that all its generations have left is not counted
    for (int i = 0; i < batch->count; i++) {
        Generation *generation = batch->fed[i];
        is_of_use |= generation != NULL;
        if (!generation) continue;
        int drafted = batch_draft_length(batch, i), tokens = generation->count - counts[i];
        if (tokens)
            count_step(&generation->decoding, drafted, tokens), count_step(&scheduler->decoding, drafted, tokens);
        if (drafted && generation->draft_overflowed) start_over(scheduler, generation);
        else if (tokens && (drafted || generation->finish)) take_back(scheduler, generation);
    }
    if (is_of_use) scheduler->steps++, scheduler->steps_in_flight += batch->steps_in_flight;
    return end_finished(scheduler, error);
}

static bool finish_all_steps(Scheduler *scheduler, Error *error) {
    while (scheduler->in_flight.count)
        if (!draw_step(scheduler, error) || !finish_step(scheduler, error)) return false;
    return true;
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

// Of the running generations whose arrival was `since` or later.
static int64_t tokens_running(const Scheduler *scheduler, uint64_t since) {
    int64_t tokens = 0;
    for (int i = 0; i < scheduler->queue.running_count; i++)
        if (scheduler->queue.running[i]->arrival >= since) tokens += tokens_to_run(scheduler->queue.running[i]);
    return tokens;
}

static bool has_pages_for(const Scheduler *scheduler, const Generation *generation, int64_t beside_tokens) {
    return !beside_tokens || !scheduler->model->device_plan->pool_count ||
           token_count(generation) + beside_tokens <= scheduler->limits.cache_tokens;
}

// Another answer to the same request is still reading the prompt, and will leave a snapshot of it.
static bool waits_for_sibling(const Scheduler *scheduler, const Generation *generation) {
    if (!scheduler->prefix_cache.capacity || !generation->request->has_siblings) return false;
    for (int i = 0; i < scheduler->queue.running_count; i++) {
        const Generation *other = scheduler->queue.running[i];
        if (other->request == generation->request && !other->new_tokens && other->fed < other->count - 1) return true;
    }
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
    queue_start(&scheduler->queue, generation);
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

static bool fits_beside(const Scheduler *scheduler, const Generation *generation, int64_t running_tokens) {
    return generation->request->kind != REQUEST_ANSWER || (scheduler->queue.running_count < scheduler->limits.batch &&
                                                           has_pages_for(scheduler, generation, running_tokens));
}

static bool has_capacity_for(const Scheduler *scheduler, const Generation *generation) {
    return fits_beside(scheduler, generation, tokens_running(scheduler, 0));
}

typedef struct Blocked {
    const Scheduler *scheduler;
    const Generation *generation;     // whose turn it is, but which lacks room, or a slot for its adapter
    int64_t all_tokens, later_tokens; // of those that run, and of those among them that came after it
} Blocked;

// Whether a generation can start now, and the blocked one no later for it.
static bool may_overtake(const Generation *generation, const void *context) {
    const Blocked *blocked = context;
    const Scheduler *scheduler = blocked->scheduler;
    const Adapter *adapter = generation->request->adapter;
    const Generation *first = blocked->generation;
    return fits_beside(scheduler, generation, blocked->all_tokens) && generation->arrival > first->arrival &&
           queue_lead(generation, first) <= 0 &&
           has_pages_for(scheduler, first, blocked->later_tokens + tokens_to_run(generation)) &&
           (!adapter || (adapter->address && model_has_slot_for(scheduler->model, first->request->adapter))) &&
           !waits_for_sibling(scheduler, generation);
}

static Generation *find_overtaker(const Scheduler *scheduler, const Generation *first) {
    Blocked blocked = {scheduler, first, tokens_running(scheduler, 0), tokens_running(scheduler, first->arrival)};
    return queue_next(&scheduler->queue, may_overtake, &blocked);
}

// Takes places and pages from those with more than their share, until the generation has room or none of them is left.
static bool preempt_for(Scheduler *scheduler, const Generation *generation, Error *error) {
    Queue *queue = &scheduler->queue;
    for (int victim;
         !has_capacity_for(scheduler, generation) && (victim = queue_find_victim(queue, generation)) >= 0;) {
        if (scheduler->in_flight.count)
            return finish_all_steps(scheduler, error) && preempt_for(scheduler, generation, error);
        if (!prefix_cache_store(&scheduler->prefix_cache, queue->running[victim], error)) return false;
        preempt(scheduler, victim), scheduler->yields++;
    }
    return true;
}

// Loading an adapter may put out another, which a step in flight still reads.
static bool changes_adapters(const Request *request) {
    return request->kind != REQUEST_ANSWER || (request->adapter && !request->adapter->address);
}

static bool admit(Scheduler *scheduler, Error *error) {
    Queue *queue = &scheduler->queue;
    for (Generation *next; (next = queue_next(queue, is_ready, scheduler));) {
        const Request *request = next->request;
        bool has_slot = request->kind == REQUEST_UNLOAD_ADAPTER || find_adapter_slot(scheduler, request->adapter);
        if (has_slot && !preempt_for(scheduler, next, error)) return false;
        if (!has_slot || !has_capacity_for(scheduler, next)) next = find_overtaker(scheduler, next);
        if (!next) break;
        if (changes_adapters(next->request) && !finish_all_steps(scheduler, error)) return false;
        queue_take(queue, next);
        Finish finish = start(scheduler, next);
        if (finish) generation_end(next, finish);
    }
    return true;
}

// Stepping

// Whether the next step can be submitted before the one that is being drawn has ended.
static bool can_overlap(const Scheduler *scheduler) {
    const Batch *batch = batch_ring_at(&scheduler->in_flight, 0);
    return session_is_asynchronous(scheduler->session) && !batch_holds_up_next(batch) &&
           !(scheduler->speculation && speculation_is_worth_waiting(scheduler->speculation, batch));
}

// False if there is nothing to submit yet. No generation loses its pages while a step in flight may free some.
static bool plan_step(Scheduler *scheduler, Batch *batch) {
    for (;;) {
        batch_fill(batch, &scheduler->queue, &scheduler->prefix_cache, scheduler->limits.scored_tokens);
        if (session_find_pages(scheduler->session, batch->feeds, batch->count)) return batch->count;
        if (prefix_cache_drop_oldest(&scheduler->prefix_cache)) continue;
        if (scheduler->in_flight.count) return false;
        if (scheduler->queue.running_count == 1) return true; // a session has pages for one sequence
        preempt(scheduler, scheduler->queue.running_count - 1), scheduler->preemptions++;
    }
}

// A draft takes only pages that are free.
static bool add_drafts(Scheduler *scheduler, Batch *batch, Error *error) {
    if (!scheduler->speculation) return true;
    if (!speculation_draft(scheduler->speculation, batch, error)) return false;
    if (session_find_pages(scheduler->session, batch->feeds, batch->count)) return true;
    for (int i = 0; i < batch->count; i++)
        if (batch_draft_length(batch, i)) batch_set_draft(batch, i, 0);
    return true;
}

static bool submit_step(Scheduler *scheduler, Batch *batch, Error *error) {
    batch->submitted_at = clock_seconds();
    if (!session_submit(scheduler->session, batch->feeds, batch->count, error)) return false;
    scheduler->in_flight.count++;
    scheduler->queue.turn = batch->next_turn;
    for (int i = 0; i < batch->count; i++) {
        Generation *generation = batch->fed[i];
        generation->fed += batch->feeds[i].count;
        if (generation->fed < generation->count &&
            prefix_cache_wants(&scheduler->prefix_cache, generation, generation->fed) &&
            !prefix_cache_store(&scheduler->prefix_cache, generation, error))
            return false;
    }
    return true;
}

// The oldest step is drawn once the session takes no more, or there are no more to give it.
static bool advance(Scheduler *scheduler, Error *error) {
    BatchRing *in_flight = &scheduler->in_flight;
    if (in_flight->is_drawing && !can_overlap(scheduler)) return finish_step(scheduler, error);
    if (!admit(scheduler, error)) return false;
    Batch *next = batch_ring_at(in_flight, in_flight->count);
    if (plan_step(scheduler, next)) {
        if (!add_drafts(scheduler, next, error) || !submit_step(scheduler, next, error)) return false;
        if (batch_ring_undrawn(in_flight) < session_depth(scheduler->session)) return true;
    }
    return finish_step(scheduler, error) && draw_step(scheduler, error);
}

bool scheduler_step(Scheduler *scheduler, Error *error) {
    end_cancelled_waiting(scheduler);
    if (end_finished(scheduler, error) && advance(scheduler, error)) return true;
    session_finish(scheduler->session, &(Error){0});
    while (scheduler->in_flight.count) batch_ring_take(&scheduler->in_flight);
    while (scheduler->queue.running_count) {
        Generation *generation = stop_running(scheduler, 0);
        generation->error = *error;
        generation_end(generation, FINISH_FAILED);
    }
    return false;
}
