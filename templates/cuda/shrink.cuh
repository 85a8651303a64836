// The first half of the adapters' work on a product (templates/update.h): t = down * x, on tensor cores.
// Grid: (blocks of ranks, groups of eight rows, splits of K), or (choices, tokens, splits of K) if it is grouped.
//
// A block stages its slice of eight rows, and takes them through each adapter that one of them has. So the rows of a
// decoding step gather their own adapters, and a prefill's rows share theirs. The splits stay apart, and expand.cuh
// adds them.
#pragma once

#include "templates/cuda/sort.cuh"
#include "templates/cuda/staging.cuh"
#include "templates/cuda/tiles.cuh"

// Kernel: threads, shared_bytes; slice_units; in_head, shrunk_width, shrunk_splits; what Staging and Members need.
template <class Kernel>
struct Shrink {
    static constexpr int ROWS = 8, WARPS = Kernel::threads / WARP, COLUMNS = Kernel::layout().columns;
    static constexpr int ROW_BYTES = Kernel::shared_bytes / ROWS;
    static_assert(ROW_BYTES % 128 == 64 && ROW_BYTES > Kernel::slice_units * COLUMN_UNIT * sizeof(operand));

    // Sixteen rows of `down`, from the slice's first column on. A lane takes eight adjacent columns, which are not
    // those that the fragment layout names, but A and B agree.
    INLINE void multiply(float (&sums)[4], const operand *down, int units, int rows) {
        int g = threadIdx.x % WARP / 4, lane_column = threadIdx.x % 4 * 8;
        const operand *input = shared_at<operand>(g * ROW_BYTES);
#pragma unroll 4
        for (int column = threadIdx.x / WARP * 32 + lane_column; column < units * COLUMN_UNIT; column += WARPS * 32) {
            uint4 upper = load_streaming(down + g * COLUMNS + column),
                  lower = load_streaming(down + (g + 8) * COLUMNS + column);
            uint4 x = g < rows ? *reinterpret_cast<const uint4 *>(input + column) : uint4{};
            mma(sums, {upper.x, lower.x, upper.y, lower.y}, x.x, x.y);
            mma(sums, {upper.z, lower.z, upper.w, lower.w}, x.z, x.w);
        }
    }

    // Adds up the warps' sums for the rows in `chosen`, a bit each. `to` is at the first rank.
    template <class Rows>
    INLINE void save(const float (&sums)[4], Rows rows, unsigned chosen, float *to) {
        __shared__ float by_warp[WARPS][ROWS][RANK_UNIT + 4];
#pragma unroll
        for (int i = 0; i < 4; i++) by_warp[threadIdx.x / WARP][sum_column(i)][sum_row(i)] = sums[i];
        __syncthreads();
        int row = threadIdx.x / RANK_UNIT, rank = threadIdx.x % RANK_UNIT;
        if (chosen >> row & 1) {
            float total = 0;
            for (int warp = 0; warp < WARPS; warp++) total += by_warp[warp][row][rank];
            to[static_cast<size_t>(rows[row]) * Kernel::shrunk_splits * Kernel::shrunk_width + rank] = total;
        }
        __syncthreads();
    }

    // Takes every `blocks`th unit of ranks, from number `block`.
    template <class Rows>
    INLINE void shrink(const void *arguments, Rows rows, Adapting at, int block, int blocks) {
        int lane = threadIdx.x % WARP, site = *at.site + rows.member;
        auto adapter_at = [&](int i) { return adapter_of(at.step, Kernel::in_head, rows[i] / Kernel::choices); };
        const char *own = lane < rows.count ? adapter_at(lane) : nullptr;
        const Update *own_update = update_of(own, site);
        unsigned waiting = __ballot_sync(ALL_LANES, own_update && block * RANK_UNIT < own_update->down_rows);
        if (!waiting) return;

        int first_unit = blockIdx.z * Kernel::slice_units,
            units = smaller(Kernel::slice_units, COLUMNS / COLUMN_UNIT - first_unit);
        Staging<Kernel>::template stage<ROWS, Kernel::slice_units>(
            arguments, {}, rows, units, [=](int i) { return first_unit + i; }, shared_at<char>(0), ROW_BYTES);
        __syncthreads();
        float *shrunk = at.shrunk + static_cast<size_t>(blockIdx.z) * Kernel::shrunk_width;
        while (waiting) {
            const char *adapter = adapter_at(__ffs(waiting) - 1);
            const Update *update = update_of(adapter, site);
            const operand *down = reinterpret_cast<const operand *>(adapter + update->down) + first_unit * COLUMN_UNIT;
            unsigned chosen = __ballot_sync(ALL_LANES, own == adapter);
            for (int rank = block * RANK_UNIT; rank < update->down_rows; rank += blocks * RANK_UNIT) {
                float sums[4] = {};
                multiply(sums, down + static_cast<size_t>(rank) * COLUMNS, units, rows.count);
                save(sums, rows, chosen, shrunk + rank);
            }
            waiting &= ~chosen;
        }
    }

    INLINE void run(const void *arguments, const int *row_count, Adapting at) {
        release_successor();
        wait_for_predecessor();
        if constexpr (Kernel::members > 0) {
            RowList rows = Members<Kernel, ROWS>::led_by(arguments, *row_count, blockIdx.y * gridDim.x + blockIdx.x);
            if (rows.member < Kernel::members) shrink(arguments, rows, at, 0, 1);
        } else {
            int first = blockIdx.y * ROWS;
            shrink(arguments, RowRun{first, smaller(ROWS, *row_count - first)}, at, blockIdx.x, gridDim.x);
        }
    }

    // Before a routed Gemm. Grid: (groups of eight rows in a tile, tiles, splits of K).
    INLINE void run_sorted(const void *arguments, const void *choices, Adapting at) {
        release_successor();
        wait_for_predecessor();
        const auto &sorted = *static_cast<const SortedChoices<Kernel> *>(choices);
        if (blockIdx.y >= sorted.tile_count) return;
        RowList tile = sorted[blockIdx.y];
        int first = blockIdx.x * ROWS;
        if (first < tile.count && tile.member < Kernel::members)
            shrink(arguments, RowList{tile.rows + first, smaller(ROWS, tile.count - first), tile.member}, at, 0, 1);
    }
};
