// What scans and delta rules share. A head's state is row-major, and its rows are independent, so a grid is
// (heads, spans, parts of a head's rows).
#pragma once

#include "templates/cuda/fused.cuh"
#include "templates/cuda/spans.cuh"
#include "templates/cuda/tiles.cuh"
#include "templates/recurrence.h"

// This block's head in a slot. Sizes: recurrence().
template <class Sizes>
struct HeadState : Sizes {
    using Sizes::recurrence;
    static constexpr int rows = recurrence().rows, columns = recurrence().columns;
    static constexpr int padded_rows = state_padded(rows), padded_columns = state_padded(columns);
    static constexpr bool channel_decay = recurrence().channel_decay;

    struct Journaled {
        float *values, *keys, *decays;
    };

    INLINE bool starts_as_zeros(Span span) { return span.position == span.journaled; }

    INLINE float *row_in(Slots slots, Span span, int row) {
        return state_in(slots, span.slot) + state_offset(recurrence(), blockIdx.x) + row * padded_columns;
    }

    INLINE Journaled journaled(Slots slots, Span span, int position) {
        float *slot = state_in(slots, span.slot);
        return {slot + values_offset(recurrence(), blockIdx.x, position),
                slot + keys_offset(recurrence(), blockIdx.x, position),
                slot + decays_offset(recurrence(), blockIdx.x, position)};
    }

    INLINE float updated(float h, float decay, float value, float key) {
        return recurrence().decays_first ? fmaf(value, key, h * decay) : fmaf(h, decay, value * key);
    }

    // For a long span: takes a warp's 16 rows from `first_row` through the journal. `entry(i)` is a reference to the
    // lane's entry i, as in the sums of a product.
    template <class Entry>
    INLINE void replay_sums(Slots slots, Span span, int first_row, Entry entry) {
#pragma unroll 1
        for (int position = span.position - span.journaled; position < span.position; position++) {
            Journaled token = journaled(slots, span, position);
#pragma unroll
            for (int i = 0; i < padded_columns / 2; i++) {
                int column = i / 4 * 8 + sum_column(i);
                entry(i) = updated(entry(i), token.decays[channel_decay ? column : 0],
                                   token.values[first_row + sum_row(i % 4)], token.keys[column]);
            }
        }
    }
};

// A lane's part of a state, for the plain recurrence. A warp has eight rows, and reads whole cache lines of them.
template <class Shape, int THREADS>
struct LaneState {
    static constexpr int LANES = Shape::padded_columns % 32 ? 4 : 8; // to a row
    static constexpr int ROWS = LANES / 4, COLUMNS = Shape::padded_columns / LANES;
    static constexpr int DECAYS = Shape::channel_decay ? COLUMNS : 1;
    using Vector = float[COLUMNS];

    // The lane's part of what a token does to the state.
    struct Change {
        float values[ROWS], decays[DECAYS];
        Vector keys;

        METHOD float decay(int i) const { return decays[Shape::channel_decay ? i : 0]; }
    };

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

    METHOD void apply(const Change &change) {
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
#pragma unroll
            for (int i = 0; i < COLUMNS; i++)
                h[r][i] = Shape::updated(h[r][i], change.decay(i), change.values[r], change.keys[i]);
        }
    }

    // The lane's columns of a padded row of floats in the slot.
    INLINE void read_columns(Vector &to, const float *from, bool is_zeros = false) {
#pragma unroll
        for (int i = 0; i < COLUMNS; i += 4) {
            float4 four = is_zeros ? float4{} : *reinterpret_cast<const float4 *>(from + column(0) + i * LANES);
            to[i] = four.x, to[i + 1] = four.y, to[i + 2] = four.z, to[i + 3] = four.w;
        }
    }

    INLINE void write_columns(float *to, const Vector &from) {
#pragma unroll
        for (int i = 0; i < COLUMNS; i += 4)
            *reinterpret_cast<float4 *>(to + column(0) + i * LANES) = {from[i], from[i + 1], from[i + 2], from[i + 3]};
    }

    INLINE Change read_change(typename Shape::Journaled token) {
        Change change;
#pragma unroll
        for (int r = 0; r < ROWS; r++) change.values[r] = token.values[row(r)];
        read_columns(change.keys, token.keys);
        if constexpr (Shape::channel_decay) read_columns(change.decays, token.decays);
        else change.decays[0] = *token.decays;
        return change;
    }

    // The lanes of a head's first row write what its rows share.
    INLINE void write_change(typename Shape::Journaled token, const Change &change) {
        __syncwarp(); // the row's other lanes have read the journal
        if (threadIdx.x % LANES < ROWS) token.values[result_row()] = result_among(change.values);
        if (row(0)) return;
        if (journals_keys(Shape::recurrence(), blockIdx.x)) write_columns(token.keys, change.keys);
        if constexpr (Shape::channel_decay) write_columns(token.decays, change.decays);
        else if (threadIdx.x == 0) *token.decays = change.decays[0];
    }

    // A kernel for short spans: calls `advance(state, row)` for each row of this block's span, which returns its
    // Change. No other kernel of a step touches this state or its journal, so both are used while the kernel before
    // still runs.
    template <class Advance>
    INLINE void run(const Step *step, Slots slots, Advance advance) {
        release_successor();
        Span span = blockIdx.y < step->span_count ? step->spans[blockIdx.y] : Span{};
        if (!kind_takes(SHORT_SPANS, span.rows) || row(0) >= Shape::padded_rows) return wait_for_predecessor();
        float *saved = Shape::row_in(slots, span, row(0));
        LaneState state;
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            read_columns(state.h[r], saved + r * Shape::padded_columns, Shape::starts_as_zeros(span));
        auto save = [&] {
#pragma unroll
            for (int r = 0; r < ROWS; r++) write_columns(saved + r * Shape::padded_columns, state.h[r]);
        };
        int last_saved = span.rows - span.tentative - 1; // tokens count from the span's first
#pragma unroll 1
        for (int token = -span.journaled; token < 0; token++) {
            state.apply(read_change(Shape::journaled(slots, span, span.position + token)));
            if (token == last_saved) save();
        }
        wait_for_predecessor();
#pragma unroll 1
        for (int token = 0; token < span.rows; token++) {
            Change change = advance(state, span.first_row + token);
            if (token == last_saved) save();
            if (token > last_saved) write_change(Shape::journaled(slots, span, span.position + token), change);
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
