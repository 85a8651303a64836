// A product of many rows on tensor cores. Grid: (tiles of panels, tiles of rows, splits of K).
//
// Tiles of input and weights go through a ring of stages in shared memory, filled by asynchronous copies. A warp takes
// one panel times some of the tile's rows. The sums return through shared memory, so that neighbouring threads run the
// epilogue on neighbouring columns. The fewer the tiles of rows, the more splits the host asks for.
#pragma once

#include "templates/cuda/expand.cuh"
#include "templates/cuda/weight_tiles.cuh"

// Kernel: shared_bytes; panels, stages, splits (the most); what weight_tiles.cuh needs; epilogue; shrunk_width, 0 if
// adapters cannot change the product, and what Expand needs.
template <class Kernel>
struct TileProduct {
    static constexpr bool QUANTIZED = format_is_quantized(Kernel::layout().format);
    using Stage = Either<QUANTIZED, QuantizedStage<Kernel>, FloatStage<Kernel>>;
    using Warps = TileWarps<Kernel>;

    static constexpr int THREADS = Kernel::threads, STAGES = Kernel::stages, OCTETS = Warps::OCTETS;
    static constexpr int TILE_ROWS = Kernel::tile_rows, PAIRS = Kernel::tile_panels * PANEL_PAIRS;
    static constexpr int STEPS = Kernel::layout().columns / Kernel::tile_columns;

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

    INLINE void finish(const void *arguments, const Sums &sums, int first_row, int rows, int first_panel) {
        Results &results = *shared_at<Results>(0);
#pragma unroll
        for (int i = 0; i < OCTETS * 8; i++)
            results[Warps::first_row() + i / 8 * 8 + sum_column(i)]
                   [i / 4 % 2 * PAIRS + Warps::panel() * PANEL_PAIRS + sum_row(i % 4)] = sums[i / 8][i / 4 % 2][i % 4];
        __syncthreads();
        int pair = threadIdx.x % PAIRS;
        if (first_panel + pair / PANEL_PAIRS >= Kernel::panels) return;
        for (int row = threadIdx.x / PAIRS; row < rows; row += THREADS / PAIRS)
            Kernel::epilogue(arguments, first_row + row, first_panel * PANEL_PAIRS + pair, 1, results[row][pair],
                             results[row][PAIRS + pair]);
    }

    INLINE void run(const void *arguments, const int *row_count, const void *input, const char *matrix, float *partials,
                    unsigned *counters, Adapting at = {}) {
        release_successor();
        int tile = blockIdx.y * gridDim.x + blockIdx.x; // blocks that start together share their weights in L2
        int first_row = tile % gridDim.y * TILE_ROWS, first_panel = tile / gridDim.y * Kernel::tile_panels;
        int split_steps = Kernel::splits > 1 ? divide_up(STEPS, 2 * gridDim.z) * 2 : STEPS; // even, to split few groups
        int first_step = blockIdx.z * split_steps, steps = smaller(split_steps, STEPS - first_step);
        TileSources from = {static_cast<const char *>(input) + static_cast<size_t>(first_row) * Kernel::input_row_bytes,
                            matrix + first_panel * device_panel_bytes(Kernel::layout()), 0,
                            Kernel::panels - first_panel};
        Stage *stages = shared_at<Stage>(0);

        for (int i = 0; i < smaller(STAGES - 1, steps); i++) stages[i].copy_weights(from, first_step + i, i == 0);
        wait_for_predecessor();
        from.rows = smaller(TILE_ROWS, *row_count - first_row);
        if (from.rows <= 0) {
            commit_copies();
            wait_for_copies();
            return;
        }
        for (int i = 0; i < STAGES - 1; i++) {
            if (i < steps) stages[i].input.copy_step(from, first_step + i);
            commit_copies();
        }

        Sums sums = {};
        typename Stage::Carried carried;
        int warp_rows = Warps::panel() < from.panels ? from.rows - Warps::first_row() : 0;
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
            if (warp_rows > (QUANTIZED ? 16 : 0))
                stage.template multiply<OCTETS>(sums, carried, first_step + i, i == 0);
            else if (warp_rows > 0) stage.template multiply<2>(sums, carried, first_step + i, i == 0);
        }
        __syncthreads();
        if constexpr (Kernel::splits > 1)
            if (gridDim.z > 1 && !combine(sums, tile, from.rows, partials, counters)) return;
        if constexpr (Kernel::shrunk_width > 0)
            Expand<Kernel, OCTETS>::apply(
                at, sums,
                {first_row + Warps::first_row(), smaller(warp_rows, Warps::ROWS), first_panel + Warps::panel(), 0, 1});
        finish(arguments, sums, first_row, from.rows, first_panel);
    }
};
