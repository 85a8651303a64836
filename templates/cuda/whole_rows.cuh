// Work that needs all of a short row at once, such as routing. A warp is the crew for one row. Grid: (1, rows).
#pragma once

#include "templates/cuda/fused.cuh"

#define EACH_IN_CREW(i, count) for (int i = threadIdx.x; i < (count); i += WARP)

// clang-format off
INLINE void crew_meet() { __syncwarp(); }
INLINE float crew_max(float value) { return lane_max(value); }
INLINE float crew_sum(float value) { return lane_sum(value); }
// clang-format on

#include "templates/balance.h"
#include "templates/route.h"

// Kernel: width, input_width, whole_input; transform, whose room has the results and then the input; epilogue.
template <class Kernel>
INLINE void whole_rows(const void *arguments, const int *row_count) {
    release_successor();
    wait_for_predecessor();
    int row = blockIdx.y;
    if (row >= *row_count) return;
    float *room = shared_at<float>(0);
    EACH_IN_CREW(i, Kernel::input_width) room[Kernel::width + i] = Kernel::whole_input(arguments, row, i, 1);
    crew_meet();
    Kernel::transform(arguments, row, room);
    crew_meet();
    EACH_IN_CREW(i, Kernel::width) Kernel::epilogue(arguments, row, i, 1, room[i]);
}
