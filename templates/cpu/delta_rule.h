// The gated delta rule, token by token. A head's state h is [key_dim][value_dim], and g is the logarithm of its decay:
//     h = exp(g) * h,  u = beta * (v - h' k),  h = h + k u',  y = h' q.
//
// The columns of h are independent. They are stored in strips, each [key_dim][strip], which stay in the first-level
// cache while a span's tokens go by. One pass over a strip writes a token's u and reads h' k for the next token.
#pragma once

#include "templates/cpu/fused.h"
#include "templates/cpu/worker.h"

typedef struct DeltaRule {
    int heads, key_heads, key_dim, value_dim;
    int padded_key_dim, padded_value_dim;
    bool channel_decay; // g has a value for each of a head's key channels, not one for the head
    Epilogue *epilogue;
} DeltaRule;

typedef struct DeltaRuleInputs {
    const float *q, *k, *v, *g, *beta;
} DeltaRuleInputs;

enum { DELTA_VECTORS = 2, DELTA_STRIP = DELTA_VECTORS * LANES, DELTA_MAX_KEY_DIM = 256 };

// Columns [first, first + width) of a head's state.
typedef struct DeltaStrip {
    int head, first, width;
    float *state;
} DeltaStrip;

// Leaves exp(g) of a token in `decay`: key_dim values, or one.
INLINE void delta_decays(const DeltaRule shape, const float *g, int row, int head, float *decay) {
    const int count = shape.channel_decay ? shape.key_dim : 1;
    for (int i = 0; i < count; i += LANES)
        store(decay + i, op_exp(load(g + (row * shape.heads + head) * count + i, smaller(LANES, count - i))), LANES);
}

// If it `finishes`, adds the `u` of token `row - 1` and gives that token's results to the epilogue. If it `starts`,
// then decays the strip for token `row`, and leaves that token's `u`.
INLINE void delta_pass(const DeltaRule shape, const void *arguments, DeltaRuleInputs in, DeltaStrip strip, int row,
                       const bool finishes, const bool starts, vec u[DELTA_VECTORS]) {
    const int vectors = (strip.width + LANES - 1) / LANES, column = strip.head * shape.value_dim + strip.first;
    const int key_width = shape.key_heads * shape.key_dim;
    const ptrdiff_t next = row * key_width + strip.head / (shape.heads / shape.key_heads) * shape.key_dim;
    const ptrdiff_t last = next - key_width;
    float decay[DELTA_MAX_KEY_DIM];
    if (starts) delta_decays(shape, in.g, row, strip.head, decay);
    for (int i = 0; finishes && starts && i < shape.key_dim; i += CACHE_LINE / sizeof(float))
        __builtin_prefetch(in.q + next + i), __builtin_prefetch(in.k + next + key_width + i);

    vec y[DELTA_VECTORS] = {0}, read[DELTA_VECTORS] = {0};
    for (int i = 0; i < shape.key_dim; i++) {
        float *entries = strip.state + i * vectors * LANES;
        vec h[DELTA_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) {
            h[v] = load(entries + v * LANES, LANES);
            if (finishes) {
                h[v] = multiply_add(u[v], splat(in.k[last + i]), h[v]);
                y[v] = multiply_add(h[v], splat(in.q[last + i]), y[v]);
            }
            if (starts) {
                h[v] *= decay[shape.channel_decay ? i : 0];
                read[v] = multiply_add(h[v], splat(in.k[next + i]), read[v]);
            }
        }
        UNROLLED for (int v = 0; v < vectors; v++) store(entries + v * LANES, h[v], LANES);
        // Decoding is bound by memory, so a span's first and last passes each fetch half of the next strip.
        if (finishes != starts)
            __builtin_prefetch(strip.state + ((2 + finishes) * shape.key_dim + i) * (DELTA_STRIP / 2), 0, 2);
    }

    UNROLLED for (int v = 0; v < vectors; v++) {
        const int first = column + v * LANES, n = smaller(LANES, strip.width - v * LANES);
        if (finishes) shape.epilogue(arguments, row - 1, first, n, y[v]);
        if (!starts) continue;
        vec value = load(in.v + row * shape.heads * shape.value_dim + first, n);
        u[v] = (value - read[v]) * in.beta[row * shape.heads + strip.head];
    }
}

INLINE void delta_strip(const DeltaRule shape, const void *arguments, DeltaRuleInputs in, Span span, DeltaStrip strip) {
    const int vectors = (strip.width + LANES - 1) / LANES, end = span.first_row + span.rows;
    if (span.position == 0) memset(strip.state, 0, sizeof(vec) * vectors * shape.key_dim);
    vec u[DELTA_VECTORS];
    delta_pass(shape, arguments, in, strip, span.first_row, false, true, u);
    for (int row = span.first_row + 1; row < end; row++) delta_pass(shape, arguments, in, strip, row, true, true, u);
    delta_pass(shape, arguments, in, strip, end, true, false, u);
}

INLINE void delta_rule(Worker *worker, const void *arguments, const Step *step, DeltaRuleInputs in, Slots slots,
                       const DeltaRule shape) {
    const int rest = shape.value_dim % DELTA_STRIP, whole = shape.value_dim - rest;
    for (int head; (head = worker_claim(worker, shape.heads)) >= 0;) {
        for (int s = 0; s < step->span_count; s++) {
            Span span = step->spans[s];
            float *state = state_in(slots, span.slot) + head * shape.padded_value_dim * shape.padded_key_dim;
            for (int first = 0; first < whole; first += DELTA_STRIP)
                delta_strip(shape, arguments, in, span,
                            (DeltaStrip){head, first, DELTA_STRIP, state + first * shape.key_dim});
            if (rest)
                delta_strip(shape, arguments, in, span, (DeltaStrip){head, whole, rest, state + whole * shape.key_dim});
        }
    }
}
