// Finds how to divide a model that is too large for a card.
#pragma once

#include "compiler/driver/compilation.h"

typedef struct Fit {
    Parallelism parallelism;
    uint64_t bytes; // of its largest rank; 0 if no division fits
} Fit;

// The fewest ranks, among doublings of the compilation's own, that each need at most `capacity` bytes of a GPU.
Fit fit_find(const Compilation *compilation, uint64_t capacity);
