// Kernels that fill and measure a GPU's copy of the matrices. The generated file defines HAS_CODES: whether any is
// quantized.
#pragma once

#include "templates/cuda/fused.cuh"
#include "templates/cuda/service.h"
#include "templates/random.h"

// Floats. Stores `octet(row, column)`, the eight operands from that column on. A warp takes a column of a panel, which
// is adjacent memory in the packed layout.
template <class Octet>
INLINE void fill_operands(const UploadArguments &a, Octet octet) {
    static_assert(SERVICE_THREADS / PANEL_ROWS * 8 == COLUMN_UNIT);
    int column = blockIdx.x * COLUMN_UNIT + threadIdx.x / PANEL_ROWS * 8;
    for (int row = blockIdx.y * PANEL_ROWS + threadIdx.x % PANEL_ROWS; row < a.rows; row += gridDim.y * PANEL_ROWS) {
        operand *to = static_cast<operand *>(a.to) + static_cast<size_t>(row) * a.layout.columns + column;
        *reinterpret_cast<uint4 *>(to) = octet(row, column);
    }
}

// Word `index` of a chunk in the order of fragments, from the same chunk's `word(i)` in the order of the image.
template <Format FORMAT, class Word>
INLINE unsigned reorder_word(int index, Word word) {
    constexpr int BITS = format_bits(FORMAT), MASK = (1 << BITS) - 1;
    int lane = index / 4 % WARP, row = lane / 4 + index % 4 * 8;
    unsigned reordered = 0;
#pragma unroll
    for (int pair = 0; pair < 16 / BITS; pair++) {
        int column = index / (4 * WARP) * (128 / BITS) + 8 * pair + lane % 4 * 2,
            bit = image_code_bit(BITS, row, column);
        unsigned both = word(bit / 32) >> bit % 32; // the next column is a byte further on
        reordered |= ((both & MASK) | (both >> 8 & MASK) << 16) << device_code_bit(BITS, row, column) % 32;
    }
    return reordered;
}

// Codes. `word(panel, i)` is a word of the image.
template <class Word>
INLINE void fill_codes(const UploadArguments &a, Word word) {
    const Layout layout = a.layout;
    for (int column = blockIdx.x * COLUMN_UNIT; column < (blockIdx.x + 1) * COLUMN_UNIT; column += CHUNK_COLUMNS) {
        int header = header_offset(layout, column) / 4 + threadIdx.x, chunk = chunk_offset(layout, column) / 4;
        bool copies_header = column % layout.group == 0 && threadIdx.x < header_bytes(layout) / 4;
        for (int panel = blockIdx.y; panel < a.rows / PANEL_ROWS; panel += gridDim.y) {
            unsigned *to = static_cast<unsigned *>(a.to) + panel * (a.panel_bytes / 4);
            auto of_chunk = [&](int i) { return word(panel, chunk + i); };
            if (copies_header) to[header] = word(panel, header);
            if (threadIdx.x < chunk_bytes(layout) / 4)
                to[chunk + threadIdx.x] = format_bits(layout.format) == 4 ? reorder_word<INT4>(threadIdx.x, of_chunk)
                                                                          : reorder_word<INT8>(threadIdx.x, of_chunk);
        }
    }
}

// Grid of both: (units of columns, panels).
extern "C" __global__ void __launch_bounds__(SERVICE_THREADS) unpack(UploadArguments a) {
    const unsigned *words = static_cast<const unsigned *>(a.from);
    if (HAS_CODES && a.layout.group)
        return fill_codes(a, [&](int panel, int i) { return words[panel * (a.panel_bytes / 4) + i]; });
    fill_operands(a, [&](int row, int column) {
        if (a.layout.format == BF16) { // which makes the operands bf16 too
            const unsigned *pairs = words + packed_index(row, column, a.layout.columns, 2) / 2;
            return uint4{pairs[0], pairs[PANEL_ROWS], pairs[2 * PANEL_ROWS], pairs[3 * PANEL_ROWS]};
        }
        long long first = packed_index(row, column, a.layout.columns, 1);
        return narrow_octet([&](int i) { return load_as(a.layout.format, a.from, first + i * PANEL_ROWS); });
    });
}

extern "C" __global__ void __launch_bounds__(SERVICE_THREADS) draw(UploadArguments a) {
    float scale = synthetic_scale(a.layout.columns);
    if (HAS_CODES && a.layout.group)
        return fill_codes(a, [&](int panel, int i) { return synthetic_word(a.layout, scale, a.matrix, panel, i); });
    fill_operands(a, [&](int row, int column) {
        unsigned long long octet = synthetic_octet(a.matrix, row, column / 8);
        return narrow_octet([&](int i) { return synthetic_weight(octet, i, scale); });
    });
}

// Reads memory and does nothing else, to measure the bandwidth.
extern "C" __global__ void __launch_bounds__(SERVICE_THREADS) read_memory(ReadArguments a) {
    const uint4 *from = static_cast<const uint4 *>(a.from);
    size_t count = a.bytes / sizeof *from, stride = static_cast<size_t>(gridDim.x) * SERVICE_THREADS;
    unsigned digest = 0;
#pragma unroll 8
    for (size_t i = blockIdx.x * SERVICE_THREADS + threadIdx.x; i < count; i += stride) {
        uint4 v = load_streaming(from + i);
        digest ^= v.x ^ v.y ^ v.z ^ v.w;
    }
    if (digest == 1) *a.result = 1; // a use, so that the loads stay
}
