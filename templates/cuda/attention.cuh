// What the kernels of attention share. Scores count in powers of two.
#pragma once

#include "templates/cuda/fused.cuh"
#include "templates/cuda/spans.cuh"

constexpr float LOG2_E = 1.44269504f;
constexpr float NO_SCORE = -1e30f; // finite, so that a softmax that has seen no key rescales by 1

// In one instruction. Results below 2^-126 are 0.
INLINE float power_of_two(float exponent) {
    float power;
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
    return power;
}

struct AttendInputs {
    const operand *queries;
    const char *keys, *values;
    const float *slopes, *sinks; // for each head, if Kernel::sloped and Kernel::has_sinks
    const int *page_table;
};
