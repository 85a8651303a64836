// Row programs that a product of few rows runs on its own results. A part of a row needs some of the matrix's packed
// rows. Each block that has a share in those counts itself when it is done, and the last to arrive runs the part.
#pragma once

#include "templates/cuda/rows.cuh"

// A block's tasks. All blocks have `each`, as far as there are any.
struct TaskRun {
    int first, end, each;
};

// Kernel: threads, task_panels.
// Tail: Rows; parts; first_row, part_rows; team_threads; workspace_floats, for each team; first_counter.
template <class Kernel, class Tail>
INLINE void run_tail(const void *arguments, int row_count, TaskRun tasks, unsigned *counters) {
    constexpr int TEAMS = Kernel::threads / Tail::team_threads;
    int block_rows = tasks.each * Kernel::task_panels * PANEL_ROWS;
    int begin = static_cast<int>(Kernel::block().x) * block_rows - Tail::first_row,
        team = threadIdx.x / Tail::team_threads;
#pragma unroll 1
    for (int part = begin > 0 ? begin / Tail::part_rows : 0;
         part < Tail::parts && part * Tail::part_rows < begin + block_rows; part++) {
        int first = Tail::first_row + part * Tail::part_rows;
        int blocks = (first + Tail::part_rows - 1) / block_rows - first / block_rows + 1;
        if (!last_to_arrive(counters + Tail::first_counter + part, blocks)) continue;
#pragma unroll 1
        for (int row = team; row < row_count; row += TEAMS)
            Tail::Rows::template run<Team<Tail::team_threads>>(arguments, row, part,
                                                               shared_at<float>(0) + team * Tail::workspace_floats);
    }
}

// The product must be done with its dynamic shared memory.
template <class... Tails>
struct TailList {
    template <class Kernel>
    INLINE void run([[maybe_unused]] const void *arguments, [[maybe_unused]] int row_count,
                    [[maybe_unused]] TaskRun tasks, [[maybe_unused]] unsigned *counters) {
        (run_tail<Kernel, Tails>(arguments, row_count, tasks, counters), ...);
    }
};
