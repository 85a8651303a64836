// A causal convolution that no product took on. A thread takes one column through a piece of a span, and rounds as
// convolve_step does. Grid: (columns, pieces).
//
// Only a span's first piece needs the saved inputs, so it alone reads and writes the slot (templates/convolve_step.h).
#pragma once

#include "templates/cuda/fused.cuh"
#include "templates/cuda/spans.cuh"

// Kernel: threads, width, taps, ring_rows, piece_rows, epilogue.
template <class Kernel>
INLINE void convolve(const void *arguments, const Step *step, ConvolveInputs in, Slots slots) {
    constexpr int WIDTH = Kernel::width, TAPS = Kernel::taps, KEPT = TAPS - 1, ROWS = Kernel::piece_rows;
    constexpr int RING_ROWS = Kernel::ring_rows;
    static_assert(ROWS >= KEPT && ROWS >= SHORT_SPAN_ROWS);
    release_successor();
    int column = Kernel::block().x * Kernel::threads + threadIdx.x;
    auto [span, first, count] = find_piece<1, ROWS>(step, blockIdx.y);
    if (!count || column >= WIDTH) return wait_for_predecessor();

    float *ring = state_in(slots, span.slot) + column;
    float weights[TAPS], inputs[KEPT + ROWS]; // the piece's own come after KEPT earlier ones
#pragma unroll
    for (int tap = 0; tap < TAPS; tap++) {
        weights[tap] = in.filter[tap * WIDTH + column];
        if (tap < KEPT) inputs[tap] = first ? 0 : earlier_input(ring, RING_ROWS, WIDTH, span.position, KEPT - tap, 1);
    }
    wait_for_predecessor();
    const float *x = in.x + (span.first_row + first) * WIDTH + column;
#pragma unroll
    for (int i = -KEPT; i < ROWS; i++)
        if (i < 0 ? first > 0 : i < count) inputs[KEPT + i] = x[i * WIDTH];
    typename Kernel::EpilogueValues fetched[ROWS];
#pragma unroll
    for (int i = 0; i < ROWS; i++)
        fetched[i] = Kernel::fetch_epilogue(arguments, span.first_row + first + smaller(i, count - 1), column, 1);
    float latest[TAPS]; // of a span of several pieces, which has no tentative tokens
#pragma unroll
    for (int tap = 0; tap < KEPT; tap++)
        if (!first && span.rows > ROWS) latest[tap] = x[(span.rows - KEPT + tap) * WIDTH];

#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        if (i >= count) break;
        float sum = 0;
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++) sum = fmaf(inputs[i + tap], weights[tap], sum);
        if (span.rows <= ROWS) keep_input(ring, RING_ROWS, WIDTH, span.position + i, inputs[KEPT + i], 1);
        Kernel::epilogue(arguments, span.first_row + first + i, column, 1, sum, fetched[i]);
    }
    if (first || span.rows <= ROWS) return;
#pragma unroll
    for (int tap = 0; tap < KEPT; tap++)
        keep_input(ring, RING_ROWS, WIDTH, span.position + span.rows - KEPT + tap, latest[tap], 1);
}
