// What a block of a Gemm works on. Each warp has one panel, and takes all of the tile's rows through it.
//
// A pipeline turns that into sums. It has three functions, which the whole block calls: `start`, which touches only
// weights, and then either `multiply` or `abandon`. After those, shared memory is free.
#pragma once

#include "templates/cuda/batches.cuh"
#include "templates/cuda/warpgroup.cuh"

// Sums of 32 rows, the two sides of a panel, by OCTETS times eight columns.
template <int OCTETS>
using PanelSums = float[OCTETS][2][4];

struct TileOperands {
    const void *input; // or what cuBLAS has made of it
    const char *matrix;
    const TensorMap *maps; // of those two, if the product has warpgroup_stages
};

// Kernel: layout(), panels, members; input_row_bytes; input_sharers, the adjacent rows of the product that have one row
// of input.
template <class Kernel>
struct TileSources : TileOperands {
    int first_panel;
    int first_unit, units; // of 64 columns; a split of K may have none
    Either<Kernel::members == 0, RowRun, RowList> rows;

    METHOD int panels() const { return Kernel::panels - first_panel; }

    METHOD const char *panel(int i) const { return matrix + (first_panel + i) * device_panel_bytes(Kernel::layout()); }

    METHOD const char *row(int i) const {
        return static_cast<const char *>(input) +
               static_cast<size_t>(rows[i] / Kernel::input_sharers) * Kernel::input_row_bytes;
    }

    // 0 for a warp past the matrix's last panel.
    METHOD int rows_for_warp() const { return warp_index() < panels() ? rows.count : 0; }
};
