// Causal attention for long spans, on tensor cores with an online softmax. Grid: (heads of keys, pieces of queries).
//
// A query is one head of one token, and a block's queries all share a head of keys, so it reads each page once for all
// of them. Each of the four warps takes 16 of them through whole pages.
//
// The sums of a head above 256 would not fit a warp's registers. It has two slices: two warps work out the same scores,
// and each adds up half of the values' columns. A tile is then half a page, and a block has at most 32 queries.
#pragma once

#include "templates/cuda/attention.cuh"
#include "templates/cuda/pages.cuh"

// Kernel: threads, shared_bytes; heads, kv_heads, head_dim, scale, window (0 for none), sloped, has_sinks, page_bytes;
// in_head; queries, slices; changes_scores, changed_score; epilogue.
template <class Kernel>
struct AttendTiles {
    static constexpr int THREADS = Kernel::threads, QUERIES = Kernel::queries;
    static constexpr int HEAD_DIM = Kernel::head_dim, SLICES = Kernel::slices, TOKENS = PAGE_TOKENS / SLICES;
    static constexpr int SLICE_DIM = divide_up(HEAD_DIM, 16 * SLICES) * 16, DIM = SLICES * SLICE_DIM;
    static constexpr int GROUP = Kernel::heads / Kernel::kv_heads;
    static constexpr bool ALIGNED = HEAD_DIM % 8 == 0;

    struct Inputs {
        Tile<QUERIES, DIM> queries;
        Tile<TOKENS, DIM> keys, values;
    };

    static_assert(sizeof(Inputs) <= Kernel::shared_bytes);

    // A warp's running softmax. A lane has rows g and g + 8.
    struct Softmax {
        float sums[SLICE_DIM / 8][4] = {};
        float largest[2] = {NO_SCORE, NO_SCORE};
        float total[2] = {}; // of this lane's columns
    };

    using Scores = float[TOKENS / 8][4];

    INLINE int warp_query() { return threadIdx.x / WARP / SLICES * 16; }
    INLINE int warp_column() { return threadIdx.x / WARP % SLICES * SLICE_DIM; }

    INLINE void score(Scores &scores, const Inputs &tiles) {
#pragma unroll
        for (int k = 0; k < DIM; k += 16) {
            Fragment q = tiles.queries.as_a(warp_query(), k);
#pragma unroll
            for (int block = 0; block < TOKENS / 8; block += 2)
                mma(scores[block], scores[block + 1], q, tiles.keys.transposed_as_b(8 * block, k));
        }
    }

    // Turns the scores of one of a lane's two rows into weights. Its query is `ahead` of the tile's first key.
    INLINE void weigh(Softmax &softmax, Scores &scores, int half, int ahead, float slope) {
        float largest = softmax.largest[half];
#pragma unroll
        for (int i = 0; i < TOKENS / 4; i++) {
            float &score = scores[i / 2][2 * half + i % 2];
            int distance = ahead - i / 2 * 8 - sum_column(i);
            if constexpr (Kernel::changes_scores)
                score = Kernel::changed_score(score * Kernel::scale, distance, slope) * LOG2_E;
            else score *= Kernel::scale * LOG2_E;
            if (distance < 0 || (Kernel::window && distance >= Kernel::window)) score = -INFINITY;
            largest = fmaxf(largest, score);
        }
        largest = lane_max<4>(largest);
        float kept = exp2f(softmax.largest[half] - largest);
        softmax.largest[half] = largest;
        softmax.total[half] *= kept;
#pragma unroll
        for (int i = 0; i < SLICE_DIM / 4; i++) softmax.sums[i / 2][2 * half + i % 2] *= kept;
#pragma unroll
        for (int i = 0; i < TOKENS / 4; i++) {
            float &score = scores[i / 2][2 * half + i % 2];
            score = exp2f(score - largest);
            softmax.total[half] += score;
        }
    }

