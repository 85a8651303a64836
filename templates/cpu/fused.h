// What generated prologues and epilogues look like, and what they call beside pointwise operations.
// templates/cuda/fused.cuh offers the same names, so the compiler writes one text for both back ends.
//
// The generated file defines these first:
//     PRECISE         1 to keep a product's input in float32
//     INTEGER_INPUT   1 to round the input of integer weights to int8
//     CACHE_FORMAT    the Format of keys and values
//     ADAPTER_FORMAT  and of adapters' matrices
//     SLOT_PAGES      the stride between two slots' entries in the page table
#pragma once

#include "templates/cpu/pointwise.h"
#include "templates/packed_weight.h"
#include "templates/step.h"

typedef float operand;

// What a norm subtracts from a group of columns, and then multiplies it by.
typedef struct Moments {
    float mean, scale;
} Moments;

// Each works on `n` adjacent columns or pairs of one row.
typedef vec NormInput(const void *arguments, int row, int column, int n);
typedef vec Prologue(const void *arguments, int row, int column, int n, Moments norm);
typedef void RowBody(const void *arguments, int row, int index, int n, Moments norm);
typedef void Epilogue(const void *arguments, int row, int column, int n, vec value);
typedef void PairEpilogue(const void *arguments, int row, int pair, int n, vec first, vec second);

typedef struct Norm {
    int groups; // 0 for no norm
    int group_width;
    float eps;
    bool centered, largest; // `largest` makes the scale the greatest magnitude
    NormInput *input;
} Norm;

// The mean of a group's distances from `center`, or of their squares.
INLINE float group_mean(Norm norm, const void *arguments, int row, int group, float center, bool squared) {
    vec sum = {0};
    for (int i = 0; i < norm.group_width; i += LANES) {
        vec x = norm.input(arguments, row, group * norm.group_width + i, smaller(LANES, norm.group_width - i)) - center;
        x = choose((mask)lane_numbers() < norm.group_width - i, x, splat(0));
        sum = squared ? multiply_add(x, x, sum) : sum + x;
    }
    return lane_sum(sum) / norm.group_width;
}

INLINE float group_largest(Norm norm, const void *arguments, int row, int group) {
    vec largest = {0};
    for (int i = 0; i < norm.group_width; i += LANES) {
        int n = smaller(LANES, norm.group_width - i);
        vec x = magnitude_of(norm.input(arguments, row, group * norm.group_width + i, n));
        largest = op_max(largest, choose((mask)lane_numbers() < n, x, splat(0)));
    }
    return lane_max(largest);
}

INLINE Moments norm_moments(Norm norm, const void *arguments, int row, int group) {
    if (!norm.groups) return (Moments){0, 1};
    if (norm.largest) return (Moments){0, group_largest(norm, arguments, row, group)};
    float mean = norm.centered ? group_mean(norm, arguments, row, group, 0, false) : 0;
    return (Moments){mean, 1 / sqrtf(group_mean(norm, arguments, row, group, mean, true) + norm.eps)};
}

// Columns of a row of `width`, with zeros on both sides of it.
INLINE vec load_within(const float *row, int width, int column, int n, bool from_other_blocks) {
    (void)from_other_blocks;
    if (column >= 0 && column + n <= width) return load(row + column, n);
    vec v = {0};
    for (int i = column < 0 ? -column : 0; i < smaller(n, width - column); i++) v[i] = row[column + i];
    return v;
}

// `places` has the packed column for each of the row's, or is null if they are in order.
INLINE vec load_embedding(const char *matrix, Layout layout, const int *places, int token, int column, int n) {
    const int size = format_bytes(layout.format), row = token % PANEL_ROWS;
    const unsigned char *panel = (const unsigned char *)matrix + token / PANEL_ROWS * panel_bytes(layout);
    char floats[sizeof(vec)] = {0};
    vec decoded = {0};
    for (int i = 0; i < n; i++) {
        int place = places ? places[column + i] : column + i;
        if (layout.group) decoded[i] = read_weight(layout, panel, row, place, false);
        else
            memcpy(floats + i * size,
                   panel + packed_index(row, place, layout.columns, layout.format == BF16 ? 2 : 1) * size, size);
    }
    return layout.group ? decoded : load_as(layout.format, floats, LANES);
}

INLINE void store_cached(char *page, int index, vec v, int n) {
    store_as(CACHE_FORMAT, page + index * format_bytes(CACHE_FORMAT), v, n);
}

// A page of keys is [width][PAGE_TOKENS], so that a vector holds one dimension of many keys.
INLINE void store_keys(char *page, int position, int width, int column, vec v, int n) {
    (void)width;
    const int size = format_bytes(CACHE_FORMAT);
    char *to = page + (column * PAGE_TOKENS + position % PAGE_TOKENS) * size;
    char lanes[sizeof v];
    store_as(CACHE_FORMAT, lanes, v, LANES);
    for (int i = 0; i < n; i++) memcpy(to + i * PAGE_TOKENS * size, lanes + i * size, size);
}

// A page of values is [width / band][PAGE_TOKENS][band], so that a head's lie together. Whole rows would scatter them,
// and take twice as long to read.
INLINE int value_band(int width) {
    return width % 32 ? width : 32;
}

// In bytes.
INLINE int value_offset(int width, int token, unsigned column) {
    const unsigned band = value_band(width);
    return ((column / band * PAGE_TOKENS + token) * band + column % band) * format_bytes(CACHE_FORMAT);
}

INLINE void store_values(char *page, int position, int width, int column, vec v, int n) {
    const int size = format_bytes(CACHE_FORMAT), token = position % PAGE_TOKENS;
    char lanes[sizeof v];
    store_as(CACHE_FORMAT, lanes, v, LANES);
    if (column % value_band(width) + n <= value_band(width))
        memcpy(page + value_offset(width, token, column), lanes, n * size);
    else
        for (int i = 0; i < n; i++) memcpy(page + value_offset(width, token, column + i), lanes + i * size, size);
}

// In FP8, either page ends with float scales[heads][PAGE_TOKENS].
INLINE void store_cache_scales(char *page, int position, int width, int head_dim, int column, vec scale, int n) {
    float *scales = (float *)(page + width * PAGE_TOKENS) + position % PAGE_TOKENS;
    for (int i = (head_dim - column % head_dim) % head_dim; i < n; i += head_dim)
        scales[(column + i) / head_dim * PAGE_TOKENS] = scale[i];
}

INLINE vec load_adapter(const char *values, long long index, int n) {
    return load_as(ADAPTER_FORMAT, values + index * format_bytes(ADAPTER_FORMAT), n);
}

INLINE vec splat_adapter(const char *values, long long index) {
    return splat(load_adapter(values, index, 1)[0]);
}

// What other threads of the same kernel have written.
INLINE vec load_partial(const float *from, int n) {
    return load(from, n);
}

#include "templates/adapt_embedding.h"
#include "templates/convolve_step.h"
#include "templates/entries.h"
#include "templates/ngrams.h"
