// A causal convolution that no product took on. Threads share out the columns.
#pragma once

#include "templates/cpu/fused.h"
#include "templates/cpu/worker.h"

typedef struct Convolve {
    int width, taps, ring_rows;
    Epilogue *epilogue;
} Convolve;

INLINE void convolve(Worker *worker, const void *arguments, const Step *step, ConvolveInputs in, Slots slots,
                     const Convolve shape) {
    Share share = worker_share(worker, (shape.width + LANES - 1) / LANES);
    for (int row = 0; row < step->row_count; row++) {
        for (int column = share.begin * LANES; column < share.end * LANES; column += LANES) {
            int n = smaller(LANES, shape.width - column);
            vec x = load(in.x + row * shape.width + column, n);
            vec sum = convolve_step(slots, &step->rows[row], in.filter, shape.taps, shape.ring_rows, shape.width,
                                    column, x, n);
            shape.epilogue(arguments, row, column, n, sum);
        }
    }
}
