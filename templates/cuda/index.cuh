// Ranks a token's entries (templates/entries.h) by the sum over its heads of weight * max(query . entry, 0), and gives
// the numbers of the best in rising order.
//
// The grid is persistent. A token is an item (stripes.cuh) in which each tile is a stripe, since ranks do not depend on
// each other. If blocks share a token, the last to arrive selects.
#pragma once

#include "templates/cuda/entry_tiles.cuh"
#include "templates/cuda/stripes.cuh"

// Kernel: threads, shared_bytes; heads, width, top; most_entries, in the tiles of a full context; partials;
// epilogue.
template <class Kernel>
struct Index {
    static constexpr int THREADS = Kernel::threads, ENTRIES = THREADS / WARP * 16, TOP = Kernel::top;
    static constexpr int WIDTH = Kernel::width, DIM = divide_up(WIDTH, 16) * 16,
                         HEADS = divide_up(Kernel::heads, 16) * 16;
    static constexpr int LEAST_SHARED_TILES = 2;

    struct Shared {
        Tile<HEADS, DIM> queries;
        Tile<ENTRIES, DIM> entries;
    };
    static_assert(sizeof(Shared) <= Kernel::shared_bytes);

    const Step *step;
    int every;

    METHOD int entries(int row) const { return (step->rows[row].position + 1) / every; }
    METHOD int units() const { return step->row_count; }

    METHOD Unit unit(int row) const {
        int tiles = entries(row) > TOP ? divide_up(entries(row), ENTRIES) : 1;
        return {1, 0, tiles, tiles};
    }

