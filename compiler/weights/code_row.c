#include "compiler/weights/code_row.h"

#include <math.h>

#include "runtime/base/numbers.h"

// A group may be a single column, but those with offsets or superblocks have at least LEAST_GROUP.
size_t code_row_bytes(int columns) {
    size_t padded = round_up(columns, COLUMN_UNIT);
    return (padded + 3 * padded / LEAST_GROUP) * sizeof(uint32_t) + 2 * padded;
}

CodeRow code_row_in(void *room, int columns) {
    int padded = round_up(columns, COLUMN_UNIT), groups = padded / LEAST_GROUP;
    uint32_t *scales = room, *offsets = scales + padded;
    uint8_t *codes = (uint8_t *)(offsets + 3 * groups);
    return (CodeRow){codes, scales, offsets, codes + padded, offsets + groups, offsets + 2 * groups};
}

static int superblock_of(const Weight *weight, int group) {
    return group / weight_superblock_groups(weight);
}

Scaling code_row_scaling(const Weight *weight, CodeRow row, int group) {
    const Layout *layout = &weight->layout;
    int superblock = superblock_of(weight, group);
    Scaling scaling = {
        scale_value(*layout, row.scales[group], layout->superblock ? row.superblock_scales[superblock] : 0),
        .zero = layout->zeros ? row.zeros[group] : layout_zero(*layout)};
    if (layout->offsets)
        scaling.offset =
            scale_value(*layout, row.offsets[group], layout->superblock ? row.superblock_offsets[superblock] : 0);
    return scaling;
}

static bool is_finite(Format format, uint32_t bits) {
    static const uint32_t all_ones[] = {
        [F32] = 0x7f800000, [F16] = 0x7c00, [BF16] = 0x7f80, [E4M3] = 0x7f, [E8M0] = 0xff};
    return format_is_integer(format) || (bits & all_ones[format]) != all_ones[format];
}

static bool has_finite_scales(const Weight *weight, CodeRow row, int group) {
    const Layout *layout = &weight->layout;
    if (!is_finite(layout->scale_format, row.scales[group])) return false;
    if (layout->offsets && !is_finite(layout->scale_format, row.offsets[group])) return false;
    if (!layout->superblock) return true;
    int superblock = superblock_of(weight, group);
    return is_finite(layout->superblock_format, row.superblock_scales[superblock]) &&
           (!layout->offsets || is_finite(layout->superblock_format, row.superblock_offsets[superblock]));
}

int code_row_find_non_finite(const Weight *weight, CodeRow row) {
    IndexRange columns = weight_needed_columns(weight), groups = weight_used_groups(weight);
    for (int column = columns.begin; weight->layout.format == E4M3 && column < columns.end; column++)
        if (!is_finite(E4M3, row.codes[column])) return column;
    for (int group = groups.begin; group < groups.end; group++) {
        if (has_finite_scales(weight, row, group)) continue;
        for (int column = columns.begin; column < columns.end; column++)
            if (weight_group_of_column(weight, column - weight->first_column) == group) return column;
    }
    return -1;
}

void code_row_widen(const Weight *weight, CodeRow row, float *values) {
    IndexRange columns = weight_needed_columns(weight);
    Scaling scaling = {0};
    for (int column = columns.begin, last = -1; column < columns.end; column++) {
        int group = weight_group_of_column(weight, column - weight->first_column);
        if (group != last) scaling = code_row_scaling(weight, row, last = group);
        values[column] = scaled_code(weight->layout, scaling, row.codes[column]);
    }
    int bad = code_row_find_non_finite(weight, row);
    if (bad >= 0) values[bad] = NAN;
}

// Packing

static void pack_field(Format format, uint32_t bits, int panel_row, uint8_t *field) {
    memcpy(field + panel_row * format_bytes(format), &bits, format_bytes(format));
    for (int plane = 4; plane; plane /= 2) {
        if (!(format_bits(format) & plane)) continue;
        int shift = plane_shift(format, plane), bit = shift * PANEL_ROWS + field_bit(plane, panel_row);
        field[bit / 8] |= (bits >> shift & ((1 << plane) - 1)) << bit % 8;
    }
}

// The stored group that starts at a packed column, or -1 if that is padding.
static int group_at(const Weight *weight, int place) {
    int column = weight->column_order ? weight->column_order[place] : place;
    return column < 0 || column >= weight->columns ? -1 : weight_group_of_column(weight, column);
}

static void pack_headers(const Weight *weight, CodeRow row, int panel_row, uint8_t *panel) {
    const Layout layout = weight->layout;
    const Format inner = layout.scale_format, outer = layout.superblock_format;
    for (int first = 0; first < layout.columns; first += layout.group) {
        int group = group_at(weight, first);
        if (group < 0) continue;
        uint8_t *fields = panel + group_offset(layout, first);
        pack_field(inner, row.scales[group], panel_row, fields);
        if (layout.offsets) pack_field(inner, row.offsets[group], panel_row, fields + field_bytes(inner));
        if (layout.zeros) fields[field_bytes(inner) + panel_row] = row.zeros[group];
        if (!layout.superblock || first % layout.superblock) continue;
        int superblock = superblock_of(weight, group);
        fields = panel + superblock_offset(layout, first);
        pack_field(outer, row.superblock_scales[superblock], panel_row, fields);
        if (layout.offsets)
            pack_field(outer, row.superblock_offsets[superblock], panel_row, fields + field_bytes(outer));
    }
}

// `quads` has a row's codes, four columns to a word.
INLINE void pack_plane(Format format, int plane, const uint32_t *quads, int panel_row, uint8_t *chunk) {
    if (!(format_bits(format) & plane)) return;
    const int shift = plane_shift(format, plane), per_word = 8 / plane;
    for (int quad = 0; quad < CHUNK_COLUMNS / 4; quad += per_word) {
        uint32_t word = 0;
        for (int i = 0; i < per_word; i++)
            word |= (quads[quad + i] >> shift & ((1u << plane) - 1) * 0x01010101) << i * plane;
        memcpy(chunk + (shift * PANEL_ROWS * CHUNK_COLUMNS + image_code_bit(plane, panel_row, 4 * quad)) / 8, &word,
               sizeof word);
    }
}

// Padding has the code 0, which need not stand for 0: the input is 0 there.
void code_row_pack(const Weight *weight, CodeRow row, int panel_row, uint8_t *panel) {
    const Layout layout = weight->layout;
    const uint8_t *codes = row.codes + weight->first_column;
    pack_headers(weight, row, panel_row, panel);
    for (int first = 0; first < layout.columns; first += CHUNK_COLUMNS) {
        uint32_t quads[CHUNK_COLUMNS / 4] = {0};
        if (!weight->column_order)
            memcpy(quads, codes + first, max_of(0, min_of(CHUNK_COLUMNS, weight->columns - first)));
        for (int i = 0; weight->column_order && i < CHUNK_COLUMNS; i++)
            if (weight->column_order[first + i] >= 0)
                quads[i / 4] |= (uint32_t)codes[weight->column_order[first + i]] << i % 4 * 8;
        uint8_t *chunk = panel + chunk_offset(layout, first);
#pragma GCC unroll 4
        for (int log = 0; log < 4; log++) pack_plane(layout.format, 1 << log, quads, panel_row, chunk);
    }
}
