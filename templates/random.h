// Random numbers as pure functions, so that every device, thread count and batch draws the same ones.
#pragma once

#include "templates/layout.h"

// SplitMix64's output function over a key and a counter.
INLINE unsigned long long random_bits(unsigned long long key, unsigned long long counter) {
    unsigned long long bits = key + (counter + 1) * 0x9e3779b97f4a7c15ULL;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ULL;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebULL;
    return bits ^ bits >> 31;
}

// Strictly between 0 and 1.
INLINE float random_fraction(unsigned long long key, unsigned long long counter) {
    return ((float)(int)(random_bits(key, counter) >> 41) + 0.5f) * 0x1p-23f;
}

// A synthetic matrix is drawn eight columns at a time: byte i of the result gives column 8 * octet + i.
INLINE unsigned long long synthetic_octet(int matrix, int row, int octet) {
    return random_bits(random_bits(0, matrix), (unsigned long long)row << 32 | (unsigned)octet);
}

// The power of two that gives a row of synthetic weights a length between 1/2 and 1.
INLINE float synthetic_scale(int columns) {
    float scale = 1.0f / 128;
    while (scale * scale * (256 * 256 / 12.0f) * (float)columns > 1) scale /= 2;
    return scale;
}

// Exact in every dtype, and 0 on average.
INLINE float synthetic_weight(unsigned long long octet, int i, float scale) {
    return ((float)(int)(octet >> 8 * i & 255) - 127.5f) * scale;
}

// A word of floats or exponents that are `value`, which they hold exactly, but for their signs.
INLINE unsigned synthetic_floats(Format format, float value, unsigned signs) {
    unsigned single = bits_of_float(value);
    if (format == E8M0) return (single >> 23) * 0x01010101u;
    if (format == F32) return single ^ (signs & 0x80000000);
    unsigned half = format == BF16     ? single >> 16
                    : value < 0x1p-14f ? (unsigned)(value * 0x1p24f)
                                       : (single >> 13) - (112 << 10);
    return half * 0x10001u ^ (signs & 0x80008000);
}

// A synthetic matrix of codes is drawn as the words that an image would hold. Scales that have a sign get either, and
// an offset has the other, so that the weights are 0 on average.
INLINE unsigned synthetic_word(Layout layout, float scale, int matrix, int panel, int word) {
    unsigned drawn = (unsigned)synthetic_octet(matrix, panel, word);
    int byte = 4 * word, outer = superblock_header_bytes(layout);
    if (outer) byte %= superblock_offset(layout, layout.superblock);
    Format floats = outer ? layout.superblock_format : layout.scale_format;
    if (byte >= outer) {
        byte = (byte - outer) % header_stride(layout);
        if (byte >= header_bytes(layout)) return layout.format == E4M3 ? (drawn & 0x9f9f9f9f) | 0x20202020 : drawn;
        if (outer) return layout.scale_format == E4M3 ? (drawn & 0x07070707) | 0x30303030 : drawn;
        byte %= group_header_bytes(layout);
    }
    bool is_second = byte >= field_bytes(floats);
    if (is_second && layout.zeros) return (drawn & 0x01010101) + (format_zero(layout.format) - 1) * 0x01010101u;
    scale *= has_table(layout) ? 1 : layout.format == E4M3 ? 64 : 256 >> format_bits(layout.format);
    if (format_is_integer(layout.scale_format)) scale /= (float)format_zero(layout.scale_format);
    if (!is_second) return synthetic_floats(floats, scale, drawn);
    unsigned signs = ~(unsigned)synthetic_octet(matrix, panel, word - field_bytes(floats) / 4);
    return synthetic_floats(floats, scale * ((float)format_zero(layout.format) - 0.5f), signs);
}
