// Row programs. A team, which is a warp or the whole block, takes one part of one row through all of a program's loops.
#pragma once

#include "templates/cuda/fused.cuh"

// A float's bits in the order of the floats, and back.
INLINE int in_order(int bits) {
    return bits ^ (bits >> 31 & 0x7fffffff);
}

INLINE float warp_max(float value) {
    return __int_as_float(in_order(__reduce_max_sync(ALL_LANES, in_order(__float_as_int(value)))));
}

// clang-format off
INLINE int warp_min(int value) { return __reduce_min_sync(ALL_LANES, value); }
INLINE float warp_sum(float value) { return lane_sum(value); }
INLINE void warp_sync() { __syncwarp(); }

#define EACH_IN_WARP(i, count)                                                         \
    _Pragma("unroll 8") for (int first_##i = 0; first_##i < (count); first_##i += WARP) \
        if (int i = first_##i + threadIdx.x % WARP; i < (count))
// clang-format on

#include "templates/route.h"
#include "templates/sinkhorn.h"

template <int THREADS>
struct Team {
    static constexpr int threads = THREADS;

    INLINE int thread() { return threadIdx.x % THREADS; }

    INLINE void sync() {
        if constexpr (THREADS == WARP) __syncwarp();
        else __syncthreads();
    }
};

// A map over columns, after a reduction over each group of them if it has groups. A thread fetches for many columns
// before the reduction, so all of a group's loads are under way together.
// Loop: indices, the columns of a row or its pairs under rope; part_indices; groups (0 for none), and a Norm's other
// members; fetch_body, body.
template <class Loop>
struct RowLoop {
    static constexpr int INDICES = Loop::groups ? Loop::indices / (Loop::groups + !Loop::groups) : Loop::part_indices;
    static constexpr int GROUPS = Loop::part_indices / INDICES;
    using Fetched = typename Loop::BodyValues;

    // Warps take runs of indices in turn. Those of a wide group are the norm's own, so one load serves both.
    template <class Team>
    INLINE void run_group(const void *arguments, int row, int group) {
        constexpr int LANE_INDICES = smaller(RUN_COLUMNS / WARP, divide_up(INDICES, Team::threads));
        constexpr int TURN = LANE_INDICES * Team::threads, TURNS = INDICES > TURN && sizeof(Fetched) <= 8 ? 2 : 1;
        int own = Team::thread() / WARP * LANE_INDICES * WARP + threadIdx.x % WARP, first = group * INDICES;
        int count = Loop::indices % INDICES ? smaller(INDICES, Loop::indices - first) : INDICES;
        Moments norm = {};
#pragma unroll 1
        for (int done = 0; done < INDICES; done += TURNS * TURN) {
            auto index = [=](int i) { return done + own + i / LANE_INDICES * TURN + i % LANE_INDICES * WARP; };
            Fetched fetched[TURNS * LANE_INDICES];
#pragma unroll
            for (int i = 0; i < TURNS * LANE_INDICES; i++)
                if (index(i) < count) fetched[i] = Loop::fetch_body(arguments, row, first + index(i), 1);
            if constexpr (Loop::groups > 0)
                if (!done) norm = moments_of<Loop, Team::threads>(arguments, row, group);
#pragma unroll
            for (int i = 0; i < TURNS * LANE_INDICES; i++)
                if (index(i) < count) Loop::body(arguments, row, first + index(i), 1, norm, fetched[i]);
        }
    }

    template <class Team>
    INLINE void run(const void *arguments, int row, int part, float *) {
#pragma unroll 1
        for (int group = 0; group < GROUPS; group++) run_group<Team>(arguments, row, part * GROUPS + group);
    }
};

// A function of a whole short row, such as routing. It is the work of the team's first warp.
// Loop: width, input_width, input; transform, whose workspace has the results and then the input; epilogue.
template <class Loop>
struct RowTransform {
    INLINE void load_input(const void *arguments, int row, float *to) {
        constexpr int AHEAD = smaller(16, divide_up(Loop::input_width, WARP));
#pragma unroll 1
        for (int first = threadIdx.x % WARP; first < Loop::input_width; first += AHEAD * WARP) {
            float values[AHEAD];
#pragma unroll
            for (int i = 0; i < AHEAD; i++)
                if (first + i * WARP < Loop::input_width) values[i] = Loop::input(arguments, row, first + i * WARP, 1);
#pragma unroll
            for (int i = 0; i < AHEAD; i++)
                if (first + i * WARP < Loop::input_width) to[first + i * WARP] = values[i];
        }
    }

    template <class Team>
    INLINE void run(const void *arguments, int row, int, float *workspace) {
        if (Team::thread() >= WARP) return;
        warp_sync(); // an earlier row's results are done with
        load_input(arguments, row, workspace + Loop::width);
        warp_sync();
        Loop::transform(arguments, row, workspace);
        warp_sync();
        EACH_IN_WARP(i, Loop::width) Loop::epilogue(arguments, row, i, 1, workspace[i]);
    }
};

// A loop reads what earlier ones have stored.
template <class First, class... Others>
struct RowProgram {
    template <class Team>
    INLINE void run(const void *arguments, int row, int part, float *workspace) {
        First::template run<Team>(arguments, row, part, workspace);
        ((Team::sync(), Others::template run<Team>(arguments, row, part, workspace)), ...);
    }
};

// As a kernel of its own. Grid: (parts, rows), where a block has `warp_teams` parts unless that is 0.
// Kernel: threads, parts, warp_teams, Rows.
template <class Kernel>
INLINE void rows(const void *arguments, const int *row_count) {
    constexpr int WARP_TEAMS = Kernel::warp_teams;
    release_successor();
    bool has_row = blockIdx.y < *row_count;
    wait_for_predecessor();
    int part = WARP_TEAMS ? Kernel::block().x * WARP_TEAMS + warp_index() : Kernel::block().x;
    if (!has_row || (WARP_TEAMS && (warp_index() >= WARP_TEAMS || part >= Kernel::parts))) return;
    Kernel::Rows::template run<Team<WARP_TEAMS ? WARP : Kernel::threads>>(arguments, blockIdx.y, part,
                                                                          shared_at<float>(0));
}
