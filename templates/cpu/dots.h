// How a layout's codes meet their input. All of it follows from the range of their values.
//
// Integer dot products take unsigned bytes of weights, which are the values plus a bias, and input from -127 to 127. A
// correction that is staged with the input cancels the bias. Where sums have 16 bits they may wrap on the way, but a
// run of columns must end within range, and is then widened.
//
// Under weights of 8 bits even two products could overflow, so the input has `multipliers`. The four columns that meet
// in one sum of 16 bits, 0, 1, 4 and 5 of each eight or the others, share an integer: the least under which their
// positive codes, and their negative ones, add up to no more than one code's range. Widening multiplies by that at no
// cost. A few numbers of a chunk are usually far above the rest, which this then rounds more finely.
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

enum { MULTIPLIED_COLUMNS = 8 }; // that have a word of two multipliers

typedef struct Dots {
    int bias;
    int run;          // columns
    bool multipliers; // no run is short enough without them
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
    const bool multipliers = run < LANES;
    return (Dots){bias, multipliers ? scaled_columns(layout) : smaller(run, scaled_columns(layout)), multipliers};
}
