// Reads single weights of a panel of codes (templates/layout.h), for embeddings and adapters.
#pragma once

#include "templates/layout.h"

// A row's bits in a field of a header or a superblock.
INLINE unsigned read_field(Format format, const unsigned char *field, int row) {
    unsigned value = 0;
    for (int byte = 0; byte < format_bytes(format); byte++)
        value |= (unsigned)field[row * format_bytes(format) + byte] << 8 * byte;
    for (int plane = 4; plane; plane /= 2) {
        if (!(format_bits(format) & plane)) continue;
        int shift = plane_shift(format, plane), bit = shift * PANEL_ROWS + field_bit(plane, row);
        value |= (field[bit / 8] >> bit % 8 & ((1 << plane) - 1)) << shift;
    }
    return value;
}

// `column` counts within the chunk.
INLINE int read_code(Format format, const unsigned char *chunk, int row, int column, bool on_device) {
    int code = 0;
    for (int plane = 8; plane; plane /= 2) {
        if (!(format_bits(format) & plane)) continue;
        int shift = plane_shift(format, plane);
        int bit = shift * PANEL_ROWS * CHUNK_COLUMNS +
                  (on_device ? device_code_bit(plane, row, column) : image_code_bit(plane, row, column));
        code |= (chunk[bit / 8] >> bit % 8 & ((1 << plane) - 1)) << shift;
    }
    return code;
}

// What turns the codes of one group of one row into weights.
typedef struct Scaling {
    float scale, offset;
    int zero;
} Scaling;

INLINE float scaled_code(Layout layout, Scaling scaling, int code) {
    float product = code_value(layout, code, scaling.zero) * scaling.scale;
    return layout.offsets ? product + scaling.offset : product;
}

// A group's scale or offset, from its bits and those of its superblock's.
INLINE float scale_value(Layout layout, unsigned own_bits, unsigned superblock_bits) {
    float value = format_value(layout.scale_format, own_bits, scale_zero(layout));
    return layout.superblock ? value * format_value(layout.superblock_format, superblock_bits, 0) : value;
}

// Field 0 is the scales, and field 1 the offsets.
INLINE float read_scale(Layout layout, const unsigned char *panel, int row, int column, int field) {
    const Format outer = layout.superblock_format, inner = layout.scale_format;
    return scale_value(
        layout, read_field(inner, panel + group_offset(layout, column) + field * field_bytes(inner), row),
        layout.superblock
            ? read_field(outer, panel + superblock_offset(layout, column) + field * field_bytes(outer), row)
            : 0);
}

INLINE Scaling read_scaling(Layout layout, const unsigned char *panel, int row, int column) {
    Scaling scaling = {read_scale(layout, panel, row, column, 0), 0, layout_zero(layout)};
    if (layout.offsets) scaling.offset = read_scale(layout, panel, row, column, 1);
    if (layout.zeros) scaling.zero = panel[group_offset(layout, column) + field_bytes(layout.scale_format) + row];
    return scaling;
}

INLINE float read_weight(Layout layout, const unsigned char *panel, int row, int column, bool on_device) {
    int code = read_code(layout.format, panel + chunk_offset(layout, column), row, column % CHUNK_COLUMNS, on_device);
    return scaled_code(layout, read_scaling(layout, panel, row, column), code);
}
