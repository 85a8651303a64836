#include "compiler/weights/quantize.h"

#include <math.h>
#include <xmmintrin.h>

#include "compiler/weights/scale_search.h"
#include "runtime/base/numbers.h"

enum { CANDIDATES = 8 }; // scales that one pass over a group tries

#define NEGLIGIBLE 1e-30f // a group with nothing larger is all zeros
#define ROUNDER 0x1.8p23f // adding this and taking it off again rounds to a whole number

typedef struct Search {
    const float *values;
    int count;
    float lowest, highest; // codes, less the zero
    float extreme;         // the value of greatest magnitude, which is the unit of all below
    float typical;         // the root mean square
    float bound;           // the squared error of plain rounding
    float scale, error;    // the best so far, and its weighted error
} Search;

static float round_to_bf16(float value) {
    return float_of_bits((bits_of_float(value) + 0x8000) & 0xffff0000);
}

static float nearest_code(const Search *search, float value, float scale) {
    float code = value / scale + ROUNDER - ROUNDER;
    return code < search->lowest ? search->lowest : code > search->highest ? search->highest : code;
}

// Large weights matter more to a model than their share of the squared error says. This takes 0.7% off
// SmolLM2-135M's perplexity in int4-g32.
static float importance(const Search *search, float value) {
    return search->typical + fabsf(value / search->extreme);
}

// The first two scales of a search must be those of plain rounding. No scale that errs more than they do is taken.
static void try_scales(Search *search, const float scales[CANDIDATES]) {
    __m128 inverses[2], plain[2] = {0}, weighted[2] = {0};
    __m128 lowest = _mm_set1_ps(search->lowest), highest = _mm_set1_ps(search->highest);
    for (int v = 0; v < 2; v++) inverses[v] = 1 / _mm_loadu_ps(scales + 4 * v);
    for (int i = 0; i < search->count; i++) {
        float weight = importance(search, search->values[i]);
#pragma GCC unroll 2
        for (int v = 0; v < 2; v++) {
            __m128 exact = search->values[i] * inverses[v];
            __m128 miss = exact - _mm_min_ps(_mm_max_ps(exact + ROUNDER - ROUNDER, lowest), highest);
            plain[v] += miss * miss;
            weighted[v] += weight * (miss * miss);
        }
    }
    for (int v = 0; v < 2; v++) {
        __m128 steps = _mm_loadu_ps(scales + 4 * v) / search->extreme;
        plain[v] *= steps * steps, weighted[v] *= steps * steps;
    }
    if (search->error == INFINITY) search->bound = fminf(plain[0][0], plain[0][1]);
    for (int i = 0; i < CANDIDATES; i++)
        if (plain[i / 4][i % 4] <= search->bound && weighted[i / 4][i % 4] < search->error)
            search->scale = scales[i], search->error = weighted[i / 4][i % 4];
}

// The codes that the extreme value is tried at. There is one more code below zero than above, and a scale may be
// negative, so the extreme can have it. With 8 bits clipping does not pay, but a grid may happen to fit.
static const float int4_extremes[][CANDIDATES] = {
    {-8, 7, -7.8f, -7.6f, -7.4f, -7.2f, -7, -6.8f},
    {-8.2f, -8.4f, -8.6f, -8.8f, -9, 6.8f, 7.2f, 7.4f},
    {-9.4f, -9.8f, -10.3f, -11, -12, -13, 7.7f, 8}, // for large groups, whose extreme lies far out
};
static const float int8_extremes[][CANDIDATES] = {
    {-128, 127, -127.2f, -126.4f, -125.6f, -124.8f, -124, -123.2f},
};

static void try_extreme_at(Search *search, const float codes[CANDIDATES]) {
    float scales[CANDIDATES];
    for (int i = 0; i < CANDIDATES; i++) scales[i] = round_to_bf16(search->extreme / codes[i]);
    try_scales(search, scales);
}

// Tries the bf16 numbers around the least-squares scale for the best codes so far.
static void refine(Search *search) {
    float products = 0, squares = 0, scales[CANDIDATES];
    for (int i = 0; i < search->count; i++) {
        float code = nearest_code(search, search->values[i], search->scale);
        float weighted = importance(search, search->values[i]) * code;
        products += weighted * (search->values[i] / search->scale), squares += weighted * code;
    }
    uint32_t fitted = bits_of_float(round_to_bf16(search->scale * (products / squares)));
    for (int i = 0; i < CANDIDATES; i++) scales[i] = float_of_bits(fitted + (i - CANDIDATES / 2) * 0x10000);
    try_scales(search, scales);
}

