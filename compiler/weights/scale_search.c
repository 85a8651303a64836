#include "compiler/weights/scale_search.h"

#include <float.h>
#include <math.h>

#include "runtime/base/numbers.h"
#include "runtime/exec/dtype.h"

enum { LANES = 8, VECTORS = 4, CANDIDATES = LANES * VECTORS }; // a candidate in each lane

#define NEGLIGIBLE 1e-30f // a group with nothing larger is all zeros
#define ROUNDER 0x1.8p23f // adding this and taking it off again rounds to a whole number

// Where candidates lie, beside the scale of plain rounding. The loss on SmolLM2's layers changes little with these.
#define CLIPPED_CODES 3.0f       // the least is smaller by this over the number of codes,
#define LARGE_CLIPPED_CODES 7.0f // or this in a large group, whose extreme lies far out,
#define MOST_CLIPPED 0.7f        // but by no more than this share
#define MOST_STRETCH 0.25f       // the greatest is larger by this share
#define LATTICE_SPAN 0.7f        // with offsets: of a group's range, over the root of the highest code

#define HEADROOM 1.05f // of a superblock, so that its greatest group has a choice too

typedef float Lanes __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t LaneBits __attribute__((vector_size(sizeof(Lanes))));

#define SPLAT(value) ((Lanes){0} + (value))
#define SELECT(mask, yes, no) ((Lanes)(((mask) & (LaneBits)(yes)) | (~(mask) & (LaneBits)(no))))
#define FOR_EACH_VECTOR _Pragma("GCC unroll 4") for (int v = 0; v < VECTORS; v++)

// Formats

static ScaleNumbers numbers_of(Format format, int zero) {
    switch (format) {
    case F32: return (ScaleNumbers){-0x1p127f, 0x1p127f, 0, 0, 0};
    case BF16: return (ScaleNumbers){-0x1p127f, 0x1p127f, 0, 0, 0xffff};
    case F16: return (ScaleNumbers){-65504, 65504, 0x1p-14f, 0x1p-24f, 0x1fff};
    case E4M3: return (ScaleNumbers){-E4M3_LARGEST, E4M3_LARGEST, 0x1p-6f, 0x1p-9f, 0xfffff};
    default: return (ScaleNumbers){-zero, (1 << format_bits(format)) - 1 - zero, INFINITY, 1, 0};
    }
}

// Of the nearest number, which must be in range.
static uint32_t bits_of(Format format, int zero, float value) {
    if (format_is_integer(format)) return (int)value + zero;
    if (format == E4M3) return e4m3_code(value);
    uint32_t bits = 0;
    dtype_write_many((DType)format, &value, 1, &bits);
    return bits;
}

Codebook codebook_of(Layout layout) {
    static const uint8_t rising_e2m1[] = {15, 14, 13, 12, 11, 10, 9, 0, 1, 2, 3, 4, 5, 6, 7};
    int count = layout.format == E2M1 ? (int)COUNT_OF(rising_e2m1) : 1 << format_bits(layout.format);
    int zero = layout_zero(layout);
    Codebook codebook = {layout,           numbers_of(layout.scale_format, scale_zero(layout)),   count, -zero,
                         count - 1 - zero, .is_even = layout.format != E2M1 && !has_table(layout)};
    for (int i = 0; i < count && !codebook.is_even; i++) {
        int code = layout.format == E2M1 ? rising_e2m1[i] : i;
        float value = code_value(layout, code, 0), below = codebook.highest;
        codebook.levels[i] = (Level){(below + value) / 2, bits_of_float(below) ^ bits_of_float(value), code};
        codebook.highest = value;
        if (!i) codebook.lowest = value;
    }
    return codebook;
}

INLINE void clamp_lanes(Lanes lanes[VECTORS], float lowest, float highest) {
    FOR_EACH_VECTOR {
        lanes[v] = SELECT(lanes[v] > lowest, lanes[v], SPLAT(lowest));
        lanes[v] = SELECT(lanes[v] < highest, lanes[v], SPLAT(highest));
    }
}

// Turns each lane into the nearest value of a code.
INLINE void round_to_codes(const Codebook *codebook, Lanes lanes[VECTORS]) {
    if (codebook->is_even) {
        clamp_lanes(lanes, codebook->lowest, codebook->highest);
        FOR_EACH_VECTOR lanes[v] = lanes[v] + ROUNDER - ROUNDER;
        return;
    }
    LaneBits bits[VECTORS];
    FOR_EACH_VECTOR bits[v] = (LaneBits)SPLAT(codebook->lowest);
    for (const Level *level = codebook->levels + 1; level < codebook->levels + codebook->count; level++)
        FOR_EACH_VECTOR bits[v] ^= (lanes[v] > level->midpoint) & level->change;
    FOR_EACH_VECTOR lanes[v] = (Lanes)bits[v];
}

