// A product of many rows on tensor cores. Grid: (blocks that take tasks in turn).
//
// A pipeline (tile_sources.cuh) makes each warp's sums, and from there on the warp works alone. Where K is split, the
// last warp to arrive with a panel adds the splits in their order. The sums pass through shared memory, so that
// neighbouring lanes run the epilogue on neighbouring columns.
#pragma once

#include "templates/cuda/copy_pipeline.cuh"
#include "templates/cuda/expand.cuh"
#include "templates/cuda/warpgroup_pipeline.cuh"

// Kernel: threads; shared_bytes, warpgroup_shared_bytes; warpgroup_stages, 0 if wgmma cannot serve; what Tiling and the
// pipelines need; epilogue; shrunk_width, 0 if adapters cannot change the product, and what Expand needs.
template <class Kernel>
struct Gemm {
    static constexpr int OCTETS = Kernel::tile_rows / 8, WARPS = Kernel::tile_panels;
    static constexpr int RESULT_ROWS = 16; // that pass through shared memory at a time
    using Sources = TileSources<Kernel>;
    using Sums = PanelSums<OCTETS>;
    using Results = float[RESULT_ROWS][PANEL_ROWS + 4];
    using Partial = float4[OCTETS][2][WARP]; // a warp's Sums

    // Each warp's are at the start of shared memory, and the pipeline has what follows.
    static constexpr int RESULT_BYTES = WARPS * sizeof(Results);
    INLINE Results &results() { return shared_at<Results>(0)[warp_index()]; }

    INLINE void put(int octet, int side, const float (&sums)[4]) {
#pragma unroll
        for (int i = 0; i < 4; i++) results()[octet * 8 + sum_column(i)][side * PANEL_PAIRS + sum_row(i)] = sums[i];
    }

    // `fill(first)` puts the results of the rows from `first` in place, while the epilogue's own loads are under way.
    template <class Fill>
    INLINE void run_epilogue(const void *arguments, const Sources &from, Fill fill) {
        using Values = typename Kernel::EpilogueValues;
        constexpr int CALLS = RESULT_ROWS / 2, AT_ONCE = sizeof(Values) <= 16   ? CALLS
                                                         : sizeof(Values) <= 32 ? 4
                                                         : sizeof(Values) <= 64 ? 2
                                                                                : 1;
        int lane = threadIdx.x % WARP, column = lane % PANEL_PAIRS;
        int pair = (from.first_panel + warp_index()) * PANEL_PAIRS + column;
        auto result_row = [=](int call) { return call / 4 * 8 + call % 4 + lane / PANEL_PAIRS * 4; }; // by banks
#pragma unroll 1
        for (int first = 0; first < from.rows.count; first += RESULT_ROWS) {
#pragma unroll 1
            for (int call = 0; call < CALLS; call += AT_ONCE) {
                int rows[AT_ONCE];
                Values values[AT_ONCE];
#pragma unroll
                for (int i = 0; i < AT_ONCE; i++) {
                    rows[i] = from.rows[smaller(first + result_row(call + i), from.rows.count - 1)];
                    values[i] = Kernel::fetch_epilogue(arguments, rows[i], pair, 1);
                }
                if (!call) __syncwarp(), fill(first), __syncwarp();
#pragma unroll
                for (int i = 0; i < AT_ONCE; i++) {
                    const float *sums = results()[result_row(call + i)] + column;
                    if (first + result_row(call + i) < from.rows.count)
                        Kernel::epilogue(arguments, rows[i], pair, 1, sums[0], sums[PANEL_PAIRS], values[i]);
                }
            }
        }
    }

    template <int BLOCKS>
    INLINE void add_splits(float (&totals)[BLOCKS][4], const Partial *partials, const Sources &from, int first) {
        float4 parts[BLOCKS][Kernel::splits]; // those that nobody wrote repeat others, so that no load is conditional
#pragma unroll
        for (int i = 0; i < BLOCKS * Kernel::splits; i++) {
            int block = i % BLOCKS, split = i / BLOCKS;
            int octet = first / 8 + (first + RESULT_ROWS < from.rows.count ? block : block % 4) / 2;
            parts[block][split] =
                load_partial(&partials[smaller(split, from.splits - 1)][octet][block % 2][threadIdx.x % WARP]);
        }
        __syncwarp(); // the assembler then puts no load off behind a sum
#pragma unroll
        for (int block = 0; block < BLOCKS; block++) {
            float(&total)[4] = totals[block];
            total[0] = total[1] = total[2] = total[3] = 0;
#pragma unroll
            for (int split = 0; split < Kernel::splits; split++) {
                float4 part = parts[block][split];
                if (split < from.splits) total[0] += part.x, total[1] += part.y, total[2] += part.z, total[3] += part.w;
            }
        }
    }

