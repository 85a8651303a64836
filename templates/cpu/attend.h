// Causal attention over paged keys and values, with an online softmax.
//
// A query is one head of one token. A few queries that share a head of keys go through the pages together. Every query
// takes the same steps at the same absolute pages whoever its companions are: keys that it cannot see weigh exactly 0.
#pragma once

#include "templates/cpu/fused.h"
#include "templates/cpu/worker.h"

typedef struct Attend {
    int heads, kv_heads, head_dim;
    float scale;
    int window; // 0 for none
    long long page_bytes;
    Epilogue *epilogue;
} Attend;

typedef struct AttendInputs {
    const float *queries;
    const char *keys, *values;
    const float *slopes, *sinks; // for each head; either may be NULL
    const int *page_table;
} AttendInputs;

enum {
    QUERIES = 4,
    STRIP = LANES == 16 ? 4 : 2, // vectors of sums that each query keeps in registers
    MAX_HEAD_DIM = 256,
};

// sums[q][0 .. width) = sums[q] * kept[q] + the sum over i < depth of factors[q][i] * cached[i][0 .. width),
// for a `width` of at most one strip. Without `kept` the sums start from zero.
INLINE void accumulate_strip(float sums[][MAX_HEAD_DIM], int first, int width, const float *kept,
                             float factors[][MAX_HEAD_DIM], int depth, const char *cached, int stride) {
    const int size = format_bytes(CACHE_FORMAT), vectors = (width + LANES - 1) / LANES;
    vec totals[QUERIES][STRIP], entries[STRIP];
    UNROLLED for (int q = 0; q < QUERIES; q++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            totals[q][v] = kept ? load(sums[q] + first + v * LANES, LANES) * kept[q] : splat(0);
        }
    }
    for (int i = 0; i < depth; i++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            const char *from = cached + (i * stride + first + v * LANES) * size;
            entries[v] = load_as(CACHE_FORMAT, from, smaller(LANES, width - v * LANES));
        }
        UNROLLED for (int q = 0; q < QUERIES; q++) {
            UNROLLED for (int v = 0; v < vectors; v++) {
                totals[q][v] = multiply_add(splat(factors[q][i]), entries[v], totals[q][v]);
            }
        }
    }
    UNROLLED for (int q = 0; q < QUERIES; q++) {
        UNROLLED for (int v = 0; v < vectors; v++) store(sums[q] + first + v * LANES, totals[q][v], LANES);
    }
}

INLINE void accumulate(float sums[][MAX_HEAD_DIM], int width, const float *kept, float factors[][MAX_HEAD_DIM],
                       int depth, const char *cached, int stride) {
    const int rest = width % (STRIP * LANES);
    for (int first = 0; first < width - rest; first += STRIP * LANES)
        accumulate_strip(sums, first, STRIP * LANES, kept, factors, depth, cached, stride);
    if (rest) accumulate_strip(sums, width - rest, rest, kept, factors, depth, cached, stride);
}

// Turns a page's scores into weights, for a query that is `ahead` of its first key. Returns the factor for what was
// summed before.
INLINE float weigh(float *scores, int ahead, int window, const float *slope, float *largest, vec *total) {
    vec masked[PAGE_TOKENS / LANES], highest = splat(*largest);
    UNROLLED for (int v = 0; v < PAGE_TOKENS / LANES; v++) {
        mask distance = ahead - v * LANES - (mask)lane_numbers();
        vec score = load(scores + v * LANES, LANES);
        if (slope) score -= *slope * __builtin_convertvector(distance, vec);
        masked[v] = choose(window ? (distance >= 0) & (distance < window) : distance >= 0, score, splat(-INFINITY));
        highest = op_max(masked[v], highest);
    }
    float now = lane_max(highest), kept = op_exp(splat(*largest - now))[0];
    *largest = now;
    *total *= kept;
    for (int v = 0; v < PAGE_TOKENS / LANES; v++) {
        vec weights = op_exp(masked[v] - now);
        store(scores + v * LANES, weights, LANES);
        *total += weights;
    }
    return kept;
}

// A sink is one more score, which takes its share of the softmax and has no value.
INLINE float inverse_total(vec total, float largest, const float *sink) {
    return 1 / (lane_sum(total) + (sink ? op_exp(splat(*sink - largest))[0] : 0));
}

