// Fills one panel of a packed matrix (templates/layout.h) from the checkpoint. Threads may fill different ones at once.
#pragma once

#include "compiler/weights/packing.h"

// A value of the checkpoint that is not finite.
typedef struct Damage {
    const Weight *weight; // NULL if there is none
    int row, column;      // as the weight's, with the row as stored
    float value;
} Damage;

// The bytes that a thread needs, beside the panel, for rows of so many columns.
size_t panel_room_bytes(int columns);

// The greatest magnitude in each group of a stored row of floats.
void panel_find_largest(const Weight *weight, int row, float *largest, void *room);

// Panel `index` of a band. Where FP8 scales span rows, `block_largest` has each side's greatest magnitudes as
// [blocks][groups].
Damage panel_fill(const Band *band, int index, float *const block_largest[2], uint8_t *panel, void *room);
