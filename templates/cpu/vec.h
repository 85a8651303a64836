// Vectors of float32, as wide as the instruction set that this is compiled for.
//
// A lane's result never depends on its neighbours or its place, so a loop's tail gives the bits that its body would.
// Functions that touch memory take `n`, the number of lanes that count.
#pragma once

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "templates/formats.h"

#if defined(__AVX512F__)
#include <immintrin.h>
#define LANES 16
#elif defined(__AVX2__)
#include <immintrin.h>
#define LANES 8
#else
#define LANES 4
#endif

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

// For loops whose count is known once they are inlined, so that arrays of vectors become registers.
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t mask __attribute__((vector_size(4 * LANES)));
typedef uint32_t bits __attribute__((vector_size(4 * LANES)));
typedef uint16_t halves __attribute__((vector_size(2 * LANES)));
typedef int8_t octets __attribute__((vector_size(LANES)));

INLINE int smaller(int a, int b) {
    return a < b ? a : b;
}

INLINE vec splat(float x) {
    return x - (vec){0}; // subtracting keeps the sign of a zero, so it compiles to nothing
}

INLINE float first_lane(vec v) {
    return v[0];
}

INLINE vec load(const float *from, int n) {
    vec v = {0};
    if (n == LANES) memcpy(&v, from, sizeof v);
    else memcpy(&v, from, n * sizeof *from);
    return v;
}

INLINE void store(float *to, vec v, int n) {
    if (n == LANES) memcpy(to, &v, sizeof v);
    else memcpy(to, &v, n * sizeof *to);
}

INLINE vec choose(mask where, vec then, vec otherwise) {
    return (vec)((where & (mask)then) | (~where & (mask)otherwise));
}

// a * b + c, rounded once where the instruction set can.
INLINE vec multiply_add(vec a, vec b, vec c) {
#if LANES == 16
    return _mm512_fmadd_ps(a, b, c);
#elif LANES == 8
    return _mm256_fmadd_ps(a, b, c);
#else
    return a * b + c;
#endif
}

// These two pass on a NaN in `a`.
INLINE vec op_min(vec a, vec b) {
#if LANES == 16
    return _mm512_min_ps(b, a);
#elif LANES == 8
    return _mm256_min_ps(b, a);
#else
    return choose(b < a, b, a);
#endif
}

INLINE vec op_max(vec a, vec b) {
#if LANES == 16
    return _mm512_max_ps(b, a);
#elif LANES == 8
    return _mm256_max_ps(b, a);
#else
    return choose(b > a, b, a);
#endif
}

INLINE bits lane_numbers(void) {
    bits numbers;
    UNROLLED for (int i = 0; i < LANES; i++) numbers[i] = i;
    return numbers;
}

INLINE vec magnitude_of(vec v) {
    return (vec)((bits)v & 0x7fffffff);
}

// Lane i gets lane i ^ distance.
INLINE vec exchange(vec v, int distance) {
#ifdef __clang__
    vec swapped;
    for (int i = 0; i < LANES; i++) swapped[i] = v[i ^ distance];
    return swapped;
#else
    return __builtin_shuffle(v, lane_numbers() ^ distance);
#endif
}

INLINE float lane_sum(vec v) {
    UNROLLED for (int distance = LANES / 2; distance; distance /= 2) v += exchange(v, distance);
    return v[0];
}

INLINE float lane_max(vec v) {
    UNROLLED for (int distance = LANES / 2; distance; distance /= 2) v = op_max(v, exchange(v, distance));
    return v[0];
}

// 16-bit formats

INLINE bits extend(halves h) {
#if LANES == 16
    return (bits)_mm512_cvtepu16_epi32((__m256i)h);
#elif LANES == 8
    return (bits)_mm256_cvtepu16_epi32((__m128i)h);
#else
    return __builtin_convertvector(h, bits);
#endif
}

INLINE vec widen(Format format, halves h) {
    if (format == BF16) return (vec)(extend(h) << 16);
#if LANES == 16
    return _mm512_cvtph_ps((__m256i)h);
#elif LANES == 8
    return _mm256_cvtph_ps((__m128i)h);
#else
    // Under the wider exponent the value is 2^112 too small, subnormals included.
    bits magnitude = (bits)((vec)((extend(h) & 0x7fff) << 13) * 0x1p112f);
    magnitude |= (bits)((vec)magnitude >= 65536.0f) & 0x7f800000;
    return (vec)(magnitude | (extend(h) & 0x8000) << 16);
#endif
}

