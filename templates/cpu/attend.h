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
    TILE_QUERIES = 8,                     // which read the cache once
    BLOCK_QUERIES = VECTOR_REGISTERS / 8, // which have their sums in registers together
    BLOCK_VECTORS = 4,                    // of each
    BLOCK_WIDTH = BLOCK_VECTORS * LANES,
};

// A head's keys in a page, [head_dim][PAGE_TOKENS], or its values, [tokens][head_dim]. Either is `width` columns from
// `first` of a matrix that lies in bands (value_offset); keys have only one.
typedef struct Cached {
    const char *matrix;
    int band, rows, first, width;
} Cached;

// `column` counts within the head. A vector lies in one band unless heads are no whole vectors.
INLINE vec load_cached(Cached cached, int row, int column, int n) {
    const unsigned size = format_bytes(CACHE_FORMAT), band = cached.band, whole = cached.width % LANES == 0;
    char lanes[sizeof(vec)] = {0};
    for (int i = 0; i < n; i++) {
        const unsigned at = cached.first + column + i;
        const char *from =
            cached.matrix + (at / band * band * PAGE_TOKENS + at % band) * size + (size_t)row * band * size;
        if (whole) return load_as(CACHE_FORMAT, from, LANES);
        memcpy(lanes + i * size, from, size);
    }
    return load_as(CACHE_FORMAT, lanes, LANES);
}

// Spreads the fetching of what comes next over the turns of some loops.
typedef struct Fetching {
    const char *next;
    size_t pace; // bytes for each turn
} Fetching;

INLINE void fetch_line(Fetching *fetching) {
    __builtin_prefetch(fetching->next, 0, 2);
    fetching->next += fetching->pace;
}

// The floats between the sums of two queries.
INLINE int whole_vectors(int width) {
    return (width + LANES - 1) / LANES * LANES;
}

// What `accumulate` works on.
typedef struct Accumulation {
    float *sums;          // [queries][whole_vectors(cached.width)]
    const float *kept;    // [queries], or NULL if the sums start from zero
    const float *factors; // [queries][factor_stride]
    int queries, factor_stride;
    Cached cached;
} Accumulation;

// At most a block's width of columns, which are widened once for all the queries.
INLINE void accumulate_columns(Accumulation job, int first, int width, Fetching *fetching) {
    const int vectors = whole_vectors(width) / LANES, stride = whole_vectors(job.cached.width);
    vec entries[job.cached.rows][BLOCK_VECTORS]; // on the caller's stack, in a library
    for (int i = 0; i < job.cached.rows; i++) {
        fetch_line(fetching);
        UNROLLED for (int v = 0; v < vectors; v++) {
            entries[i][v] = load_cached(job.cached, i, first + v * LANES, smaller(LANES, width - v * LANES));
        }
    }
    for (int block = 0; block < job.queries; block += BLOCK_QUERIES) {
        float *sums = job.sums + block * stride + first;
        const float *factors = job.factors + block * job.factor_stride;
        vec totals[BLOCK_QUERIES][BLOCK_VECTORS];
        UNROLLED for (int q = 0; q < BLOCK_QUERIES; q++) UNROLLED for (int v = 0; v < vectors; v++) {
            totals[q][v] = job.kept ? load(sums + q * stride + v * LANES, LANES) * job.kept[block + q] : splat(0);
        }
        for (int i = 0; i < job.cached.rows; i++) {
            fetch_line(fetching);
            UNROLLED for (int q = 0; q < BLOCK_QUERIES; q++) UNROLLED for (int v = 0; v < vectors; v++) {
                add_product(&totals[q][v], splat(factors[q * job.factor_stride + i]), entries[i][v]);
            }
        }
        UNROLLED for (int q = 0; q < BLOCK_QUERIES; q++) UNROLLED for (int v = 0; v < vectors; v++) {
            store(sums + q * stride + v * LANES, totals[q][v], LANES);
        }
    }
}

