// What scans and delta rules share. A slot holds each head's state as a float32 matrix, padded to multiples of 16, and
// at position 0 it is taken as zeros. Its rows are independent, so a grid is (heads, spans, parts of a head's rows).
#pragma once

#include "templates/cuda/fused.cuh"
#include "templates/cuda/spans.cuh"

template <int ROWS, int COLUMNS>
struct StateShape {
    static constexpr int rows = ROWS, columns = COLUMNS;
    static constexpr int padded_rows = divide_up(ROWS, 16) * 16, padded_columns = divide_up(COLUMNS, 16) * 16;

    // Of this block's head.
    INLINE float *row_in(Slots slots, Span span, int row) {
        return state_in(slots, span.slot) + (blockIdx.x * padded_rows + row) * padded_columns;
    }
};

// A lane's part of a state, for the plain recurrence. A warp has eight rows, and reads whole cache lines of them.
template <class Shape, int THREADS>
struct LaneState {
    static constexpr int LANES = Shape::padded_columns % 32 ? 4 : 8; // to a row
    static constexpr int ROWS = LANES / 4, COLUMNS = Shape::padded_columns / LANES;
    using Vector = float[COLUMNS];

    Vector h[ROWS];

    INLINE int row(int r) { return (blockIdx.z * THREADS + threadIdx.x) / LANES * ROWS + r; }
    INLINE int column(int i) { return (i / 4 * LANES + threadIdx.x % LANES) * 4 + i % 4; }

    // Which of its rows a lane gives to the epilogue, if any.
    INLINE int result_row() { return row(threadIdx.x % LANES); }
    INLINE bool has_result() { return threadIdx.x % LANES < ROWS && result_row() < Shape::rows; }
    INLINE float result_among(const float (&by_row)[ROWS]) {
        return threadIdx.x % LANES ? by_row[ROWS - 1] : by_row[0];
    }

    // The entries of `from` that belong with the lane's columns, and with its rows.
    INLINE void load_columns(Vector &to, const operand *from) {
#pragma unroll
        for (int i = 0; i < COLUMNS; i += 4) {
            if constexpr (Shape::columns % 4 == 0) {
                uint2 four = column(i) < Shape::columns ? *reinterpret_cast<const uint2 *>(from + column(i)) : uint2{};
                to[i] = widen(four.x), to[i + 1] = widen(four.x >> 16);
                to[i + 2] = widen(four.y), to[i + 3] = widen(four.y >> 16);
            } else {
                for (int j = i; j < i + 4; j++) to[j] = column(j) < Shape::columns ? load(from + column(j)) : 0;
            }
        }
    }

    INLINE void load_rows(float (&to)[ROWS], const operand *from) {
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            to[r] = Shape::rows == Shape::padded_rows || row(r) < Shape::rows ? load(from + row(r)) : 0;
    }

    // The product of a row and a vector. All lanes of the row get it.
    METHOD float dot(int r, const Vector &with) const {
        float sums[2] = {};
#pragma unroll
        for (int i = 0; i < COLUMNS; i++) sums[i % 2] = fmaf(h[r][i], with[i], sums[i % 2]);
        return lane_sum<LANES>(sums[0] + sums[1]);
    }

    // A kernel for short spans: calls `advance(state, row)` for each row of this block's span. Only that same kernel
    // writes the state, so it is fetched while the kernel before is still running.
    template <class Advance>
    INLINE void run(const Step *step, Slots slots, Advance advance) {
        release_successor();
        Span span = blockIdx.y < step->span_count ? step->spans[blockIdx.y] : Span{};
        if (!kind_takes(SHORT_SPANS, span.rows) || row(0) >= Shape::padded_rows) return wait_for_predecessor();
        float *saved = Shape::row_in(slots, span, row(0)) + column(0);
        auto quad = [=](int r, int i) {
            return reinterpret_cast<float4 *>(saved + r * Shape::padded_columns + i * LANES);
        };
        LaneState state;
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
#pragma unroll
            for (int i = 0; i < COLUMNS; i += 4) {
                float4 four = span.position ? *quad(r, i) : float4{};
                state.h[r][i] = four.x, state.h[r][i + 1] = four.y, state.h[r][i + 2] = four.z,
                state.h[r][i + 3] = four.w;
            }
        }
        wait_for_predecessor();
#pragma unroll 1
        for (int token = span.first_row; token < span.first_row + span.rows; token++) advance(state, token);
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
#pragma unroll
            for (int i = 0; i < COLUMNS; i += 4)
                *quad(r, i) = {state.h[r][i], state.h[r][i + 1], state.h[r][i + 2], state.h[r][i + 3]};
        }
    }
};

// A kernel for long spans. Most of a step's spans may be short, so the blocks along y take the long ones in turn.
// `run(span)` must leave the block done with its shared memory.
template <class Run>
INLINE void for_each_long_span(const Step *step, Run run) {
    release_successor();
    wait_for_predecessor();
#pragma unroll 1
    for (int index = blockIdx.y;; index += gridDim.y) {
        Piece whole = find_piece<1, MAX_STEP_ROWS, LONG_SPANS>(step, index);
        if (!whole.count) return;
        run(whole.span);
    }
}
