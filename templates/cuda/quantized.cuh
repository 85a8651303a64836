// One warp's work on 64 columns of a panel of codes, for products of any number of rows.
//
// The method is Marlin's (Frantar and others, 2024): the codes lie in the order of tensor-core fragments, come to
// shared memory by asynchronous copies, and are decoded in registers. They are A, and eight rows of input are B. The
// scales are not folded into the operands, where they would be rounded, but multiply each chunk's or unit's float32
// sums.
#pragma once

#include "templates/cuda/decode.cuh"
#include "templates/cuda/staging.cuh"
#include "templates/cuda/tiles.cuh"

// Kernel: layout(), rounding.
template <class Kernel>
struct Quantized {
    static constexpr Format FORMAT = Kernel::layout().format, SCALE_FORMAT = Kernel::layout().scale_format;
    static constexpr bool ZEROS = Kernel::layout().zeros, ROUNDED = Kernel::rounding != ROUND_PLAINLY;
    static constexpr int GROUP = Kernel::layout().group, HEADER_PIECES = header_bytes(Kernel::layout()) / sizeof(uint4);
    static constexpr int SLABS = format_bits(FORMAT) / 4, WORD_PAIRS = 16 / format_bits(FORMAT);
    static constexpr int RUN = GROUP % COLUMN_UNIT ? 1 : 2; // chunks whose sums are scaled together

    // In shared memory. A header is there only if it is new.
    struct Unit {
        uint4 codes[2][SLABS][WARP];
        uint4 headers[2 / RUN][HEADER_PIECES];
    };

    // Of the current group, for this lane's rows g, g + 8, g + 16 and g + 24.
    struct Header {
        float scales[4];
        unsigned biases[4];
    };

    // `first` says that the warp has not just done the unit before, which is so only of even ones.
    INLINE bool has_header(unsigned unit, int chunk, bool first) {
        bool starts_within = 2 * COLUMN_UNIT % GROUP && first && chunk == 0;
        return chunk % RUN == 0 && (starts_within || (unit * COLUMN_UNIT + chunk * CHUNK_COLUMNS) % GROUP == 0);
    }

    // Starts to copy a unit of `panel`.
    INLINE void copy(Unit &to, const char *panel, int unit, bool first) {
        __builtin_assume(unit >= 0 && unit < 1 << 20);
        unsigned lane = threadIdx.x % WARP;
        auto own_piece = [=](unsigned offset) {
            return reinterpret_cast<const uint4 *>(panel) + lane + offset / sizeof(uint4);
        };
#pragma unroll
        for (int chunk = 0; chunk < 2; chunk += RUN) {
            int column = unit * COLUMN_UNIT + chunk * CHUNK_COLUMNS;
            if (has_header(unit, chunk, first) && lane < HEADER_PIECES)
                copy_piece(&to.headers[chunk / RUN][lane], own_piece(header_offset(Kernel::layout(), column)));
            const uint4 *codes = own_piece(chunk_offset(Kernel::layout(), column));
#pragma unroll
            for (int i = 0; i < RUN * SLABS; i++)
                copy_piece(&to.codes[chunk + i / SLABS][i % SLABS][lane], codes + i * WARP);
        }
    }

