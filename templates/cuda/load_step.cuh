// The first kernel of a step, which fetches it from the host's memory. A copy would have to be followed by a kernel
// anyway, for the carried tokens. Thread i takes item i of each list.
#pragma once

#include "templates/cuda/device.cuh"
#include "templates/step_upload.h"

extern "C" __global__ void __launch_bounds__(LOAD_STEP_THREADS) load_step(LoadStepArguments a) {
    int i = blockIdx.x * LOAD_STEP_THREADS + threadIdx.x;
    // All loads come first, so that the bus is crossed once.
    Row row = i < a.row_count ? a.from->rows[i] : Row{};
    Span span = i < a.span_count ? a.from->spans[i] : Span{};
    Output output = i < a.output_count ? a.from->outputs[i] : Output{};
    PageEntry entry = i < a.extras.entry_count ? a.extras.entries[i] : PageEntry{};
    if (i < a.extras.carried_count) row.token = max(a.drawn[a.extras.carried[i]], 0);
    if (i < a.row_count) a.to->rows[i] = row;
    if (i < a.span_count) a.to->spans[i] = span;
    if (i < a.output_count) a.to->outputs[i] = output;
    if (i < a.extras.entry_count) a.page_table[entry.index] = entry.page;
    if (i == 0) a.to->row_count = a.row_count, a.to->span_count = a.span_count, a.to->output_count = a.output_count;
}