// Rounds to nearest, ties to even.
INLINE halves narrow(Format format, vec v) {
#if HAS_BF16
    if (format == BF16) return (halves)_mm512_cvtneps_pbh(v);
#endif
    bits x = (bits)v, nan = (bits)((x & 0x7fffffff) > 0x7f800000);
    if (format == BF16) return __builtin_convertvector((x + 0x7fff + (x >> 16 & 1)) >> 16 | nan, halves);
#if LANES == 16
    return (halves)_mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
#elif LANES == 8
    return (halves)_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
#else
    // Adding 2^13 times the value's leading power of two leaves the ten bits of its fraction at the bottom, rounded.
    vec magnitude = op_min((vec)(x & 0x7fffffff), splat(65536));
    bits power = (bits)op_max(magnitude, splat(0x1p-14f)) & 0x7f800000, shifter = power + (13 << 23);
    bits rounded = (bits)(magnitude + (vec)shifter) - shifter + ((power >> 13) - (113 << 10));
    return __builtin_convertvector(rounded | (x >> 16 & 0x8000) | nan, halves);
#endif
}

// 8-bit formats

INLINE mask extend_octets(const void *from, int n) {
    octets o = {0};
    if (n == LANES) memcpy(&o, from, sizeof o);
    else memcpy(&o, from, n);
#if LANES == 16
    return (mask)_mm512_cvtepi8_epi32((__m128i)o);
#elif LANES == 8
    return (mask)_mm256_cvtepi8_epi32(_mm_set_epi64x(0, (long long)o));
#else
    return __builtin_convertvector(o, mask);
#endif
}

// Each lane's lowest byte. GCC would take them out one at a time.
INLINE octets narrow_octets(mask words) {
#if LANES == 16
    return (octets)_mm512_cvtepi32_epi8((__m512i)words);
#elif LANES == 8
    __m256i fours = _mm256_shuffle_epi8((__m256i)words, _mm256_set1_epi32(0x0c080400));
    return (octets)_mm_cvtsi128_si64(
        _mm_unpacklo_epi32(_mm256_castsi256_si128(fours), _mm256_extracti128_si256(fours, 1)));
#else
    return __builtin_convertvector(words, octets);
#endif
}

// e4m3_value of each lane's top byte, and e4m3_code.
INLINE vec widen_e4m3(bits codes) {
    return (vec)((bits)((mask)codes >> 4) & 0x87f00000) * 0x1p120f;
}

INLINE bits narrow_e4m3(vec v) {
    vec magnitude = op_min(splat(E4M3_LARGEST), magnitude_of(v));
    bits power = (bits)op_max(magnitude, splat(0x1p-6f)) & 0x7f800000, shifter = power + (20 << 23);
    return ((bits)(magnitude + (vec)shifter) - shifter + (power >> 20) - (121 << 3)) | ((bits)v >> 24 & 0x80);
}

// e2m1_value of each lane's top four bits.
INLINE vec widen_e2m1(bits codes) {
    return (vec)((bits)((mask)codes >> 6) & 0x81c00000) * 0x1p126f;
}

// Floats, E4M3, and for loading E8M0

INLINE vec load_as(Format format, const void *from, int n) {
    if (format == F32) return load(from, n);
    if (format == E4M3) return widen_e4m3((bits)extend_octets(from, n) << 24);
    if (format == E8M0) return op_max((vec)(((bits)extend_octets(from, n) & 0xff) << 23), splat(0x1p-127f));
    halves h = {0};
    if (n == LANES) memcpy(&h, from, sizeof h);
    else memcpy(&h, from, n * sizeof h[0]);
    return widen(format, h);
}

INLINE void store_as(Format format, void *to, vec v, int n) {
    if (format == F32) {
        store(to, v, n);
    } else if (format == E4M3) {
        octets o = narrow_octets((mask)narrow_e4m3(v));
        memcpy(to, &o, n);
    } else {
        halves h = narrow(format, v);
        if (n == LANES) memcpy(to, &h, sizeof h);
        else memcpy(to, &h, n * sizeof h[0]);
    }
}
