// The attention of long spans on any card and for any head, with mma. Each of a block's four warps takes 16 queries
// through whole tiles. The values are copied while the keys are multiplied, and the other way round.
//
// The sums of a head above 256 would not fit a warp's registers. It has two slices: two warps work out the same scores,
// and each adds up half of the values' columns. A task then has at most 32 queries.
#pragma once

#include "templates/cuda/attend_pages.cuh"
#include "templates/cuda/attend_softmax.cuh"

// Kernel: threads, shared_bytes; slices, tokens, keeps_queries.
template <class Kernel>
struct AttendWarps {
    static constexpr int WARPS = Kernel::threads / WARP, SLICES = Kernel::slices, QUERIES = 16 * WARPS / SLICES;
    static constexpr int SLICE_DIM = divide_up(Kernel::head_dim, 16 * SLICES) * 16, DIM = SLICES * SLICE_DIM;
    static constexpr int TOKENS = Kernel::tokens;
    static constexpr bool KEEPS_QUERIES = Kernel::keeps_queries; // in registers

    using Task = AttendTask<Kernel>;
    using Softmax = OnlineSoftmax<Kernel, SLICE_DIM>;
    using Scores = float[TOKENS / 8][4];
    using Queries = Fragment[DIM / 16];

    union Shared {
        struct {
            Tile<TOKENS, DIM> keys, values;
        };
        ResultTile results[WARPS];
    };

    // Queries that go on to registers only pass through the tile of values.
    static constexpr int QUERIES_AT = (KEEPS_QUERIES ? 1 : 2) * sizeof(Tile<TOKENS, DIM>);
    static_assert(sizeof(Shared) <= Kernel::shared_bytes && Kernel::threads == READER_THREADS &&
                  QUERIES_AT + sizeof(Tile<QUERIES, DIM>) <= Kernel::shared_bytes);

    INLINE Shared &shared() { return *shared_at<Shared>(0); }
    INLINE Tile<QUERIES, DIM> &query_tile() { return *shared_at<Tile<QUERIES, DIM>>(QUERIES_AT); }

    INLINE int warp_query() { return warp_index() / SLICES * 16; }
    INLINE int warp_column() { return warp_index() % SLICES * SLICE_DIM; }

    template <int ROWS>
    INLINE TileShare share_of(Tile<ROWS, DIM> &tile) {
        return {reinterpret_cast<uint4 *>(&tile.at[TileShare::row()][TileShare::column()]), sizeof tile.at[0] / 16, 8};
    }

    INLINE void score(Scores &scores, const Queries &queries) {
#pragma unroll
        for (int k = 0; k < DIM; k += 16) {
            Fragment q = KEEPS_QUERIES ? queries[k / 16] : query_tile().as_a(warp_query(), k);
#pragma unroll
            for (int i = 0; i < TOKENS / 8; i += 2)
                mma(scores[i], scores[i + 1], q, shared().keys.transposed_as_b(8 * i, k));
        }
    }

    INLINE void add_values(Softmax &softmax, const Scores &weights) {
#pragma unroll
        for (int key = 0; key < TOKENS / 8; key += 2) {
            Fragment p = fragment_of(weights[key], weights[key + 1]);
#pragma unroll
            for (int i = 0; i < SLICE_DIM / 8; i += 2)
                mma(softmax.sums[i], softmax.sums[i + 1], p, shared().values.as_b(8 * key, warp_column() + 8 * i));
        }
    }

    INLINE void attend(Softmax &softmax, const Task &task, const AttendInputs &in) {
        PageReader<Kernel, TOKENS, DIM> reader;
        auto start = [&](Tile<TOKENS, DIM> &tile, const char *pages, int key) {
            reader.find(task, in, pages, key);
            reader.start(share_of(tile));
            commit_copies();
        };
        // After this all warps are done with the other tile, too.
        auto finish = [&](Tile<TOKENS, DIM> &tile) {
            wait_for_copies();
            reader.finish(share_of(tile));
            __syncthreads();
        };
        copy_queries<QUERIES, DIM>(share_of(query_tile()), task, in);
        start(shared().keys, in.keys, task.first_key);
        Queries queries;
        if constexpr (KEEPS_QUERIES) {
            wait_for_copies();
            __syncthreads();
#pragma unroll
            for (int k = 0; k < DIM; k += 16) queries[k / 16] = query_tile().as_a(warp_query(), k);
        }
#pragma unroll 1
        for (int key = task.first_key; key < task.end_key; key += TOKENS) {
            finish(shared().keys);
            start(shared().values, in.values, key);
            Scores scores = {};
            score(scores, queries);
            finish(shared().values);
            if (key + TOKENS < task.end_key) start(shared().keys, in.keys, key + TOKENS);
            softmax.weigh(scores);
            softmax.rescale();
            add_values(softmax, scores);
        }
    }

    INLINE void run(const Step *step, const AttendInputs &in, const AttendOutputs &out) {
        AttendTasks<Kernel, QUERIES> tasks(step);
        wait_for_predecessor();
        for (Task task; task = tasks.next(), task.count;) {
            Softmax softmax(task, in, warp_query());
            attend(softmax, task, in);
            __syncthreads();
            softmax.template finish<WARPS>(task, in, out, warp_index(), warp_query(), warp_column(),
                                           shared().results[warp_index()]);
            __syncthreads();
        }
    }
};
