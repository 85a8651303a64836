// AVX-512 with VNNI, and with BF16 and AMX where the compiler is told of them. isa.h describes what this defines.
#pragma once

#include <immintrin.h>

#define LANES 16
#define VECTOR_REGISTERS 32
#define HAS_INT8_DOT 1
#define INT8_DOT_SATURATES 0

#ifdef __AVX512BF16__
#define HAS_BF16 1
#else
#define HAS_BF16 0
#endif

#ifdef __AMX_TILE__
#define HAS_AMX 1
#else
#define HAS_AMX 0
#endif

#include "templates/cpu/vec_types.h"

INLINE vec multiply_add(vec a, vec b, vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE void add_product(vec *sum, vec a, vec b) {
    *sum = multiply_add(a, b, *sum);
}

INLINE vec op_min(vec a, vec b) {
    return _mm512_min_ps(b, a);
}

INLINE vec op_max(vec a, vec b) {
    return _mm512_max_ps(b, a);
}

INLINE bits extend(halves h) {
    return (bits)_mm512_cvtepu16_epi32((__m256i)h);
}

INLINE mask sign_extend(octets o) {
    return (mask)_mm512_cvtepi8_epi32((__m128i)o);
}

INLINE bits load_unsigned_octets(const void *from) {
    return (bits)_mm512_cvtepu8_epi32(_mm_loadu_si128(from));
}

INLINE octets narrow_octets(mask words) {
    return (octets)_mm512_cvtepi32_epi8((__m512i)words);
}

INLINE vec widen_f16(halves h) {
    return _mm512_cvtph_ps((__m256i)h);
}

INLINE halves narrow_f16(vec v) {
    return (halves)_mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
}

INLINE vec upper_halves(bits words) {
    return (vec)(words & 0xffff0000);
}

INLINE bits look_up_bytes(byte_table table, bits codes) {
    return (bits)_mm512_shuffle_epi8(_mm512_broadcast_i32x4((__m128i)table), (__m512i)codes);
}

INLINE void add_dots(mask *dots, bits weights, int32_t input, bool from_zero) {
    if (from_zero) *dots = (mask){0};
    __asm__("vpdpbusd %2, %1, %0" : "+v"(*dots) : "v"(weights), "v"(_mm512_set1_epi32(input)));
}

#if HAS_BF16

INLINE halves narrow_bf16(vec v) {
    return (halves)_mm512_cvtneps_pbh(v);
}

INLINE vec add_bf16_dots(vec sums, vec pairs, int32_t input) {
    return _mm512_dpbf16_ps(sums, (__m512bh)pairs, (__m512bh)_mm512_set1_epi32(input));
}

#endif
