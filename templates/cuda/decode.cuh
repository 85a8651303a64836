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

// As __byte_perm, but a selector of 8 or more fills its byte with the sign of the one that it picks.
INLINE unsigned pick_bytes(unsigned low, unsigned high, unsigned selectors) {
    unsigned result;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selectors));
    return result;
}

// To the right if `bits` is negative.
INLINE unsigned shift_left(unsigned word, int bits) {
    return bits < 0 ? word >> -bits : word << bits;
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
    static constexpr float SHORTFALL = FOLDS && FORMAT == E2M1 ? 128 : !TABLE ? 1 : OPERAND_F16 ? 512 : 64;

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

    // A lane's words of a chunk, plane after plane.
    using Words = unsigned[BITS];

    INLINE void load(Words &words, const uint4 *chunk) {
        constexpr int SLABS = BITS / 4;
        unsigned lane = threadIdx.x % WARP;
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++) {
            uint4 four = chunk[slab * WARP + lane];
            unsigned *to = words + 4 * slab;
            to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
        }
        if constexpr (BITS & 2) {
            uint2 two = reinterpret_cast<const uint2 *>(chunk + SLABS * WARP)[lane];
            words[4 * SLABS] = two.x, words[4 * SLABS + 1] = two.y;
        }
        if constexpr (BITS & 1) words[BITS - 1] = reinterpret_cast<const unsigned *>(chunk)[(BITS - 1) * WARP + lane];
    }

    // Row i of the planes of 2 and 1, in nibbles from bit `to` on. Other rows' bits fill the rest of each nibble.
    INLINE unsigned narrow_planes(const Words &words, int i, int to) {
        unsigned two = BITS & 2 ? shift_left(words[plane_shift(FORMAT, 2) + i / 2], to - i % 2 * 2) : 0;
        unsigned one = shift_left(words[BITS - 1], to + (BITS & 2) - i);
        return BITS % 4 == 3 ? select_bits(0x33333333, two, one) : BITS & 2 ? two : one;
    }

    // Row i of codes of up to 4 bits.
    INLINE unsigned nibbles_of(const Words &words, int i) {
        if constexpr (BITS == 4) return words[i];
        else return narrow_planes(words, i, 0);
    }

    // Gives each pair of row i a word, with its codes in the lowest bits of each half and anything above them.
    INLINE void split_row(unsigned (&pairs)[4], const Words &words, int i) {
        if constexpr (BITS == 8) {
            pairs[0] = words[i], pairs[2] = words[4 + i];
            pairs[1] = pairs[0] >> 8, pairs[3] = pairs[2] >> 8;
            return;
        } else if constexpr (BITS > 4) {
            pairs[0] = select_bits(0x0f0f0f0f, words[i], narrow_planes(words, i, 4));
            pairs[1] = select_bits(0x0f0f0f0f, words[i] >> 4, narrow_planes(words, i, 0));
        } else {
            pairs[0] = nibbles_of(words, i), pairs[1] = pairs[0] >> 4;
        }
        pairs[2] = pairs[0] >> 8, pairs[3] = pairs[1] >> 8;
    }

    INLINE unsigned decode_integers(unsigned pair, unsigned bias) {
        if constexpr (BITS < 8 || OPERAND_F16) {
            return add_pairs(mask_and_flip(pair, ((1 << BITS) - 1) * 0x00010001, BASES), bias);
        } else { // bf16's fraction holds seven bits; the eighth chooses between -256 and -128
            unsigned centered =
                add_pairs(mask_and_flip(pair, 0x007f007f, BASES), mask_and_flip(pair, 0x00800080, 0xc380c380));
            return Kernel::layout().zeros || Kernel::layout().offsets ? add_pairs(centered, bias) : centered;
        }
    }

    // Moves the signs of E2M1 away from the rest, for two pairs at a time whose bits then do not collide. The results
    // still need their factor.
    INLINE void spread_e2m1(unsigned (&operands)[4], unsigned nibbles) {
        constexpr int LOWEST = OPERAND_F16 ? 9 : 6, APART = OPERAND_F16 ? 2 : 1;
        constexpr unsigned SIGNS = 0x80008000, KEPT = SIGNS | 0x00070007 << LOWEST;
#pragma unroll
        for (int pair = 3 - 2 / APART; pair < 4; pair += 2 / APART) {
            unsigned both = select_bits(SIGNS | SIGNS >> 4 * APART, shift_left(nibbles, 12 - 4 * pair),
                                        shift_left(nibbles, LOWEST - 4 * pair));
            operands[pair] = both & KEPT, operands[pair - APART] = both << 4 * APART & KEPT;
        }
    }

    // Tables. A value becomes a byte that counts from TABLE_ZERO, and leaves its sign bit clear if all can.

    INLINE constexpr bool fits_seven_bits(unsigned long long bytes) {
        return !((bytes ^ bytes << 1) & 0x8080808080808080);
    }

    static constexpr unsigned TABLE_ZERO =
        fits_seven_bits(Kernel::layout().table.low) && fits_seven_bits(Kernel::layout().table.high) ? 64 : 128;

    // Four bytes from the codes below 8, or from the others. threadIdx.y is 0: the assembler would move a plain
    // constant into a register again for each use.
    template <bool HIGH>
    INLINE unsigned pick_values(unsigned selectors) {
        constexpr unsigned long long EACH = 0x0101010101010101;
        constexpr unsigned long long VALUES = HIGH ? Kernel::layout().table.high : Kernel::layout().table.low;
        constexpr unsigned long long BYTES = (VALUES ^ TABLE_ZERO * EACH) & (2 * TABLE_ZERO - 1) * EACH;
        return pick_bytes(static_cast<unsigned>(BYTES) + threadIdx.y, BYTES >> 32, selectors);
    }

    // With the sign bits clear, the wrong half of the table gives zeros, and zeros can be picked to go between bytes.
    INLINE void look_up_narrow(unsigned (&bytes)[4], unsigned nibbles) {
        if constexpr (BITS < 4) nibbles &= ((1 << BITS) - 1) * 0x11111111;
        unsigned even = pick_values<false>(nibbles), odd = pick_values<false>(nibbles >> 16);
        if constexpr (BITS == 4) {
            unsigned flipped = nibbles ^ 0x88888888;
            even += pick_values<true>(flipped), odd += pick_values<true>(flipped >> 16);
        }
#pragma unroll
        for (int pair = 0; pair < 4; pair++) bytes[pair] = pick_bytes(even, odd, 0x8480 + 0x0101 * pair);
    }

    // Otherwise the codes' fourth bits choose between the halves.
    INLINE void look_up_wide(unsigned (&bytes)[4], unsigned nibbles) {
        nibbles = pick_bytes(nibbles, 0, 0x3120) & ((1u << BITS) - 1) * 0x11111111; // two whole pairs in each half
        unsigned places = nibbles & 0x77777777, choices = mask_and_flip(nibbles >> 1, 0x44444444, 0x32103210);
#pragma unroll
        for (int pair = 0; pair < 4; pair += 2, places >>= 16, choices >>= 16) {
            unsigned four = pick_bytes(pick_values<false>(places), pick_values<true>(places), choices);
            bytes[pair] = pick_bytes(four, 0, 0x4240), bytes[pair + 1] = pick_bytes(four, 0, 0x4341);
        }
    }

    // A byte alone in an operand counts in the least subnormal number. It is multiplied by the greatest power of two.
    INLINE unsigned decode_table_bytes(unsigned bytes) {
        float bias = TABLE_ZERO / -SHORTFALL;
        return multiply_add_pairs(bytes, OPERAND_F16 ? 0x78007800 : 0x7f007f00, narrow_pair(bias, bias));
    }

    // `first` and `second` are for the two halves of the chunk.
    INLINE void decode_row(unsigned (&operands)[4], const Words &words, int i, Terms first, Terms second) {
        if constexpr (FORMAT == E2M1) spread_e2m1(operands, words[i]);
        else if constexpr (!TABLE) split_row(operands, words, i);
        else if constexpr (TABLE_ZERO == 64) look_up_narrow(operands, nibbles_of(words, i));
        else look_up_wide(operands, nibbles_of(words, i));
#pragma unroll
        for (int pair = 0; pair < 4; pair++) {
            Terms terms = pair < 2 ? first : second;
            unsigned &both = operands[pair];
            if constexpr (TABLE) both = decode_table_bytes(both);
            else if constexpr (FORMAT == E4M3) both = decode_e4m3(both);
            else if constexpr (FORMAT != E2M1) both = decode_integers(both, terms.bias);
            if constexpr (FOLDS || FORMAT == E2M1) both = multiply_pairs(both, terms.factor);
        }
    }
};
