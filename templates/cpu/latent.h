// Attention over each token's own list of entries (templates/entries.h), and the ranking that selects among entries.
//
// A task is a few heads of one token, so its sums depend on nothing else in the step.
#pragma once

#include "templates/cpu/attend.h"

enum {
    QUERIES = 4,
    STRIP = VECTOR_REGISTERS / 8, // vectors of sums that each query keeps in registers
};

typedef float Queries[QUERIES][MAX_ENTRY_WIDTH];

// Adds `n` columns to the products of each query with two entries.
INLINE void add_to_dots(vec dots[QUERIES][2], const float *const queries[QUERIES], const Entry *entries, int column,
                        int n) {
    UNROLLED for (int e = 0; e < 2; e++) {
        vec key = load_as(CACHE_FORMAT, entries[e].values + column * format_bytes(CACHE_FORMAT), n);
        UNROLLED for (int q = 0; q < QUERIES; q++) {
            dots[q][e] = multiply_add(load(queries[q] + column, n), key, dots[q][e]);
        }
    }
}

// Each query's product with `count` entries, and with one more if that is odd.
INLINE void score_entries(float scores[QUERIES][PAGE_TOKENS], const float *const queries[QUERIES], const Entry *entries,
                          int count, int width) {
    for (int first = 0; first < count; first += 2) {
        vec dots[QUERIES][2] = {0};
        for (int column = 0; column + LANES <= width; column += LANES)
            add_to_dots(dots, queries, entries + first, column, LANES);
        if (width % LANES) add_to_dots(dots, queries, entries + first, width - width % LANES, width % LANES);
        UNROLLED for (int i = 0; i < 2 * QUERIES; i++) {
            scores[i / 2][first + i % 2] = lane_sum(dots[i / 2][i % 2]) * entries[first + i % 2].scale;
        }
    }
}

// Attention

typedef struct Latent {
    int heads, kv_heads;
    int width, value_width; // of a head of an entry, and of its value
    int tail_stride;        // between heads of `tails`, each of which ends with the rest of its query
    Reach reach;
    float scale;
    Epilogue *epilogue;
} Latent;

// sums = sums * kept + weights * entries, for columns from `first`: at most a strip of them.
INLINE void add_entries(Queries sums, int first, int width, const float *kept, float weights[QUERIES][PAGE_TOKENS],
                        const Entry *entries, int count) {
    const int vectors = (width + LANES - 1) / LANES;
    vec totals[QUERIES][STRIP], values[STRIP];
    UNROLLED for (int i = 0; i < QUERIES * vectors; i++) {
        totals[i / vectors][i % vectors] =
            load(sums[i / vectors] + first + i % vectors * LANES, LANES) * kept[i / vectors];
    }
    for (int e = 0; e < count; e++) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            values[v] = load_as(CACHE_FORMAT, entries[e].values + (first + v * LANES) * format_bytes(CACHE_FORMAT),
                                smaller(LANES, width - v * LANES));
            if (format_bytes(CACHE_FORMAT) == 1) values[v] *= entries[e].scale;
        }
        UNROLLED for (int i = 0; i < QUERIES * vectors; i++) {
            vec *total = &totals[i / vectors][i % vectors];
            *total = multiply_add(splat(weights[i / vectors][e]), values[i % vectors], *total);
        }
    }
    UNROLLED for (int i = 0; i < QUERIES * vectors; i++) {
        store(sums[i / vectors] + first + i % vectors * LANES, totals[i / vectors][i % vectors], LANES);
    }
}

INLINE void gather_query(const Latent shape, LatentInputs in, int row, int head, float *query) {
    const int index = row * shape.heads + head;
    for (int i = 0; i < shape.value_width; i++) query[i] = in.queries[index * shape.value_width + i] * shape.scale;
    for (int i = shape.value_width; i < shape.width; i++)
        query[i] = in.tails[(index + 1) * shape.tail_stride - shape.width + i] * shape.scale;
}

// `count` entries of a sight from `first`, and the last once more if that is odd.
INLINE void find_entries(const Latent shape, Entry *entries, LatentInputs in, Cache tokens, Sight sight, int kv_head,
                         int first, int count) {
    for (int i = 0; i < count + count % 2; i++) {
        Entry whole = entry_in_sight(sight, in, tokens, first + smaller(i, count - 1), shape.kv_heads * shape.width);
        entries[i] = head_of_entry(whole, kv_head, shape.width);
    }
}

