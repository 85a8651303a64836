#include "compiler/weights/scale_search.h"

#include <float.h>
#include <math.h>

#include "runtime/base/numbers.h"
#include "runtime/exec/dtype.h"

enum { LANES = 8, VECTORS = 4, CANDIDATES = LANES * VECTORS }; // a candidate in each lane

#define NEGLIGIBLE 1e-30f // a group with nothing larger is all zeros
#define ROUNDER 0x1.8p23f // adding this and taking it off again rounds to a whole number
#define F16_LARGEST 65504.0f

// Where candidates lie, beside the scale of plain rounding. The loss on SmolLM2's layers changes little with these.
#define CLIPPED_CODES 3.0f       // the least is smaller by this over the number of codes,
#define LARGE_CLIPPED_CODES 7.0f // or this in a large group, whose extreme lies far out,
#define MOST_CLIPPED 0.7f        // but by no more than this share
#define MOST_STRETCH 0.25f       // the greatest is larger by this share
#define LATTICE_SPAN 0.7f        // with offsets: of a group's range, over the root of the highest code

#define HEADROOM 1.05f // of a superblock, so that its greatest group has a choice too

typedef float Lanes __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t LaneBits __attribute__((vector_size(sizeof(Lanes))));

#define SELECT(mask, yes, no) ((Lanes)(((mask) & (LaneBits)(yes)) | (~(mask) & (LaneBits)(no))))
#define EACH_VECTOR(v) _Pragma("GCC unroll 4") for (int v = 0; (v) < VECTORS; (v)++)

INLINE float clamp(float value, float lowest, float highest) {
    return value < lowest ? lowest : value > highest ? highest : value;
}

Codebook codebook_of(Layout layout) {
    static const uint8_t rising_e2m1[] = {15, 14, 13, 12, 11, 10, 9, 0, 1, 2, 3, 4, 5, 6, 7};
    int codes = 1 << format_bits(layout.format), zero = layout_zero(layout);
    Codebook codebook = {layout, -zero, codes - 1 - zero, .levels = has_table(layout) ? codes : 0};
    if (layout.format == E2M1) codebook.levels = COUNT_OF(rising_e2m1);
    for (int i = 0; i < codebook.levels; i++) {
        codebook.codes[i] = layout.format == E2M1 ? rising_e2m1[i] : i;
        codebook.values[i] = code_value(layout, codebook.codes[i], 0);
    }
    for (int i = 1; i < codebook.levels; i++)
        codebook.changes[i] = bits_of_float(codebook.values[i - 1]) ^ bits_of_float(codebook.values[i]);
    for (int i = 0; i < MOST_LEVELS; i++)
        codebook.midpoints[i] = i && i < codebook.levels ? (codebook.values[i - 1] + codebook.values[i]) / 2 : INFINITY;
    if (codebook.levels) codebook.lowest = codebook.values[0], codebook.highest = codebook.values[codebook.levels - 1];
    return codebook;
}

INLINE int nearest_code(const Codebook *codebook, float value) {
    if (!codebook->levels)
        return (int)(clamp(value, codebook->lowest, codebook->highest) + ROUNDER - ROUNDER - codebook->lowest);
    int level = 0;
    for (int i = 0; i < MOST_LEVELS; i++) level += value > codebook->midpoints[i];
    return codebook->codes[level];
}

// Scales

static float largest_scale(Layout layout) {
    if (layout.scale_format == E4M3) return E4M3_LARGEST;
    return (float)((1 << format_bits(layout.scale_format)) - 1 - scale_zero(layout));
}

INLINE float largest_float(Format format) {
    return format == F16 ? F16_LARGEST : FLT_MAX / 2;
}

// Of the nearest finite number.
INLINE uint32_t nearest_bits(Format format, int zero, float value) {
    if (format_is_integer(format))
        return (int)(clamp(value, -zero, (1 << format_bits(format)) - 1 - zero) + ROUNDER - ROUNDER) + zero;
    if (format == E4M3) return e4m3_code(value);
    float largest = largest_float(format);
    uint32_t bits = 0;
    dtype_write_many((DType)format, &(float){clamp(value, -largest, largest)}, 1, &bits);
    return bits;
}

// A small float may be far from the value, and must not fall short of it.
static uint32_t covering_bits(Format format, float value) {
    uint32_t bits = nearest_bits(format, 0, value);
    return bits + (fabsf(format_value(format, bits, 0)) < fabsf(value) && fabsf(value) < largest_float(format));
}

typedef struct Range {
    float least, greatest; // with 0 between them
} Range;

