// Causal attention over paged keys and values, with an online softmax.
//
// A query is one head of one token. A few queries that share a head of keys go through the pages together. Every query
// takes the same steps at the same absolute pages whoever its companions are: keys that it cannot see weigh exactly 0.
//
// Each stretch of the context has a softmax of its own, and those are added in order. So threads can share out the
// stretches of a step that has too few queries for them all, and get the same bits.
#pragma once

#include "templates/cpu/fused.h"
#include "templates/cpu/worker.h"

typedef vec ScoreFunction(vec score, vec distance, float slope);

typedef struct Attend {
    int heads, kv_heads, head_dim;
    float scale;
    int window;  // 0 for none
    int stretch; // in tokens, which are whole pages
    bool in_head;
    long long page_bytes;
    ScoreFunction *changed_score; // NULL if scores stay as they are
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
    STRIP = VECTOR_REGISTERS / 8, // vectors of sums that each query keeps in registers
};

// sums[q][0 .. width) = sums[q] * kept[q] + the sum over i < depth of factors[q][i] * cached[i][0 .. width),
// for a `width` of at most one strip. Without `kept` the sums start from zero. The next page is `next_page` bytes on.
INLINE void accumulate_strip(float sums[][MAX_ATTENTION_DIM], int first, int width, const float *kept,
                             float factors[][MAX_ATTENTION_DIM], int depth, const char *cached, int stride,
                             ptrdiff_t next_page) {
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
            if (v * LANES * size % CACHE_LINE == 0) __builtin_prefetch(from + next_page, 0, 2);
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

INLINE void accumulate(float sums[][MAX_ATTENTION_DIM], int width, const float *kept,
                       float factors[][MAX_ATTENTION_DIM], int depth, const char *cached, int stride,
                       ptrdiff_t next_page) {
    const int rest = width % (STRIP * LANES);
    for (int first = 0; first < width - rest; first += STRIP * LANES)
        accumulate_strip(sums, first, STRIP * LANES, kept, factors, depth, cached, stride, next_page);
    if (rest) accumulate_strip(sums, width - rest, rest, kept, factors, depth, cached, stride, next_page);
}

// Turns a page's scores into weights, for a query that is `ahead` of its first key. Returns the factor for what was
// summed before.
INLINE float weigh(float *scores, int ahead, int window, ScoreFunction *changed_score, float slope, float *largest,
                   vec *total) {
    vec masked[PAGE_TOKENS / LANES], highest = splat(*largest);
    UNROLLED for (int v = 0; v < PAGE_TOKENS / LANES; v++) {
        mask distance = ahead - v * LANES - (mask)lane_numbers();
        vec score = load(scores + v * LANES, LANES);
        if (changed_score) score = changed_score(score, __builtin_convertvector(distance, vec), slope);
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
INLINE void apply_scales(const Attend shape, float factors[][MAX_ATTENTION_DIM], const char *page, int kv_head) {
    if (!format_is_quantized(CACHE_FORMAT)) return;
    const float *scales = (const float *)(page + shape.kv_heads * shape.head_dim * PAGE_TOKENS) + kv_head * PAGE_TOKENS;
    for (int q = 0; q < QUERIES; q++)
        for (int i = 0; i < PAGE_TOKENS; i += LANES)
            store(factors[q] + i, load(factors[q] + i, LANES) * load(scales + i, LANES), LANES);
}

// A few of a span's queries, which are numbered token by token through the heads that share a head of keys.
typedef struct QueryTile {
    Span span;
    int kv_head, count;
    int tokens[QUERIES], columns[QUERIES]; // the last query fills the tile
    Share seen;                            // positions, from the start of a page
} QueryTile;

typedef struct Softmax {
    _Alignas(CACHE_LINE) float sums[QUERIES][MAX_ATTENTION_DIM];
    vec totals[QUERIES];
    float largest[QUERIES];
} Softmax;
_Static_assert(sizeof(Softmax) <= STRETCH_BYTES, "the compiler sizes the workspace");

INLINE int span_tiles(const Attend shape, Span span) {
    return (span_in(shape.in_head, span).rows * (shape.heads / shape.kv_heads) + QUERIES - 1) / QUERIES;
}

// Number `index` of the step's tiles for one head of keys. A span's long and short ones take turns, to even out shares.
INLINE QueryTile find_tile(const Attend shape, const Step *step, int kv_head, int index) {
    const int group = shape.heads / shape.kv_heads;
    const Span *whole = step->spans;
    for (; index >= span_tiles(shape, *whole); whole++) index -= span_tiles(shape, *whole);
    const Span span = span_in(shape.in_head, *whole);
    int first = (index % 2 ? index / 2 : span_tiles(shape, *whole) - 1 - index / 2) * QUERIES;
    QueryTile tile = {span, kv_head, .count = smaller(QUERIES, span.rows * group - first)};
    for (int q = 0; q < QUERIES; q++) {
        int query = first + smaller(q, tile.count - 1);
        tile.tokens[q] = query / group;
        tile.columns[q] = (kv_head * group + query % group) * shape.head_dim;
    }
    int oldest = shape.window ? span.position + tile.tokens[0] + 1 - shape.window : 0;
    tile.seen = (Share){oldest > 0 ? oldest - oldest % PAGE_TOKENS : 0, span.position + tile.tokens[QUERIES - 1] + 1};
    return tile;
}

// Each page asks for the next as it is read. This is for the first.
INLINE void fetch_page(const Attend shape, AttendInputs in, size_t page, int kv_head, int tokens) {
    const int head_bytes = shape.head_dim * format_bytes(CACHE_FORMAT);
    for (int line = 0; line < head_bytes * PAGE_TOKENS; line += CACHE_LINE)
        __builtin_prefetch(in.keys + page + kv_head * head_bytes * PAGE_TOKENS + line, 0, 2);
    for (int token = 0; token < smaller(tokens, PAGE_TOKENS); token++)
        for (int line = 0; line < head_bytes; line += CACHE_LINE)
            __builtin_prefetch(in.values + page + (token * shape.kv_heads + kv_head) * head_bytes + line, 0, 2);
}

INLINE void attend_stretch(const Attend shape, AttendInputs in, const QueryTile *tile, int stretch, Softmax *softmax) {
    const int head_dim = shape.head_dim, size = format_bytes(CACHE_FORMAT), kv_head = tile->kv_head;
    const Span span = tile->span;
    _Alignas(CACHE_LINE) float scaled[QUERIES][MAX_ATTENTION_DIM], scores[QUERIES][MAX_ATTENTION_DIM];
    float kept[QUERIES];
    for (int q = 0; q < QUERIES; q++) {
        softmax->largest[q] = -1e30f; // finite, so that a page behind the window rescales by 1
        softmax->totals[q] = splat(0);
        const float *from = in.queries + (span.first_row + tile->tokens[q]) * shape.heads * head_dim + tile->columns[q];
        for (int i = 0; i < head_dim; i += LANES) {
            store(scaled[q] + i, load(from + i, smaller(LANES, head_dim - i)) * shape.scale, LANES);
            store(softmax->sums[q] + i, splat(0), LANES);
        }
    }
    const int begin = stretch * shape.stretch > tile->seen.begin ? stretch * shape.stretch : tile->seen.begin;
    const int end = smaller((stretch + 1) * shape.stretch, tile->seen.end);
    for (int start = begin; start < end; start += PAGE_TOKENS) {
        const int *entry = in.page_table + span.slot * SLOT_PAGES + start / PAGE_TOKENS;
        size_t page = entry[0] * shape.page_bytes;
        if (start == begin && span.rows == 1) fetch_page(shape, in, page, kv_head, end - begin);
        ptrdiff_t next_page = (entry[start + PAGE_TOKENS < tile->seen.end] - entry[0]) * shape.page_bytes;
        accumulate(scores, PAGE_TOKENS, NULL, scaled, head_dim,
                   in.keys + page + kv_head * head_dim * PAGE_TOKENS * size, PAGE_TOKENS, next_page);
        apply_scales(shape, scores, in.keys + page, kv_head);
        for (int q = 0; q < QUERIES; q++)
            kept[q] = weigh(scores[q], span.position + tile->tokens[q] - start, shape.window, shape.changed_score,
                            in.slopes ? in.slopes[tile->columns[q] / head_dim] : 0, &softmax->largest[q],
                            &softmax->totals[q]);
        apply_scales(shape, scores, in.values + page, kv_head);
        accumulate(softmax->sums, head_dim, kept, scores, smaller(PAGE_TOKENS, end - start),
                   in.values + page + kv_head * head_dim * size, shape.kv_heads * head_dim, next_page);
    }
}

INLINE void add_softmax(const Attend shape, Softmax *whole, const Softmax *part) {
    for (int q = 0; q < QUERIES; q++) {
        float largest = op_max(splat(part->largest[q]), splat(whole->largest[q]))[0];
        vec kept = op_exp(splat(whole->largest[q] - largest)), added = op_exp(splat(part->largest[q] - largest));
        whole->largest[q] = largest;
        whole->totals[q] = multiply_add(part->totals[q], added, whole->totals[q] * kept);
        for (int i = 0; i < shape.head_dim; i += LANES) {
            vec sum = multiply_add(load(part->sums[q] + i, LANES), added, load(whole->sums[q] + i, LANES) * kept);
            store(whole->sums[q] + i, sum, LANES);
        }
    }
}

INLINE void finish_tile(const Attend shape, const void *arguments, AttendInputs in, const QueryTile *tile,
                        const Softmax *softmax) {
    for (int q = 0; q < tile->count; q++) {
        const float *sink = in.sinks ? in.sinks + tile->columns[q] / shape.head_dim : NULL;
        float inverse = inverse_total(softmax->totals[q], softmax->largest[q], sink);
        for (int i = 0; i < shape.head_dim; i += LANES)
            shape.epilogue(arguments, tile->span.first_row + tile->tokens[q], tile->columns[q] + i,
                           smaller(LANES, shape.head_dim - i), load(softmax->sums[q] + i, LANES) * inverse);
    }
}

// A kernel's own copy of attend_stretch, which is needed twice and compiled once.
typedef void AttendStretch(AttendInputs in, const QueryTile *tile, int stretch, Softmax *softmax);

#define DEFINE_ATTENTION(name, ...)                                                                                    \
    static const Attend name##_shape = {__VA_ARGS__};                                                                  \
    static __attribute__((noinline)) void name##_stretch(AttendInputs in, const QueryTile *tile, int stretch,          \
                                                         Softmax *softmax) {                                           \
        attend_stretch(name##_shape, in, tile, stretch, softmax);                                                      \
    }

INLINE void attend(Worker *worker, const void *arguments, const Step *step, AttendInputs in, char *workspace,
                   AttendStretch *attend_one, const Attend shape) {
    Softmax *parts = (Softmax *)workspace, whole, own; // `parts` is [heads of keys][tiles][stretches]
    int tiles = 0, stretches = 0;
    for (const Span *span = step->spans; span < step->spans + step->span_count; span++) {
        int reached = (span->position + span->rows - 1) / shape.stretch + 1;
        tiles += span_tiles(shape, *span), stretches = reached > stretches ? reached : stretches;
    }
    if (!tiles) return;
    const int tasks = shape.kv_heads * tiles;
    const bool shares_stretches = stretches > 1 && tasks < 8 * worker->count && tasks * stretches <= MOST_STRETCHES;
    if (shares_stretches) {
        for (int part; (part = worker_claim(worker, tasks * stretches)) >= 0;) {
            QueryTile tile = find_tile(shape, step, part / stretches / tiles, part / stretches % tiles);
            attend_one(in, &tile, part % stretches, &parts[part]);
        }
        worker_wait(worker);
    }
    for (int task; (task = worker_claim(worker, tasks)) >= 0;) {
        QueryTile tile = find_tile(shape, step, task / tiles, task % tiles);
        Softmax *sum = NULL;
        for (int stretch = tile.seen.begin / shape.stretch; stretch * shape.stretch < tile.seen.end; stretch++) {
            Softmax *part = shares_stretches ? &parts[task * stretches + stretch] : sum ? &own : &whole;
            if (!shares_stretches) attend_one(in, &tile, stretch, part);
            if (sum) add_softmax(shape, sum, part);
            else sum = part;
        }
        if (sum) finish_tile(shape, arguments, in, &tile, sum);
    }
}
