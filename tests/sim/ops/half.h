// The narrow float formats, without branches so that loops over lanes vectorize. Upper bits of an argument are ignored.
#pragma once

#include "tests/sim/support.h"

enum { HALF_NAN = 0x7fff, HALF_SIGN = 0x8000, F16_INFINITY = 0x7c00, F32_INFINITY = 0x7f800000 };

static inline f32 from_bf16(u32 bits) {
    return f32_from_bits(bits << 16);
}

static inline f32 from_f16(u32 bits) {
    u32 magnitude = bits & 0x7fff, exponent = bits & F16_INFINITY;
    u32 rebiased = (magnitude << 13) + ((exponent == F16_INFINITY ? 255 - 31 : 127 - 15) << 23);
    u32 subnormal = bits_of_f32((f32)(s32)magnitude * 0x1p-24f);
    return f32_from_bits((exponent ? rebiased : subnormal) | (bits & HALF_SIGN) << 16);
}

// The format has no infinities, and one NaN of each sign.
static inline f32 from_e4m3(u32 bits) {
    u32 magnitude = bits & 0x7f;
    u32 rebiased = magnitude == 0x7f ? INT32_MAX : (magnitude << 20) + ((127 - 7) << 23);
    u32 subnormal = bits_of_f32((f32)(s32)magnitude * 0x1p-9f);
    return f32_from_bits((bits & 0x78 ? rebiased : subnormal) | (bits & 0x80) << 24);
}

// Both round to the nearest, and ties to even.
static inline u32 to_bf16(f32 value) {
    u32 bits = bits_of_f32(value);
    return (bits & INT32_MAX) > F32_INFINITY ? HALF_NAN : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

static inline u32 to_f16(f32 value) {
    u32 bits = bits_of_f32(value), magnitude = bits & INT32_MAX;
    u32 normal = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    u32 subnormal = bits_of_f32(f32_from_bits(magnitude) + 0.5f) - bits_of_f32(0.5f); // the sum's last place is 2^-24
    u32 rounded = magnitude < bits_of_f32(0x1p-14f) ? subnormal : normal < F16_INFINITY ? normal : F16_INFINITY;
    return magnitude > F32_INFINITY ? HALF_NAN : rounded | (bits >> 16 & HALF_SIGN);
}

// The same, but what is too large becomes the largest number, 448.
static inline u32 to_e4m3(f32 value) {
    u32 bits = bits_of_f32(value), magnitude = bits & INT32_MAX;
    u32 normal = (magnitude - ((127 - 7) << 23) + 0x7ffff + (magnitude >> 20 & 1)) >> 20;
    u32 subnormal = bits_of_f32(f32_from_bits(magnitude) + 0x1p14f) - bits_of_f32(0x1p14f); // its last place is 2^-9
    u32 rounded = magnitude < bits_of_f32(0x1p-6f) ? subnormal : normal < 0x7e ? normal : 0x7e;
    return magnitude > F32_INFINITY ? 0x7f : rounded | (bits >> 24 & 0x80);
}
