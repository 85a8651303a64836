// One warp's work on 64 columns of a panel of codes, for products of any number of rows.
//
// The method is Marlin's (Frantar and others, 2024): the codes lie in the order of tensor-core fragments, come to
// shared memory by asynchronous copies, and are decoded in registers. They are A, and eight rows of input are B. A
// scale that would round the operands is not folded into them, but multiplies the float32 sums of a run of columns. An
// offset multiplies the sum of the run's inputs, which is a product with ones.
#pragma once

#include "templates/cuda/decode.cuh"
#include "templates/cuda/staging.cuh"
#include "templates/cuda/tiles.cuh"
#include "templates/cuda/units.h"

// Kernel: layout(), rounding.
template <class Kernel>
struct Quantized {
    using Decoder = ::Decoder<Kernel>;
    static constexpr Format SCALE_FORMAT = Kernel::layout().scale_format;
    static constexpr bool OFFSETS = Kernel::layout().offsets, FOLDS = Decoder::FOLDS;
    static constexpr bool ROUNDED = Kernel::rounding != ROUND_PLAINLY;
    static constexpr int GROUP = Kernel::layout().group, SUPERBLOCK = Kernel::layout().superblock;
    static constexpr int CHUNK_GROUPS = GROUP == LEAST_GROUP ? 2 : 1;
    static constexpr int CHUNK_PIECES = chunk_bytes(Kernel::layout()) / sizeof(uint4);
    static constexpr int HEADERS = unit_headers(Kernel::layout()), HEADER_BYTES = header_bytes(Kernel::layout());

    // The columns whose sums are scaled together are a run: both chunks, one, or half of one. No run crosses a
    // multiple of RUN_LIMIT.
    static constexpr int RUN_LIMIT = FOLDS ? SUPERBLOCK : OFFSETS ? CHUNK_COLUMNS : GROUP;
    static constexpr int RUN_CHUNKS = RUN_LIMIT % COLUMN_UNIT ? 1 : 2, CHUNK_RUNS = FOLDS ? 1 : CHUNK_GROUPS;

    static_assert(HEADER_BYTES % sizeof(uint4) == 0, "chunks are copied in aligned pieces");
    static_assert(!ROUNDED || (CHUNK_GROUPS == 1 && !OFFSETS && !SUPERBLOCK), "FP8's products take a chunk as it is");

    // In shared memory. A header is there only if it is new, and so is the superblock's, which comes last.
    struct Unit {
        uint4 codes[2][CHUNK_PIECES];
        char headers[unit_header_bytes(Kernel::layout())];
    };

    // Of the current chunk, for this lane's rows g, g + 8, g + 16 and g + 24.
    struct Header {
        float scales[CHUNK_RUNS][4], offsets[CHUNK_RUNS][4];
        typename Decoder::Terms terms[CHUNK_GROUPS][4];
        float superblock[2]; // the scale and the offset of own_row
    };

    // Whether a chunk needs the next header of those that cover `COLUMNS` each. `first` says that the warp has not just
    // done the unit before, which is so only of even ones.
    template <int COLUMNS>
    INLINE bool enters(unsigned unit, int chunk, bool first) {
        bool starts_within = 2 * COLUMN_UNIT % COLUMNS && first && chunk == 0;
        return (COLUMNS % COLUMN_UNIT || chunk == 0) &&
               (starts_within || (unit * COLUMN_UNIT + chunk * CHUNK_COLUMNS) % COLUMNS == 0);
    }

    // Starts to copy `BYTES` from `offset` in a panel.
    template <int BYTES>
    INLINE void copy_bytes(void *to, const char *panel, unsigned offset) {
        constexpr int PIECES = BYTES / sizeof(uint4);
        unsigned lane = threadIdx.x % WARP;
        const uint4 *from = reinterpret_cast<const uint4 *>(panel) + lane + offset / sizeof(uint4);
#pragma unroll
        for (int i = 0; i < PIECES; i += WARP)
            if (i + WARP <= PIECES || lane < PIECES - i) copy_piece(static_cast<uint4 *>(to) + lane + i, from + i);
    }

    // Starts to copy a unit of `panel`.
    INLINE void copy(Unit &to, const char *panel, int unit, bool first) {
        constexpr Layout LAYOUT = Kernel::layout();
        __builtin_assume(unit >= 0 && unit < 1 << 20);
        if constexpr (SUPERBLOCK > 0)
            if (enters<SUPERBLOCK>(unit, 0, first))
                copy_bytes<superblock_header_bytes(LAYOUT)>(to.headers + HEADER_BYTES, panel,
                                                            superblock_offset(LAYOUT, unit * COLUMN_UNIT));
#pragma unroll
        for (int chunk = 0; chunk < HEADERS; chunk++) {
            int column = unit * COLUMN_UNIT + chunk * CHUNK_COLUMNS;
            if (enters<header_columns(LAYOUT)>(unit, chunk, first))
                copy_bytes<HEADER_BYTES>(to.headers + chunk * HEADER_BYTES, panel, header_offset(LAYOUT, column));
            copy_bytes<sizeof to.codes / HEADERS>(to.codes[chunk], panel, chunk_offset(LAYOUT, column));
        }
    }

