// Pointwise work and norms that no other kernel took on. Grid: (parts of a row, rows).
#pragma once

#include "templates/cuda/fused.cuh"

// Kernel: threads; indices, the columns of a row or its pairs under rope; part, how many of them a block takes, which
// is one group under a norm; groups (0 for no norm), and what find_moments needs; largest, whether the norm's
// scale is the greatest magnitude instead; body.
template <class Kernel>
INLINE void rows(const void *arguments, const int *row_count) {
    release_successor();
    wait_for_predecessor();
    int row = blockIdx.y;
    if (row >= *row_count) return;

    Moments norm = {};
    if constexpr (Kernel::largest) {
        norm.scale = block_largest<Kernel::threads>(Kernel::group_width, [&](int i) {
            return Kernel::norm_input(arguments, row, blockIdx.x * Kernel::group_width + i, 1);
        });
    } else if constexpr (Kernel::groups > 0) {
        __shared__ Moments moments[1];
        find_moments<Kernel>(arguments, row * Kernel::groups + blockIdx.x, 1, moments);
        norm = moments[0];
    }
    int end = smaller(Kernel::indices, (blockIdx.x + 1) * Kernel::part);
    for (int index = blockIdx.x * Kernel::part + threadIdx.x; index < end; index += Kernel::threads)
        Kernel::body(arguments, row, index, 1, norm);
}
