#include "runtime/cli/fit.h"

#include <string.h>

#include "runtime/serve/engine/capacity.h"

// An eighth of the free memory, up to this, is left for graphs, kernels, cuBLAS and the allocator's rounding.
enum { MOST_MARGIN_BYTES = 1 << 30 };

enum { LEAST_CONTEXT = 256 };

// A budget that was asked for comes with sequences that can fill it. A spec's batch reaches the options of every
// command, also of one that has a single sequence.
SchedulerLimits fit_least_limits(const Options *options, SchedulerLimits most) {
    int step_tokens = options->step_tokens ? most.step_tokens : min_of(SCRATCH_ROW_UNIT, most.step_tokens);
    int tokens = min_of(max_of(LEAST_CONTEXT, step_tokens), most.sequence_tokens);
    int batch = max_of(options->batch, options->step_tokens ? divide_up(step_tokens, tokens) : 1);
    return (SchedulerLimits){min_of(batch, most.batch), tokens, .step_tokens = step_tokens};
}

int fit_step_tokens(const Model *model, const Options *options) {
    return min_of(options->step_tokens ? options->step_tokens : USUAL_STEP_ROWS, device_max_rows(model->device_plan));
}

static void add_flag(char *text, size_t size, const char *name, int value) {
    size_t used = strlen(text);
    snprintf(text + used, size - used, "%s%s %d", used ? " and " : "", name, value);
}

static bool fail_as_too_large(const Options *options, SchedulerLimits least, uint64_t needed, uint64_t free_bytes,
                              Error *error) {
    char flags[128] = "";
    bool serves = options->command->bit == SERVE;
    if (serves && options->batch) add_flag(flags, sizeof flags, "--batch", options->batch);
    if (options->step_tokens) add_flag(flags, sizeof flags, "--step-tokens", options->step_tokens);
    if (options->cache_tokens) add_flag(flags, sizeof flags, "--cache-tokens", options->cache_tokens);
    if (least.snapshots) add_flag(flags, sizeof flags, "--prefix-memory", options->prefix_mib);
    if (!*flags) snprintf(flags, sizeof flags, "one sequence of %d tokens", least.sequence_tokens);
    return FAIL(error, "the GPU needs %.1f MB for %s, but has %.1f MB free beside the weights", needed / 1e6, flags,
                free_bytes / 1e6);
}

static void report(const Model *model, const Options *options, SchedulerLimits limits, uint64_t free_bytes) {
    SessionLimits session = scheduler_session_limits(model, limits);
    fprintf(stderr, "%s: using %.1f of the GPU's %.1f MB free: a context of %d, steps of %d tokens", options->program,
            scheduler_bytes(model, limits) / 1e6, free_bytes / 1e6, limits.sequence_tokens, limits.step_tokens);
    if (options->command->bit == SERVE) {
        fprintf(stderr, ", a batch of %d, %d cached prefixes", limits.batch, session.sequences - limits.batch);
        if (model->device_plan->pool_count) fprintf(stderr, ", a KV cache of %d tokens", limits.cache_tokens);
    }
    fputc('\n', stderr);
}

typedef struct Memory {
    uint64_t free_bytes, margin;
    uint64_t room; // for the scheduler: what is free, less the margin and the adapters' share
} Memory;

static bool measure(const Model *model, uint64_t adapter_bytes, Memory *memory, Error *error) {
    if (!model_free_bytes(model, &memory->free_bytes, error)) return false;
    memory->margin = min_of(memory->free_bytes / 8, MOST_MARGIN_BYTES);
    memory->room = memory->free_bytes - memory->margin - min_of(memory->free_bytes / 4, adapter_bytes);
    return true;
}

static void leave_draft_out(Model *model, const Options *options) {
    model_unload_draft(model);
    fprintf(stderr, "%s: running without the draft model, since there is too little memory for it\n", options->program);
}

// False only if it cannot be loaded for another reason than its size.
static bool load_draft(Model *model, const Options *options, int draft_tokens, Error *error) {
    if (!model->plan->draft || draft_tokens == SPECULATE_OFF || model_load_draft(model, error)) return true;
    if (model->lacks_memory) leave_draft_out(model, options);
    return model->lacks_memory;
}

// The context and the steps are chosen as for plain decoding, since an answer depends on both. A draft model takes its
// memory from the batch and the cache, and the logits of drafts may take half of the margin.
static bool choose_for_gpu(Model *model, const Options *options, SchedulerLimits least, SchedulerLimits most,
                           uint64_t adapter_bytes, SchedulerLimits *limits, Memory *memory, Error *error) {
    if (!measure(model, adapter_bytes, memory, error)) return false;
    least.draft_tokens = SPECULATE_OFF;
    *limits = capacity_choose(model, least, most, memory->room);
    uint64_t needed = scheduler_bytes(model, *limits);
    if (needed > memory->free_bytes) return fail_as_too_large(options, least, needed, memory->free_bytes, error);

    limits->draft_tokens = least.draft_tokens = most.draft_tokens;
    if (scheduler_bytes(model, *limits) > memory->room + memory->margin / 2) limits->draft_tokens = SPECULATE_OFF;
    if (!load_draft(model, options, most.draft_tokens, error)) return false;
    if (!model->draft) return true;

    Memory rest;
    if (!measure(model, adapter_bytes, &rest, error)) return false;
    least.sequence_tokens = most.sequence_tokens = limits->sequence_tokens;
    least.step_tokens = most.step_tokens = limits->step_tokens;
    SchedulerLimits with_draft = capacity_choose(model, least, most, rest.room);
    if (scheduler_bytes(model, with_draft) <= rest.room) *limits = with_draft, *memory = rest;
    else leave_draft_out(model, options);
    return true;
}

Scheduler *fit_open_scheduler(Model *model, const Options *options, SchedulerLimits least, SchedulerLimits most,
                              uint64_t adapter_bytes, Error *error) {
    if (!model_is_on_gpu(model))
        return load_draft(model, options, most.draft_tokens, error) ? scheduler_open(model, most, error) : NULL;
    SchedulerLimits limits;
    Memory memory;
    if (!choose_for_gpu(model, options, least, most, adapter_bytes, &limits, &memory, error)) return NULL;
    bool is_shorter = limits.sequence_tokens < most.sequence_tokens;
    if (is_shorter) model->context = limits.sequence_tokens;
    if (options->command->bit == SERVE || is_shorter || limits.step_tokens < most.step_tokens)
        report(model, options, limits, memory.free_bytes);
    return scheduler_open(model, limits, error);
}
