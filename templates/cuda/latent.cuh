// Attention over each token's own list of entries (templates/entries.h), on tensor cores.
// Grid: (sixteens of the heads that share each head of the entries, tokens, splits of the entries).
//
// A block takes sixteen heads of one token, since each token may see other entries. A tile of entries is read once for
// both products, unless the values have a cache of their own. For the scores, the four warps take half of the entries
// and half of the columns each; for the values, each has all the scores and a quarter of the columns.
#pragma once

#include "templates/cuda/entry_tiles.cuh"

// Kernel: threads, shared_bytes; heads, kv_heads, width, value_width, tail_stride; scale, has_sinks, has_values;
// window, top, block_tokens, open_block; splits; epilogue.
template <class Kernel>
struct Latent {
    static constexpr int THREADS = Kernel::threads, HEADS = 16, ENTRIES = 32, SPLITS = Kernel::splits;
    static constexpr int WIDTH = Kernel::width, DIM = divide_up(WIDTH, 16) * 16, VALUE_WIDTH = Kernel::value_width;
    static constexpr int WARP_BLOCKS = divide_up(VALUE_WIDTH, 4 * 16); // of 16 columns of values
    static constexpr int GROUP = Kernel::heads / Kernel::kv_heads, GROUP_BLOCKS = divide_up(GROUP, HEADS);
    static constexpr int VALUES = Kernel::has_values; // the last of a stage's tiles
    static constexpr float LOG2_E = 1.44269504f, NO_SCORE = -1e30f;
    static_assert(THREADS == 4 * WARP);

    struct Shared {
        Tile<HEADS, DIM> queries;
        Tile<ENTRIES, DIM> entries[2][VALUES + 1];
        float scores[2][HEADS][ENTRIES + 8]; // by half of the columns
    };
    static_assert(sizeof(Shared) <= Kernel::shared_bytes);

    // A lane has heads g and g + 8. Scores count in powers of two.
    struct Softmax {
        float sums[2 * WARP_BLOCKS][4] = {};
        float largest[2] = {NO_SCORE, NO_SCORE};
        float total[2] = {}; // of this lane's entries
    };
    static constexpr int SOFTMAX_FLOATS = sizeof(Softmax) / sizeof(float);
    static_assert(SPLITS == 1 || Kernel::workspace_floats_per_block == SOFTMAX_FLOATS * THREADS);

    INLINE int kv_head() { return Kernel::kv_heads > 1 ? blockIdx.x / GROUP_BLOCKS : 0; }
    INLINE int first_head() { return kv_head() * GROUP + (blockIdx.x - kv_head() * GROUP_BLOCKS) * HEADS; }
    INLINE int end_head() { return (kv_head() + 1) * GROUP; }
    INLINE int first_value_column() { return threadIdx.x / WARP * WARP_BLOCKS * 16; }

    INLINE void fetch_queries(Tile<HEADS, DIM> &tile, const LatentInputs &in) {
        constexpr int UNIT = (VALUE_WIDTH | WIDTH | Kernel::tail_stride) % 8 ? 1 : 8;
        for (int i = threadIdx.x * UNIT; i < HEADS * DIM; i += THREADS * UNIT) {
            int head = first_head() + i / DIM, column = i % DIM, index = blockIdx.y * Kernel::heads + head;
            bool inside = head < end_head() && column < WIDTH;
            const operand *from = !inside ? in.queries
                                  : column < VALUE_WIDTH
                                      ? in.queries + index * VALUE_WIDTH + column
                                      : in.tails + (index + 1) * Kernel::tail_stride - WIDTH + column;
            if constexpr (UNIT == 8) copy_piece(&tile.at[i / DIM][column], from, inside);
            else tile.at[i / DIM][column] = inside ? *from : operand{};
        }
    }

    INLINE void score(Shared &shared, const Tile<ENTRIES, DIM> &entries) {
        int half = threadIdx.x / WARP / 2, first = threadIdx.x / WARP % 2 * 16;
        float sums[2][4] = {};
#pragma unroll 6
        for (int k = 16 * half; k < DIM; k += 32)
            mma(sums[0], sums[1], shared.queries.as_a(0, k), entries.transposed_as_b(first, k));
#pragma unroll
        for (int i = 0; i < 8; i += 2)
            *reinterpret_cast<float2 *>(&shared.scores[half][sum_row(i % 4)][first + i / 4 * 8 + sum_column(0)]) = {
                sums[i / 4][i % 4], sums[i / 4][i % 4 + 1]};
    }

    // Moves one of a lane's heads to a new largest score.
    INLINE void rescale(Softmax &softmax, int half, float largest) {
        float kept = exp2f(softmax.largest[half] - largest);
        softmax.largest[half] = largest;
        softmax.total[half] *= kept;
#pragma unroll
        for (int i = 0; i < 4 * WARP_BLOCKS; i++) softmax.sums[i / 2][2 * half + i % 2] *= kept;
    }

    INLINE void weigh(Softmax &softmax, float (&weights)[ENTRIES / 8][4], const Shared &shared, int half, int count) {
        float largest = softmax.largest[half];
#pragma unroll
        for (int i = 0; i < ENTRIES / 4; i++) {
            int head = sum_row(2 * half), entry = i / 2 * 8 + sum_column(i);
            float score = (shared.scores[0][head][entry] + shared.scores[1][head][entry]) * (Kernel::scale * LOG2_E);
            largest = fmaxf(largest, weights[i / 2][2 * half + i % 2] = entry < count ? score : -INFINITY);
        }
        rescale(softmax, half, lane_max<4>(largest));
#pragma unroll
        for (int i = 0; i < ENTRIES / 4; i++) {
            float &weight = weights[i / 2][2 * half + i % 2];
            softmax.total[half] += weight = exp2f(weight - softmax.largest[half]);
        }
    }

