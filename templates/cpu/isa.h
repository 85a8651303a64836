// The instruction set that this is compiled for. Each has a header, and kernels know it only by what that defines.
//
//     LANES                  float32 values in a vector
//     VECTOR_REGISTERS       how many vectors the processor holds
//     HAS_INT8_DOT           it multiplies bytes, and sums neighbouring products
//     INT8_DOT_SATURATES     those sums have 16 bits, which products of two whole bytes overflow
//     HAS_BF16               it multiplies pairs of bf16, and rounds to bf16
//     HAS_AMX                it has tile registers (amx.h)
//
// Every set has these functions, lane by lane:
//
//     multiply_add           a * b + c, rounded once where the set can
//     add_product            the same into a sum that is to stay in its register
//     op_min, op_max         pass on a NaN in `a`
//     extend, sign_extend    unsigned 16 bits, and signed 8 bits, to 32
//     load_unsigned_octets   the same for unsigned 8 bits in memory
//     narrow_octets          the lowest byte
//     look_up_bytes          replaces each byte, from 0 to 15, by that entry of a table
//     widen_f16, narrow_f16  the second rounds to nearest, ties to even
//     upper_halves           the second bf16 of a word, as a float32
//
// With HAS_INT8_DOT:
//
//     add_dots               adds the products of two words' bytes, unsigned weights and signed input, to a sum
//
// With INT8_DOT_SATURATES, where that sum has two halves:
//
//     add_words              adds to such a word, or to a whole one if it is `wide`
//     add_halves             the sum of its signed halves, each times that half of `multipliers`
//
// With HAS_BF16: narrow_bf16 and add_bf16_dots.
#pragma once

#if defined(__AVX512F__)
#include "templates/cpu/isa_avx512.h"
#elif defined(__AVX2__)
#include "templates/cpu/isa_avx2.h"
#else
#include "templates/cpu/isa_portable.h"
#endif
