// What the kernels of attention share. Scores count in powers of two.
#pragma once

#include "templates/cuda/fused.cuh"
#include "templates/cuda/spans.cuh"

constexpr float LOG2_E = 1.44269504f;
constexpr float NO_SCORE = -1e30f; // finite, so that a softmax that has seen no key rescales by 1

struct AttendInputs {
    const operand *queries;
    const char *keys, *values;
    const float *slopes, *sinks; // for each head, if Kernel::sloped and Kernel::has_sinks
    const int *page_table;
};
