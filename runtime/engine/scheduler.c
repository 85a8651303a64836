#include "runtime/engine/scheduler.h"

#include <stdlib.h>

#include "runtime/core/backend.h"
#include "runtime/engine/prefixes.h"
#include "runtime/engine/steering.h"

enum {
    LEAST_BRANCH = 32,     // tokens that a snapshot at a branch must save
    CPU_PIECE_TOKENS = 96, // of prompts in a step that others are decoding in, since they wait for it
};

struct Scheduler {
    Model *model;
    SchedulerLimits limits;
    Session *session;
    Generation *waiting;            // a list, the oldest first
    Generation *running[STEP_ROWS]; // the same
    int running_count;
    float *logits; // [batch][logits_width]
    SteeringRoom room;
    uint64_t steps, preemptions;
    Prefixes prefixes;
};

Scheduler *scheduler_open(Model *model, SchedulerLimits limits, Error *error) {
    uint64_t slot_bytes = max_of(model->device_plan->slot_bytes, 1), width = model->plan->logits_width;
    int snapshots = min_of(limits.prefix_bytes / slot_bytes, min_of(limits.snapshots, STEP_ROWS - limits.batch));
    Scheduler *scheduler = malloc(sizeof *scheduler);
    if (!scheduler) return error_set(error, "out of memory"), NULL;
    *scheduler = (Scheduler){model, limits, .logits = malloc(sizeof(float) * limits.batch * width),
                             .room = {malloc(2 * sizeof(float) * width), calloc(width, sizeof(int))}};
    SessionLimits sizes = {limits.batch + snapshots, model->plan->context, limits.batch, limits.cache_tokens};
    if (scheduler->logits && scheduler->room.logits && scheduler->room.counts)
        scheduler->session = session_open(model, sizes, error);
    else error_set(error, "out of memory");
    scheduler->prefixes = (Prefixes){scheduler->session, snapshots, .budget_bytes = limits.prefix_bytes};
    if (scheduler->session) return scheduler;
    scheduler_close(scheduler);
    return NULL;
}

void scheduler_close(Scheduler *scheduler) {
    if (!scheduler) return;
    while (prefixes_drop_oldest(&scheduler->prefixes)) {
    }
    session_close(scheduler->session);
    free(scheduler->logits);
    free(scheduler->room.logits);
    free(scheduler->room.counts);
    free(scheduler);
}

void scheduler_add(Scheduler *scheduler, Generation *generation) {
    Generation **end = &scheduler->waiting;
    while (*end) end = &(*end)->next;
    *end = generation, generation->next = NULL;
}

bool scheduler_is_idle(const Scheduler *scheduler) {
    return !scheduler->waiting && !scheduler->running_count;
}

SchedulerCounts scheduler_counts(const Scheduler *scheduler) {
    SchedulerCounts counts = {scheduler->running_count,  0,
                              scheduler->prefixes.count, scheduler->prefixes.bytes,
                              scheduler->steps,          scheduler->preemptions};
    for (const Generation *generation = scheduler->waiting; generation; generation = generation->next) counts.waiting++;
    return counts;
}

// Leaving

static bool keep_snapshot(Scheduler *scheduler, const Generation *generation, Error *error) {
    return prefixes_keep(&scheduler->prefixes, generation->sequence, generation->request->adapter, generation->tokens,
                         generation->fed, error);
}

static Generation *stop_running(Scheduler *scheduler, int index) {
    Generation **place = &scheduler->running[index], *generation = *place;
    memmove(place, place + 1, (--scheduler->running_count - index) * sizeof(Generation *));
    session_end(scheduler->session, generation->sequence);
    return generation;
}

// What a cancelled one has computed is kept too, since its client may well ask again.
static bool end_finished(Scheduler *scheduler, Error *error) {
    for (int i = scheduler->running_count; i-- > 0;) {
        Generation *generation = scheduler->running[i];
        if (!generation->finish && atomic_load(&generation->cancelled)) generation->finish = FINISH_CANCELLED;
        if (!generation->finish) continue;
        if (generation->finish != FINISH_FAILED && !keep_snapshot(scheduler, generation, error)) return false;
        generation_end(stop_running(scheduler, i), generation->finish);
    }
    for (Generation **place = &scheduler->waiting; *place;) {
        Generation *generation = *place;
        if (atomic_load(&generation->cancelled))
            *place = generation->next, generation_end(generation, FINISH_CANCELLED);
        else place = &generation->next;
    }
    return true;
}

