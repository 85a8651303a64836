// What scans and delta rules share (templates/recurrence.h).
#pragma once

#include "compiler/ops/definition.h"
#include "templates/recurrence.h"

static inline StateNeed recurrence_state(Recurrence shape) {
    int64_t states = state_offset(shape, shape.heads);
    return (StateNeed){STATE_SLOT, states, .journal = decays_offset(shape, shape.heads, 0) - states};
}

// A short span waits for its state, so many blocks should be fetching theirs. At the usual width five fit without a
// spill, but left to itself the assembler spends the registers of one on the journal's addresses.
static inline int recurrence_resident_blocks(const KernelWriter *writer, Recurrence shape) {
    return writer->kernel->spans == SHORT_SPANS && shape.columns == 128 && !shape.channel_decay ? 5 : 0;
}

// A GPU's grid for heads whose state has so many rows. A warp has 8 of them for a short span, and 16 for a long one.
static inline CudaKernelPlan recurrence_launch(const KernelWriter *writer, int heads, int padded_rows, int warps) {
    enum { WARP = 32, LONG_SPANS_AT_ONCE = 16, BLOCKS_PER_MULTIPROCESSOR = 8 };
    bool is_long = writer->kernel->spans == LONG_SPANS;
    int parts = divide_up(padded_rows, warps * (is_long ? 16 : 8));
    int to_fill = divide_up(BLOCKS_PER_MULTIPROCESSOR * writer->program->target.multiprocessors, heads * parts);
    GridRule in_turn = {.constant = min_of(to_fill, LONG_SPANS_AT_ONCE), .divisor = 1};
    return (CudaKernelPlan){.threads = warps * WARP, heads, parts, is_long ? in_turn : FOR_EACH_SPAN};
}
