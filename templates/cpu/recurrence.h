// What scans and delta rules share. The rows of a head's state are independent. They are stored in strips, each
// [columns][strip], which stay in the first-level cache while a span's tokens go by.
#pragma once

#include "templates/cpu/fused.h"
#include "templates/cpu/worker.h"
#include "templates/recurrence.h"

enum { STATE_VECTORS = 2, STATE_STRIP = STATE_VECTORS * LANES };

// Rows [first, first + width) of a head's state.
typedef struct StateStrip {
    int head, first, width;
    float *slot;
    float *state; // in the slot, until a tentative token comes
} StateStrip;

typedef struct SpareStrip {
    _Alignas(CACHE_LINE) float state[MAX_STATE_COLUMNS * STATE_STRIP];
} SpareStrip;

INLINE StateStrip strip_at(const Recurrence shape, float *slot, int head, int first, int width) {
    return (StateStrip){head, first, width, slot, slot + state_offset(shape, head) + first * shape.columns};
}

INLINE int strip_vectors(StateStrip strip) {
    return (strip.width + LANES - 1) / LANES;
}

// In the step. It is before the span's own rows if some of its journal stays tentative.
INLINE int first_tentative_row(Span span) {
    return span.first_row + span.rows - span.tentative;
}

// The end of the rows from `row` on that are all tentative or all not.
INLINE int end_of_alike_rows(Span span, int row) {
    return row < first_tentative_row(span) ? first_tentative_row(span) : span.first_row + span.rows;
}

// Call this before a token changes the strip. The first tentative one goes on in `spare`, which leaves the slot behind.
INLINE void leave_slot_if_tentative(const Recurrence shape, Span span, int row, StateStrip *strip, SpareStrip *spare) {
    if (row != first_tentative_row(span)) return;
    memcpy(spare->state, strip->state, sizeof(vec) * strip_vectors(*strip) * shape.columns);
    strip->state = spare->state;
}

// Keeps a row's update if it is tentative.
INLINE void journal_row(const Recurrence shape, Span span, int row, StateStrip strip, const vec values[STATE_VECTORS],
                        const float *keys, const float *decays) {
    if (row < first_tentative_row(span)) return;
    const int position = span.position + row - span.first_row;
    float *own = strip.slot + values_offset(shape, strip.head, position) + strip.first;
    UNROLLED for (int v = 0; v < strip_vectors(strip); v++) store(own + v * LANES, values[v], LANES);
    if (strip.first) return;
    memcpy(strip.slot + decays_offset(shape, strip.head, position), decays,
           sizeof(float) * (shape.channel_decay ? shape.columns : 1));
    if (journals_keys(shape, strip.head))
        memcpy(strip.slot + keys_offset(shape, strip.head, position), keys, sizeof(float) * shape.columns);
}

INLINE void replay_token(const Recurrence shape, StateStrip strip, int position) {
    const int vectors = strip_vectors(strip);
    const float *own = strip.slot + values_offset(shape, strip.head, position) + strip.first;
    const float *keys = strip.slot + keys_offset(shape, strip.head, position);
    const float *decays = strip.slot + decays_offset(shape, strip.head, position);
    vec values[STATE_VECTORS], decay = splat(decays[0]);
    UNROLLED for (int v = 0; v < vectors; v++) values[v] = load(own + v * LANES, LANES);
    for (int i = 0; i < shape.columns; i++) {
        float *entries = strip.state + i * vectors * LANES;
        const vec key = splat(keys[i]);
        if (shape.channel_decay) decay = splat(decays[i]);
        UNROLLED for (int v = 0; v < vectors; v++) {
            if (v * sizeof(vec) % CACHE_LINE == 0) __builtin_prefetch((char *)(entries + v * LANES) + 2048, 0, 2);
            vec h = load(entries + v * LANES, LANES);
            h = shape.decays_first ? multiply_add(values[v], key, h * decay) : multiply_add(h, decay, values[v] * key);
            store(entries + v * LANES, h, LANES);
        }
    }
}

// Brings a strip to the span's first row.
INLINE void replay_journal(const Recurrence shape, Span span, StateStrip *strip, SpareStrip *spare) {
    if (span.position == span.journaled) memset(strip->state, 0, sizeof(vec) * strip_vectors(*strip) * shape.columns);
    for (int back = span.journaled; back > 0; back--) {
        leave_slot_if_tentative(shape, span, span.first_row - back, strip, spare);
        replay_token(shape, *strip, span.position - back);
    }
}