// Turns each lane into the nearest number that, times `multiplier`, can be a scale.
INLINE void round_to_scales(ScaleNumbers numbers, float multiplier, Lanes lanes[VECTORS]) {
    FOR_EACH_VECTOR lanes[v] = multiplier ? lanes[v] / multiplier : SPLAT(0);
    clamp_lanes(lanes, numbers.lowest, numbers.highest);
    FOR_EACH_VECTOR {
        Lanes even = lanes[v] + ROUNDER * numbers.spacing - ROUNDER * numbers.spacing;
        LaneBits floating = ((LaneBits)lanes[v] + (numbers.dropped + 1) / 2) & ~numbers.dropped;
        lanes[v] = SELECT((Lanes)((LaneBits)lanes[v] & INT32_MAX) < numbers.least_normal, even, floating);
    }
}

INLINE void find_codes(const Codebook *codebook, Scaling scaling, const float *values, int count, uint8_t *codes) {
    for (int first = 0; first < count; first += CANDIDATES) {
        int size = min_of(CANDIDATES, count - first), ranks[CANDIDATES];
        Lanes lanes[VECTORS] = {0};
        LaneBits places[VECTORS] = {0};
        memcpy(lanes, values + first, size * sizeof *values);
        FOR_EACH_VECTOR lanes[v] = scaling.scale ? (lanes[v] - scaling.offset) / scaling.scale : SPLAT(0);
        if (codebook->is_even) {
            round_to_codes(codebook, lanes);
            FOR_EACH_VECTOR places[v] = __builtin_convertvector(lanes[v] - codebook->lowest, LaneBits);
        }
        for (int i = 1; i < codebook->count && !codebook->is_even; i++)
            FOR_EACH_VECTOR places[v] -= lanes[v] > codebook->levels[i].midpoint; // true is -1
        memcpy(ranks, places, sizeof ranks);
        for (int i = 0; i < size; i++)
            codes[first + i] = codebook->is_even ? ranks[i] : codebook->levels[ranks[i]].code;
    }
}

// Superblocks

// A small float may be far from the value, and must not fall short of it.
static uint32_t covering_bits(Format format, float value) {
    float largest = numbers_of(format, 0).highest;
    if (fabsf(value) >= largest) return bits_of(format, 0, copysignf(largest, value));
    uint32_t bits = bits_of(format, 0, value);
    return bits + (fabsf(format_value(format, bits, 0)) < fabsf(value));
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
    return (ScaleBits){covering_bits(layout.superblock_format, HEADROOM * scale / codebook->scales.highest),
                       covering_bits(layout.superblock_format, HEADROOM * offset / codebook->scales.highest)};
}

// Groups

typedef struct Search {
    const Codebook *codebook;
    const ScaleGroup *group;
    float unit;                                // the greatest magnitude, by which all is divided lest squares overflow
    float superblock_scale, superblock_offset; // 1 without superblocks

    // The best so far. The scale and the offset are as stored, and under feedback `rounded` is what the values became.
    float loss, scale, offset;
    float rounded[MOST_FEEDBACK_COLUMNS];
} Search;

// Of scales and offsets as they are stored. Returns the one that is now the best, or -1 if it is still an earlier one.
INLINE int try_candidates(Search *search, const Lanes stored_scales[VECTORS], const Lanes stored_offsets[VECTORS]) {
    const ScaleGroup *group = search->group;
    Lanes scales[VECTORS], offsets[VECTORS], inverses[VECTORS], losses[VECTORS] = {0};
    Lanes errors[MOST_FEEDBACK_COLUMNS][VECTORS];
    FOR_EACH_VECTOR {
        scales[v] = stored_scales[v] * search->superblock_scale / search->unit;
        offsets[v] = stored_offsets[v] * search->superblock_offset / search->unit;
        inverses[v] = SELECT(scales[v] != 0, 1 / scales[v], SPLAT(0));
    }
    for (int j = 0; j < group->count; j++) {
        float value = group->values[j] / search->unit, importance = group->importance ? group->importance[j] : 1;
        Lanes targets[VECTORS], levels[VECTORS];
        FOR_EACH_VECTOR targets[v] = value - offsets[v];
        for (int k = 0; group->feedback && k < j; k++)
            FOR_EACH_VECTOR targets[v] += group->feedback[j][k] * errors[k][v];
        FOR_EACH_VECTOR levels[v] = targets[v] * inverses[v];
        round_to_codes(search->codebook, levels);
        FOR_EACH_VECTOR {
            Lanes product = levels[v] * scales[v], miss = targets[v] - product;
            losses[v] += importance * (miss * miss);
            if (group->feedback) errors[j][v] = value - offsets[v] - product;
        }
    }
    float each[CANDIDATES], least = search->loss;
    memcpy(each, losses, sizeof each);
    int best = -1;
    for (int i = 0; i < CANDIDATES; i++) best = each[i] < least ? i : best, least = each[i] < least ? each[i] : least;
    if (best < 0) return -1;
    int v = best / LANES, lane = best % LANES;
    search->loss = least, search->scale = stored_scales[v][lane], search->offset = stored_offsets[v][lane];
    for (int j = 0; group->feedback && j < group->count; j++)
        search->rounded[j] = group->values[j] - errors[j][v][lane] * search->unit;
    return best;
}

