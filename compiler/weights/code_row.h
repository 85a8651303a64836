// One stored row of codes before packing, and where such rows come from.
#pragma once

#include "compiler/weights/weight.h"
#include "templates/packed_weight.h"

// Scales and offsets are the bits of their formats. A part fills in only its needed columns and its used groups.
typedef struct CodeRow {
    uint8_t *codes;                                   // [stored_columns]
    uint32_t *scales, *offsets;                       // [groups]
    uint8_t *zeros;                                   // [groups]
    uint32_t *superblock_scales, *superblock_offsets; // one for each superblock
} CodeRow;

// A weight's codes as they are stored. Each kind of storage has this as the first member of a struct of its own.
typedef struct CodeSource {
    void (*read_row)(const Weight *weight, int row, CodeRow to); // `row` counts as stored. Threads may call it at once
    void (*release)(const Weight *weight); // lets the system drop the pages that reading brought in
} CodeSource;

// Room for a row of so many columns in any format, and the row in that room.
size_t code_row_bytes(int columns);
CodeRow code_row_in(void *room, int columns);

Scaling code_row_scaling(const Weight *weight, CodeRow row, int group);

// The first needed column whose code or scale is not finite, or -1.
int code_row_find_non_finite(const Weight *weight, CodeRow row);

// The needed columns as the floats that they stand for.
void code_row_widen(const Weight *weight, CodeRow row, float *values);

// Into a panel that was all zeros.
void code_row_pack(const Weight *weight, CodeRow row, int panel_row, uint8_t *panel);