// Those from `first_head` that share its head of the entries.
INLINE void attend_heads(const Latent shape, const void *arguments, LatentInputs in, Sight sight, int row,
                         int first_head) {
    const int group = shape.heads / shape.kv_heads, kv_head = first_head / group, end_head = (kv_head + 1) * group;
    const int rest = shape.value_width % (STRIP * LANES), whole = shape.value_width - rest;
    _Alignas(CACHE_LINE) Queries scaled, sums = {0};
    _Alignas(CACHE_LINE) float scores[QUERIES][PAGE_TOKENS] = {0};
    const float *queries[QUERIES];
    float largest[QUERIES], kept[QUERIES];
    vec totals[QUERIES] = {0};
    for (int q = 0; q < QUERIES; q++) {
        gather_query(shape, in, row, smaller(first_head + q, end_head - 1), scaled[q]);
        queries[q] = scaled[q], largest[q] = -1e30f;
    }
    for (int first = 0; first < sight.count; first += PAGE_TOKENS) {
        Entry entries[PAGE_TOKENS];
        int count = smaller(PAGE_TOKENS, sight.count - first);
        find_entries(shape, entries, in, in.recent, sight, kv_head, first, count);
        score_entries(scores, queries, entries, count, shape.width);
        for (int q = 0; q < QUERIES; q++) kept[q] = weigh(scores[q], count - 1, 0, NULL, 0, &largest[q], &totals[q]);
        if (in.values.every) find_entries(shape, entries, in, in.values, sight, kv_head, first, count);
        for (int column = 0; column < whole; column += STRIP * LANES)
            add_entries(sums, column, STRIP * LANES, kept, scores, entries, count);
        if (rest) add_entries(sums, whole, rest, kept, scores, entries, count);
    }
    for (int q = 0; q < smaller(QUERIES, end_head - first_head); q++) {
        float inverse =
            sight.count ? inverse_total(totals[q], largest[q], in.sinks ? in.sinks + first_head + q : NULL) : 0;
        for (int i = 0; i < shape.value_width; i += LANES)
            shape.epilogue(arguments, row, (first_head + q) * shape.value_width + i,
                           smaller(LANES, shape.value_width - i), load(sums[q] + i, LANES) * inverse);
    }
}

INLINE void attend_latent(Worker *worker, const void *arguments, const Step *step, LatentInputs in,
                          const Latent shape) {
    const int group = shape.heads / shape.kv_heads, group_tasks = (group + QUERIES - 1) / QUERIES;
    const int row_tasks = shape.kv_heads * group_tasks;
    for (int task; (task = worker_claim(worker, step->row_count * row_tasks)) >= 0;) {
        int row = task / row_tasks, first_head = task % row_tasks / group_tasks * group + task % group_tasks * QUERIES;
        attend_heads(shape, arguments, in, sight_of(step, row, in, shape.reach), row, first_head);
    }
}

// Ranking

typedef struct Index {
    int heads, width, top;
    int most_entries; // in a full context
    Epilogue *epilogue;
} Index;

// The sum over the heads of weight * max(query . entry, 0), for at most PAGE_TOKENS entries from `first`.
INLINE void rank_entries(const Index shape, IndexInputs in, int row, int slot, int first, int count, float *ranks) {
    Entry entries[PAGE_TOKENS];
    for (int i = 0; i < count + count % 2; i++)
        entries[i] = entry_of(in.entries, slot, first + smaller(i, count - 1), shape.width);
    memset(ranks, 0, count * sizeof *ranks);
    for (int head = 0; head < shape.heads; head += QUERIES) {
        float scores[QUERIES][PAGE_TOKENS];
        const float *queries[QUERIES];
        for (int q = 0; q < QUERIES; q++)
            queries[q] = in.queries + (row * shape.heads + smaller(head + q, shape.heads - 1)) * shape.width;
        score_entries(scores, queries, entries, count, shape.width);
        for (int q = 0; q < smaller(QUERIES, shape.heads - head); q++) {
            float weight = in.weights ? in.weights[row * shape.heads + head + q] : 1;
            for (int i = 0; i < count; i++) ranks[i] += weight * (scores[q][i] > 0 ? scores[q][i] : 0);
        }
    }
}

INLINE int count_from(const float *ranks, int count, unsigned least) {
    int found = 0;
    for (int i = 0; i < count; i++) found += score_key(ranks[i]) >= least;
    return found;
}

// Finds the lowest key that stays, a bit at a time. Of those that tie with it, the oldest stay.
INLINE void select_entries(const Index shape, const void *arguments, int row, const float *ranks, int count) {
    unsigned least = 0;
    for (unsigned bit = 1u << 31; bit; bit /= 2)
        if (count_from(ranks, count, least | bit) >= shape.top) least |= bit;
    int ties = shape.top - count_from(ranks, count, least + 1);
    for (int i = 0, taken = 0; i < count; i++) {
        unsigned key = score_key(ranks[i]);
        if (key > least || (key == least && ties-- > 0)) shape.epilogue(arguments, row, taken++, 1, splat((float)i));
    }
}

// `ranks` is [rows][most_entries].
INLINE void index_entries(Worker *worker, const void *arguments, const Step *step, IndexInputs in, float *ranks,
                          const Index shape) {
    for (int row = 0, task = 0; row < step->row_count; row++) {
        int count = (step->rows[row].position + 1) / in.entries.every;
        for (int first = 0; count > shape.top && first < count; first += PAGE_TOKENS)
            if (task++ % worker->count == worker->index)
                rank_entries(shape, in, row, step->rows[row].slot, first, smaller(PAGE_TOKENS, count - first),
                             ranks + (size_t)row * shape.most_entries + first);
    }
    worker_wait(worker);
    for (int row = worker->index; row < step->row_count; row += worker->count) {
        int count = (step->rows[row].position + 1) / in.entries.every;
        if (count > shape.top) select_entries(shape, arguments, row, ranks + (size_t)row * shape.most_entries, count);
        else
            for (int i = 0; i < shape.top; i++) shape.epilogue(arguments, row, i, 1, splat((float)i));
    }
}
