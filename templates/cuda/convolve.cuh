// A causal convolution that no product took on. A thread takes one column through a piece of a span, and rounds as
// convolve_step does. Grid: (columns, pieces).
//
// Only a span's first piece needs the saved inputs, so it alone reads and writes the slot (templates/convolve_step.h).
#pragma once

#include "templates/cuda/fused.cuh"
#include "templates/cuda/spans.cuh"

// `piece` has the inputs of the span's first piece, and `x` those of all its rows. A span of several pieces has no
// tentative tokens, so the ring needs only its last taps - 1.
template <class Kernel>
INLINE void keep_inputs(float *ring, Span span, const float *piece, const float *x) {
    constexpr int WIDTH = Kernel::width, KEPT = Kernel::taps - 1, RING_ROWS = Kernel::ring_rows;
    if (span.rows <= Kernel::piece_rows) {
#pragma unroll
        for (int i = 0; i < Kernel::piece_rows; i++) {
            if (i >= span.rows) break;
            keep_input(ring, RING_ROWS, WIDTH, span.position + i, piece[i], 1);
        }
        return;
    }
    float latest[Kernel::taps];
#pragma unroll
    for (int i = 0; i < KEPT; i++) latest[i] = x[(span.rows - KEPT + i) * WIDTH];
#pragma unroll
    for (int i = 0; i < KEPT; i++)
        keep_input(ring, RING_ROWS, WIDTH, span.position + span.rows - KEPT + i, latest[i], 1);
}

// Kernel: threads, width, taps, ring_rows, piece_rows, epilogue.
template <class Kernel>
INLINE void convolve(const void *arguments, const Step *step, ConvolveInputs in, Slots slots) {
    constexpr int WIDTH = Kernel::width, TAPS = Kernel::taps, KEPT = TAPS - 1, ROWS = Kernel::piece_rows;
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
        if (tap < KEPT)
            inputs[tap] = first ? 0 : earlier_input(ring, Kernel::ring_rows, WIDTH, span.position, KEPT - tap, 1);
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
    if (!first) keep_inputs<Kernel>(ring, span, inputs + KEPT, x);

#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        if (i >= count) break;
        float sum = 0;
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++) sum = fmaf(inputs[i + tap], weights[tap], sum);
        Kernel::epilogue(arguments, span.first_row + first + i, column, 1, sum, fetched[i]);
    }
}
