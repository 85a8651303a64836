// A Gemm's pipeline for sm_90a. The block's last warpgroup is a producer, which fills a ring of stages of 64 columns
// and runs ahead into the next task. The others are consumers, which multiply with wgmma. The weights are A, so that
// four warps' panels give the 64 rows of a product for each side, and the input is B.
#pragma once

#include "templates/cuda/quantized.cuh"
#include "templates/cuda/tile_sources.cuh"

// A stage's input, in FP8.
template <int ROWS>
struct RoundedRows {
    SwizzledTile<ROWS, COLUMN_UNIT> codes;
    float4 scales[ROWS]; // as in a RoundedUnit
};

// Kernel: layout(), rounding; tile_rows, tile_panels.
template <class Kernel>
struct alignas(1024) WarpgroupStage {
    static constexpr bool QUANTIZED = format_is_quantized(Kernel::layout().format);
    using Input =
        Either<Kernel::rounding == ROUND_PLAINLY, SwizzledTile<Kernel::tile_rows>, RoundedRows<Kernel::tile_rows>>;

    struct Floats {
        SwizzledTile<Kernel::tile_panels * PANEL_PAIRS> sides[2];
    };

    struct Codes {
        typename Quantized<Kernel>::Unit panels[Kernel::tile_panels];
    };

    Input input;
    Either<QUANTIZED, Codes, Floats> weights;
};

// The producer's copies of a task's input, piece by piece. Unlike a tensor copy they take any rows, and only as many as
// there are.
template <class Kernel>
struct Gather {
    static constexpr bool ROUNDED = Kernel::rounding != ROUND_PLAINLY;
    static constexpr int PIECES = ROUNDED ? 4 : 8, UNIT_BYTES = ROUNDED ? sizeof(RoundedUnit) : PIECES * sizeof(uint4);
    static constexpr int TURN_ROWS = GROUP_THREADS / PIECES, TURNS = Kernel::tile_rows / TURN_ROWS;

    int rows;                // that are left from this thread's first
    bool is_narrow;          // the product takes only the rows of the first turn
    unsigned offsets[TURNS]; // of this thread's pieces of unit 0

    INLINE unsigned row() { return threadIdx.x % GROUP_THREADS / PIECES; }
    INLINE unsigned piece() { return threadIdx.x % PIECES; }

    METHOD Gather(const TileSources<Kernel> &from)
        : rows(from.rows.count - row()), is_narrow(from.rows.count <= FEW_TILE_ROWS) {
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            int source = turn * TURN_ROWS < rows ? from.input_row(row() + turn * TURN_ROWS) : 0;
            offsets[turn] = source * Kernel::input_row_bytes + piece() * sizeof(uint4);
        }
    }

    // Rows past the task's and columns past the input's become zeros.
    METHOD void copy(typename WarpgroupStage<Kernel>::Input &to, const void *input, unsigned unit) const {
        bool has_column =
            Kernel::input_width % COLUMN_UNIT == 0 || unit * COLUMN_UNIT + piece() * 8 < Kernel::input_width;
        const char *start = static_cast<const char *>(input) +
                            (has_column ? unit * UNIT_BYTES : -static_cast<long long>(piece() * sizeof(uint4)));
#pragma unroll
        for (int turn = 0; turn < TURNS; turn++) {
            if (turn == 1 && is_narrow) break;
            bool inside = has_column && turn * TURN_ROWS < rows;
            if constexpr (ROUNDED) {
                copy_piece(to.codes.piece(row(), piece()) + turn * GROUP_THREADS, start + offsets[turn], inside);
                if (!piece())
                    copy_piece(&to.scales[row() + turn * TURN_ROWS], start + offsets[turn] + COLUMN_UNIT, inside);
            } else {
                copy_piece(to.piece(row(), piece()) + turn * GROUP_THREADS, start + offsets[turn], inside);
            }
        }
    }
};

