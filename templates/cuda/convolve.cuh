// The causal convolution of a prefill. A thread takes one column through a piece of a span. Grid: (columns, pieces).
//
// Only a span's first piece needs the saved inputs, so it alone reads and writes the slot (templates/convolve_step.h).
#pragma once

#include "templates/cuda/fused.cuh"
#include "templates/cuda/spans.cuh"

// Kernel: threads, width, taps, piece_rows, epilogue.
template <class Kernel>
INLINE void convolve(const void *arguments, const Step *step, ConvolveInputs in, char *slots) {
    constexpr int WIDTH = Kernel::width, TAPS = Kernel::taps, KEPT = TAPS - 1;
    static_assert(Kernel::piece_rows >= KEPT);
    release_successor();
    wait_for_predecessor();
    int column = blockIdx.x * Kernel::threads + threadIdx.x;
    auto [span, first, count] = find_piece<1, Kernel::piece_rows>(step, blockIdx.y);
    if (!count || column >= WIDTH) return;

    float *history = reinterpret_cast<float *>(slots + span.slot * SLOT_BYTES) + column;
    const float *x = in.x + span.first_row * WIDTH + column;
    float weights[TAPS], window[TAPS]; // window[1 ..] are the latest inputs
#pragma unroll
    for (int tap = 0; tap < TAPS; tap++) {
        weights[tap] = in.filter[tap * WIDTH + column];
        window[tap] = !tap            ? 0
                      : first         ? x[(first - TAPS + tap) * WIDTH]
                      : span.position ? history[(tap - 1) * WIDTH]
                                      : 0;
    }
    float inputs[Kernel::piece_rows]; // loaded together: a load after a store would have to wait its turn
#pragma unroll
    for (int i = 0; i < Kernel::piece_rows; i++) inputs[i] = i < count ? x[(first + i) * WIDTH] : 0;
#pragma unroll
    for (int i = 0; i < Kernel::piece_rows; i++) {
        if (i >= count) break;
        float sum = 0;
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++) {
            window[tap] = tap < KEPT ? window[(tap + 1) % TAPS] : inputs[i];
            sum = fmaf(window[tap], weights[tap], sum);
        }
        Kernel::epilogue(arguments, span.first_row + first + i, column, 1, sum);
    }
    if (first || span.keeps_state) return;
#pragma unroll
    for (int tap = 1; tap < TAPS; tap++)
        history[(tap - 1) * WIDTH] = span.rows == count ? window[tap] : x[(span.rows - TAPS + tap) * WIDTH];
}
