// How a warp of a Gemv reads its share of the weights: through a ring of stages that is its own, so that no barrier
// holds it up. A stream starts to fetch when it is made, and always has the whole ring under way.
#pragma once

#include "templates/cuda/quantized.cuh"
#include "templates/cuda/warpgroup.cuh"

// What Quantized does, for 16-bit weights.
template <class Kernel>
struct Unquantized {
    using Unit = SwizzledTile<PANEL_ROWS>;
    struct Header {};

    INLINE void copy(Unit &to, const char *panel, int unit, bool) {
        constexpr int ROW_PIECES = Kernel::layout().columns / 8, ROWS_AT_ONCE = WARP / Unit::PIECES;
        int row = threadIdx.x % WARP / Unit::PIECES, piece = threadIdx.x % Unit::PIECES;
        const uint4 *from = reinterpret_cast<const uint4 *>(panel) + row * ROW_PIECES + unit * Unit::PIECES + piece;
#pragma unroll
        for (int i = 0; i < PANEL_ROWS; i += ROWS_AT_ONCE) copy_piece(to.piece(row + i, piece), from + i * ROW_PIECES);
    }

    template <int OCTETS, class Row>
    INLINE void multiply(float (*sums)[2][4], Header &, Unit &weights, int, bool, Row row) {
        static_assert(OCTETS == 1);
        int lane = threadIdx.x % WARP;
#pragma unroll
        for (int piece = 0; piece < Unit::PIECES; piece += 4) {
            Fragment x = load_fragment<false>(row(lane % 8) + (piece + lane / 8) * sizeof(uint4));
#pragma unroll
            for (int i = 0; i < 4; i++) {
                int side = i % 2, k = i / 2 * 2;
                Fragment a = load_fragment<false>(weights.piece(side * PANEL_PAIRS + lane % 16, piece + k + lane / 16));
                mma(sums[0][side], a.r, x.r[k], x.r[k + 1]);
            }
        }
    }
};

// A warp's part of a matrix: the same columns of every task_panels'th panel.
struct Slice {
    const char *first_panel;
    int panels;
    int first_unit, units; // of 64 columns; the first is even
};

// Kernel: layout(), rounding; task_panels; stages, warpgroup_stages, of stage_units each.
template <class Kernel>
struct WeightStream {
    using Weights = Either<format_is_quantized(Kernel::layout().format), Quantized<Kernel>, Unquantized<Kernel>>;
    static constexpr int STAGES = HAS_WARPGROUPS ? Kernel::warpgroup_stages : Kernel::stages;
    static constexpr int STAGE_UNITS = Kernel::stage_units;
    static constexpr bool WHOLE_STAGES = Kernel::layout().columns / COLUMN_UNIT % STAGE_UNITS == 0;
    using Stage = typename Weights::Unit[STAGE_UNITS];
    using Ring = Stage[STAGES];

    Slice unfetched;
    int fetched_stages = 0; // of its first panel
    int place = 0;          // in the ring
    typename Weights::Header header;

    INLINE Ring &ring() { return shared_at<Ring>(0)[warp_index()]; }

    // Calls `action(i, unit)` for a stage's units. Counting in stages tells the compiler which of them start a group.
    template <class Action>
    METHOD void each_unit(int stage, Action action) const {
        unsigned first = (static_cast<unsigned>(unfetched.first_unit) / STAGE_UNITS + stage) * STAGE_UNITS;
#pragma unroll
        for (int i = 0; i < STAGE_UNITS; i++)
            if (WHOLE_STAGES || stage * STAGE_UNITS + i < unfetched.units) action(i, first + i);
    }

    METHOD void fetch(Stage &to) {
        if (unfetched.panels > 0) {
            each_unit(fetched_stages, [&](int i, unsigned unit) {
                Weights::copy(to[i], unfetched.first_panel, unit, !fetched_stages && !i);
            });
            if (++fetched_stages * STAGE_UNITS >= unfetched.units) {
                fetched_stages = 0, unfetched.panels--;
                unfetched.first_panel += Kernel::task_panels * device_panel_bytes(Kernel::layout());
            }
        }
        commit_copies();
    }

    METHOD WeightStream(Slice slice) : unfetched(slice) {
        if (slice.panels <= 0 || slice.units <= 0) {
            unfetched.units = 0;
            return;
        }
#pragma unroll 1
        for (Stage &stage : ring()) fetch(stage);
    }

    // Multiplies the next `units` of the slice, from its even unit `first`. `row(i)` points at those of the input.
    template <class Row>
    METHOD void multiply(float (&sums)[2][4], int first, int units, Row row) {
        int end = smaller(first + units, unfetched.units), offset = 0;
#pragma unroll 1
        for (int stage = first / STAGE_UNITS; stage * STAGE_UNITS < end; stage++) {
            wait_for_copies<STAGES - 1>();
            __syncwarp();
            each_unit(stage, [&](int i, unsigned unit) {
                Weights::template multiply<1>(&sums, header, ring()[place][i], unit, !stage && !i,
                                              [&](int r) { return row(r) + offset; });
                offset += Staging<Kernel>::UNIT_BYTES;
            });
            __syncwarp();
            fetch(ring()[place]);
            if (++place == STAGES) place = 0;
        }
    }
};