// Kernel: warpgroup_stages, warpgroup_shared_bytes, of which the first `TAKEN_BYTES` are not the pipeline's;
// resident_blocks; gathers, or else the input has a tensor map.
template <class Kernel, int TAKEN_BYTES>
struct WarpgroupPipeline {
    using Stage = WarpgroupStage<Kernel>;
    using Sources = TileSources<Kernel>;
    using Codes = Quantized<Kernel>;
    static constexpr int STAGES = Kernel::warpgroup_stages, OCTETS = Kernel::tile_rows / 8;
    static constexpr int CONSUMERS = Kernel::tile_panels / GROUP_WARPS;
    static constexpr bool QUANTIZED = Stage::QUANTIZED, ROUNDED = Kernel::rounding != ROUND_PLAINLY;
    static constexpr bool COPIES_PIECES = QUANTIZED || Kernel::gathers; // or else one thread does all the producing
    static constexpr int FIRST_REGISTERS = 65536 / (Kernel::threads * Kernel::resident_blocks) / 8 * 8;
    static constexpr int PRODUCER_REGISTERS = COPIES_PIECES ? 40 : 32;
    static constexpr int CONSUMER_REGISTERS =
        (FIRST_REGISTERS + (FIRST_REGISTERS - PRODUCER_REGISTERS) / CONSUMERS) / 8 * 8;
    using Place = RingPlace<STAGES>;

    struct Barriers {
        Mbarrier full[STAGES], empty[STAGES];
    };

    static_assert(Kernel::threads == (CONSUMERS + 1) * GROUP_THREADS && STAGES > 1 && TAKEN_BYTES % 1024 == 0);
    static_assert(TAKEN_BYTES + 1024 + STAGES * sizeof(Stage) <= Kernel::warpgroup_shared_bytes);

    INLINE Stage &stage(int i) { return reinterpret_cast<Stage *>(aligned_shared<char>() + TAKEN_BYTES)[i]; }

    INLINE Barriers &barriers() {
        __shared__ Barriers barriers;
        return barriers;
    }

    // The producer

    INLINE bool is_first_producer() { return threadIdx.x == CONSUMERS * GROUP_THREADS; }

    // A consumer past the last panel must still take part in the products, and repeats that one's codes.
    INLINE void copy_weights(const Sources &from, int i, int to) {
        auto &weights = stage(to).weights;
        if constexpr (QUANTIZED) {
#pragma unroll
            for (int first = 0; first < Kernel::tile_panels; first += GROUP_WARPS) {
                int panel = first + warp_index() % GROUP_WARPS;
                Codes::copy(weights.panels[panel], from.panel(smaller(panel, from.panels() - 1)), from.first_unit + i,
                            i == 0);
            }
        } else if (is_first_producer()) {
            barriers().full[to].arrive_expecting(sizeof weights);
#pragma unroll
            for (int side = 0; side < 2; side++)
                weights.sides[side].copy(from.maps[0], (from.first_unit + i) * COLUMN_UNIT, side * PANEL_PAIRS,
                                         from.panel_index(0), barriers().full[to]);
        }
    }

    INLINE void produce(Tiling<Kernel> tiling) {
        if (!COPIES_PIECES && !is_first_producer()) return;
        const TensorMap *input_map = tiling.operands.maps + !QUANTIZED;
        if (!QUANTIZED && is_first_producer()) tiling.operands.maps->acquire();
        if (!Kernel::gathers && is_first_producer()) input_map->acquire();
        int early = 0; // stages that have their weights already
        if (tiling.first_task() < tiling.tasks()) {
            Sources from = tiling[tiling.first_task()];
#pragma unroll 1
            for (; early < smaller(STAGES, from.units); early++) copy_weights(from, early, early);
        }
        tiling.wait();
        Place place;
#pragma unroll 1
        for (int task = tiling.first_task(); task < tiling.tasks(); task += tiling.blocks()) {
            Sources from = tiling[task];
            Gather<Kernel> gather(from);
#pragma unroll 1
            for (int i = 0; i < from.units; i++, place.advance()) {
                Mbarrier &full = barriers().full[place.stage];
                auto &input = stage(place.stage).input;
                if (early) early--;
                else barriers().empty[place.stage].wait(place.parity ^ 1), copy_weights(from, i, place.stage);
                if constexpr (Kernel::gathers) {
                    gather.copy(input, from.input, from.first_unit + i);
                } else if (is_first_producer()) { // also the rows past the step's, whose sums are never used
                    full.arrive_expecting(sizeof input);
                    input.copy(*input_map, (from.first_unit + i) * COLUMN_UNIT, 0, from.rows[0] / PANEL_ROWS, full);
                }
                if (COPIES_PIECES) full.arrive_after_copies();
            }
        }
        if (COPIES_PIECES) commit_copies(), wait_for_copies();
    }

