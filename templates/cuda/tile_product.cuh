// A product of many rows on tensor cores. Grid: (tiles of panels, tiles of rows, splits of K).
//
// Tiles of input and weights go through a ring of stages in shared memory, filled by asynchronous copies. A warp takes
// one panel times some of the tile's rows. The sums return through shared memory, so that neighbouring threads run the
// epilogue on neighbouring columns. The fewer the tiles of rows, the more splits the host asks for.
//
// A grouped product's grid is (tiles of panels, turns, members): the blocks of a member take its tiles of rows in turn.
#pragma once

#include "templates/cuda/expand.cuh"
#include "templates/cuda/weight_tiles.cuh"

// Kernel: shared_bytes; panels, stages, splits (the most); what weight_tiles.cuh needs; epilogue; shrunk_width, 0 if
// adapters cannot change the product, and what Expand needs; what Members needs.
template <class Kernel>
struct TileProduct {
    static constexpr bool QUANTIZED = format_is_quantized(Kernel::layout().format);
    using Stage = Either<QUANTIZED, QuantizedStage<Kernel>, FloatStage<Kernel>>;
    using Warps = TileWarps<Kernel>;
    using Sources = TileSources<Kernel>;

    static constexpr int THREADS = Kernel::threads, STAGES = Kernel::stages, OCTETS = Warps::OCTETS;
    static constexpr int TILE_ROWS = Kernel::tile_rows, PAIRS = Kernel::tile_panels * PANEL_PAIRS;
    static constexpr int STEPS = Kernel::layout().columns / Kernel::tile_columns;
    static constexpr long long PANEL_BYTES = device_panel_bytes(Kernel::layout());

    using Results = float[TILE_ROWS][2 * PAIRS + 4]; // by side, then by pair
    using Sums = float[OCTETS][2][4];
    static_assert(STAGES * sizeof(Stage) <= Kernel::shared_bytes && sizeof(Results) <= Kernel::shared_bytes);

    // Calls `action` with each of this thread's sums for the first `rows` rows, and its place among a block's partials.
    template <class Action>
    INLINE void each_sum(Sums &sums, int rows, Action action) {
#pragma unroll
        for (int i = 0; i < OCTETS * 8; i++)
            if (Warps::first_row() + i / 8 * 8 < rows) action(sums[i / 8][i / 4 % 2][i % 4], i * THREADS);
    }

    // Adds up the splits' sums in a fixed order. True in the one block that then has the totals.
    INLINE bool combine(Sums &sums, int tile, int rows, float *partials, unsigned *counters) {
        constexpr int BLOCK_FLOATS = OCTETS * 8 * THREADS; // `partials` is [tiles][splits][OCTETS * 8][THREADS]
        float *partial = partials + tile * gridDim.z * BLOCK_FLOATS + threadIdx.x;
        each_sum(sums, rows, [&](float &sum, int at) { partial[blockIdx.z * BLOCK_FLOATS + at] = sum, sum = 0; });
        if (!last_to_arrive(counters + tile, gridDim.z)) return false;
#pragma unroll 1
        for (int split = 0; split < gridDim.z; split++, partial += BLOCK_FLOATS)
            each_sum(sums, rows, [&](float &sum, int at) { sum += load_partial(partial + at); });
        return true;
    }

    template <class Rows>
    INLINE void finish(const void *arguments, const Sums &sums, Rows rows, int first_panel) {
        Results &results = *shared_at<Results>(0);
#pragma unroll
        for (int i = 0; i < OCTETS * 8; i++)
            results[Warps::first_row() + i / 8 * 8 + sum_column(i)]
                   [i / 4 % 2 * PAIRS + Warps::panel() * PANEL_PAIRS + sum_row(i % 4)] = sums[i / 8][i / 4 % 2][i % 4];
        __syncthreads();
        int pair = threadIdx.x % PAIRS;
        if (first_panel + pair / PANEL_PAIRS >= Kernel::panels) return;
        for (int row = threadIdx.x / PAIRS; row < rows.count; row += THREADS / PAIRS)
            Kernel::epilogue(arguments, rows[row], first_panel * PANEL_PAIRS + pair, 1, results[row][pair],
                             results[row][PAIRS + pair]);
    }

    INLINE int rows_for_warp(const Sources &from) {
        return Warps::panel() < from.panels ? from.rows.count - Warps::first_row() : 0;
    }