static uint32_t quantize_integers(Format format, const float *values, int count, uint8_t *codes) {
    int zero = format_zero(format);
    Search search = {values, count, -zero, zero - 1, .error = INFINITY};
    for (int i = 0; i < count; i++)
        search.extreme = fabsf(values[i]) > fabsf(search.extreme) ? values[i] : search.extreme;
    if (fabsf(search.extreme) < NEGLIGIBLE) return memset(codes, zero, count), 0;
    for (int i = 0; i < count; i++) search.typical += values[i] / search.extreme * (values[i] / search.extreme);
    search.typical = sqrtf(search.typical / count);
    for (int pass = 0; pass < (format == INT8 ? 1 : count > 64 ? 3 : 2); pass++)
        try_extreme_at(&search, (format == INT8 ? int8_extremes : int4_extremes)[pass]);
    refine(&search);
    for (int i = 0; i < count; i++) codes[i] = (int)nearest_code(&search, values[i], search.scale) + zero;
    return bits_of_float(search.scale) >> 16;
}

static uint32_t quantize_e4m3(const float *values, int count, float largest, uint8_t *codes) {
    float scale = fmaxf(largest, NEGLIGIBLE) / E4M3_LARGEST;
    for (int i = 0; i < count; i++) codes[i] = e4m3_code(values[i] / scale);
    return bits_of_float(scale);
}

// The nearest, with ties to even.
static int e2m1_code(float value) {
    float size = fabsf(value);
    return (size > 0.25f) + (size >= 0.75f) + (size > 1.25f) + (size >= 1.75f) + (size > 2.5f) + (size >= 3.5f) +
           (size > 5) + (value < 0 ? 8 : 0);
}

// The usual exponent puts the greatest magnitude between 4 and 8, and so may clip it at 6. Its neighbours are tried
// too.
static uint32_t quantize_e2m1(const float *values, int count, uint8_t *codes) {
    uint32_t most = 0;
    for (int i = 0; i < count; i++) most = max_of(most, bits_of_float(values[i]) & 0x7fffffff);
    int usual = max_of((int)(most >> 23) - 2, 2), best = usual;
    float least = INFINITY;
    for (int exponent = usual - 1; exponent <= min_of(usual + 1, 252); exponent++) { // above that, 6 overflows
        float inverse = 1 / e8m0_value(exponent), error = 0;
        for (int i = 0; i < count; i++) {
            float miss = values[i] * inverse - e2m1_value(e2m1_code(values[i] * inverse));
            error += miss * miss;
        }
        error = ldexpf(error, 2 * (exponent - usual));
        if (error < least) least = error, best = exponent;
    }
    for (int i = 0; i < count; i++) codes[i] = e2m1_code(values[i] / e8m0_value(best));
    return best;
}

static int group_size(const Weight *weight) {
    return weight->groups > 1 ? weight->quantization.group : weight->stored_columns;
}

void quantize_find_largest(const Weight *weight, const float *values, float *largest) {
    IndexRange groups = weight_used_groups(weight);
    for (int group = groups.begin, size = group_size(weight); group < groups.end; group++) {
        uint32_t most = 0; // magnitudes order as their bits do
        for (int i = group * size, end = min_of(i + size, weight->stored_columns); i < end; i++)
            most = max_of(most, bits_of_float(values[i]) & 0x7fffffff);
        largest[group] = float_of_bits(most);
    }
}

static void search_row(const Weight *weight, const float *values, CodeRow to) {
    const Codebook codebook = codebook_of(weight->layout);
    const int size = group_size(weight), superblock_groups = weight_superblock_groups(weight);
    IndexRange groups = weight_used_groups(weight);
    ScaleBits superblock = {0};
    for (int group = groups.begin; group < groups.end; group++) {
        int first = group * size, left = weight->stored_columns - first;
        if (codebook.layout.superblock && group % superblock_groups == 0) {
            superblock = search_superblock(&codebook, values + first, min_of(weight->quantization.superblock, left));
            to.superblock_scales[group / superblock_groups] = superblock.scale;
            to.superblock_offsets[group / superblock_groups] = superblock.offset;
        }
        ScaleGroup members = {values + first, .count = min_of(size, left)};
        ScaleBits bits = search_group(&codebook, superblock, &members, to.codes + first).bits;
        to.scales[group] = bits.scale;
        if (codebook.layout.offsets) to.offsets[group] = bits.offset;
    }
}

static bool has_own_search(Layout layout) {
    if (layout.format == INT4 || layout.format == INT8) return layout.scale_format == BF16;
    return layout.format == E4M3 || layout.scale_format == E8M0;
}

void quantize_row(const Weight *weight, const float *values, const float *largest, CodeRow to) {
    if (!has_own_search(weight->layout)) {
        search_row(weight, values, to);
        return;
    }
    Format format = weight->layout.format;
    IndexRange groups = weight_used_groups(weight);
    for (int group = groups.begin, size = group_size(weight); group < groups.end; group++) {
        int first = group * size, count = min_of(size, weight->stored_columns - first);
        if (format == E4M3) to.scales[group] = quantize_e4m3(values + first, count, largest[group], to.codes + first);
        else if (format == E2M1) to.scales[group] = quantize_e2m1(values + first, count, to.codes + first);
        else to.scales[group] = quantize_integers(format, values + first, count, to.codes + first);
    }
}
