// How a Gemm's work is cut into tasks, which its blocks take in turn: a tile of rows, by a tile of panels, over a split
// of K. Each warp has one panel, and takes all of the tile's rows through it.
//
// A pipeline's `run(tiling, finish)` turns each of a block's tasks into sums, and each warp hands its own to `finish`.
#pragma once

#include "templates/cuda/sort.cuh"
#include "templates/cuda/warpgroup.cuh"

// Sums of 32 rows, the two sides of a panel, by OCTETS times eight columns.
template <int OCTETS>
using PanelSums = float[OCTETS][2][4];

// A tile with no more rows than this takes narrower products.
constexpr int FEW_TILE_ROWS = 16;

struct TileOperands {
    const void *input; // or what cuBLAS has made of it
    const char *matrix;
    const void *sorted;    // the SortedChoices of a routed product
    const TensorMap *maps; // of the matrix and of the input, as far as tensor copies fetch those
};

// Kernel: layout(), panels, members, routed, choices; input_row_bytes; input_sharers, the adjacent rows of the product
// that have one row of input.
template <class Kernel>
struct TileSources : TileOperands {
    Either<Kernel::routed, RowList, StridedRows<Kernel::choices>> rows;
    int tile, first_panel;
    int split, splits;
    int first_unit, units; // of 64 columns; there may be none

    METHOD int panels() const { return Kernel::panels - first_panel; }

    // Counting those of earlier members.
    METHOD int panel_index(int i) const { return rows.member * Kernel::panels + first_panel + i; }

    METHOD const char *panel(int i) const { return matrix + panel_index(i) * device_panel_bytes(Kernel::layout()); }

    METHOD int input_row(int i) const { return rows[i] / Kernel::input_sharers; }

    METHOD const char *row(int i) const {
        return static_cast<const char *>(input) + static_cast<size_t>(input_row(i)) * Kernel::input_row_bytes;
    }

    // 0 for a warp past the matrix's last panel.
    METHOD int rows_for_warp() const { return warp_index() < panels() ? rows.count : 0; }
};

// Kernel: for_batches; tile_rows, tile_panels; splits, which a batch always has, and a prefill as far as they make at
// most split_tasks tasks.
template <class Kernel>
struct Tiling {
    static constexpr int TILE_ROWS = Kernel::tile_rows, ACROSS = divide_up(Kernel::panels, Kernel::tile_panels);
    static constexpr int UNITS = Kernel::layout().columns / COLUMN_UNIT,
                         MEMBERS = Kernel::members ? Kernel::members : 1;
    static constexpr int BAND = 2048 / TILE_ROWS; // tiles of rows whose input stays in L2 while they go across

    TileOperands operands;
    int tokens, row_tiles, splits = Kernel::splits;

    METHOD const SortedChoices<Kernel> &sorted() const {
        return *static_cast<const SortedChoices<Kernel> *>(operands.sorted);
    }

    // Weights can be fetched from here on, but a routed product has no tasks before `wait`.
    METHOD Tiling(TileOperands operands, int tokens)
        : operands(operands), tokens(tokens), row_tiles(Kernel::routed ? 0 : MEMBERS * divide_up(tokens, TILE_ROWS)) {
        if constexpr (!Kernel::for_batches && Kernel::splits > 1)
            splits = smaller(Kernel::splits, max(1, Kernel::split_tasks / max(1, row_tiles * ACROSS)));
    }

    METHOD void wait() {
        wait_for_predecessor();
        if constexpr (Kernel::routed) row_tiles = sorted().tile_count;
    }

    METHOD int tasks() const { return row_tiles * ACROSS * splits; }

    // A batch is bound by memory, which a last turn of few blocks could not keep busy. So as few blocks work as then
    // need no more turns.
    METHOD int blocks() const {
        return Kernel::for_batches && tasks() ? divide_up(tasks(), divide_up(tasks(), gridDim.x)) : gridDim.x;
    }

    METHOD int first_task() const { return blockIdx.x < blocks() ? blockIdx.x : tasks(); }

    METHOD TileSources<Kernel> operator[](unsigned task) const {
        TileSources<Kernel> from = {operands};
        from.tile = task / splits, from.split = task % splits, from.splits = splits;
        unsigned band = from.tile / (BAND * ACROSS), within = from.tile % (BAND * ACROSS);
        unsigned height = smaller(BAND, row_tiles - band * BAND), row_tile = band * BAND + within % height;
        from.first_panel = within / height * Kernel::tile_panels;
        if constexpr (Kernel::routed) {
            from.rows = sorted()[row_tile];
        } else {
            int first = row_tile / MEMBERS * TILE_ROWS;
            from.rows = {first, smaller(TILE_ROWS, tokens - first), static_cast<int>(row_tile % MEMBERS)};
        }
        int split_units = divide_up(UNITS, 2 * splits) * 2;
        from.first_unit = from.split * split_units;
        from.units = from.rows.member < MEMBERS ? max(0, smaller(split_units, UNITS - from.first_unit)) : 0;
        return from;
    }
};
