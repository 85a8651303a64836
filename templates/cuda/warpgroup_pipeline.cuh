// A Gemm's pipeline for sm_90a: a ring of stages of 64 columns, which one thread fills with tensor copies, and
// wgmma. The weights are A, so that four warps' panels give the 64 rows of a product for each side, and the input is B.
//
// A copy takes a whole tile of input, also rows past the step's. Their sums are never used.
#pragma once

#include "templates/cuda/quantized.cuh"
#include "templates/cuda/tile_sources.cuh"

// Products of one stage run on while the next one's are issued.
template <class Kernel>
struct alignas(1024) FloatBoxes {
    static constexpr int LAG = 1, MAPS = 2, SIDE_ROWS = Kernel::tile_panels * PANEL_PAIRS,
                         OCTETS = Kernel::tile_rows / 8;
    struct Carried {};

    SwizzledTile<Kernel::tile_rows> input;
    SwizzledTile<SIDE_ROWS> sides[2];
    static constexpr int BOX_BYTES = sizeof input + sizeof sides;

    METHOD void copy_weights(const TileSources<Kernel> &from, int i, Mbarrier &arrival) {
        if (threadIdx.x != 0 || i >= from.units) return;
        for (int side = 0; side < 2; side++)
            sides[side].copy(from.maps[1], (from.first_unit + i) * COLUMN_UNIT, side * PANEL_PAIRS, from.first_panel,
                             arrival);
    }

    METHOD void multiply(PanelSums<OCTETS> &sums, Carried &, const TileSources<Kernel> &, int) const {
        int first_row = warp_index() / GROUP_WARPS * GROUP_WARPS * PANEL_PAIRS;
        begin_products();
#pragma unroll
        for (int k = 0; k < COLUMN_UNIT; k += 16) {
#pragma unroll
            for (int side = 0; side < 2; side++)
                wgmma<8 * OCTETS>([&](int i) { return sums[i][side]; }, sides[side].descriptor(first_row, k / 8),
                                  input.descriptor(0, k / 8));
        }
        commit_products();
        wait_for_products<LAG>();
    }
};

// Each warp copies and decodes its own panel's codes, as in quantized.cuh, and then scales each run's sums.
template <class Kernel>
struct alignas(1024) QuantizedBoxes {
    using Codes = Quantized<Kernel>;
    using Carried = typename Codes::Header;
    static constexpr int LAG = 0, MAPS = 1, OCTETS = Kernel::tile_rows / 8;

    SwizzledTile<Kernel::tile_rows> input;
    typename Codes::Unit weights[Kernel::tile_panels];
    static constexpr int BOX_BYTES = sizeof input;

    // A warp past the last panel must still take part in the products, and repeats that one.
    METHOD void copy_weights(const TileSources<Kernel> &from, int i, Mbarrier &) {
        const char *panel = from.panel(smaller(warp_index(), from.panels() - 1));
        if (i < from.units) Codes::copy(weights[warp_index()], panel, from.first_unit + i, i == 0);
        commit_copies();
    }

    template <int USED>
    METHOD void multiply_run(PanelSums<OCTETS> &sums, const Carried &header, int chunk) const {
        typename Codes::Fragments fragments[Codes::RUN];
#pragma unroll
        for (int i = 0; i < Codes::RUN; i++)
            fragments[i] = Codes::fragments_of(weights[warp_index()].codes[chunk + i], header);
        PanelSums<USED> unscaled = {};
        pin(unscaled);
        begin_products();
#pragma unroll
        for (int i = 0; i < 4 * Codes::RUN; i++) {
            const auto &a = fragments[i / 4].a[i / 2 % 2][i % 2];
            unsigned long long b = input.descriptor(0, chunk * 4 + i / 2 * 2);
            wgmma<8 * USED>([&](int j) { return unscaled[j][i % 2]; }, a, b, i >= 2);
        }
        commit_products();
        wait_for_products<LAG>();
        pin(unscaled);
#pragma unroll
        for (int i = 0; i < USED * 8; i++) {
            float &sum = sums[i / 8][i / 4 % 2][i % 4];
            sum = fmaf(unscaled[i / 8][i / 4 % 2][i % 4], header.scales[i / 2 % 4], sum);
        }
    }

