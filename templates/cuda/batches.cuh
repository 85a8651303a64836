// The rows that a block takes through one matrix: a run of a step's rows or, in a grouped product, some of those that
// name one member. There, row token * choices + i is the token's choice i.
#pragma once

#include "templates/cuda/fused.cuh"

struct RowRun {
    static constexpr int member = 0;
    int first, count;

    METHOD int operator[](int i) const { return first + i; }
};

// A run of tokens' choice of one member, where choice i is member i.
template <int CHOICES>
struct StridedRows {
    int first, count, member;

    METHOD int operator[](int i) const { return (first + i) * CHOICES + member; }
};

struct RowList {
    const int *rows;
    int count, member;

    METHOD int operator[](int i) const { return rows[i]; }
};

// For a kernel whose blocks each look through the choices themselves.
//
// Kernel: threads; members, choices; routed, or else choice i is member i; member, which gives `members` for a row that
// has none; has_sum, and Sum, the loop of a tail that adds up a token's choices.
template <class Kernel, int MOST>
struct Members {
    static constexpr int THREADS = Kernel::threads, CHOICES = Kernel::choices;

    // At most MOST of a member's rows, after its first `skipped`. The whole block calls this.
    INLINE RowList rows_of(const void *arguments, int tokens, int member, int skipped) {
        __shared__ int rows[MOST];
        int total = tokens;
        if constexpr (Kernel::routed) {
            int run = divide_up(tokens * CHOICES, THREADS), begin = threadIdx.x * run,
                end = smaller(begin + run, tokens * CHOICES), own = 0;
#pragma unroll 4
            for (int row = begin; row < end; row++) own += Kernel::member(arguments, row) == member;
            Prefix prefix = block_prefix<THREADS>(own);
            total = prefix.total;
            for (int row = begin, place = prefix.before - skipped; own && row < end; row++) {
                if (Kernel::member(arguments, row) != member) continue;
                if (place >= 0 && place < MOST) rows[place] = row;
                place++, own--;
            }
        } else {
            __syncthreads(); // the last list is done with
            if (threadIdx.x < MOST) rows[threadIdx.x] = (skipped + threadIdx.x) * CHOICES + member;
        }
        __syncthreads();
        return {rows, smaller(MOST, total - skipped), member};
    }

    // For a grid with a block for each row: the first of each run of a member's rows leads a list, and the others get
    // an empty one. A token may name a member twice, but no list has more rows than the step, which sizes shared
    // memory.
    INLINE RowList led_by(const void *arguments, int tokens, int row) {
        if (row >= tokens * CHOICES) return {};
        int member = Kernel::member(arguments, row), earlier = row / CHOICES;
        if constexpr (Kernel::routed) {
            earlier = 0;
            for (int i = threadIdx.x % WARP; i < row; i += WARP) earlier += Kernel::member(arguments, i) == member;
            earlier = __reduce_add_sync(ALL_LANES, earlier);
        }
        int run = smaller(MOST, tokens);
        if (earlier % run) return {};
        RowList list = rows_of(arguments, tokens, member, earlier);
        return {list.rows, smaller(list.count, run), member};
    }

    // After the block has stored its rows' results in COLUMNS columns, which are number `tile` of `tiles`. Whichever
    // block is the last with a token's choices there runs the sum on them. `counters` is [tokens][tiles].
    template <int COLUMNS>
    INLINE void run_sum(const void *arguments, RowList list, int tile, int tiles, unsigned *counters) {
        __shared__ bool is_last[MOST];
        __threadfence();
        __syncthreads();
        if (threadIdx.x < list.count)
            is_last[threadIdx.x] = count_arrival(counters + list[threadIdx.x] / CHOICES * tiles + tile, CHOICES);
        __syncthreads();
        int column = tile * COLUMNS + threadIdx.x % COLUMNS;
        for (int i = threadIdx.x / COLUMNS; i < list.count && column < Kernel::Sum::indices; i += THREADS / COLUMNS)
            if (is_last[i]) Kernel::Sum::body(arguments, list[i] / CHOICES, column, 1, {});
    }
};

// A row without a member reads no weights, so any member's serve it.
template <class Kernel>
INLINE MatmulWeights weights_of(MatmulWeights all, int member, long long member_bytes = 0) {
    return member_weights(all, smaller(member, Kernel::members - 1), member_bytes, Kernel::layout().columns);
}
