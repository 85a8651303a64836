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
    return (SchedulerLimits){min_of(batch, most.batch), tokens, .step_tokens = step_tokens,
                             .draft_tokens = most.draft_tokens};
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

Scheduler *fit_open_scheduler(Model *model, const Options *options, SchedulerLimits least, SchedulerLimits most,
                              uint64_t adapter_bytes, Error *error) {
    if (model->plan->draft && most.draft_tokens != SPECULATE_OFF && !model_load_draft(model, error)) return NULL;
    if (!model_is_on_gpu(model)) return scheduler_open(model, most, error);
    uint64_t free_bytes;
    if (!model_free_bytes(model, &free_bytes, error)) return NULL;
    uint64_t margin = min_of(free_bytes / 8, MOST_MARGIN_BYTES) + min_of(free_bytes / 4, adapter_bytes);
    SchedulerLimits limits = capacity_choose(model, least, most, free_bytes - margin);
    uint64_t needed = scheduler_bytes(model, limits);
    if (needed > free_bytes) return fail_as_too_large(options, least, needed, free_bytes, error), NULL;
    bool is_shorter = limits.sequence_tokens < most.sequence_tokens;
    if (is_shorter) model->context = limits.sequence_tokens;
    if (options->command->bit == SERVE || is_shorter || limits.step_tokens < most.step_tokens)
        report(model, options, limits, free_bytes);
    return scheduler_open(model, limits, error);
}
