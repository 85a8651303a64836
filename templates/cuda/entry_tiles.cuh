// Brings entries (templates/entries.h) into a tile of operands, wherever in the pages each lies.
#pragma once

#include "templates/cuda/fused.cuh"
#include "templates/cuda/tiles.cuh"

// Eight codes of FP8 as operands.
INLINE uint4 widen_codes(unsigned low, unsigned high, float scale) {
    return narrow_octet([&](int i) { return e4m3_value((i < 4 ? low : high) >> i % 4 * 8) * scale; });
}

// As copy_piece, for four bytes.
INLINE void copy_word(void *to, const void *from, bool inside) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(to)), "l"(from),
                 "r"(inside ? 4 : 0)
                 : "memory");
}

// Eight columns of an entry, with zeros from number `count` on.
template <int WIDTH>
INLINE void fetch_octet(operand *to, Entry entry, int column, int count) {
    if constexpr (CACHE_FORMAT != E4M3 && WIDTH % 8 == 0) {
        copy_piece(to, entry.values + (count > 0 ? column : 0) * sizeof(operand), count > 0);
    } else if constexpr (WIDTH % 8 == 0) {
        uint2 codes = count > 0 ? *reinterpret_cast<const uint2 *>(entry.values + column) : uint2{};
        *reinterpret_cast<uint4 *>(to) = widen_codes(codes.x, codes.y, entry.scale);
    } else {
        *reinterpret_cast<uint4 *>(to) = narrow_octet([&](int i) {
            if (i >= count) return 0.0f;
            if constexpr (CACHE_FORMAT == E4M3) return e4m3_value(entry.values[column + i]) * entry.scale;
            else return load(reinterpret_cast<const operand *>(entry.values) + column + i);
        });
    }
}

// Starts to fill the tile with `entry(i)` for i below `count`, and zeros. Each warp takes some rows, and its lanes look
// them up side by side.
template <int THREADS, int WIDTH, int ROWS, int COLUMNS, class Find>
INLINE void fetch_entries(Tile<ROWS, COLUMNS> &tile, int count, Find entry) {
    constexpr int WARP_ROWS = ROWS * WARP / THREADS, OCTETS = COLUMNS / 8;
    int lane = threadIdx.x % WARP, first = threadIdx.x / WARP * WARP_ROWS;
    Entry own = entry(smaller(first + lane % WARP_ROWS, count - 1));
#pragma unroll 2
    for (int done = 0; done < WARP_ROWS * OCTETS; done += WARP) {
        int row = (done + lane) / OCTETS, column = (done + lane) % OCTETS * 8;
        Entry found = {
            reinterpret_cast<const char *>(__shfl_sync(ALL_LANES, reinterpret_cast<size_t>(own.values), row)),
            CACHE_FORMAT == E4M3 ? __shfl_sync(ALL_LANES, own.scale, row) : 1};
        if (row < WARP_ROWS)
            fetch_octet<WIDTH>(&tile.at[first + row][column], found, column, first + row < count ? WIDTH - column : 0);
    }
}