    // The consumers

    INLINE Stage &acquire(Place &place) {
        barriers().full[place.stage].wait(place.parity);
        if (Kernel::gathers) fence_async_proxy();
        __syncwarp();
        Stage &taken = stage(place.stage);
        place.advance();
        return taken;
    }

    INLINE void release(Place &place) {
        __syncwarp();
        if (threadIdx.x % WARP == 0) barriers().empty[place.stage].arrive();
        place.advance();
    }

    // In a prefill one stage's products run on while the next one's are issued. A batch rather has the stage back soon.
    template <int USED>
    INLINE void multiply_floats(PanelSums<OCTETS> &sums, const Sources &from, Place &place) {
        constexpr int LAG = !Kernel::for_batches;
        int first_row = CONSUMERS > 1 ? warp_index() / GROUP_WARPS * GROUP_WARPS * PANEL_PAIRS : 0;
        Place oldest = place;
        pin(sums);
#pragma unroll 1
        for (int i = 0; i < from.units; i++) {
            const Stage &tiles = acquire(place);
            begin_products();
#pragma unroll
            for (int piece = 0; piece < 8; piece += 2) {
#pragma unroll
                for (int side = 0; side < 2; side++)
                    wgmma<8 * USED>([&](int octet) { return sums[octet][side]; },
                                    tiles.weights.sides[side].descriptor(first_row, piece),
                                    tiles.input.descriptor(0, piece));
            }
            commit_products();
            wait_for_products<LAG>();
            if (i >= LAG) release(oldest);
        }
        wait_for_products<0>();
        pin(sums);
        if (LAG && from.units) release(oldest);
    }

    // A batch has the runs of a Gemv, and a prefill may have runs of 128 columns.
    INLINE constexpr int run_chunks() {
        bool is_long = !Kernel::for_batches && Codes::RUN_LIMIT % 128 == 0 && Kernel::layout().columns % 128 == 0;
        return is_long ? 4 : Codes::RUN_CHUNKS;
    }

    // Starts to add up a chunk's inputs. Each of its runs takes one side of `sums`.
    template <int USED>
    INLINE void start_input_sums(PanelSums<USED> &sums, const Stage &tiles, int chunk) {
        pin(sums);
        begin_products();
#pragma unroll
        for (int step = 0; step < 2; step++)
            wgmma<8 * USED>([&](int octet) { return sums[octet][step % Codes::CHUNK_RUNS]; }, {ONES, ONES, ONES, ONES},
                            tiles.input.descriptor(0, 4 * chunk + 2 * step), step >= Codes::CHUNK_RUNS);
        commit_products();
    }

    // Starts the products of a chunk, or of one `half` if that is a run. wgmma takes FP8 even with an NVRTC whose mma
    // does not.
    template <int USED, class Fragments>
    INLINE void start_products(PanelSums<USED> &sums, const Fragments &weights, const Stage &tiles, int chunk, int half,
                               bool adds) {
        constexpr int STEPS = ROUNDED ? 1 : 2 / Codes::CHUNK_RUNS;
        begin_products();
#pragma unroll
        for (int i = 0; i < 2 * STEPS; i++) {
            auto side = [&](int octet) { return sums[octet][i % 2]; };
            int step = half + i / 2;
            if constexpr (ROUNDED)
                wgmma_e4m3<8 * USED>(side, weights.a[0][i], tiles.input.codes.descriptor(0, 2 * chunk), adds);
            else
                wgmma<8 * USED>(side, weights.a[step][i % 2], tiles.input.descriptor(0, 4 * chunk + 2 * step),
                                adds || i >= 2);
        }
        commit_products();
    }

