// How a product's weights are laid out.
//
// The rows of a matrix come in panels of 32. Rows i and i + 16 of a panel form a pair: a kernel hands both results to
// one call of its epilogue, so a gate can meet its value and rope can turn two dimensions into each other. Rows are
// padded with zeros to whole panels, and columns to a multiple of COLUMN_UNIT.
//
// Floats. In the image, and so on the CPU, a panel is [columns / depth][32 rows][depth]. The depth is 2 for bf16, where
// a 32-bit lane then holds two columns of one row, and otherwise 1. On a GPU the same rows are stored row-major.
//
// Codes. A weight is (code - zero) * scale, with a scale and a zero for each row and group of columns. A panel is its
// groups in turn, and a group is a header and then chunks of 32 columns:
//
//     scales[32]  zeros[32], a byte each, if there are any  chunk  chunk ...
//
// A GPU has the same headers and chunks in the same places; only the order of the codes within a chunk differs.
#pragma once

#include "templates/formats.h"

enum { PANEL_ROWS = 32, PANEL_PAIRS = 16, CHUNK_COLUMNS = 32, COLUMN_UNIT = 64 };

enum { ROUNDED_UNIT_BYTES = COLUMN_UNIT + 16 }; // on a GPU, that many columns of input in FP8, and their scales

// The one description of a packed matrix.
typedef struct Layout {
    Format format;
    int columns; // padded
    int group;   // the columns under one header: whole chunks, and perhaps fewer in the last. 0 for floats
    Format scale_format;
    bool zeros; // without them, the zero is format_zero
} Layout;

CONSTEXPR int header_bytes(Layout layout) {
    return format_is_quantized(layout.format) ? PANEL_ROWS * (format_bytes(layout.scale_format) + layout.zeros) : 0;
}

CONSTEXPR int chunk_bytes(Layout layout) {
    return PANEL_ROWS * CHUNK_COLUMNS * format_bits(layout.format) / 8;
}

CONSTEXPR int group_bytes(Layout layout) {
    return header_bytes(layout) + layout.group / CHUNK_COLUMNS * chunk_bytes(layout);
}

// Where in its panel the header, and the chunk, of a column start.
CONSTEXPR int header_offset(Layout layout, int column) {
    return column / layout.group * group_bytes(layout);
}

CONSTEXPR int chunk_offset(Layout layout, int column) {
    return (layout.group ? column / layout.group + 1 : 0) * header_bytes(layout) +
           column / CHUNK_COLUMNS * chunk_bytes(layout);
}

CONSTEXPR long long panel_bytes(Layout layout) {
    return chunk_offset(layout, layout.columns - 1) + chunk_bytes(layout);
}

CONSTEXPR long long device_panel_bytes(Layout layout) {
    return layout.group ? panel_bytes(layout) : 2LL * PANEL_ROWS * layout.columns;
}

// Where in its chunk a code lies, in bits. In the image a 32-bit lane holds four columns of one row, a byte each, which
// is what integer dot products take; the upper halves of the bytes hold four more columns of 4-bit codes.
CONSTEXPR int image_code_bit(Format format, int row, int column) {
    int per_word = 32 / format_bits(format);
    return (column / per_word * PANEL_ROWS + row) * 32 + column % 4 * 8 + column % per_word / 4 * 4;
}

// On a GPU a chunk is slabs of [32 lanes][4 words]. Lane 4g + t has a word for each of the rows g, g + 8, g + 16 and
// g + 24, and pair p of a word is the columns 8p + 2t and 8p + 2t + 1, sixteen bits apart. So one shift and one mask
// give a register of a tensor-core fragment.
CONSTEXPR int device_code_bit(Format format, int row, int column) {
    int slab_columns = 128 / format_bits(format), lane = row % 8 * 4 + column % 8 / 2;
    return ((column / slab_columns * 32 + lane) * 4 + row / 8) * 32 + column % 2 * 16 +
           column % slab_columns / 8 * format_bits(format);
}