    INLINE void add_values(Softmax &softmax, const Scores &weights, const Inputs &tiles) {
#pragma unroll
        for (int key = 0; key < TOKENS / 8; key += 2) {
            Fragment p = fragment_of(weights[key], weights[key + 1]);
#pragma unroll
            for (int block = 0; block < SLICE_DIM / 8; block += 2)
                mma(softmax.sums[block], softmax.sums[block + 1], p,
                    tiles.values.as_b(8 * key, warp_column() + 8 * block));
        }
    }

    INLINE int row_of(const Piece &piece, int query) {
        return piece.span.first_row + (piece.first + query) / GROUP;
    }

    INLINE int column_of(const Piece &piece, int query) {
        return (blockIdx.x * GROUP + (piece.first + query) % GROUP) * HEAD_DIM;
    }

    INLINE void finish(const void *arguments, const Piece &piece, const Softmax &softmax, const float *sinks) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            int query = warp_query() + sum_row(2 * half), first = column_of(piece, query);
            float total = lane_sum<4>(softmax.total[half]);
            if (query >= piece.count) continue;
            if (Kernel::has_sinks) total += exp2f(sinks[first / HEAD_DIM] * LOG2_E - softmax.largest[half]);
#pragma unroll
            for (int i = 0; i < SLICE_DIM / 4; i++)
                if (int column = warp_column() + i / 2 * 8 + sum_column(i); column < HEAD_DIM)
                    Kernel::epilogue(arguments, row_of(piece, query), first + column, 1,
                                     __fdividef(softmax.sums[i / 2][2 * half + i % 2], total));
        }
    }

    INLINE void run(const void *arguments, const Step *step, AttendInputs in) {
        release_successor();
        wait_for_predecessor();
        Piece piece = find_piece<GROUP, QUERIES, LONG_SPANS>(step, blockIdx.y, Kernel::in_head);
        if (!piece.count) return;
        int length = piece.span.position + (piece.first + piece.count - 1) / GROUP + 1;
        int oldest = Kernel::window ? piece.span.position + piece.first / GROUP + 1 - Kernel::window : 0;
        int first_tile = oldest > 0 ? oldest / TOKENS : 0, end_tile = divide_up(length, TOKENS);

        Inputs &tiles = *shared_at<Inputs>(0);
        PageReader<Kernel, TOKENS, DIM> readers[2]; // of keys, and of values
        auto copy_tile = [&](bool of_values, int tile) {
            if (tile < end_tile) {
                long long offset = in.page_table[piece.span.slot * SLOT_PAGES + tile / SLICES] * Kernel::page_bytes;
                readers[of_values].start(of_values ? tiles.values : tiles.keys,
                                         (of_values ? in.values : in.keys) + offset, tile % SLICES * TOKENS,
                                         length - tile * TOKENS);
            }
            commit_copies();
        };
        // Waits for the keys or the values, and starts to copy `tile` of the others once all warps are done with them.
        auto exchange = [&](bool for_values, int tile) {
            wait_for_copies();
            readers[for_values].finish(for_values ? tiles.values : tiles.keys);
            __syncthreads();
            copy_tile(!for_values, tile);
        };
        tiles.queries.template copy<THREADS, ALIGNED>(piece.count, HEAD_DIM, [&](int query) {
            return in.queries + row_of(piece, query) * Kernel::heads * HEAD_DIM + column_of(piece, query);
        });
        copy_tile(false, first_tile);

        Softmax softmax;
        for (int tile = first_tile; tile < end_tile; tile++) {
            exchange(false, tile);
            Scores scores = {};
            score(scores, tiles);
            exchange(true, tile + 1);
#pragma unroll
            for (int half = 0; half < 2; half++) {
                int query = piece.first + warp_query() + sum_row(2 * half),
                    position = piece.span.position + query / GROUP;
                float slope = Kernel::sloped ? in.slopes[blockIdx.x * GROUP + query % GROUP] : 0;
                weigh(softmax, scores, half, position - tile * TOKENS, slope);
            }
            add_values(softmax, scores, tiles);
        }
        finish(arguments, piece, softmax, in.sinks);
    }
};