    // A warp takes sixteen of the tile's entries. Those from `count` on get the lowest key.
    INLINE void rank(const Shared &shared, const float *weights, int count, unsigned *keys) {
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
            if (int entry = first + sum_row(2 * half); threadIdx.x % 4 == 0)
                keys[entry] = entry < count ? score_key(total) : 0;
        }
    }

    // A token's keys. A thread takes one tile of each THREADS, and loads it only once if there are no more than that.
    struct Keys {
        const unsigned *all;
        int count, held = -1;
        uint4 quads[ENTRIES / 4];

        // Calls `visit(i, key)` for the tile that starts at `first`.
        template <class Visit>
        METHOD void for_tile(int first, Visit visit) {
            if (first != held)
#pragma unroll
                for (int i = 0; i < ENTRIES / 4; i++)
                    quads[i] = __ldcg(reinterpret_cast<const uint4 *>(all + first) + i);
            held = first;
#pragma unroll
            for (int i = 0; i < ENTRIES; i += 4) {
                uint4 quad = quads[i / 4];
                visit(i, quad.x), visit(i + 1, quad.y), visit(i + 2, quad.z), visit(i + 3, quad.w);
            }
        }
    };

    // The lowest key that stays, and how many that tie with it do.
    struct Threshold {
        unsigned least;
        int ties;
    };

    // Finds it a byte at a time.
    INLINE Threshold find_threshold(Keys &keys) {
        __shared__ int histogram[2 * THREADS], found_bin, found_wanted;
        static_assert(2 * THREADS == 256);
        unsigned least = 0;
        int wanted = TOP, high = 255 - 2 * threadIdx.x; // this thread's bins are that one and the next lower
#pragma unroll 1
        for (int shift = 24; shift >= 0; shift -= 8) {
            histogram[high] = histogram[high - 1] = 0;
            __syncthreads();
#pragma unroll 1
            for (int first = threadIdx.x * ENTRIES; first < keys.count; first += THREADS * ENTRIES)
                keys.for_tile(first, [&](int, unsigned key) {
                    if ((key ^ least) >> shift < 256) atomicAdd(&histogram[key >> shift & 255], 1);
                });
            __syncthreads();
            int upper = histogram[high], both = upper + histogram[high - 1],
                left = wanted - block_prefix<THREADS>(both).before;
            if (left > 0 && left <= both)
                found_bin = high - (left > upper), found_wanted = left > upper ? left - upper : left;
            __syncthreads();
            least |= static_cast<unsigned>(found_bin) << shift, wanted = found_wanted;
        }
        return {least, wanted};
    }

    // Of those that tie with the threshold, the oldest stay. A thread takes a tile, and has a bit for each entry.
    INLINE void select(const void *arguments, int row, Keys keys) {
        static_assert(ENTRIES == 64);
        Threshold threshold = find_threshold(keys);
        int above_so_far = 0, tied_so_far = 0;
#pragma unroll 1
        for (int done = 0; done < keys.count; done += THREADS * ENTRIES) {
            int first = done + threadIdx.x * ENTRIES;
            unsigned long long above = 0, tied = 0;
            if (first < keys.count)
                keys.for_tile(first, [&](int i, unsigned key) {
                    if (key > threshold.least) above |= 1ull << i;
                    if (key == threshold.least) tied |= 1ull << i;
                });
            Prefix both = block_prefix<THREADS>(__popcll(above) << 16 | __popcll(tied));
            int ties = tied_so_far + (both.before & 0xffff);
            int place = above_so_far + (both.before >> 16) + smaller(ties, threshold.ties);
            for (unsigned long long left = above | tied; left; left &= left - 1)
                if (int i = __ffsll(left) - 1; above >> i & 1 || ties++ < threshold.ties)
                    Kernel::epilogue(arguments, row, place++, 1, first + i);
            above_so_far += both.total >> 16, tied_so_far += both.total & 0xffff;
        }
    }

    // Ranks a token's entries from `begin` to `end`.
    INLINE void rank_tiles(const IndexInputs &in, int row, int slot, int begin, int end, unsigned *keys) {
        Shared &shared = *shared_at<Shared>(0);
        shared.queries.template copy<THREADS, WIDTH % 8 == 0>(
            Kernel::heads, WIDTH, [&](int head) { return in.queries + (row * Kernel::heads + head) * WIDTH; });
#pragma unroll 1
        for (int first = begin; first < end; first += ENTRIES) {
            fetch_entries<THREADS, WIDTH>(shared.entries, end - first,
                                          [&](int i) { return entry_of(in.entries, slot, first + i, WIDTH); });
            commit_copies();
            wait_for_copies();
            __syncthreads();
            rank(shared, in.weights ? in.weights + row * Kernel::heads : nullptr, end - first, keys + first);
            __syncthreads();
        }
    }

    // `workspace` has a tile's keys for each partial, and then most_entries for each block. Each row has a counter.
    INLINE void run(const void *arguments, const Step *step, IndexInputs in, float *workspace, unsigned *counters) {
        release_successor();
        Index tokens = {step, in.entries.every};
        Stripes<THREADS, Kernel::partials, Index> line(tokens);
        wait_for_predecessor();
#pragma unroll 1
        for (int next = 0; next < line.count;) {
            Place place = line.locate(next);
            int row = place.unit, count = tokens.entries(row), tiles = smaller(place.item_end, line.count) - next;
            next += tiles;
            if (count <= TOP) {
                for (int i = threadIdx.x; i < TOP; i += THREADS) Kernel::epilogue(arguments, row, i, 1, i);
                continue;
            }
            int shared = line.first_partial(place);
            size_t partial = shared < 0 ? Kernel::partials + blockIdx.x * (Kernel::most_entries / ENTRIES) : shared;
            unsigned *keys = reinterpret_cast<unsigned *>(workspace) + partial * ENTRIES;
            rank_tiles(in, row, step->rows[row].slot, place.tile * ENTRIES,
                       smaller((place.tile + tiles) * ENTRIES, count), keys);
            if (shared < 0 || last_to_arrive(counters + row, place.item_end - place.item_begin, tiles))
                select(arguments, row, {keys, count});
        }
    }
};
