// One stage of a TileProduct's pipeline: `tile_columns` of the block's input and weights in shared memory, and a warp's
// work on them. The weights are A, and eight rows of input are B.
#pragma once

#include "templates/cuda/quantized.cuh"

// A block's part of the input and of the matrix.
// Kernel: input_row_bytes; input_sharers, the adjacent rows of the product that have one row of input.
template <class Kernel>
struct TileSources {
    const char *input, *first_panel;
    int panels;
    Either<Kernel::members == 0, RowRun, RowList> rows;

    METHOD const char *row(int i) const {
        return input + static_cast<size_t>(rows[i] / Kernel::input_sharers) * Kernel::input_row_bytes;
    }
};

template <class Kernel>
struct TileWarps {
    static constexpr int ROW_PARTS = Kernel::threads / WARP / Kernel::tile_panels;
    static constexpr int ROWS = Kernel::tile_rows / ROW_PARTS, OCTETS = ROWS / 8;

    INLINE int first_row() { return threadIdx.x / WARP % ROW_PARTS * ROWS; }
    INLINE int panel() { return threadIdx.x / WARP / ROW_PARTS; }
};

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
    using Warps = TileWarps<Kernel>;
    static constexpr int DEPTH = Kernel::tile_columns, STRIDE = Kernel::layout().columns;
    struct Carried {};

    OperandTile<Kernel> input;
    Tile<Kernel::tile_panels * PANEL_ROWS, DEPTH> weights;

    METHOD void copy_weights(const TileSources<Kernel> &from, int step, bool) {
        weights.template copy<Kernel::threads, true>(from.panels * PANEL_ROWS, DEPTH, [&](int row) {
            return reinterpret_cast<const operand *>(from.first_panel) + row * STRIDE + step * DEPTH;
        });
    }

    template <int OCTETS>
    METHOD void multiply(float (*sums)[2][4], Carried &, int, bool) const {
#pragma unroll
        for (int k = 0; k < DEPTH; k += 16) {
            Fragment first = weights.as_a(Warps::panel() * PANEL_ROWS, k);
            Fragment second = weights.as_a(Warps::panel() * PANEL_ROWS + PANEL_PAIRS, k);
#pragma unroll
            for (int octet = 0; octet < OCTETS; octet += 2) {
                Fragment x = input.transposed_as_b(Warps::first_row() + 8 * octet, k);
                mma(sums[octet][0], sums[octet + 1][0], first, x);
                mma(sums[octet][1], sums[octet + 1][1], second, x);
            }
        }
    }
};

// Each warp has a panel to itself, so a code is decoded once for all of the tile's rows.
template <class Kernel>
struct QuantizedStage {
    using Warps = TileWarps<Kernel>;
    using Codes = Quantized<Kernel>;
    using Carried = typename Codes::Header; // from step to step
    static_assert(Kernel::tile_columns == COLUMN_UNIT && Warps::ROW_PARTS == 1);

    Either<Codes::ROUNDED, RoundedTile<Kernel>, OperandTile<Kernel>> input;
    typename Codes::Unit weights[Kernel::tile_panels];

    METHOD void copy_weights(const TileSources<Kernel> &from, int step, bool first) {
        if (Warps::panel() >= from.panels) return;
        Codes::copy(weights[Warps::panel()], from.first_panel + Warps::panel() * panel_bytes(Kernel::layout()), step,
                    first);
    }

    template <int OCTETS>
    METHOD void multiply(float (*sums)[2][4], Carried &header, int step, bool first) const {
        Codes::template multiply<OCTETS>(sums, header, weights[Warps::panel()], step, first,
                                         [&](int row) { return input.row(row); });
    }
};