static void preempt_youngest(Scheduler *scheduler) {
    Generation *generation = stop_running(scheduler, scheduler->running_count - 1);
    generation->next = scheduler->waiting, scheduler->waiting = generation;
    scheduler->preemptions++;
}

// Starting

static bool runs_adapter(const Scheduler *scheduler, const Adapter *adapter) {
    for (int i = 0; i < scheduler->running_count; i++)
        if (scheduler->running[i]->request->adapter == adapter) return true;
    return false;
}

// Snapshots hold on to their adapter, but not at the cost of a request.
static bool find_adapter_slot(Scheduler *scheduler, const Adapter *adapter) {
    for (int i = 0; !model_has_room_for(scheduler->model, adapter) && i < scheduler->prefixes.count; i++) {
        const Adapter *held = scheduler->prefixes.snapshots[i].adapter;
        if (held && !runs_adapter(scheduler, held)) prefixes_drop_adapter(&scheduler->prefixes, held);
    }
    return model_has_room_for(scheduler->model, adapter);
}

static int token_count(const Generation *generation) {
    return generation->tokens ? generation->count : (int)generation->request->prompt.count;
}

// Counts as if nothing were shared, with a page for each to grow into.
static bool has_pages_for(const Scheduler *scheduler, const Generation *generation) {
    int64_t tokens = token_count(generation);
    for (int i = 0; i < scheduler->running_count; i++)
        tokens += round_up(scheduler->running[i]->count, PAGE_TOKENS) + PAGE_TOKENS;
    return !scheduler->running_count || !scheduler->model->device_plan->pool_count ||
           tokens <= scheduler->limits.cache_tokens;
}

// Another answer to the same request is still reading the prompt, and will leave a snapshot of it.
static bool waits_for_twin(const Scheduler *scheduler, const Generation *generation) {
    for (int i = 0; scheduler->prefixes.capacity && i < scheduler->running_count; i++)
        if (scheduler->running[i]->request == generation->request && !scheduler->running[i]->new_tokens) return true;
    return false;
}

// The last token is always fed, for its logits.
static bool start_running(Scheduler *scheduler, Generation *generation, Error *error) {
    Adapter *adapter = generation->request->adapter;
    Match match = prefixes_find(&scheduler->prefixes, adapter, generation->tokens, generation->count - 1);
    generation->sequence = -1;
    while (match.length && generation->sequence < 0) {
        if (!session_fork(scheduler->session, match.sequence, match.length, &generation->sequence, error)) return false;
        if (generation->sequence >= 0) break;
        prefixes_drop_oldest(&scheduler->prefixes);
        match = prefixes_find(&scheduler->prefixes, adapter, generation->tokens, generation->count - 1);
    }
    if (!match.length) generation->sequence = session_start(scheduler->session, adapter);
    generation->fed = match.length;
    generation->branch = match.shared >= match.length + LEAST_BRANCH ? match.shared : 0;
    if (!generation->new_tokens) generation->cached_tokens = match.length;
    scheduler->running[scheduler->running_count++] = generation;
    return true;
}

// Returns how it ended, or FINISH_NOT_YET if it now runs.
static Finish start(Scheduler *scheduler, Generation *generation) {
    Model *model = scheduler->model;
    const Request *request = generation->request;
    Error *error = &generation->error;
    if (request->kind == REQUEST_UNLOAD_ADAPTER) {
        prefixes_drop_adapter(&scheduler->prefixes, request->adapter);
        return model->plan->lora->library->unload(model, request->adapter, error) ? FINISH_STOP : FINISH_FAILED;
    }
    if (!model_make_ready(model, request->adapter, error)) return FINISH_FAILED;
    if (request->kind == REQUEST_LOAD_ADAPTER) return FINISH_STOP;
    bool ok =
        (generation->tokens || generation_begin(generation, model)) && start_running(scheduler, generation, error);
    return ok ? FINISH_NOT_YET : FINISH_FAILED;
}

static void admit(Scheduler *scheduler) {
    for (Generation **place = &scheduler->waiting; *place && scheduler->running_count < scheduler->limits.batch;) {
        Generation *generation = *place;
        const Request *request = generation->request;
        if (waits_for_twin(scheduler, generation)) {
            place = &generation->next;
            continue;
        }
        if (!has_pages_for(scheduler, generation) ||
            (request->kind != REQUEST_UNLOAD_ADAPTER && !find_adapter_slot(scheduler, request->adapter)))
            return;
        *place = generation->next;
        Finish finish = start(scheduler, generation);
        if (finish) generation_end(generation, finish);
    }
}

