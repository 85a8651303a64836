// AVX2 with FMA and F16C. isa.h describes what this defines.
#pragma once

#include <immintrin.h>

#define LANES 8
#define VECTOR_REGISTERS 16
#define HAS_INT8_DOT 1
#define INT8_DOT_SATURATES 1
#define HAS_BF16 0
#define HAS_AMX 0

#include "templates/cpu/vec_types.h"

INLINE vec multiply_add(vec a, vec b, vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

// With only sixteen registers, GCC moves sums about and spills them unless told to keep each in its own.
INLINE void add_product(vec *sum, vec a, vec b) {
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(*sum) : "x"(a), "x"(b));
}

INLINE vec op_min(vec a, vec b) {
    return _mm256_min_ps(b, a);
}

INLINE vec op_max(vec a, vec b) {
    return _mm256_max_ps(b, a);
}

INLINE bits extend(halves h) {
    return (bits)_mm256_cvtepu16_epi32((__m128i)h);
}

INLINE mask sign_extend(octets o) {
    return (mask)_mm256_cvtepi8_epi32(_mm_set_epi64x(0, (long long)o));
}

INLINE bits load_unsigned_octets(const void *from) {
    return (bits)_mm256_cvtepu8_epi32(_mm_loadl_epi64(from));
}

// GCC would take them out one at a time.
INLINE octets narrow_octets(mask words) {
    __m256i fours = _mm256_shuffle_epi8((__m256i)words, _mm256_set1_epi32(0x0c080400));
    return (octets)_mm_cvtsi128_si64(
        _mm_unpacklo_epi32(_mm256_castsi256_si128(fours), _mm256_extracti128_si256(fours, 1)));
}

INLINE vec widen_f16(halves h) {
    return _mm256_cvtph_ps((__m128i)h);
}

INLINE halves narrow_f16(vec v) {
    return (halves)_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
}

// A mask must stay in memory: a product's sums, two vectors of weights and one of input take fifteen registers, and GCC
// spills sums when given the last to fill.
INLINE bits masked(bits words, const bits *kept) {
    __asm__("vpand %1, %0, %0" : "+x"(words) : "m"(*kept));
    return words;
}

#define EIGHT_TIMES(word)                                                                                              \
    { word, word, word, word, word, word, word, word }

INLINE vec upper_halves(bits words) {
    static const bits kept = EIGHT_TIMES(0xffff0000);
    return (vec)masked(words, &kept);
}

INLINE bits look_up_bytes(byte_table table, bits codes) {
    return (bits)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256((__m128i)table), (__m256i)codes);
}

// The additions are written out, or GCC regroups them and spills.
INLINE void add_words(mask *sums, mask words, bool wide) {
    if (wide) __asm__ volatile("vpaddd %1, %0, %0" : "+x"(*sums) : "x"(words));
    else __asm__ volatile("vpaddw %1, %0, %0" : "+x"(*sums) : "x"(words));
}

INLINE void add_dots(mask *dots, bits weights, int32_t input, bool from_zero) {
    mask products = (mask)_mm256_maddubs_epi16((__m256i)weights, _mm256_set1_epi32(input));
    if (from_zero) __asm__ volatile("" : "=x"(*dots) : "0"(products));
    else add_words(dots, products, false);
}

INLINE mask add_halves(mask words, int32_t multipliers) {
    __asm__ volatile("vpmaddwd %1, %0, %0" : "+x"(words) : "x"(_mm256_set1_epi32(multipliers)));
    return words;
}
