// One token of a causal convolution, in terms of the including back end's `vec`.
#pragma once

typedef struct ConvolveInputs {
    const float *x, *filter;
} ConvolveInputs;

// `filter` is [taps][width]. A slot holds the last taps - 1 inputs, oldest first, as [taps - 1][width]; at position 0
// it is taken as zeros. A column's rows must come in order.
INLINE vec convolve_step(char *slots, const Row *row, const float *filter, int taps, int width, int column, vec x,
                         int n) {
    float *history = (float *)(slots + row->slot * SLOT_BYTES) + column;
    vec sum = splat(0);
    for (int tap = 0; tap < taps; tap++) {
        vec input = tap == taps - 1 ? x : row->position ? load(history + tap * width, n) : splat(0);
        sum = multiply_add(input, load(filter + tap * width + column, n), sum);
        if (tap && !row->keeps_state) store(history + (tap - 1) * width, input, n);
    }
    return sum;
}