    // Four lanes have the same four rows. Each of them unpacks the small scales of one, and hands them to the others.
    INLINE int lane_row(int i) {
        return threadIdx.x % WARP / 4 + 8 * i;
    }
    INLINE int own_row() {
        return lane_row(threadIdx.x % 4);
    }

    template <class Number>
    INLINE Number of_row(int i, Number own) {
        return __shfl_sync(ALL_LANES, own, i, 4);
    }

    INLINE float read_small_scale(const unsigned char *field) {
        return format_value(SCALE_FORMAT, read_field(SCALE_FORMAT, field, own_row()), scale_zero(Kernel::layout()));
    }

    INLINE void read_superblock(Header &header, const char *stored) {
        constexpr Format FORMAT = Kernel::layout().superblock_format;
        header.superblock[0] = load_as(FORMAT, stored, own_row()) * Decoder::SHORTFALL;
        if constexpr (OFFSETS) header.superblock[1] = load_as(FORMAT, stored, PANEL_ROWS + own_row());
        if constexpr (FOLDS) {
#pragma unroll
            for (int i = 0; i < 4; i++) header.scales[0][i] = of_row(i, header.superblock[0]);
        }
    }

    // `stored` is the part of a header for a chunk's first or second group.
    INLINE void read_group(Header &header, int group, const char *stored) {
        const unsigned char *scales = reinterpret_cast<const unsigned char *>(stored),
                            *others = scales + field_bytes(SCALE_FORMAT); // offsets or zeros
#pragma unroll
        for (int i = 0; i < 4; i++) {
            int zero = Kernel::layout().zeros ? others[lane_row(i)] : layout_zero(Kernel::layout());
            header.terms[group][i] = {Decoder::bias_for(zero), Decoder::factor_for(1)};
        }
        if constexpr (FOLDS) {
            unsigned factor = Decoder::factor_for(read_small_scale(scales));
#pragma unroll
            for (int i = 0; i < 4; i++) header.terms[group][i].factor = of_row(i, factor);
        } else if constexpr (SUPERBLOCK > 0) {
            float scale = read_small_scale(scales) * header.superblock[0];
            float offset = OFFSETS ? read_small_scale(others) * header.superblock[1] : 0;
#pragma unroll
            for (int i = 0; i < 4; i++) {
                header.scales[group][i] = of_row(i, scale);
                if constexpr (OFFSETS) header.offsets[group][i] = of_row(i, offset);
            }
        } else {
#pragma unroll
            for (int i = 0; i < 4; i++) {
                header.scales[group][i] = load_as(SCALE_FORMAT, scales, lane_row(i)) * Decoder::SHORTFALL;
                if constexpr (OFFSETS) header.offsets[group][i] = load_as(SCALE_FORMAT, others, lane_row(i));
            }
        }
    }

    INLINE void read_groups(Header &header, const Unit &weights, int chunk) {
#pragma unroll
        for (int group = 0; group < CHUNK_GROUPS; group++)
            read_group(header, group,
                       weights.headers + (chunk * CHUNK_GROUPS + group) * group_header_bytes(Kernel::layout()));
    }

    // Brings `header` from the chunk before up to this one.
    INLINE void advance(Header &header, const Unit &weights, unsigned unit, int chunk, bool first) {
        if constexpr (SUPERBLOCK > 0)
            if (enters<SUPERBLOCK>(unit, chunk, first)) read_superblock(header, weights.headers + HEADER_BYTES);
        if (enters<GROUP>(unit, chunk, first)) read_groups(header, weights, chunk);
    }

    // The A fragments of a chunk: [steps along k][rows 0 to 15, rows 16 to 31].
    struct Fragments {
        unsigned a[2][2][4];
    };

