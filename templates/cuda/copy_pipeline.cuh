// A Gemm's pipeline for any card: a ring of stages in shared memory, which every thread helps to fill with
// asynchronous copies, and mma. The weights are A, and eight rows of input are B.
#pragma once

#include "templates/cuda/quantized.cuh"
#include "templates/cuda/tile_sources.cuh"

// Kernel: threads; layout(), input_width; tile_rows, tile_panels, tile_columns.
template <class Kernel>
struct OperandTile : Tile<Kernel::tile_rows, Kernel::tile_columns> {
    METHOD void copy_step(const TileSources<Kernel> &from, int step) {
        constexpr int WIDTH = Kernel::input_width, DEPTH = Kernel::tile_columns;
        constexpr bool ALIGNED = WIDTH % 8 == 0 && Kernel::input_row_bytes % sizeof(uint4) == 0;
        this->template copy<Kernel::threads, ALIGNED>(from.rows.count, WIDTH - step * DEPTH, [&](int row) {
            return reinterpret_cast<const operand *>(from.row(row)) + step * DEPTH;
        });
    }

    METHOD const char *row(int i) const { return reinterpret_cast<const char *>(this->at[i]); }
};

template <class Kernel>
struct RoundedTile {
    RoundedUnit at[Kernel::tile_rows];

    METHOD void copy_step(const TileSources<Kernel> &from, int step) {
        constexpr int ROW_PIECES = sizeof(RoundedUnit) / sizeof(uint4);
        for (int i = threadIdx.x; i < Kernel::tile_rows * ROW_PIECES; i += Kernel::threads) {
            const char *row = from.row(smaller(i / ROW_PIECES, from.rows.count - 1));
            copy_piece(reinterpret_cast<uint4 *>(at) + i, row + (step * ROW_PIECES + i % ROW_PIECES) * sizeof(uint4));
        }
    }

    METHOD const char *row(int i) const { return reinterpret_cast<const char *>(&at[i]); }
};

template <class Kernel>
struct FloatStage {
    static constexpr int DEPTH = Kernel::tile_columns, STRIDE = Kernel::layout().columns;
    struct Carried {};

    OperandTile<Kernel> input;
    Tile<Kernel::tile_panels * PANEL_ROWS, DEPTH> weights;

    METHOD void copy_weights(const TileSources<Kernel> &from, int step, bool) {
        weights.template copy<Kernel::threads, true>(from.panels() * PANEL_ROWS, DEPTH, [&](int row) {
            return reinterpret_cast<const operand *>(from.panel(0)) + row * STRIDE + step * DEPTH;
        });
    }

    template <int OCTETS>
    METHOD void multiply(float (*sums)[2][4], Carried &, int, bool, int) const {
#pragma unroll
        for (int k = 0; k < DEPTH; k += 16) {
            Fragment first = weights.as_a(warp_index() * PANEL_ROWS, k);
            Fragment second = weights.as_a(warp_index() * PANEL_ROWS + PANEL_PAIRS, k);
#pragma unroll
            for (int octet = 0; octet < OCTETS; octet += 2) {
                Fragment x = input.transposed_as_b(8 * octet, k);
                mma(sums[octet][0], sums[octet + 1][0], first, x);
                mma(sums[octet][1], sums[octet + 1][1], second, x);
            }
        }
    }
};

template <class Kernel>
struct QuantizedStage {
    using Codes = Quantized<Kernel>;
    using Carried = typename Codes::Header; // from step to step
    static_assert(Kernel::tile_columns == COLUMN_UNIT);

    Either<Codes::ROUNDED, RoundedTile<Kernel>, OperandTile<Kernel>> input;
    typename Codes::Unit weights[Kernel::tile_panels];

    METHOD void copy_weights(const TileSources<Kernel> &from, int step, bool first) {
        if (warp_index() < from.panels()) Codes::copy(weights[warp_index()], from.panel(warp_index()), step, first);
    }

    template <int OCTETS>
    METHOD void multiply(float (*sums)[2][4], Carried &header, int step, bool first, int rows) const {
        Codes::template multiply<OCTETS>(
            sums, header, weights[warp_index()], step, first, [&](int row) { return input.row(row); }, rows);
    }
};

// Kernel: stages; shared_bytes, of which the first `TAKEN_BYTES` are not the pipeline's.
template <class Kernel, int TAKEN_BYTES>
struct CopyPipeline {
    static constexpr bool QUANTIZED = format_is_quantized(Kernel::layout().format);
    static constexpr int STAGES = Kernel::stages, OCTETS = Kernel::tile_rows / 8;
    static constexpr int UNIT_STEPS = COLUMN_UNIT / Kernel::tile_columns;
    using Stage = Either<QUANTIZED, QuantizedStage<Kernel>, FloatStage<Kernel>>;
    using Sources = TileSources<Kernel>;
    static_assert(TAKEN_BYTES + STAGES * sizeof(Stage) <= Kernel::shared_bytes);

    INLINE void start(const Sources &from) {
        for (int i = 0; i < smaller(STAGES - 1, from.units * UNIT_STEPS); i++)
            shared_at<Stage>(TAKEN_BYTES)[i].copy_weights(from, from.first_unit * UNIT_STEPS + i, i == 0);
    }

    INLINE void multiply(PanelSums<OCTETS> &sums, const Sources &from) {
        Stage *stages = shared_at<Stage>(TAKEN_BYTES);
        int first_step = from.first_unit * UNIT_STEPS, steps = from.units * UNIT_STEPS;
        for (int i = 0; i < STAGES - 1; i++) {
            if (i < steps) stages[i].input.copy_step(from, first_step + i);
            commit_copies();
        }
        typename Stage::Carried carried;
        int warp_rows = from.rows_for_warp();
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
            if (warp_rows > FEW_TILE_ROWS)
                stage.template multiply<OCTETS>(sums, carried, first_step + i, i == 0, warp_rows);
            else if (warp_rows > 0)
                stage.template multiply<FEW_TILE_ROWS / 8>(sums, carried, first_step + i, i == 0, warp_rows);
        }
        __syncthreads();
    }

    template <class Finish>
    INLINE void run(Tiling<Kernel> tiling, Finish finish) {
        bool started = tiling.first_task() < tiling.tasks();
        if (started) start(tiling[tiling.first_task()]);
        tiling.wait();
#pragma unroll 1
        for (int task = tiling.first_task(); task < tiling.tasks(); task += tiling.blocks(), started = false) {
            Sources from = tiling[task];
            if (!started) start(from);
            PanelSums<OCTETS> sums = {};
            multiply(sums, from);
            finish(sums, from);
        }
    }
};
