// Turns codes into operands two at a time, exactly: every code of every format is a 16-bit float.
#pragma once

#include "templates/cuda/device.cuh"
#include "templates/formats.h"

// (word & mask) ^ flips, in one instruction.
INLINE unsigned mask_and_flip(unsigned word, unsigned mask, unsigned flips) {
    unsigned result;
    asm("lop3.b32 %0, %1, %2, %3, 0x6a;" : "=r"(result) : "r"(word), "r"(mask), "r"(flips));
    return result;
}

INLINE unsigned multiply_add_pairs(unsigned a, unsigned b, unsigned c) {
    unsigned result;
    asm("fma.rn." OPERAND_NAME "x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}

INLINE unsigned add_pairs(unsigned a, unsigned b) {
    return multiply_add_pairs(a, OPERAND_F16 ? 0x3c003c00 : 0x3f803f80, b);
}

// The two codes in the lowest byte of each half of `word`. They are put under the operands' wider exponent, and scaled.
INLINE unsigned decode_e4m3(unsigned word) {
    unsigned small = mask_and_flip(word << 8, 0x80008000, (word & 0x007f007f) << (OPERAND_F16 ? 7 : 4));
    return multiply_add_pairs(small, OPERAND_F16 ? 0x5c005c00 : 0x7b807b80, 0x80008000); // 2^8 or 2^120
}

// The same for the lowest four bits of each half.
INLINE unsigned decode_e2m1(unsigned word) {
    unsigned small = mask_and_flip(word << 12, 0x80008000, (word & 0x00070007) << (OPERAND_F16 ? 9 : 6));
    return multiply_add_pairs(small, OPERAND_F16 ? 0x74007400 : 0x7e807e80, 0x80008000); // 2^14 or 2^126
}

// An integer in the fraction of this power of two is added to it.
constexpr float INTEGER_BASE = OPERAND_F16 ? 1024 : 128;
constexpr unsigned INTEGER_BASES = OPERAND_F16 ? 0x64006400 : 0x43004300;

// What decode adds to take off a zero point.
template <Format FORMAT>
INLINE unsigned bias_for(int zero) {
    float bias = (FORMAT == INT8 && !OPERAND_F16 ? 128 : -INTEGER_BASE) - zero;
    return narrow_pair(bias, bias);
}

// Pair number `pair` of a word (device_code_bit), less its zero.
template <Format FORMAT, bool ZEROS>
INLINE unsigned decode(unsigned word, int pair, unsigned bias) {
    word >>= pair * format_bits(FORMAT);
    if constexpr (FORMAT == E4M3) {
        return decode_e4m3(word);
    } else if constexpr (FORMAT == E2M1) {
        return decode_e2m1(word);
    } else if constexpr (FORMAT == INT4 || OPERAND_F16) {
        return add_pairs(mask_and_flip(word, FORMAT == INT4 ? 0x000f000f : 0x00ff00ff, INTEGER_BASES), bias);
    } else { // bf16's fraction holds seven bits; the eighth chooses between -256 and -128
        unsigned centered =
            add_pairs(mask_and_flip(word, 0x007f007f, INTEGER_BASES), mask_and_flip(word, 0x00800080, 0xc380c380));
        return ZEROS ? add_pairs(centered, bias) : centered;
    }
}
