// A product's input as its inner loops read it: [tile][chunk][tile_rows] pieces, each one row's share of a chunk.
#pragma once

#include "templates/cpu/dots.h"
#include "templates/cpu/worker.h"

enum { TALLEST_BLOCK = VECTOR_REGISTERS * 3 / 8 }; // with two vectors a row, three quarters of the registers hold sums
enum { INTEGER_BLOCK = 6, INTEGER_TILE_ROWS = 2 * INTEGER_BLOCK }; // the first is the greatest height with such input
enum { AMX_TILE_ROWS = 32 };
_Static_assert(AMX_TILE_ROWS / 2 <= TILE_FLOAT_ROWS && (int)TALLEST_BLOCK <= (int)TILE_FLOAT_ROWS &&
                   (int)INTEGER_TILE_ROWS <= (int)TILE_FLOAT_ROWS,
               "the runtime sizes the staging buffers");

INLINE bool takes_amx(Layout layout) {
    return HAS_AMX && staged_format(layout.format) == BF16;
}

INLINE int tile_rows(Layout layout) {
    return takes_amx(layout) ? AMX_TILE_ROWS : staged_format(layout.format) == INT8 ? INTEGER_TILE_ROWS : TALLEST_BLOCK;
}

// A piece of integers has these parts, at so many bytes from its start. Before them is its scale, a float.
// It is never longer than a piece of floats, for which the buffers are sized.
typedef struct Piece {
    int corrections; // under a bias, a word for each run: what cancels that in its sums
    int sums;        // a float for each group: what multiplies its offset, or its zero
    int multipliers; // if it has them, a word for each MULTIPLIED_COLUMNS
    int codes;       // a byte for each column
    int end;
} Piece;

INLINE Piece piece_of(Layout layout) {
    const Dots dots = dots_of(layout);
    Piece piece = {.corrections = sizeof(float)};
    piece.sums = piece.corrections + (dots.bias ? CHUNK_COLUMNS / dots.run * 4 : 0);
    piece.multipliers = piece.sums + (layout.offsets || layout.zeros ? CHUNK_COLUMNS / scaled_columns(layout) * 4 : 0);
    piece.codes = piece.multipliers + (dots.multipliers ? CHUNK_COLUMNS / MULTIPLIED_COLUMNS * 4 : 0);
    piece.end = piece.codes + CHUNK_COLUMNS;
    return piece;
}

INLINE int piece_bytes(Layout layout) {
    Format format = staged_format(layout.format);
    return format == INT8 ? piece_of(layout).end : CHUNK_COLUMNS * format_bytes(format);
}

// Lanes 0 and 1 of every four get the sum of the first two of every four columns, and the other lanes that of the rest.
INLINE vec sums_by_halves(const vec *codes, int first, int columns) {
    vec sum = codes[first / LANES];
    UNROLLED for (int v = 1; v < columns / LANES; v++) sum += codes[first / LANES + v];
    UNROLLED for (int distance = LANES / 2; distance > 2; distance /= 2) sum += exchange(sum, distance);
    return sum + exchange(sum, 1);
}

#define ROUNDER 0x1.8p23f // adding it rounds to an integer, and leaves that in the lowest bits

// With multipliers, a chunk's largest number is the product of these. The code leaves room for four roundings, and four
// such numbers are exact too. With a greater multiplier, a float would not hold every sum of a chunk's products.
enum { TOP_CODE = 124, TOP_MULTIPLIER = 16 };
_Static_assert(!INT8_DOT_SATURATES || LANES == MULTIPLIED_COLUMNS, "a vector has one word of multipliers");

// Stores a vector's word, and returns each lane's own. The quarter keeps rounding errors from raising a multiplier.
INLINE vec stage_multipliers(vec x, int32_t *to) {
    const vec magnitudes = magnitude_of(x);
    const vec twice_greater_side = sums_by_halves(&magnitudes, 0, LANES) + magnitude_of(sums_by_halves(&x, 0, LANES));
    const mask multipliers = __builtin_convertvector(twice_greater_side * (0.5f / (TOP_CODE + 0.25f)), mask) + 1;
    *to = (uint32_t)multipliers[0] | (uint32_t)multipliers[2] << 16;
    return __builtin_convertvector(multipliers, vec);
}

