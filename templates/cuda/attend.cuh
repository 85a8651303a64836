// Causal attention over paged keys and values on tensor cores, with an online softmax.
// Grid: (heads of keys, pieces of queries, splits of the context).
//
// A query is one head of one token, and a block's queries all share a head of keys, so it reads each page once for all
// of them. With many queries, each of the four warps takes 16 of them through whole pages. With few, all warps take the
// same 16 and a part of each, and a long context is also split between blocks, two tiles or more to each. That
// is bound by memory, so each of the two tiles is then fetched again as soon as it is free, at the price of more
// barriers.
//
// The sums of a head above 256 would not fit a warp's registers. It has two slices: two warps work out the same scores,
// and each adds up half of the values' columns. A tile is then half a page, and a block has at most 32 queries.
#pragma once

#include "templates/cuda/attention.cuh"
#include "templates/cuda/pages.cuh"

// Kernel: threads, shared_bytes; heads, kv_heads, head_dim, scale, window (0 for none), sloped, has_sinks, page_bytes;
// in_head; queries, slices, splits; changes_scores, changed_score; epilogue.
template <class Kernel>
struct Attend {
    static constexpr int THREADS = Kernel::threads, WARPS = THREADS / WARP, QUERIES = Kernel::queries;
    static constexpr int HEAD_DIM = Kernel::head_dim, SLICES = Kernel::slices, TOKENS = PAGE_TOKENS / SLICES;
    static constexpr int SLICE_DIM = divide_up(HEAD_DIM, 16 * SLICES) * 16, DIM = SLICES * SLICE_DIM;
    static constexpr int GROUP = Kernel::heads / Kernel::kv_heads;
    static constexpr int KEY_PARTS = WARPS / SLICES * 16 / QUERIES, WARP_KEYS = TOKENS / KEY_PARTS;
    static constexpr bool ALIGNED = HEAD_DIM % 8 == 0, STREAMS = KEY_PARTS > 1;
    static constexpr int MERGED_AT_ONCE =
        divide_up(Kernel::splits, divide_up(Kernel::splits, 17)); // fits the registers

    struct Inputs {
        Tile<QUERIES, DIM> queries;
        Tile<TOKENS, DIM> keys, values;
    };

    // One query's softmax over some of its keys. Scores count in powers of two.
    struct Partial {
        float sums[DIM], largest, total;
        float spare[6]; // puts the rows that a warp writes at once into different banks
    };

    static_assert(sizeof(Inputs) <= Kernel::shared_bytes &&
                  KEY_PARTS * QUERIES * sizeof(Partial) <= Kernel::shared_bytes);
    static_assert(Kernel::splits == 1 ||
                  Kernel::workspace_floats_per_block * sizeof(float) == QUERIES * sizeof(Partial));

    // A warp's running softmax. A lane has rows g and g + 8.
    struct Softmax {
        float sums[SLICE_DIM / 8][4] = {};
        float largest[2] = {NO_SCORE, NO_SCORE};
        float total[2] = {}; // of this lane's columns
    };

    using Scores = float[WARP_KEYS / 8][4];

    INLINE int warp_query() { return threadIdx.x / WARP / SLICES / KEY_PARTS * 16; }
    INLINE int warp_key() { return threadIdx.x / WARP / SLICES % KEY_PARTS * WARP_KEYS; }
    INLINE int warp_column() { return threadIdx.x / WARP % SLICES * SLICE_DIM; }

    INLINE void score(Scores &scores, const Inputs &tiles) {
#pragma unroll
        for (int k = 0; k < DIM; k += 16) {
            Fragment q = tiles.queries.as_a(warp_query(), k);
#pragma unroll
            for (int block = 0; block < WARP_KEYS / 8; block += 2)
                mma(scores[block], scores[block + 1], q, tiles.keys.transposed_as_b(warp_key() + 8 * block, k));
        }
    }

