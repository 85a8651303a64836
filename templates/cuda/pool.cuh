// The means of runs of tokens (templates/pool_step.h). A thread takes one column through a span. Grid: (columns,
// spans).
#pragma once

#include "templates/cuda/fused.cuh"
#include "templates/pool_step.h"

// Kernel: threads, width, every, overlapping, epilogue.
template <class Kernel>
INLINE void pool(const void *arguments, const Step *step, PoolInputs in, Slots slots) {
    constexpr int AHEAD = 8; // tokens that are loaded together: a load after a store would have to wait its turn
    const Runs shape = {Kernel::width, Kernel::every, Kernel::overlapping != 0};
    release_successor();
    int column = Kernel::block().x * Kernel::threads + threadIdx.x;
    if (blockIdx.y >= step->span_count || column >= Kernel::width) return wait_for_predecessor();
    Span span = step->spans[blockIdx.y];
    float *state = state_in(slots, span.slot);
    PoolProgress progress = pool_resume(shape, in, span, state, column, 1);
    wait_for_predecessor();
#pragma unroll 1
    for (int first = 0; first < span.rows; first += AHEAD) {
        float results[AHEAD];
#pragma unroll
        for (int i = 0; i < AHEAD; i++) {
            int token = smaller(first + i, span.rows - 1);
            PoolProgress grown = progress;
            results[i] = pool_step(shape, in, span, &grown, span.first_row + token, span.position + token, column, 1);
            if (first + i < span.rows) progress = grown;
        }
#pragma unroll
        for (int i = 0; i < AHEAD; i++)
            if (first + i < span.rows) Kernel::epilogue(arguments, span.first_row + first + i, column, 1, results[i]);
    }
    pool_suspend(shape, in, span, state, progress.settled, column, 1);
}