// An FP8 page's scales go on the scores of its keys, and on the weights of its values.
INLINE void apply_scales(const Attend shape, float factors[][MAX_HEAD_DIM], const char *page, int kv_head) {
    if (!format_is_quantized(CACHE_FORMAT)) return;
    const float *scales = (const float *)(page + shape.kv_heads * shape.head_dim * PAGE_TOKENS) + kv_head * PAGE_TOKENS;
    for (int q = 0; q < QUERIES; q++)
        for (int i = 0; i < PAGE_TOKENS; i += LANES)
            store(factors[q] + i, load(factors[q] + i, LANES) * load(scales + i, LANES), LANES);
}

// Queries `first` and on of a span, numbered token by token through the heads that share `kv_head`.
INLINE void attend_queries(const Attend shape, const void *arguments, Span span, int kv_head, int first,
                           AttendInputs in) {
    const int group = shape.heads / shape.kv_heads, head_dim = shape.head_dim, size = format_bytes(CACHE_FORMAT);
    _Alignas(CACHE_LINE) float scaled[QUERIES][MAX_HEAD_DIM], scores[QUERIES][MAX_HEAD_DIM],
        sums[QUERIES][MAX_HEAD_DIM];
    float largest[QUERIES], kept[QUERIES];
    vec totals[QUERIES];
    int tokens[QUERIES], columns[QUERIES], count = smaller(QUERIES, span.rows * group - first);
    for (int q = 0; q < QUERIES; q++) {
        int query = first + smaller(q, count - 1); // the last one fills the tile
        tokens[q] = query / group;
        columns[q] = (kv_head * group + query % group) * head_dim;
        largest[q] = -1e30f; // finite, so that a page behind the window rescales by 1
        totals[q] = splat(0);
        const float *from = in.queries + (span.first_row + tokens[q]) * shape.heads * head_dim + columns[q];
        for (int i = 0; i < head_dim; i += LANES) {
            store(scaled[q] + i, load(from + i, smaller(LANES, head_dim - i)) * shape.scale, LANES);
            store(sums[q] + i, splat(0), LANES);
        }
    }
    int length = span.position + tokens[QUERIES - 1] + 1;
    int oldest = shape.window ? span.position + tokens[0] + 1 - shape.window : 0;
    for (int start = oldest > 0 ? oldest - oldest % PAGE_TOKENS : 0; start < length; start += PAGE_TOKENS) {
        size_t page = in.page_table[span.slot * SLOT_PAGES + start / PAGE_TOKENS] * shape.page_bytes;
        accumulate(scores, PAGE_TOKENS, NULL, scaled, head_dim,
                   in.keys + page + kv_head * head_dim * PAGE_TOKENS * size, PAGE_TOKENS);
        apply_scales(shape, scores, in.keys + page, kv_head);
        for (int q = 0; q < QUERIES; q++)
            kept[q] = weigh(scores[q], span.position + tokens[q] - start, shape.window,
                            in.slopes ? in.slopes + columns[q] / head_dim : NULL, &largest[q], &totals[q]);
        apply_scales(shape, scores, in.values + page, kv_head);
        accumulate(sums, head_dim, kept, scores, smaller(PAGE_TOKENS, length - start),
                   in.values + page + kv_head * head_dim * size, shape.kv_heads * head_dim);
    }
    for (int q = 0; q < count; q++) {
        float inverse = inverse_total(totals[q], largest[q], in.sinks ? in.sinks + columns[q] / head_dim : NULL);
        for (int i = 0; i < head_dim; i += LANES)
            shape.epilogue(arguments, span.first_row + tokens[q], columns[q] + i, smaller(LANES, head_dim - i),
                           load(sums[q] + i, LANES) * inverse);
    }
}

INLINE void attend(Worker *worker, const void *arguments, const Step *step, AttendInputs in, const Attend shape) {
    enum { TASK_QUERIES = 8 * QUERIES };
    int task = worker_next_task(worker), first_task = 0;
    for (int s = 0; s < step->span_count; s++) {
        Span span = step->spans[s];
        int count = span.rows * (shape.heads / shape.kv_heads), tasks = (count + TASK_QUERIES - 1) / TASK_QUERIES;
        for (; task < first_task + shape.kv_heads * tasks; task = worker_next_task(worker)) {
            int kv_head = (task - first_task) / tasks;
            int begin = (tasks - 1 - (task - first_task) % tasks) * TASK_QUERIES; // the longest first
            for (int first = begin; first < smaller(count, begin + TASK_QUERIES); first += QUERIES)
                attend_queries(shape, arguments, span, kv_head, first, in);
        }
        first_task += shape.kv_heads * tasks;
    }
}
