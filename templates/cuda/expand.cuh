// The second half of the adapters' work (templates/update.h), which a warp of a product does to its sums while they are
// still in registers. It goes through its rows in segments that have one adapter, on tensor cores.
//
// The update is linear, so it also serves sums that are yet to be added to other warps': all scale theirs, and the
// first split of K gets the added terms.
#pragma once

#include "templates/cuda/batches.cuh"
#include "templates/cuda/tiles.cuh"

// A warp's part of the results.
template <class Rows>
struct WarpSums {
    Rows batch;
    int rows, panel;
    bool adds;

    METHOD int row(int i) const { return batch[i]; }
};

// Kernel: in_head, choices, shrunk_width, shrunk_splits.
template <class Kernel, int OCTETS, class Rows>
struct Expand {
    using WarpSums = ::WarpSums<Rows>;
    using Sums = float (*)[2][4];

    INLINE float shrunk(Adapting at, int row, int index) {
        float total = 0;
#pragma unroll
        for (int split = 0; split < Kernel::shrunk_splits; split++)
            total += at.shrunk[static_cast<size_t>(row * Kernel::shrunk_splits + split) * Kernel::shrunk_width + index];
        return total;
    }

    // Calls `action(sum, row, packed row)` for this lane's sums in rows `begin` to `end`.
    template <class Action>
    INLINE void each_sum(Sums sums, WarpSums warp, int begin, int end, Action action) {
#pragma unroll
        for (int i = 0; i < OCTETS * 8; i++) {
            int row = i / 8 * 8 + sum_column(i);
            if (row >= begin && row < end)
                action(sums[i / 8][i / 4 % 2][i % 4], warp.row(row),
                       warp.panel * PANEL_ROWS + i / 4 % 2 * STRIP_ROWS + sum_row(i % 4));
        }
    }

    INLINE void add_low_rank(Adapting at, Sums sums, WarpSums warp, int begin, int end, const char *adapter,
                             const Update *update) {
        int g = threadIdx.x % WARP / 4;
#pragma unroll
        for (int side = 0; side < 2; side++) {
            Strip strip = *strip_of(adapter, update, warp.panel * PANEL_ROWS + side * STRIP_ROWS);
#pragma unroll 1
            for (int first = 0; first < strip.ranks; first += RANK_UNIT) {
                int rank = first + sum_column(0);
                const unsigned short *up =
                    reinterpret_cast<const unsigned short *>(adapter + strip.up) + rank * STRIP_ROWS + g;
                unsigned a[4];
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const unsigned short *pair = up + i / 2 * 8 * STRIP_ROWS + i % 2 * 8;
                    a[i] = pair[0] | static_cast<unsigned>(pair[STRIP_ROWS]) << 16;
                }
#pragma unroll
                for (int octet = 0; octet < OCTETS; octet++) {
                    if (8 * octet >= end || 8 * octet + 8 <= begin) continue;
                    int row = 8 * octet + g;
                    auto t = [&](int i) {
                        return row >= begin && row < end ? shrunk(at, warp.row(row), strip.first + rank + i) : 0;
                    };
                    mma(sums[octet][side], a, narrow_pair(t(0), t(1)), narrow_pair(t(8), t(9)));
                }
            }
        }
    }

    INLINE const char *adapter_at(Adapting at, WarpSums warp, int i) {
        return adapter_of(at.step, Kernel::in_head, warp.row(i) / Kernel::choices);
    }

    // The first row after `begin` that has another adapter, or the end. Each lane looks at one, since each is a load.
    INLINE int segment_end(Adapting at, WarpSums warp, int begin, const char *adapter) {
#pragma unroll 1
        for (int first = begin + 1;; first += WARP) {
            int i = first + threadIdx.x % WARP;
            if (unsigned others = __ballot_sync(ALL_LANES, i >= warp.rows || adapter_at(at, warp, i) != adapter))
                return first + __ffs(others) - 1;
        }
    }

    INLINE void apply(Adapting at, Sums sums, WarpSums warp) {
#pragma unroll 1
        for (int begin = 0, end; begin < warp.rows; begin = end) {
            const char *adapter = adapter_at(at, warp, begin);
            end = segment_end(at, warp, begin, adapter);
            const Update *update = update_of(adapter, *at.site + warp.batch.member);
            if (!update) continue;
            bool adds = warp.adds;
            if (const int *sources = reinterpret_cast<const int *>(adapter + update->sources); update->sources)
                each_sum(sums, warp, begin, end, [&](float &sum, int row, int packed) {
                    if (sources[packed] >= 0) sum = adds ? shrunk(at, row, sources[packed]) : 0;
                });
            if (adds) add_low_rank(at, sums, warp, begin, end, adapter, update);
            const float *gains = update->gains ? reinterpret_cast<const float *>(adapter + update->gains) : nullptr;
            const float *offsets =
                update->offsets && adds ? reinterpret_cast<const float *>(adapter + update->offsets) : nullptr;
            if (gains || offsets)
                each_sum(sums, warp, begin, end, [&](float &sum, int, int packed) {
                    sum = fmaf(sum, gains ? gains[packed] : 1, offsets ? offsets[packed] : 0);
                });
        }
    }
};
