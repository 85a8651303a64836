// Mamba2's recurrence, token by token:  h = exp(dt * a) * h + (dt * u) b',  y = h c + d * u.
//
// A head's state is stored in strips of its dimensions, each [state][strip], which stay in the first-level cache while
// a span's tokens go by. An entry stays in its register for a few tokens at a time.
#pragma once

#include "templates/cpu/fused.h"
#include "templates/cpu/worker.h"

typedef struct Scan {
    int heads, head_dim, state, groups;
    int padded_head_dim, padded_state;
    Epilogue *epilogue;
} Scan;

typedef struct ScanInputs {
    const float *u, *b, *c, *dt, *a, *d;
} ScanInputs;

enum { SCAN_VECTORS = 2, SCAN_STRIP = SCAN_VECTORS * LANES, SCAN_TOKENS = VECTOR_REGISTERS / 8 };

// Dimensions [column, column + width) of all heads', which lie in one.
typedef struct StateStrip {
    int column, width;
    float *state;
} StateStrip;

// Leaves each token's results in `y`.
INLINE void scan_tokens(const Scan shape, ScanInputs in, StateStrip strip, int row, int tokens, vec y[][SCAN_VECTORS]) {
    const int vectors = (strip.width + LANES - 1) / LANES, head = strip.column / shape.head_dim;
    const int row_floats = shape.groups * shape.state, group = head / (shape.heads / shape.groups);
    const float *b = in.b + row * row_floats + group * shape.state, *c = in.c + row * row_floats + group * shape.state;
    vec decay[SCAN_TOKENS], added[SCAN_TOKENS][SCAN_VECTORS], sums[SCAN_TOKENS][SCAN_VECTORS];
    UNROLLED for (int t = 0; t < tokens; t++) {
        float dt = in.dt[(row + t) * shape.heads + head];
        decay[t] = op_exp(splat(dt * in.a[head]));
        UNROLLED for (int v = 0; v < vectors; v++) {
            const float *from = in.u + (row + t) * shape.heads * shape.head_dim + strip.column + v * LANES;
            vec u = load(from, smaller(LANES, strip.width - v * LANES));
            added[t][v] = u * dt;
            sums[t][v] = u * in.d[head];
        }
    }
    for (int i = 0; i < shape.state; i++) {
        float *entries = strip.state + i * vectors * LANES;
        vec h[SCAN_VECTORS];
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

INLINE void scan_strip(const Scan shape, const void *arguments, ScanInputs in, Span span, StateStrip strip) {
    const int vectors = (strip.width + LANES - 1) / LANES, end = span.first_row + span.rows;
    if (span.position == 0) memset(strip.state, 0, sizeof(vec) * vectors * shape.state);
    for (int row = span.first_row, tokens; row < end; row += tokens) {
        vec y[SCAN_TOKENS][SCAN_VECTORS];
        tokens = end - row >= SCAN_TOKENS ? SCAN_TOKENS : 1;
        if (tokens == 1) scan_tokens(shape, in, strip, row, 1, y);
        else scan_tokens(shape, in, strip, row, SCAN_TOKENS, y);
        for (int t = 0; t < tokens; t++) {
            UNROLLED for (int v = 0; v < vectors; v++) {
                shape.epilogue(arguments, row + t, strip.column + v * LANES, smaller(LANES, strip.width - v * LANES),
                               y[t][v]);
            }
        }
    }
}

INLINE void scan(Worker *worker, const void *arguments, const Step *step, ScanInputs in, Slots slots,
                 const Scan shape) {
    const int rest = shape.head_dim % SCAN_STRIP, whole = shape.head_dim - rest;
    for (int head; (head = worker_claim(worker, shape.heads)) >= 0;) {
        for (int s = 0; s < step->span_count; s++) {
            Span span = step->spans[s];
            float *state = state_in(slots, span.slot) + head * shape.padded_head_dim * shape.padded_state;
            const int column = head * shape.head_dim;
            for (int first = 0; first < whole; first += SCAN_STRIP)
                scan_strip(shape, arguments, in, span,
                           (StateStrip){column + first, SCAN_STRIP, state + first * shape.state});
            if (rest)
                scan_strip(shape, arguments, in, span, (StateStrip){column + whole, rest, state + whole * shape.state});
        }
    }
}