// Stepping

// Whether a later prompt is likely to start with exactly so many of its tokens: those of the turn, those that it shares
// with an earlier prompt, or all that an equal prompt can reuse.
static bool is_worth_keeping(const Scheduler *scheduler, const Generation *generation, int length) {
    const Request *request = generation->request;
    bool all_of_prompt = length == (int)request->prompt.count - 1 && (!request->turn_end || request->has_twins);
    return scheduler->prefixes.capacity &&
           (length == request->turn_end || length == generation->branch || all_of_prompt);
}

typedef struct Plan {
    Feed feeds[STEP_ROWS];
    Generation *fed[STEP_ROWS];
    int count;
} Plan;

// Returns how many tokens that takes, which end where a snapshot is due.
static int plan_feed(const Scheduler *scheduler, Plan *plan, Generation *generation, int most) {
    int count = 1, left = generation->count - generation->fed;
    while (count < min_of(most, left) && !is_worth_keeping(scheduler, generation, generation->fed + count)) count++;
    plan->fed[plan->count] = generation;
    plan->feeds[plan->count++] = (Feed){generation->sequence, generation->tokens + generation->fed, count,
                                        count == left, .sampling = generation_sampling(generation)};
    return count;
}

static void plan_step(const Scheduler *scheduler, Plan *plan) {
    Generation *const *running = scheduler->running, *const *end = running + scheduler->running_count;
    plan->count = 0;
    for (Generation *const *each = running; each < end; each++)
        if ((*each)->count - (*each)->fed == 1) plan_feed(scheduler, plan, *each, 1);
    int room = STEP_ROWS - plan->count;
    if (plan->count && scheduler->model->backend == &cpu_backend) room = min_of(room, CPU_PIECE_TOKENS);
    for (Generation *const *each = running; each < end && room; each++)
        if ((*each)->count - (*each)->fed > 1) room -= plan_feed(scheduler, plan, *each, room);
}

static void take_token(Scheduler *scheduler, Generation *generation, int output) {
    const Model *model = scheduler->model;
    Logprobs logprobs;
    int32_t token;
    bool ok = session_token(scheduler->session, output, &token, &generation->error);
    if (ok && steering_is_needed(generation->request)) {
        const float *logits = scheduler->logits + (size_t)output * model->plan->logits_width;
        token = steering_draw(generation, model, logits, scheduler->room, &logprobs);
        ok = token >= 0 || FAIL(&generation->error, "the tokenizer has no token that can go on as the schema requires");
    }
    if (ok) generation_advance(generation, model, token, generation->request->logprobs ? &logprobs : NULL);
    else generation->finish = FINISH_FAILED;
}

static bool run_step(Scheduler *scheduler, Error *error) {
    Plan plan;
    plan_step(scheduler, &plan);
    while (!session_find_pages(scheduler->session, plan.feeds, plan.count)) {
        if (prefixes_drop_oldest(&scheduler->prefixes)) continue;
        if (scheduler->running_count == 1) break; // a session has pages for one sequence
        preempt_youngest(scheduler);
        plan_step(scheduler, &plan);
    }
    bool steers = false;
    for (int i = 0; i < plan.count; i++) steers |= plan.feeds[i].outputs && steering_is_needed(plan.fed[i]->request);
    if (!session_step(scheduler->session, plan.feeds, plan.count, error) ||
        (steers && !session_copy_logits(scheduler->session, scheduler->logits, error)))
        return false;
    scheduler->steps++;

    for (int i = 0, output = 0; i < plan.count; i++) {
        Generation *generation = plan.fed[i];
        generation->fed += plan.feeds[i].count;
        if (plan.feeds[i].outputs) take_token(scheduler, generation, output++);
        else if (is_worth_keeping(scheduler, generation, generation->fed) &&
                 !keep_snapshot(scheduler, generation, error))
            return false;
    }
    return true;
}

bool scheduler_step(Scheduler *scheduler, Error *error) {
    bool ok = end_finished(scheduler, error);
    if (ok) admit(scheduler);
    ok = ok && (!scheduler->running_count || (run_step(scheduler, error) && end_finished(scheduler, error)));
    while (!ok && scheduler->running_count) {
        Generation *generation = stop_running(scheduler, 0);
        generation->error = *error;
        generation_end(generation, FINISH_FAILED);
    }
    return ok;
}
