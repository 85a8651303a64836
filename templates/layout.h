// How a product's weights are laid out.
//
// The rows of a matrix come in panels of 32. Rows i and i + 16 of a panel form a pair: a kernel hands both results to
// one call of its epilogue, so a gate can meet its value and rope can turn two dimensions into each other. Rows are
// padded with zeros to whole panels, and columns to a multiple of COLUMN_UNIT.
//
// Floats. In the image, and so on the CPU, a panel is [columns / depth][32 rows][depth]. The depth is 2 for bf16, where
// a 32-bit lane then holds two columns of one row, and otherwise 1. On a GPU the same rows are stored row-major.
//
// Codes. A weight is value(code) * scale + offset. Each row has a scale, and perhaps an offset, for each group of
// columns. Where those are small numbers themselves, a superblock of groups has a float that multiplies its scales, and
// one for its offsets. A panel has the codes in chunks of 32 columns, and a header before the chunks that it describes:
//
//     [superblock]  header  chunk  chunk ...  header  chunk  chunk ...  [superblock]  header ...
//
//     superblock    scales[32]  [offsets[32]]
//     header        for each of its groups:  scales[32]  [offsets[32]]  [zeros[32], a byte each]
//
// Numbers of under 8 bits lie in planes of 4, 2 and 1 bits, the widest first and with the lowest bits.
//
// A GPU has the same headers and chunks in the same places; only the order of the codes within a chunk differs.
#pragma once

#include "templates/formats.h"

enum { PANEL_ROWS = 32, PANEL_PAIRS = 16, CHUNK_COLUMNS = 32, COLUMN_UNIT = 64, LEAST_GROUP = 16 };

enum { ROUNDED_UNIT_BYTES = COLUMN_UNIT + 16 }; // on a GPU, that many columns of input in FP8, and their scales

// The values of codes 0 to 7 and 8 to 15, a signed byte each. All are 0 where there is no table.
typedef struct CodeTable {
    unsigned long long low, high;
} CodeTable;

// The one description of a packed matrix.
typedef struct Layout {
    Format format;
    int columns;         // padded
    int group;           // LEAST_GROUP columns or whole chunks, and perhaps fewer in the last. 0 for floats
    Format scale_format; // of offsets too. Under superblocks it is E4M3 or an integer
    bool zeros;          // without them, the zero is layout_zero
    bool offsets;        // never beside zeros
    int superblock;      // whole units, and perhaps fewer in the last; 0 for none. Its groups have 16 or 32 columns
    Format superblock_format;
    CodeTable table; // for integer codes of up to 4 bits, without zeros
} Layout;

CONSTEXPR bool has_table(Layout layout) {
    return layout.table.low != 0;
}

// The code for 0, where there are no zero points and no table. With offsets, integers count from 0.
CONSTEXPR int layout_zero(Layout layout) {
    return layout.offsets ? 0 : format_zero(layout.format);
}

// The same for scales and offsets that are integers.
CONSTEXPR int scale_zero(Layout layout) {
    return layout.offsets ? 0 : format_zero(layout.scale_format);
}

CONSTEXPR int table_value(CodeTable table, int code) {
    return (signed char)((code < 8 ? table.low : table.high) >> code % 8 * 8);
}

// What a code stands for before its scale.
INLINE float code_value(Layout layout, int code, int zero) {
    return has_table(layout) ? (float)table_value(layout.table, code) : format_value(layout.format, code, zero);
}

// Sizes

// One number for each row of a panel.
CONSTEXPR int field_bytes(Format format) {
    return PANEL_ROWS * format_bits(format) / 8;
}

CONSTEXPR int superblock_header_bytes(Layout layout) {
    return layout.superblock ? field_bytes(layout.superblock_format) * (1 + layout.offsets) : 0;
}

// One group's part of a header.
CONSTEXPR int group_header_bytes(Layout layout) {
    return field_bytes(layout.scale_format) * (1 + layout.offsets) + PANEL_ROWS * layout.zeros;
}