    METHOD void multiply(PanelSums<OCTETS> &sums, Carried &header, const TileSources<Kernel> &from, int i) const {
        wait_for_copies<Kernel::warpgroup_stages - 1>();
        __syncwarp();
#pragma unroll
        for (int chunk = 0; chunk < 2; chunk += Codes::RUN) {
            if (Codes::has_header(from.first_unit + i, chunk, i == 0))
                header = Codes::read_header(weights[warp_index()].headers[chunk / Codes::RUN]);
            if (from.rows.count > 16) multiply_run<OCTETS>(sums, header, chunk);
            else multiply_run<2>(sums, header, chunk);
        }
    }
};

// Kernel: warpgroup_stages, warpgroup_shared_bytes; tile_rows, tile_panels.
template <class Kernel>
struct WarpgroupPipeline {
    using Stage = Either<format_is_quantized(Kernel::layout().format), QuantizedBoxes<Kernel>, FloatBoxes<Kernel>>;
    using Sources = TileSources<Kernel>;
    static constexpr int STAGES = Kernel::warpgroup_stages;
    static_assert(Kernel::tile_panels % GROUP_WARPS == 0 && STAGES > Stage::LAG);
    static_assert(STAGES * sizeof(Stage) + alignof(Stage) <= Kernel::warpgroup_shared_bytes);

    INLINE Stage &stage(int i) {
        return shared_at<Stage>(-shared_address(dynamic_shared) % alignof(Stage))[i % STAGES];
    }

    INLINE Mbarrier &arrival(int i) {
        __shared__ Mbarrier arrivals[STAGES];
        return arrivals[i % STAGES];
    }

    // `i` counts the block's units, and may be past the last.
    INLINE void copy_weights(const Sources &from, int i) {
        if (threadIdx.x == 0 && i < from.units) arrival(i).arrive_expecting(Stage::BOX_BYTES);
        stage(i).copy_weights(from, i, arrival(i));
    }

    INLINE void copy_input(const Sources &from, int i) {
        if (threadIdx.x == 0 && i < from.units)
            stage(i).input.copy(from.maps[0], (from.first_unit + i) * COLUMN_UNIT, 0, from.rows.first / PANEL_ROWS,
                                arrival(i));
    }

    INLINE void start(const Sources &from) {
        if (threadIdx.x == 0) {
            for (int i = 0; i < STAGES; i++) arrival(i).open(1);
            fence_async_proxy();
            for (int i = 0; i < Stage::MAPS; i++) from.maps[i].acquire();
        }
        __syncthreads();
#pragma unroll 1
        for (int i = 0; i < STAGES; i++) copy_weights(from, i);
    }

    // A phase ends only with the input that it expects, and a block must outlast its copies.
    INLINE void abandon(const Sources &from) {
#pragma unroll 1
        for (int i = 0; i < smaller(STAGES, from.units); i++) copy_input(from, i), arrival(i).wait(0);
        wait_for_copies();
    }

    INLINE void multiply(PanelSums<Stage::OCTETS> &sums, const Sources &from) {
#pragma unroll 1
        for (int i = 0; i < STAGES; i++) copy_input(from, i);
        typename Stage::Carried carried;
        pin(sums);
#pragma unroll 1
        for (int i = 0; i < from.units; i++) {
            __syncwarp();
            arrival(i).wait(i / STAGES % 2);
            stage(i).multiply(sums, carried, from, i);
            __syncthreads(); // every warp is done with the stage LAG before this one
            if (i < Stage::LAG) continue;
            copy_weights(from, i - Stage::LAG + STAGES);
            copy_input(from, i - Stage::LAG + STAGES);
        }
        wait_for_products<0>();
        pin(sums);
        __syncthreads();
    }
};