// sums[q] = sums[q] * kept[q] + the sum over i of factors[q][i] * cached[i], for whole blocks of queries. Meanwhile it
// fetches `next_bytes` from `next`.
INLINE void accumulate(Accumulation job, const char *next, int next_bytes) {
    const int width = job.cached.width, rest = width % BLOCK_WIDTH;
    const int turns = (width + BLOCK_WIDTH - 1) / BLOCK_WIDTH * (1 + job.queries / BLOCK_QUERIES) * job.cached.rows;
    Fetching fetching = {next, smaller(CACHE_LINE, (next_bytes + turns - 1) / turns)};
    for (int first = 0; first < width - rest; first += BLOCK_WIDTH)
        accumulate_columns(job, first, BLOCK_WIDTH, &fetching);
    if (rest) accumulate_columns(job, width - rest, rest, &fetching);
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
INLINE void apply_scales(const Attend shape, float factors[][PAGE_TOKENS], int queries, const char *page, int kv_head) {
    if (!format_is_quantized(CACHE_FORMAT)) return;
    const float *scales = (const float *)(page + shape.kv_heads * shape.head_dim * PAGE_TOKENS) + kv_head * PAGE_TOKENS;
    for (int q = 0; q < queries; q++)
        for (int i = 0; i < PAGE_TOKENS; i += LANES)
            store(factors[q] + i, load(factors[q] + i, LANES) * load(scales + i, LANES), LANES);
}

// A few of a span's queries, which are numbered token by token through the heads that share a head of keys.
typedef struct QueryTile {
    Span span;
    int kv_head, count;
    int tokens[TILE_QUERIES], columns[TILE_QUERIES]; // the last query fills the tile
    Share seen;                                      // positions, from the start of a page
} QueryTile;

typedef struct Softmax {
    vec totals[TILE_QUERIES];
    float largest[TILE_QUERIES];
    _Alignas(CACHE_LINE) float sums[TILE_QUERIES * MAX_ATTENTION_DIM]; // [queries][whole_vectors(head_dim)]
} Softmax;

// As much of one as is used.
INLINE size_t softmax_bytes(const Attend shape) {
    return offsetof(Softmax, sums) + sizeof(float) * TILE_QUERIES * whole_vectors(shape.head_dim);
}

INLINE int span_tiles(const Attend shape, Span span) {
    return (span_in(shape.in_head, span).rows * (shape.heads / shape.kv_heads) + TILE_QUERIES - 1) / TILE_QUERIES;
}

// Number `index` of the step's tiles for one head of keys. A span's long and short ones take turns, to even out shares.
INLINE QueryTile find_tile(const Attend shape, const Step *step, int kv_head, int index) {
    const int group = shape.heads / shape.kv_heads;
    const Span *whole = step->spans;
    for (; index >= span_tiles(shape, *whole); whole++) index -= span_tiles(shape, *whole);
    const Span span = span_in(shape.in_head, *whole);
    int first = (index % 2 ? index / 2 : span_tiles(shape, *whole) - 1 - index / 2) * TILE_QUERIES;
    QueryTile tile = {span, kv_head, .count = smaller(TILE_QUERIES, span.rows * group - first)};
    for (int q = 0; q < TILE_QUERIES; q++) {
        int query = first + smaller(q, tile.count - 1);
        tile.tokens[q] = query / group;
        tile.columns[q] = (kv_head * group + query % group) * shape.head_dim;
    }
    int oldest = shape.window ? span.position + tile.tokens[0] + 1 - shape.window : 0;
    tile.seen =
        (Share){oldest > 0 ? oldest - oldest % PAGE_TOKENS : 0, span.position + tile.tokens[TILE_QUERIES - 1] + 1};
    return tile;
}

// Where the page with a position is, among either keys or values.
INLINE size_t find_page(const Attend shape, AttendInputs in, const QueryTile *tile, int position) {
    return in.page_table[tile->span.slot * SLOT_PAGES + position / PAGE_TOKENS] * shape.page_bytes;
}

// Each page asks for the next as it is read, and a tile's last for the first of the tile that is likely to follow.
INLINE void attend_stretch(const Attend shape, AttendInputs in, const QueryTile *tile, const QueryTile *following,
                           int stretch, Softmax *softmax) {
    const int head_bytes = PAGE_TOKENS * shape.head_dim * format_bytes(CACHE_FORMAT);
    const size_t after_last = find_page(shape, in, following, following->seen.begin) + following->kv_head * head_bytes;
    const int head_dim = shape.head_dim, padded = whole_vectors(head_dim);
    const int queries = (tile->count + BLOCK_QUERIES - 1) / BLOCK_QUERIES * BLOCK_QUERIES;
    const Span span = tile->span;
    _Alignas(CACHE_LINE) float scaled[TILE_QUERIES * MAX_ATTENTION_DIM], scores[TILE_QUERIES][PAGE_TOKENS];
    float kept[TILE_QUERIES] = {0};
    UNROLLED for (int q = 0; q < TILE_QUERIES; q++) {
        softmax->largest[q] = -1e30f; // finite, so that a page behind the window rescales by 1
        softmax->totals[q] = splat(0);
    }
    for (int q = 0; q < queries; q++) {
        const float *from = in.queries + (span.first_row + tile->tokens[q]) * shape.heads * head_dim + tile->columns[q];
        for (int i = 0; i < head_dim; i += LANES) {
            store(scaled + q * padded + i, load(from + i, smaller(LANES, head_dim - i)) * shape.scale, LANES);
            store(softmax->sums + q * padded + i, splat(0), LANES);
        }
    }
    const int begin = stretch * shape.stretch > tile->seen.begin ? stretch * shape.stretch : tile->seen.begin;
    const int end = smaller((stretch + 1) * shape.stretch, tile->seen.end);
    for (int start = begin; start < end; start += PAGE_TOKENS) {
        const size_t page = find_page(shape, in, tile, start);
        const size_t next = start + PAGE_TOKENS < tile->seen.end
                                ? find_page(shape, in, tile, start + PAGE_TOKENS) + tile->kv_head * head_bytes
                                : after_last;
        const Cached keys = {in.keys + page + tile->kv_head * head_bytes, PAGE_TOKENS, head_dim, 0, PAGE_TOKENS};
        const Cached values = {in.values + page, value_band(shape.kv_heads * head_dim),
                               smaller(PAGE_TOKENS, end - start), tile->kv_head * head_dim, head_dim};
        accumulate((Accumulation){scores[0], NULL, scaled, queries, padded, keys}, in.keys + next, head_bytes);
        apply_scales(shape, scores, tile->count, in.keys + page, tile->kv_head);
        for (int q = 0; q < tile->count; q++)
            kept[q] = weigh(scores[q], span.position + tile->tokens[q] - start, shape.window, shape.changed_score,
                            in.slopes ? in.slopes[tile->columns[q] / head_dim] : 0, &softmax->largest[q],
                            &softmax->totals[q]);
        apply_scales(shape, scores, tile->count, in.values + page, tile->kv_head);
        accumulate((Accumulation){softmax->sums, kept, scores[0], queries, PAGE_TOKENS, values}, in.values + next,
                   head_bytes);
    }
}

INLINE void add_softmax(const Attend shape, int queries, Softmax *whole, const Softmax *part) {
    const int padded = whole_vectors(shape.head_dim);
    for (int q = 0; q < queries; q++) {
        float largest = op_max(splat(part->largest[q]), splat(whole->largest[q]))[0];
        vec kept = op_exp(splat(whole->largest[q] - largest)), added = op_exp(splat(part->largest[q] - largest));
        whole->largest[q] = largest;
        whole->totals[q] = multiply_add(part->totals[q], added, whole->totals[q] * kept);
        for (int i = q * padded; i < (q + 1) * padded; i += LANES) {
            vec sum = multiply_add(load(part->sums + i, LANES), added, load(whole->sums + i, LANES) * kept);
            store(whole->sums + i, sum, LANES);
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
                           smaller(LANES, shape.head_dim - i),
                           load(softmax->sums + q * whole_vectors(shape.head_dim) + i, LANES) * inverse);
    }
}

// A kernel's own copy of attend_stretch, which is needed twice and compiled once.
typedef void AttendStretch(AttendInputs in, const QueryTile *tile, const QueryTile *following, int stretch,
                           Softmax *softmax);

#define DEFINE_ATTENTION(name, ...)                                                                                    \
    static const Attend name##_shape = {__VA_ARGS__};                                                                  \
    static __attribute__((noinline)) void name##_stretch(AttendInputs in, const QueryTile *tile,                       \
                                                         const QueryTile *following, int stretch, Softmax *softmax) {  \
        attend_stretch(name##_shape, in, tile, following, stretch, softmax);                                           \
    }

INLINE void attend(Worker *worker, const void *arguments, const Step *step, AttendInputs in, char *workspace,
                   AttendStretch *attend_one, const Attend shape) {
    const size_t part_bytes = softmax_bytes(shape); // `workspace` is [heads of keys][tiles][stretches] of those
    Softmax whole, own;
    int tiles = 0, stretches = 0;
    for (const Span *span = step->spans; span < step->spans + step->span_count; span++) {
        int reached = (span->position + span->rows - 1) / shape.stretch + 1;
        tiles += span_tiles(shape, *span), stretches = reached > stretches ? reached : stretches;
    }
    if (!tiles) return;
    const int tasks = shape.kv_heads * tiles;
    const bool shares_stretches =
        stretches > 1 && tasks < 8 * worker->count && tasks * stretches * part_bytes <= ATTENTION_WORKSPACE_BYTES;
    if (shares_stretches) {
        for (int part; (part = worker_claim(worker, tasks * stretches)) >= 0;) {
            QueryTile tile = find_tile(shape, step, part / stretches / tiles, part / stretches % tiles);
            attend_one(in, &tile, &tile, part % stretches, (Softmax *)(workspace + part * part_bytes));
        }
        worker_wait(worker);
    }
    for (int task; (task = worker_claim(worker, tasks)) >= 0;) {
        QueryTile tile = find_tile(shape, step, task / tiles, task % tiles);
        QueryTile following = task + 1 < tasks ? find_tile(shape, step, (task + 1) / tiles, (task + 1) % tiles) : tile;
        Softmax *sum = NULL;
        for (int stretch = tile.seen.begin / shape.stretch; stretch * shape.stretch < tile.seen.end; stretch++) {
            Softmax *part = sum ? &own : &whole;
            if (shares_stretches) part = (Softmax *)(workspace + (task * stretches + stretch) * part_bytes);
            else attend_one(in, &tile, &following, stretch, part);
            if (sum) add_softmax(shape, tile.count, sum, part);
            else sum = part;
        }
        if (sum) finish_tile(shape, arguments, in, &tile, sum);
    }
}