    // FP8 stays as it is, in one step along k, if the input is rounded to it and the product `TAKES_FP8`.
    template <bool TAKES_FP8>
    INLINE Fragments fragments_of(const uint4 *chunk, const Header &header) {
        typename Decoder::Words words;
        Decoder::load(words, chunk);
        Fragments fragments;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if constexpr (ROUNDED && TAKES_FP8) {
                fragments.a[0][i / 2][i % 2] = words[i], fragments.a[0][i / 2][2 + i % 2] = words[4 + i];
            } else {
                unsigned pairs[4];
                Decoder::decode_row(pairs, words, i, header.terms[0][i], header.terms[CHUNK_GROUPS - 1][i]);
#pragma unroll
                for (int pair = 0; pair < 4; pair++) fragments.a[pair / 2][i / 2][pair % 2 * 2 + i % 2] = pairs[pair];
            }
        }
        return fragments;
    }

    // Every kernel adds a chunk's offsets first and then its products, so all get the same bits.
    INLINE void add_offsets(float (&sums)[2][4], const float (*inputs)[4], const Header &header) {
#pragma unroll
        for (int i = 0; i < 8 * CHUNK_RUNS; i++) {
            float &sum = sums[i / 4 % 2][i % 4];
            sum = fmaf(inputs[i / 8][i % 4], header.offsets[i / 8][i / 2 % 4], sum);
        }
    }

    // `input_scale(i)` is for the row of input that sum i belongs to.
    template <class InputScale>
    INLINE void add_products(float (&sums)[2][4], const float (&products)[2][4], const Header &header, int run,
                             InputScale input_scale) {
#pragma unroll
        for (int i = 0; i < 8; i++) {
            float scale = header.scales[run][i / 2];
            if constexpr (ROUNDED) scale *= input_scale(i);
            sums[i / 4][i % 4] = fmaf(products[i / 4][i % 4], scale, sums[i / 4][i % 4]);
        }
    }

    // Of the runs that end in a chunk, for eight rows of input.
    struct Unscaled {
        float products[CHUNK_RUNS][2][4];
        float inputs[CHUNK_RUNS][4]; // their sums
    };

    // `row(i)` points at the unit in row i of eight.
    template <class Row>
    INLINE void multiply_chunk(Unscaled &unscaled, const Fragments &weights, int chunk, Row row) {
        int lane = threadIdx.x % WARP;
        Fragment x;
        if constexpr (ROUNDED) {
            const unsigned *words =
                reinterpret_cast<const unsigned *>(row(lane / 4) + chunk * CHUNK_COLUMNS) + lane % 4;
            unsigned low = words[0], high = words[4];
            if constexpr (HAS_FP8_MMA) {
                mma_e4m3(unscaled.products[0][0], weights.a[0][0], low, high);
                mma_e4m3(unscaled.products[0][1], weights.a[0][1], low, high);
                return;
            }
            x = {{decode_e4m3(low), decode_e4m3(low >> 8), decode_e4m3(high), decode_e4m3(high >> 8)}};
        } else {
            x = load_fragment<false>(row(lane % 8) + (chunk * CHUNK_COLUMNS + lane / 8 * 8) * sizeof(operand));
        }
#pragma unroll
        for (int step = 0; step < 2; step++) {
            unsigned run = step % CHUNK_RUNS, low = x.r[2 * step], high = x.r[2 * step + 1];
            if constexpr (OFFSETS) mma(unscaled.inputs[run], {ONES, ONES, ONES, ONES}, low, high);
            mma(unscaled.products[run][0], weights.a[step][0], low, high);
            mma(unscaled.products[run][1], weights.a[step][1], low, high);
        }
    }

    // Adds a unit times `OCTETS` times eight rows of input. `row(i)` points at the same unit of row i, in shared
    // memory; rows an odd multiple of 16 bytes apart are read without bank conflicts. Short runs go in turns, up to the
    // last of `rows`: without a branch, the assembler starts more products at once than it has registers for.
    template <int OCTETS, class Row>
    INLINE void multiply(float (*sums)[2][4], Header &header, const Unit &weights, int unit, bool first, Row row,
                         int rows = 8 * OCTETS) {
        constexpr int AT_ONCE = RUN_CHUNKS == 2 ? OCTETS : OFFSETS && CHUNK_RUNS == 2 ? 2 : 4;
#pragma unroll
        for (int chunk = 0; chunk < 2; chunk += RUN_CHUNKS) {
            Fragments fragments[RUN_CHUNKS];
#pragma unroll
            for (int i = 0; i < RUN_CHUNKS; i++) {
                advance(header, weights, unit, chunk + i, first);
                fragments[i] = fragments_of<HAS_FP8_MMA>(weights.codes[chunk + i], header);
            }
#pragma unroll
            for (int octet = 0; octet < OCTETS; octet++) {
                if (octet && octet % AT_ONCE == 0 && rows <= 8 * octet) break;
                auto octet_row = [&](int i) { return row(8 * octet + i); };
                Unscaled unscaled = {};
#pragma unroll
                for (int i = 0; i < RUN_CHUNKS; i++) multiply_chunk(unscaled, fragments[i], chunk + i, octet_row);
                if constexpr (OFFSETS) add_offsets(sums[octet], unscaled.inputs, header);
#pragma unroll
                for (int run = 0; run < CHUNK_RUNS; run++)
                    add_products(sums[octet], unscaled.products[run], header, run,
                                 [&](int i) { return input_scale(octet_row(sum_column(i)), chunk); });
            }
        }
    }

    // Chunks that are scaled together have one scale, unless one of them has been made NaN.
    INLINE float input_scale(const char *unit, int chunk) {
        const float *scales = reinterpret_cast<const RoundedUnit *>(unit)->scales[0];
        return RUN_CHUNKS == 2 ? fmaf(scales[1], 0, scales[0]) : scales[chunk];
    }
};