INLINE Range range_of(const float *values, int count) {
    Range range = {0, 0};
    for (int i = 0; i < count; i++) {
        range.least = values[i] < range.least ? values[i] : range.least;
        range.greatest = values[i] > range.greatest ? values[i] : range.greatest;
    }
    return range;
}

INLINE float extreme_of(Range range) {
    return -range.least > range.greatest ? range.least : range.greatest;
}

ScaleBits search_superblock(const Codebook *codebook, const float *values, int count) {
    const Layout layout = codebook->layout;
    float scale = 0, offset = 0;
    for (int first = 0; first < count; first += layout.group) {
        Range range = range_of(values + first, min_of(layout.group, count - first));
        scale = fmaxf(scale, layout.offsets ? range.greatest / codebook->highest - range.least / codebook->highest
                                            : fabsf(extreme_of(range) / codebook->lowest));
        offset = fminf(offset, range.least);
    }
    return (ScaleBits){covering_bits(layout.superblock_format, HEADROOM * scale / largest_scale(layout)),
                       covering_bits(layout.superblock_format, HEADROOM * offset / largest_scale(layout))};
}

// The search

typedef struct Search {
    const Codebook *codebook;
    const ScaleGroup *group;
    float unit;                                // the greatest magnitude, by which all is divided lest squares overflow
    float superblock_scale, superblock_offset; // 1 without superblocks

    ScaleBits bits[CANDIDATES];
    Lanes scales[VECTORS], offsets[VECTORS];

    GroupFit best;
    float rounded[MOST_FEEDBACK_COLUMNS]; // under feedback, what the best made of each value
} Search;

INLINE float multiplier_of(const Layout *layout, uint32_t superblock_bits) {
    return layout->superblock ? format_value(layout->superblock_format, superblock_bits, 0) : 1;
}

// The stored number nearest to `value`, under a superblock's `multiplier`.
INLINE float nearest_stored(const Layout *layout, float multiplier, float value, uint32_t *bits) {
    *bits = nearest_bits(layout->scale_format, scale_zero(*layout), multiplier ? value / multiplier : 0);
    return format_value(layout->scale_format, *bits, scale_zero(*layout)) * multiplier;
}

INLINE void propose_scale(Search *search, int i, float scale) {
    search->scales[i / LANES][i % LANES] =
        nearest_stored(&search->codebook->layout, search->superblock_scale, scale, &search->bits[i].scale);
}

// Turns each lane into the nearest value of the codebook.
INLINE void round_lanes(const Codebook *codebook, Lanes exact[VECTORS]) {
    const Lanes lowest = (Lanes){0} + codebook->lowest, highest = (Lanes){0} + codebook->highest;
    if (!codebook->levels) {
        EACH_VECTOR(v) {
            Lanes raised = SELECT(exact[v] > lowest, exact[v], lowest);
            exact[v] = SELECT(raised < highest, raised, highest) + ROUNDER - ROUNDER;
        }
        return;
    }
    LaneBits bits[VECTORS]; // each midpoint that a lane is above flips them from one value's to the next's
    EACH_VECTOR(v) bits[v] = (LaneBits)lowest;
    for (int i = 1; i < codebook->levels; i++)
        EACH_VECTOR(v) bits[v] ^= (exact[v] > codebook->midpoints[i]) & codebook->changes[i];
    EACH_VECTOR(v) exact[v] = (Lanes)bits[v];
}

// Returns the candidate that is now the best, or -1 if none beats the best so far.
INLINE int try_candidates(Search *search) {
    const ScaleGroup *group = search->group;
    Lanes scales[VECTORS], offsets[VECTORS], inverses[VECTORS], losses[VECTORS] = {0};
    Lanes errors[MOST_FEEDBACK_COLUMNS][VECTORS];
    EACH_VECTOR(v) {
        scales[v] = search->scales[v] / search->unit, offsets[v] = search->offsets[v] / search->unit;
        inverses[v] = SELECT(scales[v] != 0, 1 / scales[v], (Lanes){0});
    }
    for (int j = 0; j < group->count; j++) {
        float value = group->values[j] / search->unit, importance = group->importance ? group->importance[j] : 1;
        Lanes targets[VECTORS], levels[VECTORS];
        EACH_VECTOR(v) targets[v] = value - offsets[v];
        for (int k = 0; group->feedback && k < j; k++)
            EACH_VECTOR(v) targets[v] += group->feedback[j][k] * errors[k][v];
        EACH_VECTOR(v) levels[v] = targets[v] * inverses[v];
        round_lanes(search->codebook, levels);
        EACH_VECTOR(v) {
            Lanes product = levels[v] * scales[v], miss = targets[v] - product;
            losses[v] += importance * (miss * miss);
            if (group->feedback) errors[j][v] = value - offsets[v] - product;
        }
    }
    float each[CANDIDATES];
    memcpy(each, losses, sizeof each);
    int best = 0;
    for (int i = 1; i < CANDIDATES; i++) best = each[i] < each[best] ? i : best;
    double loss = (double)each[best] * search->unit * search->unit;
    if (loss >= search->best.loss) return -1;
    int v = best / LANES, lane = best % LANES;
    Scaling scaling = {search->scales[v][lane], search->offsets[v][lane], layout_zero(search->codebook->layout)};
    search->best = (GroupFit){search->bits[best], scaling, loss};
    for (int j = 0; group->feedback && j < group->count; j++)
        search->rounded[j] = group->values[j] - errors[j][v][lane] * search->unit;
    return best;
}

