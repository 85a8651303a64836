// The log, with a line for each request and none of its text, and the counts that /metrics gives.
#pragma once

#include <event2/buffer.h>
#include <time.h>

#include "runtime/serve/engine/scheduler.h"

// One request.
typedef struct AccessRecord {
    const char *route;
    int status;
    char model[64];              // empty unless it asked for completions
    double started, first_token; // by clock_seconds; the second is 0 if there was none
    int prompt_tokens, cached_tokens, new_tokens;
    DecodingCounts decoding; // of all its answers
} AccessRecord;

enum { STATUS_COUNT = 600, BUCKETS = 12 };

typedef struct Histogram {
    uint64_t counts[BUCKETS + 1]; // the last is for what lies above all bounds
    double sum;
} Histogram;

typedef struct Metrics {
    time_t started_at;
    uint64_t by_status[STATUS_COUNT], prompt_tokens, cached_tokens, new_tokens;
    Histogram first_token, whole;
} Metrics;

// Counts a request that has just ended, and logs it.
void metrics_record(Metrics *metrics, const AccessRecord *record, const char *program);

// In Prometheus's text format.
void metrics_write(const Metrics *metrics, SchedulerCounts counts, size_t request_bytes, struct evbuffer *text);