    INLINE Header read_header(const void *stored) {
        const unsigned char *zeros =
            static_cast<const unsigned char *>(stored) + PANEL_ROWS * format_bytes(SCALE_FORMAT);
        Header header;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            int row = threadIdx.x % WARP / 4 + 8 * i;
            header.scales[i] = load_as(SCALE_FORMAT, stored, row);
            header.biases[i] = bias_for<FORMAT>(ZEROS ? zeros[row] : format_zero(FORMAT));
        }
        return header;
    }

    // The A fragments of a chunk: [steps along k][rows 0 to 15, rows 16 to 31].
    struct Fragments {
        unsigned a[2][2][4];
    };

    // FP8 stays as it is, in one step along k, if the input is rounded to it and the product `TAKES_FP8`.
    template <bool TAKES_FP8>
    INLINE Fragments fragments_of(const uint4 (&codes)[SLABS][WARP], const Header &header) {
        Fragments fragments;
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++) {
            uint4 four = codes[slab][threadIdx.x % WARP];
            unsigned words[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
            for (int i = 0; i < 4; i++) {
                if constexpr (ROUNDED && TAKES_FP8) {
                    fragments.a[0][i / 2][2 * slab + i % 2] = words[i];
                } else {
#pragma unroll
                    for (int pair = 0; pair < WORD_PAIRS; pair++) {
                        int eighth = slab * WORD_PAIRS + pair;
                        fragments.a[eighth / 2][i / 2][eighth % 2 * 2 + i % 2] =
                            decode<FORMAT, ZEROS>(words[i], pair, header.biases[i]);
                    }
                }
            }
        }
        return fragments;
    }

    // `row(i)` points at the unit in row i of eight.
    template <class Row>
    INLINE void multiply_chunk(float (&sums)[2][4], const Fragments &weights, int chunk, Row row) {
        int lane = threadIdx.x % WARP;
        Fragment x;
        if constexpr (ROUNDED) {
            const unsigned *words =
                reinterpret_cast<const unsigned *>(row(lane / 4) + chunk * CHUNK_COLUMNS) + lane % 4;
            unsigned low = words[0], high = words[4];
            if constexpr (HAS_FP8_MMA) {
                mma_e4m3(sums[0], weights.a[0][0], low, high);
                mma_e4m3(sums[1], weights.a[0][1], low, high);
                return;
            }
            x = {{decode_e4m3(low), decode_e4m3(low >> 8), decode_e4m3(high), decode_e4m3(high >> 8)}};
        } else {
            x = load_fragment<false>(row(lane % 8) + (chunk * CHUNK_COLUMNS + lane / 8 * 8) * sizeof(operand));
        }
#pragma unroll
        for (int i = 0; i < 4; i++) mma(sums[i % 2], weights.a[i / 2][i % 2], x.r[i / 2 * 2], x.r[i / 2 * 2 + 1]);
    }

    // Adds a unit times `OCTETS` times eight rows of input. `row(i)` points at the same unit of row i, in shared
    // memory; rows an odd multiple of 16 bytes apart are read without bank conflicts.
    template <int OCTETS, class Row>
    INLINE void multiply(float (*sums)[2][4], Header &header, const Unit &weights, int unit, bool first, Row row) {
#pragma unroll
        for (int chunk = 0; chunk < 2; chunk += RUN) {
            if (has_header(unit, chunk, first)) header = read_header(weights.headers[chunk / RUN]);
            Fragments fragments[RUN];
#pragma unroll
            for (int i = 0; i < RUN; i++) fragments[i] = fragments_of<HAS_FP8_MMA>(weights.codes[chunk + i], header);
#pragma unroll
            for (int octet = 0; octet < OCTETS; octet++) {
                auto octet_row = [&](int i) { return row(8 * octet + i); };
                float unscaled[2][4] = {};
#pragma unroll
                for (int i = 0; i < RUN; i++) multiply_chunk(unscaled, fragments[i], chunk + i, octet_row);
#pragma unroll
                for (int i = 0; i < 8; i++) {
                    float scale = header.scales[i / 2];
                    if constexpr (ROUNDED) scale *= input_scale(octet_row(sum_column(i)), chunk);
                    sums[octet][i / 4][i % 4] = fmaf(unscaled[i / 4][i % 4], scale, sums[octet][i / 4][i % 4]);
                }
            }
        }
    }

    // Chunks that are scaled together have one scale, unless one of them has been made NaN.
    INLINE float input_scale(const char *unit, int chunk) {
        const float *scales = reinterpret_cast<const RoundedUnit *>(unit)->scales[0];
        return RUN == 2 ? fmaf(scales[1], 0, scales[0]) : scales[chunk];
    }
};