INLINE float most_clipped(const Search *search) {
    float codes = (float)(1 << format_bits(search->codebook->layout.format));
    return clamp((search->group->count > 64 ? LARGE_CLIPPED_CODES : CLIPPED_CODES) / codes, 0, MOST_CLIPPED);
}

// The extreme is tried around each end of the codebook, since the ends differ and a scale may be negative. Plain
// rounding is among the candidates. E2M1 is symmetric, and its coarse top makes 4 as good a place for the extreme as 6.
INLINE void search_scales(Search *search, float extreme) {
    enum { EACH_END = CANDIDATES / 2 };
    const Codebook *codebook = search->codebook;
    float ends[2] = {codebook->lowest, codebook->highest};
    if (codebook->layout.format == E2M1) extreme = fabsf(extreme), ends[0] = 4;
    float step = (most_clipped(search) + MOST_STRETCH) / (EACH_END - 1);
    int clipping = (int)(most_clipped(search) / step + 0.5f);
    for (int i = 0; i < CANDIDATES; i++)
        propose_scale(search, i, extreme / ends[i / EACH_END] * (1 + (float)(i % EACH_END - clipping) * step));
    try_candidates(search);
}

// The codebook's two ends are tried at a lattice of places around the extremes, and then more finely around the best.
INLINE void search_scales_and_offsets(Search *search, Range range) {
    enum { PASSES = 2, LATTICE_STRIDE = 7 }; // a stride that spreads the points evenly
    const Codebook *codebook = search->codebook;
    float span = LATTICE_SPAN / sqrtf(codebook->highest) * (range.greatest - range.least);
    Range center = range, tried[CANDIDATES];
    for (int pass = 0; pass < PASSES; pass++, span /= 2) {
        for (int i = 0; i < CANDIDATES; i++) {
            float low = (float)i / CANDIDATES - 0.5f,
                  high = (float)(i * LATTICE_STRIDE % CANDIDATES) / CANDIDATES - 0.5f;
            tried[i] = i || pass ? (Range){center.least + low * span, center.greatest + high * span} : range;
            float offset =
                nearest_stored(&codebook->layout, search->superblock_offset, tried[i].least, &search->bits[i].offset);
            search->offsets[i / LANES][i % LANES] = offset;
            propose_scale(search, i, tried[i].greatest / codebook->highest - offset / codebook->highest);
        }
        int best = try_candidates(search);
        if (best >= 0) center = tried[best];
    }
}

INLINE GroupFit fit_group(const Codebook *codebook, ScaleBits superblock, const ScaleGroup *group, uint8_t *codes) {
    const Layout *layout = &codebook->layout;
    Range range = range_of(group->values, group->count);
    float unit = clamp(fabsf(extreme_of(range)), NEGLIGIBLE, FLT_MAX);
    if (unit == NEGLIGIBLE) range = (Range){0, 0};
    Search search = {codebook,
                     group,
                     unit,
                     multiplier_of(layout, superblock.scale),
                     multiplier_of(layout, superblock.offset),
                     .best.loss = INFINITY};
    if (layout->offsets) search_scales_and_offsets(&search, range);
    else search_scales(&search, extreme_of(range));
    const float *values = group->feedback ? search.rounded : group->values;
    Scaling scaling = search.best.scaling;
    for (int j = 0; j < group->count; j++)
        codes[j] = nearest_code(codebook, scaling.scale ? (values[j] - scaling.offset) / scaling.scale : 0);
    return search.best;
}

__attribute__((target("avx2"))) static GroupFit fit_group_avx2(const Codebook *codebook, ScaleBits superblock,
                                                               const ScaleGroup *group, uint8_t *codes) {
    return fit_group(codebook, superblock, group, codes);
}

GroupFit search_group(const Codebook *codebook, ScaleBits superblock, const ScaleGroup *group, uint8_t *codes) {
    return __builtin_cpu_supports("avx2") ? fit_group_avx2(codebook, superblock, group, codes)
                                          : fit_group(codebook, superblock, group, codes);
}
