// Matrices of floats in tiles, and the one product that all of the quantizer's heavy arithmetic is.
//
// A strip is [any length][TILE], so that every TILE steps of it are a tile. A triangle is the lower half of a square
// matrix: a strip for each TILE rows, which runs over the columns up to the end of the tile on the diagonal.
#pragma once

#include "compiler/base/arena.h"

enum { TILE = 16, TILE_FLOATS = TILE * TILE };

// Zeroed, and aligned to cache lines.
float *tiles_new(Arena *arena, size_t floats);

// Where a strip of a triangle starts, and so the size of a triangle of so many strips.
static inline size_t triangle_strip(int strip) {
    return (size_t)strip * (strip + 1) / 2 * TILE_FLOATS;
}

static inline size_t triangle_index(int row, int column) {
    return triangle_strip(row / TILE) + (size_t)column * TILE + row % TILE;
}

// tile[i][j] += sign * a[k][i] * b[k][j], for each k below `length`.
void tile_add_product(float *tile, float sign, const float *a, const float *b, int length);

// Of two plain vectors.
float dot_product(const float *a, const float *b, int count);
