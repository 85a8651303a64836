// How a layout's codes meet their input. All of it follows from the range of their values.
//
// Integer dot products take unsigned bytes of weights, which are the values plus a bias, and input from -127 to 127. A
// correction that is staged with the input cancels the bias. Where sums have 16 bits they may wrap on the way, but a
// run of columns must end within range, and is then widened.
//
// Under weights of 8 bits even two products can overflow, so the input is `paired`: each two columns have an integer
// multiplier, the least under which their codes and the sum of those are in range. Widening multiplies by that at no
// cost. Most pairs are far below their chunk's largest number, so this is the more precise way to round.
#pragma once

#include "templates/cpu/vec.h"
#include "templates/layout.h"

// AVX512_BF16 multiplies bf16 pairs at twice the rate of float32, if the input is rounded to bf16 as on a GPU. Integer
// weights meet int8, where there are instructions for that, and so does E2M1, whose values are halves of integers.
INLINE Format staged_format(Format weights) {
    if (format_is_integer(weights) || weights == E2M1) return INTEGER_INPUT && HAS_INT8_DOT ? INT8 : F32;
    return HAS_BF16 && weights == BF16 && !PRECISE ? BF16 : F32;
}

// The columns of a chunk that share a scale.
INLINE int scaled_columns(Layout layout) {
    return layout.group == LEAST_GROUP ? LEAST_GROUP : CHUNK_COLUMNS;
}

// The integers that codes stand for, if those are looked up. E2M1's are twice its values.
INLINE CodeTable integer_table(Layout layout) {
    return layout.format == E2M1 ? (CodeTable){0x0c08060403020100, 0xf4f8fafcfdfeff00} : layout.table;
}

// Whether eight signed bytes all have at most this magnitude. A loop here would slow every build.
INLINE bool bytes_are_within(unsigned long long bytes, int bound) {
    const unsigned long long ones = 0x0101010101010101, negative = bytes >> 7 & ones;
    return !(((bytes ^ negative * 0xff) + negative + (127 - bound) * ones) & 0x80 * ones);
}

INLINE bool table_is_within(CodeTable table, int bound) {
    return bytes_are_within(table.low, bound) && bytes_are_within(table.high, bound);
}

// Codes with offsets count from 0. If that would cut their runs short they count from the middle, and the offsets make
// up for it.
INLINE bool is_recentred(Layout layout) {
    return INT8_DOT_SATURATES && staged_format(layout.format) == INT8 && layout.offsets &&
           format_bits(layout.format) > 4;
}

typedef struct Dots {
    int bias;
    int run;     // columns
    bool paired; // no run is short enough, so each pair of products is widened
} Dots;

INLINE Dots dots_of(Layout layout) {
    const CodeTable table = integer_table(layout);
    int bias = layout.zeros ? 0 : is_recentred(layout) ? format_zero(layout.format) : layout_zero(layout);
    if (table.low)
        bias = table_is_within(table, 16)   ? 16
               : table_is_within(table, 32) ? 32
               : table_is_within(table, 64) ? 64
                                            : 128;
    // Each half of a word takes half of a run. A run is at least a vector of input, so that staging can sum it.
    const int greatest = bias ? bias : 1 << format_bits(layout.format);
    const int run = 2 * ((INT8_DOT_SATURATES ? INT16_MAX : INT32_MAX) / 127 / greatest);
    const bool paired = run < LANES;
    return (Dots){bias, paired ? scaled_columns(layout) : smaller(run, scaled_columns(layout)), paired};
}
