// Decodes a panel of codes (templates/layout.h). The loops that multiply see only what this makes of it.
#pragma once

#include "templates/cpu/dots.h"

enum { PANEL_VECTORS = PANEL_ROWS / LANES, CHUNK_WORDS = CHUNK_COLUMNS / 4 };

// What a group's codes are scaled by, in a vector of rows.
typedef struct Scalings {
    vec scale, term; // the term is the offset or the zero, if the layout has either
} Scalings;

// A chunk of a vector of rows.
typedef struct Unpacked {
    bits words[CHUNK_WORDS]; // four columns each, a byte for a column: its code, or a table's value plus the bias
    Scalings groups[CHUNK_COLUMNS / LEAST_GROUP];
} Unpacked;

// One plane's part of the integers in a field, by field_bit. What follows the plane is read too, and not used.
INLINE bits field_plane(Format format, int plane, const char *field, int v) {
    if (!(format_bits(format) & plane)) return (bits){0};
    const int shift = plane_shift(format, plane);
    const bits rows = lane_numbers() + v * LANES;
    byte_table bytes;
    memcpy(&bytes, field + shift * PANEL_ROWS / 8, sizeof bytes);
    return look_up_bytes(bytes, rows % (4 * plane)) << shift >> rows / (4 * plane) * plane & ((1 << plane) - 1)
                                                                                                 << shift;
}

// What the numbers of a field stand for.
INLINE vec field_values(Format format, int zero, const char *field, int v) {
    const char *whole = field + v * LANES * format_bytes(format);
    if (!format_is_integer(format)) return load_as(format, whole, LANES);
    bits numbers = format == INT8 ? load_unsigned_octets(whole)
                                  : field_plane(format, 4, field, v) | field_plane(format, 2, field, v) |
                                        field_plane(format, 1, field, v);
    return __builtin_convertvector((mask)numbers - zero, vec);
}

// What multiplies the scales, and the offsets, of a superblock's groups.
typedef struct Superblock {
    vec factors[2][PANEL_VECTORS];
} Superblock;

// Goes through the chunks of a panel, or of several side by side. It has the sizes that differ between products which
// share their loops.
typedef struct Cursor {
    const char *chunk, *groups; // the second is the chunk's part of its header
    Superblock *superblocks;    // room for one of each panel
    int panels;
    size_t panel_stride;
    int header_columns, superblock_columns;
    int column, next_header, next_superblock;
} Cursor;

INLINE Cursor cursor_at(const Layout *layout, const char *panel, int panels, size_t panel_stride, Superblock *room) {
    __asm__("" : "+r"(room)); // keeps it in memory, or GCC spills sums for it
    return (Cursor){
        panel, panel, room, panels, panel_stride, header_columns(*layout), .superblock_columns = layout->superblock};
}

INLINE void unpack_superblock(Layout layout, const char *fields, Superblock *to) {
    const Format format = layout.superblock_format;
    for (int field = 0; field <= layout.offsets; field++) UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) {
            to->factors[field][v] = field_values(format, 0, fields + field * field_bytes(format), v);
        }
}

// Takes in the headers that come before the chunk.
INLINE void enter_chunk(Layout layout, Cursor *at) {
    if (layout.superblock && at->column == at->next_superblock) {
        for (int i = 0; i < at->panels; i++)
            unpack_superblock(layout, at->chunk + i * at->panel_stride, at->superblocks + i);
        at->chunk += superblock_header_bytes(layout), at->next_superblock += at->superblock_columns;
    }
    if (at->column == at->next_header) {
        at->groups = at->chunk, at->chunk += header_bytes(layout);
        at->next_header += at->header_columns;
    } else if (layout.superblock) at->groups += CHUNK_COLUMNS / layout.group * group_header_bytes(layout);
}

INLINE void leave_chunk(Layout layout, Cursor *at) {
    at->column += CHUNK_COLUMNS, at->chunk += chunk_bytes(layout);
}

