// One token of a causal convolution, in terms of the including back end's `vec`.
//
// A slot is a ring of the latest inputs, [ring_rows][width], in which a token's row is its position modulo `ring_rows`.
// It reaches back taps - 1 tokens from the oldest tentative one, so it rolls back by the sequence's length alone.
#pragma once

typedef struct ConvolveInputs {
    const float *x, *filter;
} ConvolveInputs;

// The input that came `delay` tokens before a position. `ring` is at the column.
INLINE vec earlier_input(const float *ring, int ring_rows, int width, int position, int delay, int n) {
    int index = (int)((unsigned)position % ring_rows) - delay;
    return delay > position ? splat(0) : load(ring + (index < 0 ? index + ring_rows : index) * width, n);
}

INLINE void keep_input(float *ring, int ring_rows, int width, int position, vec x, int n) {
    store(ring + (int)((unsigned)position % ring_rows) * width, x, n);
}

// `filter` is [taps][width]. A column's rows must come in order.
INLINE vec convolve_step(Slots slots, const Row *row, const float *filter, int taps, int ring_rows, int width,
                         int column, vec x, int n) {
    float *ring = state_in(slots, row->slot) + column;
    const int position = row->position;
    vec sum = splat(0);
    UNROLLED for (int tap = 0; tap < taps; tap++) {
        sum = multiply_add(tap == taps - 1 ? x : earlier_input(ring, ring_rows, width, position, taps - 1 - tap, n),
                           load(filter + tap * width + column, n), sum);
    }
    keep_input(ring, ring_rows, width, position, x, n);
    return sum;
}