// The columns under one header. Under superblocks that is a unit, which keeps the chunks aligned to 16 bytes.
CONSTEXPR int header_columns(Layout layout) {
    return layout.superblock ? COLUMN_UNIT : layout.group < CHUNK_COLUMNS ? CHUNK_COLUMNS : layout.group;
}

CONSTEXPR int header_bytes(Layout layout) {
    return layout.group ? header_columns(layout) / layout.group * group_header_bytes(layout) : 0;
}

CONSTEXPR int chunk_bytes(Layout layout) {
    return CHUNK_COLUMNS * field_bytes(layout.format);
}

// A header and its chunks.
CONSTEXPR int header_stride(Layout layout) {
    return header_bytes(layout) + header_columns(layout) / CHUNK_COLUMNS * chunk_bytes(layout);
}

// Places. Each is where in its panel the superblock, the header, the group's part of that, or the chunk of a column
// starts.

CONSTEXPR int header_offset(Layout layout, int column) {
    int superblocks = layout.superblock ? column / layout.superblock + 1 : 0;
    return superblocks * superblock_header_bytes(layout) + column / header_columns(layout) * header_stride(layout);
}

CONSTEXPR int superblock_offset(Layout layout, int column) {
    return header_offset(layout, column / layout.superblock * layout.superblock) - superblock_header_bytes(layout);
}

CONSTEXPR int group_offset(Layout layout, int column) {
    return header_offset(layout, column) + column % header_columns(layout) / layout.group * group_header_bytes(layout);
}

CONSTEXPR int chunk_offset(Layout layout, int column) {
    int superblocks = layout.superblock ? column / layout.superblock + 1 : 0;
    return superblocks * superblock_header_bytes(layout) +
           (layout.group ? column / header_columns(layout) + 1 : 0) * header_bytes(layout) +
           column / CHUNK_COLUMNS * chunk_bytes(layout);
}

CONSTEXPR long long panel_bytes(Layout layout) {
    return chunk_offset(layout, layout.columns - 1) + chunk_bytes(layout);
}

CONSTEXPR long long device_panel_bytes(Layout layout) {
    return layout.group ? panel_bytes(layout) : 2LL * PANEL_ROWS * layout.columns;
}

// Planes. A number of 5 bits has those of widths 4 and 1, and one of 8 has just that of 8.

// The lowest of a number's bits that a plane holds. The planes before it take so many bits of each number.
CONSTEXPR int plane_shift(Format format, int plane) {
    return format_bits(format) & -2 * plane;
}

// Where a row's bits lie in a plane of a header's field. Rows 8 apart share a byte, as they share a GPU's lane.
CONSTEXPR int field_bit(int plane, int row) {
    return row % (4 * plane) * 8 + row / (4 * plane) * plane;
}

// Where a code's bits lie in a plane of its chunk. In the image a 32-bit lane holds four columns of one row, a byte
// each, which is what integer dot products take. Under 8 bits, the next four columns are higher in the same bytes.
CONSTEXPR int image_code_bit(int plane, int row, int column) {
    int per_word = 32 / plane;
    return (column / per_word * PANEL_ROWS + row) * 32 + column % 4 * 8 + column % per_word / 4 * plane;
}

// On a GPU a plane is slabs of [32 lanes][up to 4 words]. Lane 4g + t has the rows g, g + 8, g + 16 and g + 24 in turn,
// and pair p of a row is the columns 8p + 2t and 8p + 2t + 1, sixteen bits apart. So one shift and one mask give a
// register of a tensor-core fragment. Under 8 bits, pair p is in nibble p of each half, which rows share if the plane
// is narrower. A shift then lines up two planes for a whole row.
CONSTEXPR int device_code_bit(int plane, int row, int column) {
    int words = plane < 4 ? plane : 4, slab_columns = plane == 8 ? 16 : 32, lane = row % 8 * 4 + column % 8 / 2;
    int word = (column / slab_columns * 32 + lane) * words + row / 8 * words / 4;
    return word * 32 + column % 2 * 16 + column % slab_columns / 8 * (plane == 8 ? 8 : 4) + row / 8 * words % 4;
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
