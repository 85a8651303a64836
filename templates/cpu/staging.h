// A product's input as its inner loops read it: [tile][chunk][tile_rows] pieces, each one row's share of a chunk.
#pragma once

#include "templates/cpu/vec.h"
#include "templates/cpu/worker.h"
#include "templates/layout.h"

enum { TALLEST_BLOCK = VECTOR_REGISTERS * 3 / 8 }; // with two vectors a row, three quarters of the registers hold sums
enum { AMX_TILE_ROWS = 32 };
_Static_assert((int)AMX_TILE_ROWS <= (int)MAX_TILE_ROWS && AMX_TILE_ROWS / 2 <= TILE_FLOAT_ROWS &&
                   (int)TALLEST_BLOCK <= (int)TILE_FLOAT_ROWS,
               "the runtime sizes the staging buffers");

// AVX512_BF16 multiplies bf16 pairs at twice the rate of float32, if the input is rounded to bf16 as on a GPU. Integer
// weights meet int8, where there are instructions for that, and so does E2M1, whose values are halves of integers.
INLINE Format staged_format(Layout layout) {
    const Format weights = layout.format;
    if (layout.offsets || layout.superblock || has_table(layout) || layout.group == LEAST_GROUP) return F32;
    if (weights == INT4 || weights == INT8 || weights == E2M1) return INTEGER_INPUT && HAS_INT8_DOT ? INT8 : F32;
    return HAS_BF16 && weights == BF16 && !PRECISE ? BF16 : F32;
}

INLINE bool takes_amx(Layout layout) {
    return HAS_AMX && staged_format(layout) == BF16;
}

INLINE int tile_rows(Layout layout) {
    return takes_amx(layout) ? AMX_TILE_ROWS : TALLEST_BLOCK;
}

// Where their products with bytes would saturate, 8-bit weights meet their input as 16-bit numbers, with the columns of
// each four in the order 0, 2, 1, 3: a word of weights then widens by a mask and a shift.
INLINE int input_code_bytes(Format weights) {
    return INT8_DOT_SATURATES && weights == INT8 ? 2 : 1;
}

typedef struct IntegerPiece {
    float scale;
    int32_t offset; // minus the codes' sum; times the weights' zero, if that is the same for all
    char codes[];   // CHUNK_COLUMNS of them, from -127 to 127
} IntegerPiece;

INLINE int piece_bytes(Layout layout) {
    Format format = staged_format(layout);
    if (format == INT8) return (int)sizeof(IntegerPiece) + CHUNK_COLUMNS * input_code_bytes(layout.format);
    return CHUNK_COLUMNS * format_bytes(format);
}

INLINE void store_codes(char *to, mask words, int code_bytes) {
    (void)code_bytes;
#if INT8_DOT_SATURATES
    if (code_bytes == 2) {
        store_interleaved(to, words);
        return;
    }
#endif
    octets codes = narrow_octets(words);
    memcpy(to, &codes, sizeof codes);
}

enum { E2M1_ZERO = 12 }; // the integer loops multiply by twice the value, plus this

INLINE void stage_integers(Layout layout, const float *plain, IntegerPiece *piece) {
    const int code_bytes = input_code_bytes(layout.format);
    vec x[CHUNK_COLUMNS / LANES], sum = {0}, largest = {0};
    UNROLLED for (int v = 0; v < CHUNK_COLUMNS / LANES; v++) {
        x[v] = load(plain + v * LANES, LANES);
        largest = op_max(largest, magnitude_of(x[v]));
    }
    float scale = lane_max(op_max(largest, splat(0x1p-100f))) * (1.0f / 127), inverse = 1 / scale;
    UNROLLED for (int v = 0; v < CHUNK_COLUMNS / LANES; v++) {
        vec shifted = x[v] * inverse + 0x1.8p23f; // rounds, and leaves the integer in the lowest bits
        store_codes(piece->codes + v * LANES * code_bytes, (mask)shifted, code_bytes);
        sum += shifted - 0x1.8p23f;
    }
    float total = lane_sum(sum);
    bool finite = total == total; // NOLINT(misc-redundant-expression): what is not must show in the results
    int zero = layout.format == E2M1 ? E2M1_ZERO : format_zero(layout.format);
    piece->scale = !finite ? total : layout.format == E2M1 ? scale / 2 : scale;
    piece->offset = (finite ? -(int)total : 0) * (layout.zeros ? 1 : zero);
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

INLINE char *staged_row(Layout layout, char *staged, int row) {
    const int rows = tile_rows(layout);
    size_t piece = (size_t)(row / rows) * (layout.columns / CHUNK_COLUMNS) * rows + row % rows;
    return staged + piece * piece_bytes(layout);
}

// `plain` holds a row in the order of the packed columns.
INLINE void stage_pieces(Layout layout, const float *plain, char *to) {
    const Format format = staged_format(layout);
    for (int first = 0; first < layout.columns; first += CHUNK_COLUMNS, to += piece_stride(layout)) {
        if (format == INT8) stage_integers(layout, plain + first, (IntegerPiece *)to);
        for (int i = 0; i < CHUNK_COLUMNS && format != INT8; i += LANES)
            store_as(format, to + i * format_bytes(format), load(plain + first + i, LANES), LANES);
    }
}
