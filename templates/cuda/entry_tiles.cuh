// Brings entries (templates/entries.h) into a tile of operands, wherever in the pages each lies.
#pragma once

#include "templates/cuda/decode.cuh"
#include "templates/cuda/fused.cuh"
#include "templates/cuda/tiles.cuh"

// Eight codes of FP8 as operands, two at a time. A pair first becomes 1/256 of its values, exactly. The scale is then
// the sum of two operands, so that the product is as good as one in float32.
INLINE uint4 widen_codes(unsigned low, unsigned high, float scale) {
    constexpr unsigned NEGATIVE_ZEROS = 0x80008000;
    float whole = 256 * scale, rest = whole - widen(narrow(whole).bits);
    auto two = [=](unsigned word, unsigned selector) {
        unsigned pair; // each code in a half, with its sign extended
        asm("prmt.b32 %0, %1, 0, %2;" : "=r"(pair) : "r"(word), "r"(selector));
        pair = OPERAND_F16 ? pair << 7 & 0xbf80bf80
                           : multiply_add_pairs(pair << 4 & 0x87f087f0, 0x77807780, NEGATIVE_ZEROS); // 2^112
        return multiply_add_pairs(pair, narrow_pair(whole, whole),
                                  multiply_add_pairs(pair, narrow_pair(rest, rest), NEGATIVE_ZEROS));
    };
    return {two(low, 0x9180), two(low, 0xb3a2), two(high, 0x9180), two(high, 0xb3a2)};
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
        copy_piece(to, entry.values + smaller(column, WIDTH - 8) * sizeof(operand), count > 0);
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

// Starts to fill the tile with `entry(i)` for i below `count`, and zeros. Eight threads take a row, and each looks up
// all its rows before it copies any.
template <int THREADS, int WIDTH, int ROWS, int COLUMNS, class Find>
INLINE void fetch_entries(Tile<ROWS, COLUMNS> &tile, int count, Find entry) {
    constexpr int AT_ONCE = THREADS / 8;
    Entry entries[ROWS / AT_ONCE];
#pragma unroll
    for (int i = 0; i < ROWS / AT_ONCE; i++) entries[i] = entry(smaller(i * AT_ONCE + threadIdx.x / 8, count - 1));
#pragma unroll(WIDTH % 8 ? 1 : 9)
    for (int first = 0; first < COLUMNS; first += 64) {
        int column = first + threadIdx.x % 8 * 8;
#pragma unroll
        for (int i = 0; i < ROWS / AT_ONCE; i++)
            if (int row = i * AT_ONCE + threadIdx.x / 8; column < COLUMNS)
                fetch_octet<WIDTH>(&tile.at[row][column], entries[i], column, row < count ? WIDTH - column : 0);
    }
}