    INLINE void add_values(Softmax &softmax, const Shared &shared, const Tile<ENTRIES, DIM> &entries, int count) {
        float weights[ENTRIES / 8][4];
        weigh(softmax, weights, shared, 0, count);
        weigh(softmax, weights, shared, 1, count);
#pragma unroll
        for (int first = 0; first < ENTRIES; first += 16) {
            Fragment p = fragment_of(weights[first / 8], weights[first / 8 + 1]);
#pragma unroll
            for (int block = 0; block < WARP_BLOCKS; block++)
                if (int column = first_value_column() + 16 * block; column < VALUE_WIDTH)
                    mma(softmax.sums[2 * block], softmax.sums[2 * block + 1], p, entries.as_b(first, column));
        }
    }

    // Merges the splits in a fixed order, each thread with its counterparts. True in the one block that has the whole.
    INLINE bool combine(Softmax &softmax, int splits, float *workspace, unsigned *counters) {
        int task = blockIdx.y * gridDim.x + blockIdx.x;
        float *partials = workspace + task * SPLITS * SOFTMAX_FLOATS * THREADS + threadIdx.x;
        auto place = [&](int split, int i) { return partials + (split * SOFTMAX_FLOATS + i) * THREADS; };
#pragma unroll
        for (int i = 0; i < 8 * WARP_BLOCKS; i++) *place(blockIdx.z, 4 + i) = softmax.sums[i / 4][i % 4];
#pragma unroll
        for (int half = 0; half < 2; half++)
            *place(blockIdx.z, half) = softmax.largest[half], *place(blockIdx.z, 2 + half) = softmax.total[half];
        if (!last_to_arrive(counters + task, splits)) return false;
        softmax = {};
#pragma unroll 1
        for (int split = 0; split < splits; split++) {
            float shares[2];
#pragma unroll
            for (int half = 0; half < 2; half++) {
                float largest = load_partial(place(split, half));
                rescale(softmax, half, fmaxf(largest, softmax.largest[half]));
                shares[half] = exp2f(largest - softmax.largest[half]);
                softmax.total[half] += shares[half] * load_partial(place(split, 2 + half));
            }
#pragma unroll
            for (int i = 0; i < 8 * WARP_BLOCKS; i++)
                softmax.sums[i / 4][i % 4] += shares[i % 4 / 2] * load_partial(place(split, 4 + i));
        }
        return true;
    }

    INLINE void finish(const void *arguments, const Softmax &softmax, const float *sinks) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int head = first_head() + sum_row(2 * half);
            float total = lane_sum<4>(softmax.total[half]);
            if (head >= end_head()) continue;
            if (Kernel::has_sinks) total += exp2f(sinks[head] * LOG2_E - softmax.largest[half]);
            float inverse =
                Kernel::block_tokens && !Kernel::open_block && total == 0 ? 0 : 1 / total; // it may see nothing
#pragma unroll
            for (int i = 0; i < 4 * WARP_BLOCKS; i++)
                if (int column = first_value_column() + i / 2 * 8 + sum_column(i); column < VALUE_WIDTH)
                    Kernel::epilogue(arguments, blockIdx.y, head * VALUE_WIDTH + column, 1,
                                     softmax.sums[i / 2][2 * half + i % 2] * inverse);
        }
    }

    INLINE void run(const void *arguments, const Step *step, LatentInputs in, float *workspace, unsigned *counters) {
        release_successor();
        wait_for_predecessor();
        if (blockIdx.y >= step->row_count) return;
        Sight sight = sight_of(step, blockIdx.y, in,
                               {Kernel::window, Kernel::top, Kernel::block_tokens, Kernel::open_block != 0});
        int splits = smaller(SPLITS, divide_up(sight.count, 2 * ENTRIES));
        if (blockIdx.z > 0 && blockIdx.z >= splits) return;

        Shared &shared = *shared_at<Shared>(0);
        auto fetch = [&](int stage, int first) {
#pragma unroll
            for (int tile = 0; tile <= VALUES && first < sight.count; tile++)
                fetch_entries<THREADS, WIDTH>(shared.entries[stage][tile], sight.count - first, [&](int i) {
                    Entry whole =
                        entry_in_sight(sight, in, tile ? in.values : in.recent, first + i, Kernel::kv_heads * WIDTH);
                    return head_of_entry(whole, kv_head(), WIDTH);
                });
            commit_copies();
        };
        if (sight.count) fetch_queries(shared.queries, in);
        fetch(0, blockIdx.z * ENTRIES);
        Softmax softmax;
#pragma unroll 1
        for (int first = blockIdx.z * ENTRIES, stage = 0; first < sight.count; first += splits * ENTRIES, stage ^= 1) {
            wait_for_copies();
            __syncthreads(); // these entries are here, and the last ones and their scores are done with
            fetch(stage ^ 1, first + splits * ENTRIES);
            score(shared, shared.entries[stage][0]);
            __syncthreads();
            add_values(softmax, shared, shared.entries[stage][VALUES], sight.count - first);
        }
        if constexpr (SPLITS > 1)
            if (splits > 1 && !combine(softmax, splits, workspace, counters)) return;
        finish(arguments, softmax, in.sinks);
    }
};
