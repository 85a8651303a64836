// Finds scales and codes for any format whose codes are integers, a table's or E2M1. The results are the same on every
// processor.
#pragma once

#include <stdint.h>

#include "templates/packed_weight.h"

enum { MOST_LEVELS = 16, MOST_FEEDBACK_COLUMNS = 32 };

// The numbers that a scale can be. Below `least_normal` they are evenly spaced, and above it they are the floats
// whose `dropped` bits are zeros.
typedef struct ScaleNumbers {
    float lowest, highest, least_normal, spacing;
    int32_t dropped;
} ScaleNumbers;

// One value of a table or of E2M1.
typedef struct Level {
    float midpoint; // between it and the one below
    int32_t change; // the bits in which it differs from that
    uint8_t code;
} Level;

// The values that a format's codes and scales stand for.
typedef struct Codebook {
    Layout layout; // without zeros
    ScaleNumbers scales;
    int count;
    float lowest, highest;
    bool is_even;              // the values are consecutive integers
    Level levels[MOST_LEVELS]; // or else these, in rising order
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