// The place in one of the panels.
INLINE Cursor in_panel(Cursor at, int panel) {
    at.chunk += panel * at.panel_stride, at.groups += panel * at.panel_stride, at.superblocks += panel;
    return at;
}

// Field 0 is the scales, and field 1 the offsets.
INLINE vec unpack_scale(Layout layout, const Superblock *superblock, const char *group, int field, int v) {
    const Format format = layout.scale_format;
    vec value = field_values(format, scale_zero(layout), group + field * field_bytes(format), v);
    return layout.superblock ? value * superblock->factors[field][v] : value;
}

// `group` counts within the chunk.
INLINE Scalings unpack_scalings(Layout layout, Cursor at, int group, int v) {
    const char *fields = at.groups + group * group_header_bytes(layout);
    Scalings scalings = {.scale = unpack_scale(layout, at.superblocks, fields, 0, v)};
    if (layout.offsets) scalings.term = unpack_scale(layout, at.superblocks, fields, 1, v);
    if (is_recentred(layout))
        scalings.term = multiply_add(scalings.scale, splat(format_zero(layout.format)), scalings.term);
    if (layout.zeros) scalings.term = field_values(INT8, 0, fields + field_bytes(layout.scale_format), v);
    return scalings;
}

INLINE void store_scalings(Layout layout, Scalings scalings, Scalings *to) {
    to->scale = scalings.scale;
    if (layout.offsets || layout.zeros) to->term = scalings.term;
}

// One plane's part of four codes. `rows` is where the chunk's first word of the first row is.
INLINE bits code_plane(Format format, int plane, const char *rows, int word) {
    if (!(format_bits(format) & plane)) return (bits){0};
    const int shift = plane_shift(format, plane), bit = image_code_bit(plane, 0, 4 * word), up = shift - bit % 32;
    const bits stored = (bits)load((const float *)rows + shift * PANEL_ROWS + bit / 32, LANES);
    return (up > 0 ? stored << up : stored >> -up) & (((1u << plane) - 1) << shift) * 0x01010101;
}

INLINE bits unpack_word(Layout layout, int bias, const char *rows, int word) {
    const Format format = layout.format;
    const CodeTable table = staged_format(format) == INT8 ? integer_table(layout) : layout.table;
    const bits codes = code_plane(format, 8, rows, word) | code_plane(format, 4, rows, word) |
                       code_plane(format, 2, rows, word) | code_plane(format, 1, rows, word);
    return table.low ? look_up_bytes((byte_table)(table_halves){table.low, table.high} + (uint8_t)bias, codes) : codes;
}

// A chunk of each of the panel's vectors.
INLINE void unpack(Layout layout, Cursor at, Unpacked *to) {
    const int bias = dots_of(layout).bias;
    UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) {
        UNROLLED for (int word = 0; word < CHUNK_WORDS; word++) {
            to[v].words[word] = unpack_word(layout, bias, at.chunk + v * sizeof(bits), word);
        }
        UNROLLED for (int group = 0; group < CHUNK_COLUMNS / scaled_columns(layout); group++) {
            store_scalings(layout, unpack_scalings(layout, at, group, v), &to[v].groups[group]);
        }
    }
}

// The float32 that a weight stands for: that of one byte of a word.
INLINE vec widen_weight(Layout layout, const Unpacked *chunk, int word, int byte) {
    const int group = 4 * word / scaled_columns(layout);
    const bits codes = chunk->words[word];
    vec value = layout.format == E4M3 ? widen_e4m3(codes << (24 - 8 * byte))
                : layout.format == E2M1
                    ? widen_e2m1(codes << (28 - 8 * byte))
                    : __builtin_convertvector((mask)(codes >> 8 * byte & 0xff) - dots_of(layout).bias, vec);
    if (layout.zeros) value -= chunk->groups[group].term;
    value *= chunk->groups[group].scale;
    return layout.offsets ? value + chunk->groups[group].term : value;
}