    INLINE void start_weights(const Sources &from, int first_step, int steps) {
        for (int i = 0; i < smaller(STAGES - 1, steps); i++)
            shared_at<Stage>(0)[i].copy_weights(from, first_step + i, i == 0);
    }

    // After start_weights.
    INLINE void multiply(Sums &sums, const Sources &from, int first_step, int steps) {
        Stage *stages = shared_at<Stage>(0);
        for (int i = 0; i < STAGES - 1; i++) {
            if (i < steps) stages[i].input.copy_step(from, first_step + i);
            commit_copies();
        }
        typename Stage::Carried carried;
        int warp_rows = rows_for_warp(from);
#pragma unroll 1
        for (int i = 0; i < steps; i++) {
            wait_for_copies<STAGES - 2>();
            __syncthreads(); // this step's stage is full, and the last step's is free
            if (int later = i + STAGES - 1; later < steps) {
                stages[later % STAGES].copy_weights(from, first_step + later, false);
                stages[later % STAGES].input.copy_step(from, first_step + later);
            }
            commit_copies();
            const Stage &stage = stages[i % STAGES];
            if (warp_rows > (QUANTIZED || Kernel::members ? 16 : 0))
                stage.template multiply<OCTETS>(sums, carried, first_step + i, i == 0);
            else if (warp_rows > 0) stage.template multiply<2>(sums, carried, first_step + i, i == 0);
        }
        __syncthreads();
    }

    INLINE void adapt(Sums &sums, const Sources &from, int first_panel, Adapting at) {
        if constexpr (Kernel::shrunk_width > 0)
            Expand<Kernel, OCTETS, decltype(from.rows)>::apply(at, sums,
                                                               {from.rows, Warps::first_row(),
                                                                smaller(rows_for_warp(from), Warps::ROWS),
                                                                first_panel + Warps::panel(), 0, 1});
    }

    INLINE void run(const void *arguments, const int *row_count, const void *input, const char *matrix, float *partials,
                    unsigned *counters, Adapting at = {}) {
        release_successor();
        int tile = blockIdx.y * gridDim.x + blockIdx.x; // blocks that start together share their weights in L2
        int first_row = tile % gridDim.y * TILE_ROWS, first_panel = tile / gridDim.y * Kernel::tile_panels;
        int split_steps = Kernel::splits > 1 ? divide_up(STEPS, 2 * gridDim.z) * 2 : STEPS; // even, to split few groups
        int first_step = blockIdx.z * split_steps, steps = smaller(split_steps, STEPS - first_step);
        Sources from = {static_cast<const char *>(input), matrix + first_panel * PANEL_BYTES,
                        Kernel::panels - first_panel};
        start_weights(from, first_step, steps);
        wait_for_predecessor();
        from.rows = {first_row, smaller(TILE_ROWS, *row_count - first_row)};
        if (from.rows.count <= 0) {
            commit_copies();
            wait_for_copies();
            return;
        }
        Sums sums = {};
        multiply(sums, from, first_step, steps);
        if constexpr (Kernel::splits > 1)
            if (gridDim.z > 1 && !combine(sums, tile, from.rows.count, partials, counters)) return;
        adapt(sums, from, first_panel, at);
        finish(arguments, sums, from.rows, first_panel);
    }

    INLINE void run_grouped(const void *arguments, const int *row_count, const void *input, const char *matrix, float *,
                            unsigned *counters, Adapting at = {}) {
        using Members = ::Members<Kernel, TILE_ROWS>;
        release_successor();
        wait_for_predecessor();
        int member = blockIdx.z, first_panel = blockIdx.x * Kernel::tile_panels;
        Sources from = {static_cast<const char *>(input),
                        matrix + (member * Kernel::panels + first_panel) * PANEL_BYTES, Kernel::panels - first_panel};
#pragma unroll 1
        for (int skipped = blockIdx.y * TILE_ROWS;; skipped += gridDim.y * TILE_ROWS) {
            from.rows = Members::rows_of(arguments, *row_count, member, skipped);
            if (from.rows.count <= 0) return;
            Sums sums = {};
            if (member < Kernel::members) {
                start_weights(from, 0, STEPS);
                multiply(sums, from, 0, STEPS);
                adapt(sums, from, first_panel, at);
            }
            finish(arguments, sums, from.rows, first_panel);
            if constexpr (Kernel::sequel_width > 0)
                Members::template run_sequel<2 * PAIRS>(arguments, from.rows, blockIdx.x, gridDim.x, counters);
            if (from.rows.count < TILE_ROWS) return;
        }
    }
};
