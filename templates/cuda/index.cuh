// Ranks a token's entries (templates/entries.h) by the sum over its heads of weight * max(query . entry, 0), and gives
// the numbers of the best in rising order. Grid: (1, tokens, splits of the entries); the last split to arrive selects.
#pragma once

#include "templates/cuda/entry_tiles.cuh"

// Kernel: threads, shared_bytes; heads, width, top; most_entries, in a full context; splits; epilogue.
template <class Kernel>
struct Index {
    static constexpr int THREADS = Kernel::threads, ENTRIES = THREADS / WARP * 16, TOP = Kernel::top;
    static constexpr int WIDTH = Kernel::width, DIM = divide_up(WIDTH, 16) * 16,
                         HEADS = divide_up(Kernel::heads, 16) * 16;

    struct Shared {
        Tile<HEADS, DIM> queries;
        Tile<ENTRIES, DIM> entries;
    };
    static_assert(sizeof(Shared) <= Kernel::shared_bytes);

    // A warp takes sixteen of the tile's entries.
    INLINE void rank(const Shared &shared, const float *weights, int count, float *ranks) {
        int first = threadIdx.x / WARP * 16;
        float totals[2] = {};
#pragma unroll 1
        for (int first_head = 0; first_head < HEADS; first_head += 16) {
            float sums[2][4] = {};
#pragma unroll
            for (int k = 0; k < DIM; k += 16)
                mma(sums[0], sums[1], shared.entries.as_a(first, k), shared.queries.transposed_as_b(first_head, k));
#pragma unroll
            for (int i = 0; i < 8; i++)
                if (int head = first_head + i / 4 * 8 + sum_column(i); head < Kernel::heads)
                    totals[i % 4 / 2] =
                        fmaf(weights ? weights[head] : 1, fmaxf(sums[i / 4][i % 4], 0), totals[i % 4 / 2]);
        }
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float total = lane_sum<4>(totals[half]);
            if (int entry = first + sum_row(2 * half); threadIdx.x % 4 == 0 && entry < count) ranks[entry] = total;
        }
    }

    // Finds the lowest key that stays, a byte at a time. Of those that tie with it, the oldest stay.
    INLINE void select(const void *arguments, const float *ranks, int count) {
        __shared__ int histogram[2 * THREADS], found_bin, found_wanted;
        static_assert(2 * THREADS == 256);
        auto key = [&](int i) { return score_key(load_partial(ranks + i)); };
        unsigned least = 0;
        int wanted = TOP, high = 255 - 2 * threadIdx.x; // this thread's bins are that one and the next lower
#pragma unroll 1
        for (int shift = 24; shift >= 0; shift -= 8) {
            histogram[high] = histogram[high - 1] = 0;
            __syncthreads();
            for (int i = threadIdx.x; i < count; i += THREADS)
                if (unsigned own = key(i); (own ^ least) >> shift >> 8 == 0)
                    atomicAdd(&histogram[own >> shift & 255], 1);
            __syncthreads();
            int upper = histogram[high], both = upper + histogram[high - 1],
                left = wanted - block_prefix<THREADS>(both).before;
            if (left > 0 && left <= both)
                found_bin = high - (left > upper), found_wanted = left > upper ? left - upper : left;
            __syncthreads();
            least |= static_cast<unsigned>(found_bin) << shift, wanted = found_wanted;
        }

        int run = divide_up(count, THREADS), begin = threadIdx.x * run, end = smaller(begin + run, count);
        int above = 0, tied = 0;
        for (int i = begin; i < end; i++) above += key(i) > least, tied += key(i) == least;
        above = block_prefix<THREADS>(above).before, tied = block_prefix<THREADS>(tied).before;
        for (int i = begin, place = above + smaller(tied, wanted); i < end; i++)
            if (unsigned own = key(i); own > least || (own == least && tied++ < wanted))
                Kernel::epilogue(arguments, blockIdx.y, place++, 1, i);
    }

    // `workspace` is [tokens][most_entries].
    INLINE void run(const void *arguments, const Step *step, IndexInputs in, float *workspace, unsigned *counters) {
        release_successor();
        wait_for_predecessor();
        int row = blockIdx.y;
        if (row >= step->row_count) return;
        int count = (step->rows[row].position + 1) / in.entries.every, slot = step->rows[row].slot;
        if (count <= TOP) {
            for (int i = threadIdx.x; i < TOP && blockIdx.z == 0; i += THREADS)
                Kernel::epilogue(arguments, row, i, 1, i);
            return;
        }
        int splits = smaller(Kernel::splits, divide_up(count, ENTRIES));
        if (blockIdx.z >= splits) return;

        Shared &shared = *shared_at<Shared>(0);
        float *ranks = workspace + static_cast<size_t>(row) * Kernel::most_entries;
        shared.queries.template copy<THREADS, WIDTH % 8 == 0>(
            Kernel::heads, WIDTH, [&](int head) { return in.queries + (row * Kernel::heads + head) * WIDTH; });
#pragma unroll 1
        for (int first = blockIdx.z * ENTRIES; first < count; first += splits * ENTRIES) {
            fetch_entries<THREADS, WIDTH>(shared.entries, count - first,
                                          [&](int i) { return entry_of(in.entries, slot, first + i, WIDTH); });
            commit_copies();
            wait_for_copies();
            __syncthreads();
            rank(shared, in.weights ? in.weights + row * Kernel::heads : nullptr, count - first, ranks + first);
            __syncthreads();
        }
        if (last_to_arrive(counters + row, splits)) select(arguments, ranks, count);
    }
};
