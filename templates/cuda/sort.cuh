// Sorts a step's choices by their member, for the Gemms of routed experts. Grid: one block.
//
// A member's rows come in the order of the atomics, which is roughly that of the tokens. No sum depends on it.
#pragma once

#include "templates/cuda/batches.cuh"

// The rows follow it, member by member. Kernel: choices, members, tile_rows.
template <class Kernel>
struct SortedChoices {
    struct Tile {
        int first, count, member;
    };

    int tile_count;
    Tile tiles[Kernel::members + 1 + MAX_STEP_ROWS * Kernel::choices / Kernel::tile_rows];

    METHOD RowList operator[](int i) const {
        Tile tile = tiles[i];
        return {reinterpret_cast<const int *>(this + 1) + tile.first, tile.count, tile.member};
    }
};

// Counts each row in its member's bin, and puts it at that place of `sorted` unless that is null.
template <class Kernel>
INLINE void count_rows(const void *arguments, int rows, int *bins, int *sorted) {
    constexpr int THREADS = Kernel::threads, AT_ONCE = 8;
#pragma unroll 1
    for (int first = threadIdx.x; first < rows; first += AT_ONCE * THREADS) {
        int members[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            members[i] = Kernel::member(arguments, smaller(first + i * THREADS, rows - 1));
#pragma unroll
        for (int i = 0; i < AT_ONCE && first + i * THREADS < rows; i++) {
            int place = atomicAdd(&bins[members[i]], 1);
            if (sorted) sorted[place] = first + i * THREADS;
        }
    }
    __syncthreads();
}

// Kernel: threads, shared_bytes; table_bytes; member, which gives `members` for a row that has none.
template <class Kernel>
INLINE void sort_choices(const void *arguments, const int *row_count, void *workspace) {
    constexpr int THREADS = Kernel::threads, BINS = Kernel::members + 1, TILE_ROWS = Kernel::tile_rows;
    static_assert(sizeof(SortedChoices<Kernel>) == Kernel::table_bytes && BINS * sizeof(int) <= Kernel::shared_bytes);
    auto &sorted = *static_cast<SortedChoices<Kernel> *>(workspace);
    int *bins = shared_at<int>(0); // each member's count, and then its next place
    release_successor();
    for (int member = threadIdx.x; member < BINS; member += THREADS) bins[member] = 0;
    __syncthreads();
    int rows = *row_count * Kernel::choices;
    wait_for_predecessor();
    count_rows<Kernel>(arguments, rows, bins, nullptr);

    int placed = 0, tiles = 0;
#pragma unroll 1
    for (int member = threadIdx.x; member - static_cast<int>(threadIdx.x) < BINS; member += THREADS) {
        int count = member < BINS ? bins[member] : 0;
        Prefix of_rows = block_prefix<THREADS>(count), of_tiles = block_prefix<THREADS>(divide_up(count, TILE_ROWS));
        int first = placed + of_rows.before, tile = tiles + of_tiles.before;
        if (member < BINS) bins[member] = first;
#pragma unroll 1
        for (int i = 0; i < count; i += TILE_ROWS)
            sorted.tiles[tile++] = {first + i, smaller(TILE_ROWS, count - i), member};
        placed += of_rows.total, tiles += of_tiles.total;
    }
    if (threadIdx.x == 0) sorted.tile_count = tiles;
    __syncthreads();
    count_rows<Kernel>(arguments, rows, bins, reinterpret_cast<int *>(&sorted + 1));
}
