// The means of runs of tokens (templates/pool_step.h). Threads share out the columns.
#pragma once

#include "templates/cpu/fused.h"
#include "templates/cpu/worker.h"
#include "templates/pool_step.h"

typedef struct Pool {
    Runs runs;
    Epilogue *epilogue;
} Pool;

INLINE void pool(Worker *worker, const void *arguments, const Step *step, PoolInputs in, Slots slots,
                 const Pool kernel) {
    const Runs shape = kernel.runs;
    Share share = worker_share(worker, (shape.width + LANES - 1) / LANES);
    for (const Span *span = step->spans; span < step->spans + step->span_count; span++) {
        for (int column = share.begin * LANES; column < share.end * LANES; column += LANES) {
            int n = shape.width % LANES ? smaller(LANES, shape.width - column) : LANES;
            float *state = state_in(slots, span->slot);
            if (!state) __builtin_unreachable(); // or the analyzer takes a journal without scores for a null slot
            PoolProgress progress = pool_resume(shape, in, *span, state, column, n);
            for (int i = 0; i < span->rows; i++) {
                int row = span->first_row + i;
                vec mean = pool_step(shape, in, *span, &progress, row, span->position + i, column, n);
                kernel.epilogue(arguments, row, column, n, mean);
            }
            pool_suspend(shape, in, *span, state, progress.settled, column, n);
        }
    }
}