    // Turns the scores of one of a lane's two rows into weights. Its query is `ahead` of the warp's first key.
    INLINE void weigh(Softmax &softmax, Scores &scores, int half, int ahead, float slope) {
        float largest = softmax.largest[half];
#pragma unroll
        for (int i = 0; i < WARP_KEYS / 4; i++) {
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
        for (int i = 0; i < WARP_KEYS / 4; i++) {
            float &score = scores[i / 2][2 * half + i % 2];
            score = exp2f(score - largest);
            softmax.total[half] += score;
        }
    }

    INLINE void add_values(Softmax &softmax, const Scores &weights, const Inputs &tiles) {
#pragma unroll
        for (int key = 0; key < WARP_KEYS / 8; key += 2) {
            Fragment p = fragment_of(weights[key], weights[key + 1]);
#pragma unroll
            for (int block = 0; block < SLICE_DIM / 8; block += 2)
                mma(softmax.sums[block], softmax.sums[block + 1], p,
                    tiles.values.as_b(warp_key() + 8 * key, warp_column() + 8 * block));
        }
    }

    // Into [KEY_PARTS][QUERIES].
    INLINE void save(const Softmax &softmax, Partial *partials) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            Partial &partial = partials[warp_key() / WARP_KEYS * QUERIES + warp_query() + sum_row(2 * half)];
#pragma unroll
            for (int block = 0; block < SLICE_DIM / 8; block++) {
                const float *two = &softmax.sums[block][2 * half];
                *reinterpret_cast<float2 *>(&partial.sums[warp_column() + 8 * block + sum_column(0)]) = {two[0],
                                                                                                         two[1]};
            }
            float total = lane_sum<4>(softmax.total[half]);
            if (threadIdx.x % 4 == 0 && !warp_column()) partial.largest = softmax.largest[half], partial.total = total;
        }
    }

    struct Merged {
        float sum, largest, total;
    };

    // Adds one dimension of a query from at most MOST of `count` partials that lie QUERIES apart. All loads are under
    // way before any is used.
    template <int MOST, class Load>
    INLINE Merged merge(Merged before, const Partial *partials, int count, int dimension, Load load) {
        Merged parts[MOST + 1], merged = {0, NO_SCORE, 0};
        parts[MOST] = before;
#pragma unroll
        for (int i = 0; i < MOST; i++) {
            const Partial &partial = partials[i * QUERIES];
            parts[i] = i < count ? Merged{load(&partial.sums[dimension]), load(&partial.largest), load(&partial.total)}
                                 : merged;
        }
#pragma unroll
        for (const Merged &part : parts) merged.largest = fmaxf(merged.largest, part.largest);
#pragma unroll
        for (const Merged &part : parts) {
            float kept = exp2f(part.largest - merged.largest);
            merged.sum = fmaf(kept, part.sum, merged.sum);
            merged.total = fmaf(kept, part.total, merged.total);
        }
        return merged;
    }

    INLINE int row_of(const Piece &piece, int query) {
        return piece.span.first_row + (piece.first + query) / GROUP;
    }

    INLINE int column_of(const Piece &piece, int query) {
        return (blockIdx.x * GROUP + (piece.first + query) % GROUP) * HEAD_DIM;
    }

    INLINE void finish(const void *arguments, const Piece &piece, const float *sinks, int splits, float *workspace,
                       unsigned *counters) {
        const Partial *by_warp = shared_at<Partial>(0);
        int task = blockIdx.y * Kernel::kv_heads + blockIdx.x;
        Partial *by_split = reinterpret_cast<Partial *>(workspace) + task * Kernel::splits * QUERIES;
        auto emit = [&](int query, int dimension, Merged merged) { // a sink counts here, once whatever the splits
            if (Kernel::has_sinks)
                merged.total += exp2f(sinks[column_of(piece, query) / HEAD_DIM] * LOG2_E - merged.largest);
            Kernel::epilogue(arguments, row_of(piece, query), column_of(piece, query) + dimension, 1,
                             __fdividef(merged.sum, merged.total));
        };
        for (int i = threadIdx.x; i < piece.count * HEAD_DIM; i += THREADS) {
            int query = i / HEAD_DIM, dimension = i % HEAD_DIM;
            Merged merged = merge<KEY_PARTS>({0, NO_SCORE, 0}, by_warp + query, KEY_PARTS, dimension,
                                             [](const float *from) { return *from; });
            if (splits == 1) {
                emit(query, dimension, merged);
                continue;
            }
            Partial &partial = by_split[blockIdx.z * QUERIES + query];
            partial.sums[dimension] = merged.sum;
            if (dimension == 0) partial.largest = merged.largest, partial.total = merged.total;
        }
        if (splits == 1 || !last_to_arrive(counters + task, splits)) return;
        for (int i = threadIdx.x; i < piece.count * HEAD_DIM; i += THREADS) {
            Merged merged = {0, NO_SCORE, 0};
#pragma unroll 1
            for (int first = 0; first < splits; first += MERGED_AT_ONCE)
                merged = merge<MERGED_AT_ONCE>(merged, by_split + first * QUERIES + i / HEAD_DIM, splits - first,
                                               i % HEAD_DIM, [](const float *from) { return load_partial(from); });
            emit(i / HEAD_DIM, i % HEAD_DIM, merged);
        }
    }

    INLINE void run(const void *arguments, const Step *step, AttendInputs in, float *workspace, unsigned *counters) {
        release_successor();
        wait_for_predecessor();
        Piece piece = find_piece<GROUP, QUERIES, SHORT_SPANS>(step, blockIdx.y, Kernel::in_head);
        if (!piece.count) return;
        int length = piece.span.position + (piece.first + piece.count - 1) / GROUP + 1;
        int oldest = Kernel::window ? piece.span.position + piece.first / GROUP + 1 - Kernel::window : 0;
        int first_tile = oldest > 0 ? oldest / TOKENS : 0, end_tile = divide_up(length, TOKENS);
        int splits = Kernel::splits == 1 ? 1 : smaller(Kernel::splits, divide_up(end_tile - first_tile, 2));
        if (blockIdx.z >= splits) return;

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
            if (STREAMS) __syncthreads(), copy_tile(!for_values, tile);
            wait_for_copies<STREAMS>();
            readers[for_values].finish(for_values ? tiles.values : tiles.keys);
            __syncthreads();
            if (!STREAMS) copy_tile(!for_values, tile);
        };
        tiles.queries.template copy<THREADS, ALIGNED>(piece.count, HEAD_DIM, [&](int query) {
            return in.queries + row_of(piece, query) * Kernel::heads * HEAD_DIM + column_of(piece, query);
        });
        copy_tile(false, first_tile + blockIdx.z);

        Softmax softmax;
        for (int tile = first_tile + blockIdx.z; tile < end_tile; tile += splits) {
            exchange(false, tile);
            Scores scores = {};
            score(scores, tiles);
            exchange(true, tile + splits);
#pragma unroll
            for (int half = 0; half < 2; half++) {
                int query = piece.first + warp_query() + sum_row(2 * half),
                    position = piece.span.position + query / GROUP;
                float slope = Kernel::sloped ? in.slopes[blockIdx.x * GROUP + query % GROUP] : 0;
                weigh(softmax, scores, half, position - tile * TOKENS - warp_key(), slope);
            }
            add_values(softmax, scores, tiles);
        }
        __syncthreads();
        save(softmax, shared_at<Partial>(0));
        __syncthreads();
        finish(arguments, piece, in.sinks, splits, workspace, counters);
    }
};
