// Fills one panel of a packed matrix (templates/layout.h) from the checkpoint. Threads may fill different ones at once.
#pragma once

#include "compiler/weights/weight.h"

// A segment of a packed matrix: the rows of one or two weights, in pairs.
typedef struct PackedSegment {
    Pairing pairing;
    int width;
    int head_dim, turned; // PAIRING_ROTARY
    const Weight *weights[2];
    int first_rows[2];
} PackedSegment;

// A value of the checkpoint that is not finite.
typedef struct NonFinite {
    const Weight *weight; // NULL if there is none
    int row, column;      // as stored, but not transposed
    float value;
} NonFinite;

// The bytes that a thread needs, beside the panel, for rows of so many columns.
size_t panel_workspace_bytes(int columns);

// What the packing of a weight's rows needs to know of all of them. Either may be NULL.
typedef struct WeightStats {
    const float *block_largest; // where FP8 scales span rows: the greatest magnitudes, as [blocks][groups]
    const float *column_gains;  // of an embedding with DoRA merged into it
} WeightStats;

// The rows that have values; the model may have more.
int panel_filled_rows(const Weight *weight);

// A stored row, widened into `workspace` and with any adapter merged. Only the needed columns are filled in.
const float *panel_read_row(const Weight *weight, WeightStats stats, int row, void *workspace);

// Panel `index` of a segment, with statistics for each side.
NonFinite panel_fill(const PackedSegment *segment, int index, const WeightStats stats[2], uint8_t *panel,
                     void *workspace);
