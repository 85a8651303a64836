// A norm's sums, in one order whichever kernel makes them and however many warps it has.
//
// A group of columns is cut into runs. One warp sums a run: each lane its own columns in order, and then the lanes.
// The runs' sums are added in order. All of a warp's loads are under way together, and no column is loaded twice.
#pragma once

#include "templates/cuda/device.cuh"

// What a norm subtracts from a group of columns, and then multiplies it by.
struct Moments {
    float mean, scale;
};

constexpr int RUN_COLUMNS = 8 * WARP;

// Norm: groups, group_width, eps, centered, largest, norm_input.
template <class Norm>
struct NormRuns {
    static constexpr int WIDTH = Norm::group_width, LONGER_BEYOND = 128 * RUN_COLUMNS; // so that their sums stay few
    static constexpr int RUN = RUN_COLUMNS * divide_up(WIDTH, LONGER_BEYOND), RUNS = divide_up(WIDTH, RUN);
    static constexpr int LANE_COLUMNS = divide_up(smaller(RUN, WIDTH), WARP);

    // The sum of the squares, or the greatest magnitude. A centered norm's squares are about the run's own mean, and
    // the plain sum follows.
    using Sums = float[1 + Norm::centered];

    INLINE int columns_of(int run) { return WIDTH % RUN ? smaller(RUN, WIDTH - run * RUN) : RUN; }
    INLINE bool has(int run, int i) { return i * WARP + static_cast<int>(threadIdx.x % WARP) < columns_of(run); }

    INLINE void sum_run(const float (&x)[LANE_COLUMNS], int run, Sums &sums) {
        float mean = 0, own = 0;
        if constexpr (Norm::centered) {
            for (float value : x) mean += value;
            sums[1] = mean = lane_sum(mean);
            mean /= columns_of(run);
        }
#pragma unroll
        for (int i = 0; i < LANE_COLUMNS; i++) {
            float distance = Norm::centered && has(run, i) ? x[i] - mean : x[i];
            own = Norm::largest ? fmaxf(own, fabsf(distance)) : fmaf(distance, distance, own);
        }
        sums[0] = Norm::largest ? lane_max(own) : lane_sum(own);
    }

    // `WARPS` warps sum the runs of `count` groups. `input(i, column)` is a column of number i.
    template <int WARPS, int MOST, class Input>
    INLINE void sum_runs(Input input, int count, Sums *sums) {
        constexpr int AHEAD = smaller(divide_up(32, LANE_COLUMNS), divide_up(MOST * RUNS, WARPS));
        int own = threadIdx.x % (WARPS * WARP) / WARP, lane = threadIdx.x % WARP;
        for (int done = 0; done < count * RUNS; done += AHEAD * WARPS) {
            float x[AHEAD][LANE_COLUMNS];
#pragma unroll
            for (int k = 0; k < AHEAD; k++) {
                int task = done + k * WARPS + own, run = MOST > 1 ? task % RUNS : task;
#pragma unroll
                for (int i = 0; i < LANE_COLUMNS; i++)
                    x[k][i] = task < count * RUNS && has(run, i) ? input(task / RUNS, run * RUN + lane + i * WARP) : 0;
            }
            if constexpr (WARPS > 1) __syncthreads(); // an earlier call's sums are done with, and no load is put off
#pragma unroll
            for (int k = 0; k < AHEAD; k++)
                if (int task = done + k * WARPS + own; task < count * RUNS) sum_run(x[k], task % RUNS, sums[task]);
        }
    }

    INLINE Moments combine(const Sums *runs) {
        float mean = 0, total = 0;
        if constexpr (Norm::centered) {
#pragma unroll
            for (int run = 0; run < RUNS; run++) mean += runs[run][1];
            mean /= WIDTH;
        }
#pragma unroll
        for (int run = 0; run < RUNS; run++) {
            total = Norm::largest ? fmaxf(total, runs[run][0]) : total + runs[run][0];
            if constexpr (Norm::centered) {
                float distance = runs[run][1] / columns_of(run) - mean;
                total = fmaf(distance * columns_of(run), distance, total);
            }
        }
        return {mean, Norm::largest ? total : rsqrtf(fmaf(total, 1.0f / WIDTH, Norm::eps))};
    }
};

// A warp, or the whole block of `THREADS`, finds the moments of one group. All its threads get them.
template <class Norm, int THREADS>
INLINE Moments moments_of(const void *arguments, int row, int group) {
    using Runs = NormRuns<Norm>;
    auto input = [=](int, int column) { return Norm::norm_input(arguments, row, group * Runs::WIDTH + column, 1); };
    if constexpr (THREADS == WARP) {
        typename Runs::Sums sums[Runs::RUNS];
        Runs::template sum_runs<1, 1>(input, 1, sums);
        return Runs::combine(sums);
    } else {
        __shared__ typename Runs::Sums sums[Runs::RUNS];
        Runs::template sum_runs<THREADS / WARP, 1>(input, 1, sums);
        __syncthreads();
        return Runs::combine(sums);
    }
}

// The block finds the moments of `count` groups, numbered row by row from `first`, into `moments` in shared memory.
// Kernel: threads, and a Norm's members.
template <class Kernel, int MOST>
INLINE void find_moments(const void *arguments, int first, int count, Moments (&moments)[MOST]) {
    using Runs = NormRuns<Kernel>;
    __shared__ typename Runs::Sums sums[MOST * Runs::RUNS];
    auto input = [=](unsigned i, int column) {
        return Kernel::norm_input(arguments, (first + i) / Kernel::groups,
                                  (first + i) % Kernel::groups * Runs::WIDTH + column, 1);
    };
    Runs::template sum_runs<Kernel::threads / WARP, MOST>(input, count, sums);
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += Kernel::threads) moments[i] = Runs::combine(sums + i * Runs::RUNS);
    __syncthreads();
}
