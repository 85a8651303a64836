// Finds scales and codes for any format whose codes are integers, a table's or E2M1. The results are the same on every
// processor.
#pragma once

#include <stdint.h>

#include "templates/packed_weight.h"

enum { MOST_LEVELS = 16, MOST_FEEDBACK_COLUMNS = 32 };

// The values that a format's codes stand for.
typedef struct Codebook {
    Layout layout; // without zeros
    float lowest, highest;

    // Unless they are consecutive integers: all of them in rising order, and the midpoint below each.
    int levels;
    float values[MOST_LEVELS], midpoints[MOST_LEVELS];
    int32_t changes[MOST_LEVELS]; // the bits in which a value differs from the one below
    uint8_t codes[MOST_LEVELS];
} Codebook;

Codebook codebook_of(Layout layout);

// Those of a group or of a superblock.
typedef struct ScaleBits {
    uint32_t scale, offset;
} ScaleBits;

// What lets every group among `count` values reach its extremes.
ScaleBits search_superblock(const Codebook *codebook, const float *values, int count);

// Finite values that share a scale.
typedef struct ScaleGroup {
    const float *values;
    int count;
    const float *importance; // of each value's squared error; NULL if they count alike

    // NULL, or value j is to be rounded together with feedback[j][k] times the error of each value k before it.
    const float (*feedback)[MOST_FEEDBACK_COLUMNS];
} ScaleGroup;

typedef struct GroupFit {
    ScaleBits bits;
    Scaling scaling;
    double loss; // the squared errors of rounding, times their importance
} GroupFit;

// Rounds the group under each of some dozens of scales that the format can store, and keeps the best.
GroupFit search_group(const Codebook *codebook, ScaleBits superblock, const ScaleGroup *group, uint8_t *codes);
