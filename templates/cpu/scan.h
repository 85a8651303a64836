// Mamba2's recurrence, token by token:  h = exp(dt * a) * h + (dt * u) b',  y = h c + d * u.
//
// A head's h is [head_dim][state]. An entry stays in its register for a few tokens at a time.
#pragma once

#include "templates/cpu/recurrence.h"

typedef struct Scan {
    int heads, head_dim, state, groups;
    Epilogue *epilogue;
} Scan;

typedef struct ScanInputs {
    const float *u, *b, *c, *dt, *a, *d;
} ScanInputs;

enum { SCAN_TOKENS = VECTOR_REGISTERS / 8 };

INLINE Recurrence scan_recurrence(const Scan shape) {
    return (Recurrence){shape.heads, shape.groups, shape.head_dim, shape.state, .decays_first = false};
}

// Leaves each token's results in `y`.
INLINE void scan_tokens(const Scan shape, ScanInputs in, Span span, StateStrip strip, int row, int tokens,
                        vec y[][STATE_VECTORS]) {
    const int vectors = strip_vectors(strip), head = strip.head, column = head * shape.head_dim + strip.first;
    const int row_floats = shape.groups * shape.state, group = head / (shape.heads / shape.groups);
    const float *b = in.b + row * row_floats + group * shape.state, *c = in.c + row * row_floats + group * shape.state;
    vec decay[SCAN_TOKENS], added[SCAN_TOKENS][STATE_VECTORS], sums[SCAN_TOKENS][STATE_VECTORS];
    UNROLLED for (int t = 0; t < tokens; t++) {
        float dt = in.dt[(row + t) * shape.heads + head];
        decay[t] = op_exp(splat(dt * in.a[head]));
        UNROLLED for (int v = 0; v < vectors; v++) {
            const float *from = in.u + (row + t) * shape.heads * shape.head_dim + column + v * LANES;
            vec u = load(from, smaller(LANES, strip.width - v * LANES));
            added[t][v] = u * dt;
            sums[t][v] = u * in.d[head];
        }
        journal_row(scan_recurrence(shape), span, row + t, strip, added[t], b + t * row_floats,
                    &(float){first_lane(decay[t])});
    }
    for (int i = 0; i < shape.state; i++) {
        float *entries = strip.state + i * vectors * LANES;
        vec h[STATE_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) {
            if (tokens == 1) __builtin_prefetch((char *)(entries + v * LANES) + 2048, 0, 2); // bound by memory
            h[v] = load(entries + v * LANES, LANES);
        }
        UNROLLED for (int t = 0; t < tokens; t++) {
            UNROLLED for (int v = 0; v < vectors; v++) {
                h[v] = multiply_add(h[v], decay[t], added[t][v] * b[t * row_floats + i]);
                sums[t][v] = multiply_add(h[v], splat(c[t * row_floats + i]), sums[t][v]);
            }
        }
        UNROLLED for (int v = 0; v < vectors; v++) store(entries + v * LANES, h[v], LANES);
    }
    UNROLLED for (int t = 0; t < tokens; t++) {
        UNROLLED for (int v = 0; v < vectors; v++) y[t][v] = sums[t][v];
    }
}

INLINE void scan_strip(const Scan shape, const void *arguments, ScanInputs in, Span span, StateStrip strip,
                       SpareStrip *spare) {
    const int column = strip.head * shape.head_dim + strip.first;
    replay_journal(scan_recurrence(shape), span, &strip, spare);
    for (int row = span.first_row, tokens; row < span.first_row + span.rows; row += tokens) {
        vec y[SCAN_TOKENS][STATE_VECTORS];
        leave_slot_if_tentative(scan_recurrence(shape), span, row, &strip, spare);
        tokens = end_of_alike_rows(span, row) - row >= SCAN_TOKENS ? SCAN_TOKENS : 1;
        if (tokens == 1) scan_tokens(shape, in, span, strip, row, 1, y);
        else scan_tokens(shape, in, span, strip, row, SCAN_TOKENS, y);
        for (int t = 0; t < tokens; t++) {
            UNROLLED for (int v = 0; v < strip_vectors(strip); v++) {
                shape.epilogue(arguments, row + t, column + v * LANES, smaller(LANES, strip.width - v * LANES),
                               y[t][v]);
            }
        }
    }
}

INLINE void scan(Worker *worker, const void *arguments, const Step *step, ScanInputs in, Slots slots,
                 const Scan shape) {
    const Recurrence recurrence = scan_recurrence(shape);
    const int rest = shape.head_dim % STATE_STRIP, whole = shape.head_dim - rest;
    SpareStrip spare;
    for (int head; (head = worker_claim(worker, shape.heads)) >= 0;) {
        for (int s = 0; s < step->span_count; s++) {
            Span span = step->spans[s];
            float *slot = state_in(slots, span.slot);
            for (int first = 0; first < whole; first += STATE_STRIP)
                scan_strip(shape, arguments, in, span, strip_at(recurrence, slot, head, first, STATE_STRIP), &spare);
            if (rest) scan_strip(shape, arguments, in, span, strip_at(recurrence, slot, head, whole, rest), &spare);
        }
    }
}
