// The gated delta rule, token by token. A head's state h is [key_dim][value_dim], and g is the logarithm of its decay:
//     h = exp(g) * h,  u = beta * (v - h' k),  h = h + k u',  y = h' q.
//
// Its strips are of values. One pass over a strip writes a token's u and reads h' k for the next token.
#pragma once

#include "templates/cpu/recurrence.h"

typedef struct DeltaRule {
    int heads, key_heads, key_dim, value_dim;
    bool channel_decay; // g has a value for each of a head's key channels, not one for the head
    Epilogue *epilogue;
} DeltaRule;

typedef struct DeltaRuleInputs {
    const float *q, *k, *v, *g, *beta;
} DeltaRuleInputs;

INLINE Recurrence delta_recurrence(const DeltaRule shape) {
    return (Recurrence){shape.heads,   shape.key_heads,     shape.value_dim,
                        shape.key_dim, shape.channel_decay, .decays_first = true};
}

// Leaves exp(g) of a token in `decay`: key_dim values, or one.
INLINE void delta_decays(const DeltaRule shape, const float *g, int row, int head, float *decay) {
    const int count = shape.channel_decay ? shape.key_dim : 1;
    for (int i = 0; i < count; i += LANES)
        store(decay + i, op_exp(load(g + (row * shape.heads + head) * count + i, smaller(LANES, count - i))), LANES);
}

// If it `finishes`, adds the `u` of token `row - 1` and gives that token's results to the epilogue. If it `starts`,
// then decays the strip for token `row`, and leaves that token's `u`.
INLINE void delta_pass(const DeltaRule shape, const void *arguments, DeltaRuleInputs in, Span span, StateStrip strip,
                       int row, const bool finishes, const bool starts, vec u[STATE_VECTORS]) {
    const int vectors = strip_vectors(strip), column = strip.head * shape.value_dim + strip.first;
    const int key_width = shape.key_heads * shape.key_dim;
    const ptrdiff_t next = row * key_width + strip.head / (shape.heads / shape.key_heads) * shape.key_dim;
    const ptrdiff_t last = next - key_width;
    float decay[MAX_STATE_COLUMNS];
    if (starts) delta_decays(shape, in.g, row, strip.head, decay);
    for (int i = 0; finishes && starts && i < shape.key_dim; i += CACHE_LINE / sizeof(float))
        __builtin_prefetch(in.q + next + i), __builtin_prefetch(in.k + next + key_width + i);

    vec y[STATE_VECTORS] = {0}, read[STATE_VECTORS] = {0};
    for (int i = 0; i < shape.key_dim; i++) {
        float *entries = strip.state + i * vectors * LANES;
        vec h[STATE_VECTORS];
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
            __builtin_prefetch(strip.state + ((2 + finishes) * shape.key_dim + i) * (STATE_STRIP / 2), 0, 2);
    }

    UNROLLED for (int v = 0; v < vectors; v++) {
        const int first = column + v * LANES, n = smaller(LANES, strip.width - v * LANES);
        if (finishes) shape.epilogue(arguments, row - 1, first, n, y[v]);
        if (!starts) continue;
        vec value = load(in.v + row * shape.heads * shape.value_dim + first, n);
        u[v] = (value - read[v]) * in.beta[row * shape.heads + strip.head];
    }
    if (starts) journal_row(delta_recurrence(shape), span, row, strip, u, in.k + next, decay);
}

INLINE void delta_strip(const DeltaRule shape, const void *arguments, DeltaRuleInputs in, Span span, StateStrip strip,
                        SpareStrip *spare) {
    replay_journal(delta_recurrence(shape), span, &strip, spare);
    for (int row = span.first_row; row < span.first_row + span.rows;) {
        const int end = end_of_alike_rows(span, row);
        vec u[STATE_VECTORS];
        leave_slot_if_tentative(delta_recurrence(shape), span, row, &strip, spare);
        delta_pass(shape, arguments, in, span, strip, row, false, true, u);
        for (row++; row < end; row++) delta_pass(shape, arguments, in, span, strip, row, true, true, u);
        delta_pass(shape, arguments, in, span, strip, end, true, false, u);
    }
}

INLINE void delta_rule(Worker *worker, const void *arguments, const Step *step, DeltaRuleInputs in, Slots slots,
                       const DeltaRule shape) {
    const Recurrence recurrence = delta_recurrence(shape);
    const int rest = shape.value_dim % STATE_STRIP, whole = shape.value_dim - rest;
    SpareStrip spare;
    for (int head; (head = worker_claim(worker, shape.heads)) >= 0;) {
        for (int s = 0; s < step->span_count; s++) {
            Span span = step->spans[s];
            float *slot = state_in(slots, span.slot);
            for (int first = 0; first < whole; first += STATE_STRIP)
                delta_strip(shape, arguments, in, span, strip_at(recurrence, slot, head, first, STATE_STRIP), &spare);
            if (rest) delta_strip(shape, arguments, in, span, strip_at(recurrence, slot, head, whole, rest), &spare);
        }
    }
}