    // `partials` is [tiles][WARPS][splits], and `counters` [tiles][WARPS].
    INLINE void merge(const void *arguments, const Sums &sums, const Sources &from, Partial *partials,
                      unsigned *counters) {
        int lane = threadIdx.x % WARP, panel = from.tile * WARPS + warp_index();
        partials += panel * from.splits;
#pragma unroll
        for (int i = 0; i < 2 * OCTETS; i++) {
            const float *four = sums[i / 2][i % 2];
            if (i / 4 * RESULT_ROWS < from.rows.count)
                partials[from.split][i / 2][i % 2][lane] = {four[0], four[1], four[2], four[3]};
        }
        if (!last_warp_to_arrive(counters + panel, from.splits)) return;
        constexpr int BLOCKS = Kernel::splits > 3 ? 4 : 8; // of 8 rows by a side, which are loaded together
        float totals[BLOCKS][4] = {};
        run_epilogue(arguments, from, [&](int first) {
            if (first % (4 * BLOCKS) == 0) add_splits(totals, partials, from, first);
#pragma unroll
            for (int i = 0; i < BLOCKS; i++)
                if (i / 4 * RESULT_ROWS == first % (4 * BLOCKS)) put(i % 4 / 2, i % 2, totals[i]);
        });
    }

    INLINE void finish(const void *arguments, Sums &sums, const Sources &from, Adapting at, float *partials,
                       unsigned *counters) {
        if (from.rows_for_warp() <= 0) return;
        if constexpr (Kernel::shrunk_width > 0)
            if (from.rows.member < Tiling<Kernel>::MEMBERS)
                Expand<Kernel, OCTETS, decltype(from.rows)>::apply(
                    at, sums, {from.rows, from.rows.count, from.first_panel + warp_index(), from.split == 0});
        if constexpr (Kernel::splits > 1)
            if (from.splits > 1) return merge(arguments, sums, from, reinterpret_cast<Partial *>(partials), counters);
        run_epilogue(arguments, from, [&](int first) {
#pragma unroll
            for (int octet = 0; octet < OCTETS; octet += 2) {
                if (8 * octet != first) continue;
#pragma unroll
                for (int i = 0; i < 4; i++) put(i / 2, i % 2, sums[octet + i / 2][i % 2]);
            }
        });
    }

    INLINE void run(const void *arguments, const int *row_count, TileOperands operands, Adapting at, float *partials,
                    unsigned *counters) {
        using Pipeline = Either<HAS_WARPGROUPS && Kernel::warpgroup_stages != 0,
                                WarpgroupPipeline<Kernel, RESULT_BYTES>, CopyPipeline<Kernel, RESULT_BYTES>>;
        release_successor();
        Pipeline::run(Tiling<Kernel>(operands, *row_count),
                      [&](Sums &sums, const Sources &from) { finish(arguments, sums, from, at, partials, counters); });
    }

    // In the place of a pipeline: cuBLAS has left the sums as float [rows][packed rows].
    INLINE void run_after_library(const void *arguments, const int *row_count, TileOperands operands, Adapting at,
                                  float *, unsigned *) {
        release_successor();
        Tiling<Kernel> tiling(operands, *row_count);
        tiling.wait();
#pragma unroll 1
        for (int task = blockIdx.x; task < tiling.tasks(); task += gridDim.x) {
            Sources from = tiling[task];
            Sums sums = {};
#pragma unroll
            for (int i = 0; i < OCTETS * 8; i++) {
                int row = i / 8 * 8 + sum_column(i),
                    pair = (from.first_panel + warp_index()) * PANEL_PAIRS + sum_row(i % 4);
                if (row < from.rows_for_warp())
                    sums[i / 8][i / 4 % 2][i % 4] =
                        reinterpret_cast<const float *>(from.row(row))[paired_row(pair, i / 4 % 2)];
            }
            finish(arguments, sums, from, at, nullptr, nullptr);
        }
    }
};