INLINE void stage_integers(Layout layout, const float *plain, char *to) {
    const Dots dots = dots_of(layout);
    const Piece piece = piece_of(layout);
    vec x[CHUNK_COLUMNS / LANES], largest = {0};
    UNROLLED for (int v = 0; v < CHUNK_COLUMNS / LANES; v++) {
        x[v] = load(plain + v * LANES, LANES);
        largest = op_max(largest, magnitude_of(x[v]));
    }
    const int greatest = dots.multipliers ? TOP_CODE * TOP_MULTIPLIER : 127;
    const float scale = lane_max(op_max(largest, splat(0x1p-100f))) * (1.0f / greatest), inverse = 1 / scale;
    UNROLLED for (int v = 0; v < CHUNK_COLUMNS / LANES; v++) {
        const vec scaled = x[v] * inverse;
        const vec by = dots.multipliers ? stage_multipliers(scaled, (int32_t *)(to + piece.multipliers) + v) : splat(1);
        const vec shifted = scaled / by + ROUNDER;
        const octets codes = narrow_octets((mask)shifted);
        memcpy(to + piece.codes + v * LANES, &codes, sizeof codes);
        x[v] = (shifted - ROUNDER) * by;
    }
    const vec total = sums_by_halves(x, 0, CHUNK_COLUMNS);
    const bool finite = !isnan(total[0] + total[2]); // what is not must show in the results
    *(float *)to = !finite ? NAN : layout.format == E2M1 ? scale / 2 : scale;
    UNROLLED for (int i = 0; i < (piece.sums - piece.corrections) / 4; i++) {
        vec sums = finite ? sums_by_halves(x, i * dots.run, dots.run) * (float)-dots.bias : splat(0);
        uint32_t low = (int)sums[0], high = (int)sums[2];
        ((uint32_t *)(to + piece.corrections))[i] =
            INT8_DOT_SATURATES && !dots.multipliers ? (low & 0xffff) | high << 16 : low + high;
    }
    UNROLLED for (int i = 0; i < (piece.multipliers - piece.sums) / 4; i++) {
        vec sums = sums_by_halves(x, i * scaled_columns(layout), scaled_columns(layout));
        ((float *)(to + piece.sums))[i] = (sums[0] + sums[2]) * (layout.zeros ? -1 : scale);
    }
}

// Rounds a row to FP8 in place, under `static_scale` or else a scale of its own for each group.
INLINE void round_to_e4m3(Layout layout, Rounding rounding, const float *static_scale, float *plain) {
    for (int first = 0; first < layout.columns; first += layout.group) {
        int end = smaller(layout.columns, first + layout.group);
        vec largest = {0};
        for (int i = first; i < end; i += LANES) largest = op_max(largest, magnitude_of(load(plain + i, LANES)));
        float scale = rounding == ROUND_STATIC ? *static_scale
                                               : e4m3_dynamic_scale(lane_max(largest), rounding == ROUND_POWER_OF_TWO);
        for (int i = first; i < end; i += LANES) {
            vec x = load(plain + i, LANES);
            store(plain + i, widen_e4m3(narrow_e4m3(x / scale) << 24) * scale + x * 0, LANES); // a NaN stays one
        }
    }
}

// From one of a row's pieces to the next.
INLINE int piece_stride(Layout layout) {
    return tile_rows(layout) * piece_bytes(layout);
}

INLINE size_t tile_bytes(Layout layout) {
    return (size_t)(layout.columns / CHUNK_COLUMNS) * piece_stride(layout);
}

// Where a row's first piece is.
INLINE size_t staged_offset(Layout layout, int row) {
    return row / tile_rows(layout) * tile_bytes(layout) + row % tile_rows(layout) * piece_bytes(layout);
}

// `plain` holds a row in the order of the packed columns.
INLINE void stage_pieces(Layout layout, const float *plain, char *to) {
    const Format format = staged_format(layout.format);
    for (int first = 0; first < layout.columns; first += CHUNK_COLUMNS, to += piece_stride(layout)) {
        if (format == INT8) stage_integers(layout, plain + first, to);
        for (int i = 0; i < CHUNK_COLUMNS && format != INT8; i += LANES)
            store_as(format, to + i * format_bytes(format), load(plain + first + i, LANES), LANES);
    }
}
