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

// Word `index` of a plane in the order of fragments, from the same plane in the order of the image.
template <int PLANE>
INLINE unsigned reorder_word(const unsigned *plane, unsigned index) {
    constexpr int WORDS = smaller(PLANE, 4), ROW_PAIRS = PLANE == 8 ? 2 : 4, MASK = (1 << PLANE) - 1;
    unsigned lane = index / WORDS % WARP, reordered = 0;
#pragma unroll(PLANE < 4 ? 1 : 4)
    for (unsigned pair = 0; pair < 16 / PLANE; pair++) {
        int row = lane / 4 + (index % WORDS * (4 / WORDS) + pair / ROW_PAIRS) * 8;
        int column = (index / (WORDS * WARP) * ROW_PAIRS + pair % ROW_PAIRS) * 8 + lane % 4 * 2;
        unsigned bit = image_code_bit(PLANE, row, column), place = device_code_bit(PLANE, row, column);
        unsigned both = plane[bit / 32] >> bit % 32; // the next column is a byte further on
        reordered |= ((both & MASK) | (both >> 8 & MASK) << 16) << place % 32;
    }
    return reordered;
}

// This thread's word of a chunk. A plane has as many warps as it has bits.
template <int PLANE = 8>
INLINE unsigned reorder_chunk(Format format, const unsigned *chunk) {
    int first = plane_shift(format, PLANE) * WARP;
    if constexpr (PLANE > 1)
        if (warp_index() >= plane_shift(format, PLANE / 2)) return reorder_chunk<PLANE / 2>(format, chunk);
    return reorder_word<PLANE>(chunk + first, threadIdx.x - first);
}

// Codes. `word(panel, i)` is a word of the image. Each chunk comes with the headers between it and the one before.
template <class Word>
INLINE void fill_codes(const UploadArguments &a, Word word) {
    __shared__ unsigned chunk[SERVICE_THREADS];
    const Layout layout = a.layout;
    int words = chunk_bytes(layout) / 4;
#pragma unroll 1
    for (int column = blockIdx.x * COLUMN_UNIT; column < (blockIdx.x + 1) * COLUMN_UNIT; column += CHUNK_COLUMNS) {
        int headers = column ? chunk_offset(layout, column - 1) / 4 + words : 0,
            codes = chunk_offset(layout, column) / 4;
#pragma unroll 1
        for (int panel = blockIdx.y; panel < a.rows / PANEL_ROWS; panel += gridDim.y) {
            unsigned *to = static_cast<unsigned *>(a.to) + panel * (a.panel_bytes / 4);
#pragma unroll 1
            for (int i = headers + threadIdx.x; i < codes + words; i += SERVICE_THREADS) {
                unsigned stored = word(panel, i);
                if (i < codes) to[i] = stored;
                else chunk[i - codes] = stored;
            }
            __syncthreads();
            if (threadIdx.x < words) to[codes + threadIdx.x] = reorder_chunk(layout.format, chunk);
            __syncthreads();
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
