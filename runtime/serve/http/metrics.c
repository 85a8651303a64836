#include "runtime/serve/http/metrics.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "runtime/base/clock.h"

static const double bounds[BUCKETS] = {0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120}; // seconds

static void observe(Histogram *histogram, double seconds) {
    int bucket = 0;
    while (bucket < BUCKETS && seconds > bounds[bucket]) bucket++;
    histogram->counts[bucket]++;
    histogram->sum += seconds;
}

void metrics_record(Metrics *metrics, const AccessRecord *record, const char *program) {
    double seconds = clock_seconds() - record->started;
    char now[32], model[sizeof record->model], more[sizeof model + 160] = "";
    strftime(now, sizeof now, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
    metrics->by_status[record->status]++;
    if (*record->model) {
        for (size_t i = 0; i < sizeof model; i++) // a client may have named the adapter
            model[i] = !record->model[i] || isgraph((unsigned char)record->model[i]) ? record->model[i] : '?';
        snprintf(more, sizeof more, " model=%s prompt_tokens=%d cached_tokens=%d new_tokens=%d tokens_per_step=%.2f",
                 model, record->prompt_tokens, record->cached_tokens, record->new_tokens,
                 tokens_per_step(record->decoding));
        metrics->prompt_tokens += record->prompt_tokens;
        metrics->cached_tokens += record->cached_tokens;
        metrics->new_tokens += record->new_tokens;
        observe(&metrics->whole, seconds);
        if (record->first_token > 0) observe(&metrics->first_token, record->first_token - record->started);
    }
    fprintf(stderr, "%s: %s route=%s status=%d seconds=%.3f%s\n", program, now, record->route, record->status, seconds,
            more);
}

static void write_head(struct evbuffer *text, const char *name, const char *type, const char *help) {
    evbuffer_add_printf(text, "# HELP ingot_%s %s\n# TYPE ingot_%s %s\n", name, help, name, type);
}

static void write_histogram(struct evbuffer *text, const char *name, const char *help, const Histogram *histogram) {
    write_head(text, name, "histogram", help);
    uint64_t count = 0;
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        evbuffer_add_printf(text, "ingot_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name, bounds[bucket],
                            count += histogram->counts[bucket]);
    count += histogram->counts[BUCKETS];
    evbuffer_add_printf(text,
                        "ingot_%s_bucket{le=\"+Inf\"} %" PRIu64 "\ningot_%s_sum %.6f\ningot_%s_count %" PRIu64 "\n",
                        name, count, name, histogram->sum, name, count);
}

void metrics_write(const Metrics *metrics, SchedulerCounts counts, size_t request_bytes, struct evbuffer *text) {
    const struct {
        const char *name, *type, *help;
        uint64_t value;
    } plain[] = {
        {"prompt_tokens_total", "counter", "Tokens of prompts, cached or not.", metrics->prompt_tokens},
        {"cached_tokens_total", "counter", "Tokens of prompts that were not computed again.", metrics->cached_tokens},
        {"new_tokens_total", "counter", "Tokens generated.", metrics->new_tokens},
        {"steps_total", "counter", "Steps of the model.", counts.steps},
        {"steps_in_flight_total", "counter", "Steps in flight as each was drawn, with itself.", counts.steps_in_flight},
        {"answer_steps_total", "counter", "Steps, counted for each answer that they gave tokens.",
         counts.decoding.steps},
        {"drafted_tokens_total", "counter", "Tokens that were guessed and checked.", counts.decoding.drafted_tokens},
        {"accepted_tokens_total", "counter", "Guessed tokens that were right.", counts.decoding.accepted_tokens},
        {"preemptions_total", "counter", "Answers that gave up their pages, to be computed again.", counts.preemptions},
        {"yields_total", "counter", "Answers that gave their place to another client or request.", counts.yields},
        {"running", "gauge", "Answers in the batch.", counts.running},
        {"waiting", "gauge", "Answers that wait for a place in it.", counts.waiting},
        {"snapshots", "gauge", "Prefixes kept for reuse.", counts.snapshots},
        {"snapshot_bytes", "gauge", "The state that they hold.", counts.snapshot_bytes},
        {"request_bytes", "gauge", "The memory that requests and responses hold.", request_bytes},
    };
    write_head(text, "requests_total", "counter", "Requests by status; 499 is for a client that hung up.");
    for (int status = 0; status < STATUS_COUNT; status++)
        if (metrics->by_status[status])
            evbuffer_add_printf(text, "ingot_requests_total{status=\"%d\"} %" PRIu64 "\n", status,
                                metrics->by_status[status]);
    for (size_t i = 0; i < COUNT_OF(plain); i++) {
        write_head(text, plain[i].name, plain[i].type, plain[i].help);
        evbuffer_add_printf(text, "ingot_%s %" PRIu64 "\n", plain[i].name, plain[i].value);
    }
    write_histogram(text, "first_token_seconds", "From a request for completions to its first text.",
                    &metrics->first_token);
    write_histogram(text, "request_seconds", "From a request for completions to its end.", &metrics->whole);
}
