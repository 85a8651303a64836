// Turns codes into operands two at a time, exactly: every code of every format is a 16-bit float.
#pragma once

#include "templates/cuda/device.cuh"
#include "templates/layout.h"

// (word & mask) ^ flips, in one instruction.
INLINE unsigned mask_and_flip(unsigned word, unsigned mask, unsigned flips) {
    unsigned result;
    asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(word), "r"(mask), "r"(flips));
    return result;
}

// The bits of `inside` under the mask, and those of `outside` elsewhere.
INLINE unsigned select_bits(unsigned mask, unsigned inside, unsigned outside) {
    unsigned result;
    asm("lop3.b32 %0, %1, %2, %3, 0xe4;" : "=r"(result) : "r"(inside), "r"(outside), "r"(mask));
    return result;
}

// __byte_perm, for selectors that are known to be below 8.
INLINE unsigned pick_bytes(unsigned low, unsigned high, unsigned selectors) {
    unsigned result;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selectors));
    return result;
}

INLINE unsigned multiply_add_pairs(unsigned a, unsigned b, unsigned c) {
    unsigned result;
    asm("fma.rn." OPERAND_NAME "x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}

constexpr unsigned ONES = OPERAND_F16 ? 0x3c003c00 : 0x3f803f80;

INLINE unsigned add_pairs(unsigned a, unsigned b) {
    return multiply_add_pairs(a, ONES, b);
}

INLINE unsigned multiply_pairs(unsigned a, unsigned b) {
    return multiply_add_pairs(a, b, 0x80008000);
}

// The two codes in the lowest byte of each half of `word`. They are put under the operands' wider exponent, and scaled.
INLINE unsigned decode_e4m3(unsigned word) {
    unsigned small = mask_and_flip(word << 8, 0x80008000, (word & 0x007f007f) << (OPERAND_F16 ? 7 : 4));
    return multiply_pairs(small, OPERAND_F16 ? 0x5c005c00 : 0x7b807b80); // 2^8 or 2^120
}

// The bits of a significand that a format's values need, if integers count from the middle.
INLINE constexpr int significant_bits(Format format) {
    return format_is_integer(format) ? format_bits(format) - 1 : format == E2M1 ? 2 : 4;
}

// Kernel: layout(). A lane has four rows of a chunk, and four pairs of codes in each (device_code_bit).
template <class Kernel>
struct Decoder {
    static constexpr Format FORMAT = Kernel::layout().format;
    static constexpr int BITS = format_bits(FORMAT);
    static constexpr bool TABLE = has_table(Kernel::layout());

    // Whether a code times its group's small scale is an operand too. Only the superblock's scale is then left.
    static constexpr bool FOLDS =
        Kernel::layout().superblock && !Kernel::layout().offsets && !Kernel::layout().zeros && !TABLE &&
        FORMAT != E4M3 &&
        significant_bits(FORMAT) + significant_bits(Kernel::layout().scale_format) <= (OPERAND_F16 ? 11 : 8);

    // Operands are this many times too small, where the whole factor would overflow. Scales make up for it.
    static constexpr float SHORTFALL = FOLDS && FORMAT == E2M1 ? 128 : TABLE && !OPERAND_F16 ? 64 : 1;

    // What decoding needs to know of one group of one row, as pairs of operands.
    struct Terms {
        unsigned bias, factor;
    };

    // An integer in the fraction of this power of two is added to it.
    static constexpr float BASE = OPERAND_F16 ? 1024 : 128;
    static constexpr unsigned BASES = OPERAND_F16 ? 0x64006400 : 0x43004300;

    INLINE unsigned bias_for(int zero) {
        float bias = (FORMAT == INT8 && !OPERAND_F16 ? 128 : -BASE) - zero;
        return narrow_pair(bias, bias);
    }

    // E2M1 is put under the operands' wider exponent, as E4M3 is.
    INLINE unsigned factor_for(float scale) {
        if constexpr (FORMAT == E2M1) scale *= (OPERAND_F16 ? 0x1p14f : 0x1p126f) / SHORTFALL;
        return narrow_pair(scale, scale);
    }

    // The word of a plane that has this lane's row i, shifted so that the row starts at bit `to`.
    template <int PLANE>
    INLINE unsigned read_plane(const uint4 *chunk, int i, int to = 0, int slab = 0) {
        constexpr int WORDS = smaller(PLANE, 4);
        struct alignas(WORDS * sizeof(unsigned)) Words {
            unsigned at[WORDS];
        };
        const Words *slabs = reinterpret_cast<const Words *>(chunk + plane_shift(FORMAT, PLANE) * WARP / 4);
        Words own = slabs[slab * WARP + threadIdx.x % WARP];
        int from = i * WORDS % 4;
        return to < from ? own.at[i * WORDS / 4] >> (from - to) : own.at[i * WORDS / 4] << (to - from);
    }

    // The same for the planes of 2 and 1 together. Other rows' bits fill the rest of each nibble.
    INLINE unsigned read_narrow_planes(const uint4 *chunk, int i, int to = 0) {
        if constexpr (BITS % 4 < 3) return read_plane<BITS % 4>(chunk, i, to);
        else return select_bits(0x33333333, read_plane<2>(chunk, i, to), read_plane<1>(chunk, i, to + 2));
    }

    // Gives each pair of row i a word, with its codes in the lowest bits of each half and anything above them.
    INLINE void read_row(unsigned (&pairs)[4], const uint4 *chunk, int i) {
        if constexpr (BITS == 8) {
            pairs[0] = read_plane<8>(chunk, i), pairs[2] = read_plane<8>(chunk, i, 0, 1);
            pairs[1] = pairs[0] >> 8, pairs[3] = pairs[2] >> 8;
        } else if constexpr (BITS > 4) {
            unsigned low = read_plane<4>(chunk, i);
            pairs[0] = select_bits(0x0f0f0f0f, low, read_narrow_planes(chunk, i, 4));
            pairs[1] = select_bits(0x0f0f0f0f, low >> 4, read_narrow_planes(chunk, i));
            pairs[2] = pairs[0] >> 8, pairs[3] = pairs[1] >> 8;
        } else {
            if constexpr (BITS == 4) pairs[0] = read_plane<4>(chunk, i);
            else pairs[0] = read_narrow_planes(chunk, i);
            pairs[1] = pairs[0] >> 4, pairs[2] = pairs[0] >> 8, pairs[3] = pairs[0] >> 12;
        }
    }

    INLINE unsigned decode(unsigned pair, Terms terms) {
        if constexpr (FORMAT == E4M3) {
            return decode_e4m3(pair);
        } else if constexpr (FORMAT == E2M1) {
            unsigned small = mask_and_flip(pair << 12, 0x80008000, (pair & 0x00070007) << (OPERAND_F16 ? 9 : 6));
            return multiply_pairs(small, terms.factor);
        } else if constexpr (BITS < 8 || OPERAND_F16) {
            return add_pairs(mask_and_flip(pair, ((1 << BITS) - 1) * 0x00010001, BASES), terms.bias);
        } else { // bf16's fraction holds seven bits; the eighth chooses between -256 and -128
            unsigned centered =
                add_pairs(mask_and_flip(pair, 0x007f007f, BASES), mask_and_flip(pair, 0x00800080, 0xc380c380));
            return Kernel::layout().zeros || Kernel::layout().offsets ? add_pairs(centered, terms.bias) : centered;
        }
    }

    // Four of the table's values from `code` on, plus 128.
    INLINE constexpr unsigned table_word(int code) {
        constexpr CodeTable VALUES = Kernel::layout().table;
        return static_cast<unsigned>((code < 8 ? VALUES.low : VALUES.high) >> code % 8 * 8) ^ 0x80808080;
    }

    // Looks up four bytes at a time in each half of the table, and the codes' fourth bits choose between the two. A
    // byte alone is a bf16 of 2^-133 times its value, subnormal or not.
    INLINE void look_up(unsigned (&operands)[4], unsigned nibbles) {
        nibbles = __byte_perm(nibbles, 0, 0x3120); // each half then has two whole pairs
        unsigned places = nibbles & ((1 << smaller(BITS, 3)) - 1) * 0x11111111;
        unsigned choices = mask_and_flip(nibbles >> 1, 0x44444444, 0x32103210);
#pragma unroll
        for (int pair = 0; pair < 4; pair += 2, places >>= 16, choices >>= 16) {
            unsigned bytes = pick_bytes(table_word(0), table_word(4), places);
            if constexpr (BITS == 4)
                bytes = pick_bytes(bytes, pick_bytes(table_word(8), table_word(12), places), choices);
#pragma unroll
            for (int i = 0; i < 2; i++) {
                unsigned both = __byte_perm(bytes, OPERAND_F16 ? BASES : 0, i ? 0x5351 : 0x5250);
                operands[pair + i] = OPERAND_F16 ? add_pairs(both, 0xe480e480)                       // - 1024 - 128
                                                 : multiply_add_pairs(both, 0x7f007f00, 0xc000c000); // * 2^127 - 2
            }
        }
    }

    // `first` and `second` are for the two halves of the chunk.
    INLINE void decode_row(unsigned (&operands)[4], const uint4 *chunk, int i, Terms first, Terms second) {
        read_row(operands, chunk, i);
        if constexpr (TABLE) return look_up(operands, operands[0]);
#pragma unroll
        for (int pair = 0; pair < 4; pair++) {
            Terms terms = pair < 2 ? first : second;
            operands[pair] = decode(operands[pair], terms);
            if constexpr (FOLDS && FORMAT != E2M1) operands[pair] = multiply_pairs(operands[pair], terms.factor);
        }
    }
};