#define INDICES(v) ((LaneBits){0, 1, 2, 3, 4, 5, 6, 7} + (v)*LANES)

// The extreme is tried around each end of the codebook, since the ends differ and a scale may be negative. Plain
// rounding is among the candidates. E2M1 is symmetric, and its coarse top makes 4 as good a place for the extreme as 6.
INLINE void search_scales(Search *search, float extreme) {
    enum { EACH_END = CANDIDATES / 2, LARGE_GROUP = 128 };
    const Codebook *codebook = search->codebook;
    float ends[2] = {codebook->lowest, codebook->highest};
    if (codebook->layout.format == E2M1) extreme = fabsf(extreme), ends[0] = 4;
    float clipped = (search->group->count < LARGE_GROUP ? CLIPPED_CODES : LARGE_CLIPPED_CODES) / codebook->count;
    if (clipped > MOST_CLIPPED) clipped = MOST_CLIPPED;
    float step = (clipped + MOST_STRETCH) / (EACH_END - 1);
    int plain = (int)(clipped / step + 0.5f);
    Lanes scales[VECTORS];
    FOR_EACH_VECTOR scales[v] = extreme / ends[v * LANES / EACH_END] *
                                (1 + step * __builtin_convertvector(INDICES(v) % EACH_END - plain, Lanes));
    round_to_scales(codebook->scales, search->superblock_scale, scales);
    try_candidates(search, scales, (Lanes[VECTORS]){0});
}

// The codebook's two ends are tried at a lattice of places around the extremes, and then more finely around the best.
// The lattice has its center, and so plain rounding.
INLINE void search_scales_and_offsets(Search *search, Range center) {
    enum { PASSES = 2, MIDDLE = CANDIDATES / 2, STRIDE = 7 }; // a stride that spreads the points evenly
    const Codebook *codebook = search->codebook;
    float step = LATTICE_SPAN / CANDIDATES / sqrtf(codebook->highest) * (center.greatest - center.least);
    for (int pass = 0; pass < PASSES; pass++, step /= 2) {
        Lanes lows[VECTORS], highs[VECTORS], scales[VECTORS], offsets[VECTORS];
        FOR_EACH_VECTOR {
            offsets[v] = lows[v] = center.least + step * __builtin_convertvector(INDICES(v) - MIDDLE, Lanes);
            highs[v] =
                center.greatest + step * __builtin_convertvector(INDICES(v) * STRIDE % CANDIDATES - MIDDLE, Lanes);
        }
        round_to_scales(codebook->scales, search->superblock_offset, offsets);
        FOR_EACH_VECTOR scales[v] = (highs[v] - offsets[v] * search->superblock_offset) / codebook->highest;
        round_to_scales(codebook->scales, search->superblock_scale, scales);
        int best = try_candidates(search, scales, offsets);
        if (best >= 0) center = (Range){lows[best / LANES][best % LANES], highs[best / LANES][best % LANES]};
    }
}

INLINE float multiplier_of(const Layout *layout, uint32_t superblock_bits) {
    return layout->superblock ? format_value(layout->superblock_format, superblock_bits, 0) : 1;
}

INLINE GroupFit fit_group(const Codebook *codebook, ScaleBits superblock, const ScaleGroup *group, uint8_t *codes) {
    const Layout *layout = &codebook->layout;
    Range range = range_of(group->values, group->count);
    float unit = fabsf(extreme_of(range));
    if (unit < NEGLIGIBLE) unit = NEGLIGIBLE, range = (Range){0, 0};
    Search search = {
        codebook,        group, unit, multiplier_of(layout, superblock.scale), multiplier_of(layout, superblock.offset),
        .loss = INFINITY};
    if (layout->offsets) search_scales_and_offsets(&search, range);
    else search_scales(&search, extreme_of(range));
    GroupFit fit = {.bits.scale = bits_of(layout->scale_format, scale_zero(*layout), search.scale),
                    .scaling = {search.scale * search.superblock_scale, search.offset * search.superblock_offset,
                                layout_zero(*layout)},
                    .loss = (double)search.loss * unit * unit};
    if (layout->offsets) fit.bits.offset = bits_of(layout->scale_format, 0, search.offset);
    find_codes(codebook, fit.scaling, group->feedback ? search.rounded : group->values, group->count, codes);
    return fit;
}

__attribute__((target("avx2"))) static GroupFit fit_group_avx2(const Codebook *codebook, ScaleBits superblock,
                                                               const ScaleGroup *group, uint8_t *codes) {
    return fit_group(codebook, superblock, group, codes);
}

GroupFit search_group(const Codebook *codebook, ScaleBits superblock, const ScaleGroup *group, uint8_t *codes) {
    return __builtin_cpu_supports("avx2") ? fit_group_avx2(codebook, superblock, group, codes)
                                          : fit_group(codebook, superblock, group, codes);
}