// A weight of a panel before its scale, given the place of its code in the chunk.
INLINE float unscaled_weight(Layout layout, const unsigned char *panel, int row, int column, int code_bit) {
    int code =
        panel[chunk_offset(layout, column) + code_bit / 8] >> code_bit % 8 & ((1 << format_bits(layout.format)) - 1);
    const unsigned char *zeros = panel + header_offset(layout, column) + PANEL_ROWS * format_bytes(layout.scale_format);
    return code_value(layout.format, code, layout.zeros ? zeros[row] : format_zero(layout.format));
}

// What a product's kernel needs of its matrix. A grouped product has one of each for every member, one after another.
typedef struct MatmulWeights {
    const char *panels;
    const int *order;         // the input's column for each packed one, or -1 for padding; null if they are in order
    const float *input_scale; // under ROUND_STATIC
} MatmulWeights;

// Those of one member, which takes `member_bytes` of panels.
INLINE MatmulWeights member_weights(MatmulWeights all, int member, long long member_bytes, int columns) {
    if (all.panels) all.panels += member * member_bytes;
    if (all.order) all.order += member * columns;
    if (all.input_scale) all.input_scale += member;
    return all;
}

// The member that an expert is, among `count` of them from `first`; `count` if it is none of those, or no number.
INLINE int member_among(float expert, int first, int count) {
    return expert >= (float)first && expert < (float)(first + count) ? (int)expert - first : count;
}

// Where an element of a matrix of floats lies in the image, in elements.
INLINE long long packed_index(int row, int column, int columns, int depth) {
    long long panel_start = (long long)(row / PANEL_ROWS) * PANEL_ROWS * columns;
    return panel_start + (column / depth * PANEL_ROWS + row % PANEL_ROWS) * depth + column % depth;
}

// The packed row, or the output column where nothing is paired on purpose, of one side (0 or 1) of a pair.
INLINE int paired_row(int pair, int side) {
    return pair / PANEL_PAIRS * PANEL_ROWS + side * PANEL_PAIRS + pair % PANEL_PAIRS;
}

// The column of one side of a pair under rope. A head's first `turned` pairs are the ones that rope turns, (i, i +
// turned); its remaining dimensions are paired in the same way and pass through.
INLINE int rotary_column(int pair, int side, int head_dim, int turned) {
    int head = pair / (head_dim / 2), i = pair % (head_dim / 2);
    return head * head_dim + (i < turned ? i + side * turned : turned + i + side * (head_dim / 2 - turned));
}

// Which two columns one call of an epilogue sees.
typedef enum Pairing {
    PAIRING_NONE,   // two columns of one part that have nothing to do with each other
    PAIRING_ZIP,    // the same column of two parts
    PAIRING_ROTARY, // the two columns of one part that rope turns into each other
} Pairing;

// The pairs of packed rows that parts of this width take, padded to whole panels.
INLINE int paired_pairs(Pairing pairing, int width) {
    int pairs = pairing == PAIRING_ZIP ? width : (width + 1) / 2;
    return (pairs + PANEL_PAIRS - 1) / PANEL_PAIRS * PANEL_PAIRS;
}

// The column of its part that one side of a pair is; past the part's width if it is padding.
INLINE int paired_column(Pairing pairing, int pair, int side, int head_dim, int turned) {
    if (pairing == PAIRING_ROTARY) return rotary_column(pair, side, head_dim, turned);
    return pairing == PAIRING_ZIP ? pair : paired_row(pair, side);
}

enum { MAX_UNEQUAL_PARTS = 8 };

// How a checkpoint stores a matrix, if not plainly as [rows][columns].
typedef struct StoredOrder {
    bool transposed; // of floats; codes lie as their method says

    // The rows are `parts` parts, or 0, which take turns: each gives a run of rows in every `period`.
    int parts, period;
    int runs[MAX_UNEQUAL_PARTS]; // zeros if all are equal
} StoredOrder;

// Where a checkpoint has one of `rows` rows, or that row's bias.
INLINE int stored_row(StoredOrder order, int rows, int row) {
    if (!order.parts) return row;
    int turns = rows / order.period, run = order.period / order.parts, start = 0; // of the part's run, in a period
    if (!order.runs[0]) start = row / turns / run * run;
    else
        for (int part = 0; run = order.runs[part], row >= (start + run) * turns; part++) start += run;
    int within = row - start * turns;
    return within / run * order.period + start + within % run;
}
