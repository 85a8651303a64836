// Seeded numbers from the standard normal distribution.
#pragma once

#include <math.h>

#include "templates/random.h"

static inline float normal_at(unsigned seed, unsigned index) {
    unsigned long long bits = random_bits(seed, index);
    double radius = sqrt(-2 * log(((double)(bits >> 32) + 1) / 0x1p32));
    return (float)(radius * cos(2 * M_PI * (double)(bits & 0xffffffff) / 0x1p32));
}
