// What generated prologues and epilogues call. templates/cpu/fused.h offers the same names over vectors; here a thread
// has one column, so `vec` is a float and the lane count `n` is always 1.
//
// The generated file defines these first: SLOT_PAGES, the stride between slots' page tables;
// and CACHE_FORMAT, which is E4M3 or else that of the operands.
#pragma once

#include "templates/cuda/moments.cuh"
#include "templates/packed_weight.h"
#include "templates/step.h"

#define INFINITY __int_as_float(0x7f800000)

using vec = float;

// An angle over pi, from -1 to 1. sinf and cosf would keep a table for great angles in local memory.
INLINE float half_turns(float angle) {
    double turns = angle * 0.15915494309189535;
    return static_cast<float>(turns - rint(turns)) * 2;
}

// clang-format off
INLINE vec splat(float x) { return x; }
INLINE float first_lane(vec v) { return v; }
INLINE vec load(const float *from, int = 1) { return *from; }
INLINE vec load_partial(const float *from, int) { return load_partial(from); }
INLINE vec load(const operand *from, int = 1) { return widen(from->bits); }
INLINE void store(float *to, vec v, int = 1) { *to = v; }
INLINE void store(operand *to, vec v, int = 1) { *to = narrow(v); }

INLINE vec multiply_add(vec a, vec b, vec c) { return fmaf(a, b, c); }
INLINE vec op_min(vec a, vec b) { return b < a ? b : a; }
INLINE vec op_max(vec a, vec b) { return b > a ? b : a; }
INLINE vec op_floor(vec x) { return floorf(x); }
INLINE vec op_exp(vec x) { return __expf(x); }
INLINE vec op_log(vec x) { return logf(x); }
INLINE vec op_sqrt(vec x) { return sqrtf(x); }
INLINE vec op_sin(vec x) { return sinpif(half_turns(x)); }
INLINE vec op_cos(vec x) { return cospif(half_turns(x)); }
INLINE vec op_tanh(vec x) { return tanhf(x); }
INLINE vec op_erf(vec x) { return erff(x); }
INLINE vec op_sigmoid(vec x) { return __fdividef(1, 1 + __expf(-x)); }
INLINE vec op_silu(vec x) { return x * op_sigmoid(x); }
INLINE vec op_softplus(vec x) { return x > 20 ? x : log1pf(__expf(x)); }
// clang-format on

// For the formats that scales have.
INLINE float load_as(Format format, const void *values, long long index) {
    if (format == F32) return static_cast<const float *>(values)[index];
    if (format == E8M0) return e8m0_value(static_cast<const unsigned char *>(values)[index]);
    unsigned short half = static_cast<const unsigned short *>(values)[index];
    return format == F16 ? widen_f16(half) : widen_bf16(half);
}

// `places` has the packed column for each of the row's, or is null if they are in order.
INLINE vec load_embedding(const char *matrix, Layout layout, const int *places, int token, int column, int) {
    if (!layout.group)
        return load(reinterpret_cast<const operand *>(matrix) + static_cast<size_t>(token) * layout.columns + column);
    const unsigned char *panel =
        reinterpret_cast<const unsigned char *>(matrix) + token / PANEL_ROWS * panel_bytes(layout);
    return read_weight(layout, panel, token % PANEL_ROWS, places ? places[column] : column, true);
}

// A column of a row of `width`, with zeros on both sides of it.
INLINE vec load_within(const float *row, int width, int column, int, bool from_other_blocks) {
    if (column < 0 || column >= width) return 0;
    return from_other_blocks ? load_partial(row + column) : row[column];
}

INLINE void store_cached(char *page, int index, vec v, int) {
    if constexpr (CACHE_FORMAT == E4M3) page[index] = static_cast<char>(e4m3_code(v));
    else store(reinterpret_cast<operand *>(page) + index, v);
}

// A page of keys, and one of values, is [PAGE_TOKENS][width].
INLINE void store_values(char *page, int position, int width, int column, vec v, int n) {
    store_cached(page, position % PAGE_TOKENS * width + column, v, n);
}

INLINE void store_keys(char *page, int position, int width, int column, vec v, int n) {
    store_values(page, position, width, column, v, n);
}

// In FP8, either page ends with float scales[heads][PAGE_TOKENS].
INLINE void store_cache_scales(char *page, int position, int width, int head_dim, int column, vec scale, int) {
    float *scales = reinterpret_cast<float *>(page + width * PAGE_TOKENS);
    if (column % head_dim == 0) scales[column / head_dim * PAGE_TOKENS + position % PAGE_TOKENS] = scale;
}

// An adapter's matrices are operands.
INLINE vec load_adapter(const char *values, long long index, int) {
    return load(reinterpret_cast<const operand *>(values) + index);
}

INLINE vec splat_adapter(const char *values, long long index) {
    return load_adapter(values, index, 1);
}

#include "templates/adapt_embedding.h"
#include "templates/convolve_step.h"
#include "templates/entries.h"
#include "templates/ngrams.h"

// What a loop's fetch has loaded for one column (compiler/target/statements.h), and for a pair of a product's results.
template <int COUNT>
struct Values {
    float at[COUNT ? COUNT : 1];
};

template <int COUNT>
struct PairValues {
    using Side = Values<COUNT>;
    Side sides[2];
};
