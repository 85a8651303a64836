// One token of a causal convolution, in terms of the including back end's `vec`.
#pragma once

typedef struct ConvolveInputs {
    const float *x, *filter;
} ConvolveInputs;

INLINE vec convolved_input(const float *history, bool has_history, int tap, int taps, int width, vec x, int n) {
    return tap == taps - 1 ? x : has_history ? load(history + tap * width, n) : splat(0);
}

// `filter` is [taps][width]. A slot holds the last taps - 1 inputs, oldest first, as [taps - 1][width]; at position 0
// it is taken as zeros. A column's rows must come in order.
INLINE vec convolve_step(Slots slots, const Row *row, const float *filter, int taps, int width, int column, vec x,
                         int n) {
    float *history = state_in(slots, row->slot) + column;
    const bool has_history = row->position > 0;
    vec sum = splat(0);
    for (int tap = 0; tap < taps; tap++)
        sum = multiply_add(convolved_input(history, has_history, tap, taps, width, x, n),
                           load(filter + tap * width + column, n), sum);
    // The stores come last, since a GPU's loads cannot pass them.
    for (int tap = 1; tap < taps; tap++)
        store(history + (tap - 1) * width, convolved_input(history, has_history, tap, taps, width, x, n), n);
    return sum;
}
