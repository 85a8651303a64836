// The second half of a small all-reduce, in a model with several ranks. It adds in the order of the ranks, so a sum's
// bits depend on neither the batch nor the rank that computes it.
#pragma once

#include "templates/cuda/device.cuh"
#include "templates/cuda/service.h"

constexpr int SUMMED_AT_ONCE = 8; // ranks whose loads are in flight together

// A thread has one value. It is never a dependent launch, since it follows a library's kernel or a copy.
extern "C" __global__ void __launch_bounds__(SERVICE_THREADS) sum_ranks(SumArguments a) {
    release_successor();
    int i = blockIdx.x * SERVICE_THREADS + threadIdx.x;
    if (i >= a.count || i >= (*a.stage_rows - a.first_row) * a.width) return;
    float sum = 0;
#pragma unroll 1
    for (int first = 0; first < a.ranks; first += SUMMED_AT_ONCE) {
        float parts[SUMMED_AT_ONCE];
#pragma unroll
        for (int j = 0; j < SUMMED_AT_ONCE; j++)
            parts[j] = first + j < a.ranks ? a.parts[static_cast<size_t>(first + j) * a.count + i] : 0;
#pragma unroll
        for (float part : parts) sum += part;
    }
    a.result[i] = sum;
}