    INLINE float input_scale(const Stage &tiles, int row, int chunk) {
        if constexpr (ROUNDED) return (&tiles.input.scales[row].x)[chunk];
        else return 1;
    }

    // A warp decodes a chunk while the sums of its inputs, or the run's earlier products, are under way. Those sums
    // borrow the registers of the products, since a consumer has no more.
    template <int USED>
    INLINE void multiply_codes(PanelSums<OCTETS> &sums, const Sources &from, Place &place) {
        constexpr int RUN = run_chunks(), CHUNKS = RUN < 2 ? 2 : RUN;
        typename Codes::Header header;
        PanelSums<USED> unscaled = {};
        Place oldest = place;
#pragma unroll 1
        for (int i = 0; i < from.units; i += CHUNKS / 2) {
            const Stage *tiles;
#pragma unroll
            for (int chunk = 0; chunk < CHUNKS; chunk++) {
                if (chunk % 2 == 0) tiles = &acquire(place);
                if constexpr (Codes::OFFSETS) start_input_sums<USED>(unscaled, *tiles, chunk % 2);
                const auto &unit = tiles->weights.panels[warp_index()];
                if (chunk < 2) Codes::advance(header, unit, from.first_unit + i, chunk, i == 0);
                else if (Codes::FOLDS) Codes::read_groups(header, unit, chunk % 2);
                auto weights = Codes::template fragments_of<true>(unit.codes[chunk % 2], header);
                if constexpr (Codes::OFFSETS) {
                    pin(weights.a), wait_for_products<0>(), pin(unscaled);
#pragma unroll
                    for (int octet = 0; octet < USED; octet++) Codes::add_offsets(sums[octet], unscaled[octet], header);
                }
#pragma unroll
                for (int half = 0; half < Codes::CHUNK_RUNS; half++) {
                    if (chunk % RUN == 0) pin(unscaled);
                    start_products<USED>(unscaled, weights, *tiles, chunk % 2, half, chunk % RUN);
                    if (chunk % RUN < RUN - 1) {
                        wait_for_products<1>();
                        continue;
                    }
                    wait_for_products<0>();
                    pin(unscaled);
#pragma unroll
                    for (int octet = 0; octet < USED; octet++)
                        Codes::add_products(sums[octet], unscaled[octet], header, half, [&](int j) {
                            return input_scale(*tiles, 8 * octet + sum_column(j), chunk % 2);
                        });
                }
            }
#pragma unroll
            for (int unit = 0; unit < CHUNKS / 2; unit++) release(oldest);
        }
    }

    template <int USED>
    INLINE void multiply(PanelSums<OCTETS> &sums, const Sources &from, Place &place) {
        if constexpr (QUANTIZED) multiply_codes<USED>(sums, from, place);
        else multiply_floats<USED>(sums, from, place);
    }

    template <class Finish>
    INLINE void consume(Tiling<Kernel> tiling, Finish finish) {
        tiling.wait();
        Place place;
#pragma unroll 1
        for (int task = tiling.first_task(); task < tiling.tasks(); task += tiling.blocks()) {
            Sources from = tiling[task];
            PanelSums<OCTETS> sums = {};
            if (Kernel::gathers && from.rows.count <= FEW_TILE_ROWS) multiply<FEW_TILE_ROWS / 8>(sums, from, place);
            else multiply<OCTETS>(sums, from, place);
            finish(sums, from);
        }
    }

    template <class Finish>
    INLINE void run(Tiling<Kernel> tiling, Finish finish) {
        if (threadIdx.x < STAGES) {
            barriers().full[threadIdx.x].open(!QUANTIZED + !Kernel::gathers + COPIES_PIECES * GROUP_THREADS);
            barriers().empty[threadIdx.x].open(Kernel::tile_panels);
            fence_async_proxy();
        }
        __syncthreads();
        if (threadIdx.x >= CONSUMERS * GROUP_THREADS) lower_registers<PRODUCER_REGISTERS>(), produce(tiling);
        else raise_registers<CONSUMER_REGISTERS>(), consume(tiling, finish);
    }
};
