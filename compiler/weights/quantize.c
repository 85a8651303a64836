#include "compiler/weights/quantize.h"

#include <math.h>
#include <xmmintrin.h>

#include "runtime/base/numbers.h"

enum { CANDIDATES = 8 }; // scales that one pass over a group tries

#define NEGLIGIBLE 1e-30f // a group with nothing larger is all zeros
#define ROUNDER 0x1.8p23f // adding this and taking it off again rounds to a whole number

typedef struct Search {
    const float *values;
    int count;
    float lowest, highest; // codes, less the zero
    float extreme;         // the value of greatest magnitude
    float scale, error;    // the best so far; the error counts in units of `extreme`
} Search;

static float round_to_bf16(float value) {
    return float_of_bits((bits_of_float(value) + 0x8000) & 0xffff0000);
}

static float nearest_code(const Search *search, float value, float scale) {
    float code = value / scale + ROUNDER - ROUNDER;
    return code < search->lowest ? search->lowest : code > search->highest ? search->highest : code;
}

static void try_scales(Search *search, const float scales[CANDIDATES]) {
    __m128 inverses[2], sums[2] = {0}, lowest = _mm_set1_ps(search->lowest), highest = _mm_set1_ps(search->highest);
    for (int v = 0; v < 2; v++) inverses[v] = 1 / _mm_loadu_ps(scales + 4 * v);
    for (int i = 0; i < search->count; i++) {
#pragma GCC unroll 2
        for (int v = 0; v < 2; v++) {
            __m128 exact = search->values[i] * inverses[v];
            __m128 miss = exact - _mm_min_ps(_mm_max_ps(exact + ROUNDER - ROUNDER, lowest), highest);
            sums[v] += miss * miss;
        }
    }
    for (int i = 0; i < CANDIDATES; i++) {
        float step = scales[i] / search->extreme, error = sums[i / 4][i % 4] * step * step;
        if (error < search->error) search->scale = scales[i], search->error = error;
    }
}

// Tries the scales that would take the extreme value to `code`, `code + step` and so on.
static void try_extreme_at(Search *search, float code, float step) {
    float scales[CANDIDATES];
    for (int i = 0; i < CANDIDATES; i++) scales[i] = round_to_bf16(search->extreme / (code + i * step));
    try_scales(search, scales);
}

// Tries the bf16 numbers around the least-squares scale for the best codes so far.
static void refine(Search *search) {
    float products = 0, squares = 0, scales[CANDIDATES];
    for (int i = 0; i < search->count; i++) {
        float code = nearest_code(search, search->values[i], search->scale);
        products += code * (search->values[i] / search->scale), squares += code * code;
    }
    uint32_t fitted = bits_of_float(round_to_bf16(search->scale * (products / squares)));
    for (int i = 0; i < CANDIDATES; i++) scales[i] = float_of_bits(fitted + (i - CANDIDATES / 2) * 0x10000);
    try_scales(search, scales);
}

// There is one more code below zero than above, and a scale may be negative, so the extreme value can have it.
static uint32_t quantize_integers(Format format, const float *values, int count, uint8_t *codes) {
    int zero = format_zero(format);
    Search search = {values, count, -zero, zero - 1, .error = INFINITY};
    for (int i = 0; i < count; i++)
        search.extreme = fabsf(values[i]) > fabsf(search.extreme) ? values[i] : search.extreme;
    if (fabsf(search.extreme) < NEGLIGIBLE) return memset(codes, zero, count), 0;
    if (format == INT8) { // clipping does not pay with so many codes, but a grid may happen to fit
        try_extreme_at(&search, -128, 0.75f);
        try_extreme_at(&search, 127, -0.75f);
    } else {
        try_extreme_at(&search, -8, 0.2f);
        try_extreme_at(&search, -8.2f, -0.2f);
        try_extreme_at(&search, 6.6f, 0.2f);
        if (count > 64) try_extreme_at(&search, -10, -0.6f); // in a large group, the extreme lies far out
    }
    refine(&search);
    for (int i = 0; i < count; i++) codes[i] = (int)nearest_code(&search, values[i], search.scale) + zero;
    return bits_of_float(search.scale) >> 16;
}

static uint32_t quantize_e4m3(const float *values, int count, float largest, uint8_t *codes) {
    float scale = fmaxf(largest, NEGLIGIBLE) / E4M3_LARGEST;
    for (int i = 0; i < count; i++) codes[i] = e4m3_code(values[i] / scale);
    return bits_of_float(scale);
}

static int group_size(const Weight *weight) {
    return weight->groups > 1 ? weight->quantization.group : weight->columns;
}

void quantize_find_largest(const Weight *weight, const float *values, float *largest) {
    for (int group = 0, size = group_size(weight); group < weight->groups; group++) {
        uint32_t most = 0; // magnitudes order as their bits do
        for (int i = group * size, end = min_of(i + size, weight->columns); i < end; i++)
            most = max_of(most, bits_of_float(values[i]) & 0x7fffffff);
        largest[group] = float_of_bits(most);
    }
}

void quantize_row(const Weight *weight, const float *values, const float *largest, CodeRow to) {
    Format format = weight->layout.format;
    for (int group = 0, size = group_size(weight); group < weight->groups; group++) {
        int first = group * size, count = min_of(size, weight->columns - first);
        to.scales[group] = format == E4M3 ? quantize_e4m3(values + first, count, largest[group], to.codes + first)
                                          : quantize_integers(format, values + first, count, to.codes + first);
    }
}
