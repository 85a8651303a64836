// The formats of stored numbers, and the arithmetic of FP8 that every part must agree on.
#pragma once

#include "templates/portable.h"

// From E4M3 on, a value is a code that needs a scale. Integer codes are unsigned, and count from a zero point. E8M0 is
// only for scales: MXFP4 is E2M1 under one of those for each 32 columns.
typedef enum Format { F32, F16, BF16, E4M3, E2M1, E8M0, INT2, INT3, INT4, INT5, INT6, INT7, INT8 } Format;

enum { MXFP4_GROUP = 32 };

CONSTEXPR bool format_is_quantized(Format format) {
    return format >= E4M3;
}

CONSTEXPR bool format_is_integer(Format format) {
    return format >= INT2;
}

CONSTEXPR Format integer_format(int bits) {
    return (Format)(INT2 + bits - 2);
}

CONSTEXPR int format_bits(Format format) {
    if (format_is_integer(format)) return format - INT2 + 2;
    return format == F32 ? 32 : format <= BF16 ? 16 : format == E2M1 ? 4 : 8;
}

CONSTEXPR int format_bytes(Format format) {
    return format_bits(format) / 8;
}

// The code in the middle of the range.
CONSTEXPR int format_zero(Format format) {
    return format_is_integer(format) ? 1 << (format_bits(format) - 1) : 0;
}

// Under the wider exponent the value is 2^112 too small, subnormals included.
INLINE float f16_value(unsigned half) {
    unsigned magnitude = bits_of_float(float_of_bits((half & 0x7fff) << 13) * 0x1p112f);
    if ((half & 0x7c00) == 0x7c00) magnitude |= 0x7f800000;
    return float_of_bits(magnitude | (half & 0x8000) << 16);
}

// E4M3 has a sign, four bits of exponent with a bias of 7, and three of fraction. It has no infinity.
#define E4M3_LARGEST 448.0f

// A dynamic scale takes its numbers to be at least this large, so that it is never zero.
#define LEAST_DYNAMIC_RANGE 1e-4f

// Under float32's wider exponent the bits are 2^120 too small, subnormals included. The codes for NaN give ±480.
INLINE float e4m3_value(unsigned code) {
    return float_of_bits((code & 0x80) << 24 | (code & 0x7f) << 20) * 0x1p120f;
}

// A sign, and then 0, 0.5, 1, 1.5, 2, 3, 4 or 6.
INLINE float e2m1_value(unsigned code) {
    return (float)(0xc8643210u >> (code & 7) * 4 & 15) * (code & 8 ? -0.5f : 0.5f);
}

// 2^(code - 127). The code 255 is NaN, and never reaches a kernel.
INLINE float e8m0_value(unsigned code) {
    return float_of_bits(code ? code << 23 : 1 << 22);
}

// What the bits of a finite number stand for. Only integers have a `zero`.
INLINE float format_value(Format format, unsigned bits, int zero) {
    if (format_is_integer(format)) return (float)((int)bits - zero);
    if (format == F32 || format == BF16) return float_of_bits(format == F32 ? bits : bits << 16);
    if (format == F16) return f16_value(bits);
    return format == E4M3 ? e4m3_value(bits) : format == E2M1 ? e2m1_value(bits) : e8m0_value(bits);
}

// Saturates, and rounds to nearest with ties to even: adding 2^20 times the value's leading power of two leaves the
// three bits of its fraction at the bottom.
INLINE unsigned e4m3_code(float value) {
    float magnitude = float_of_bits(bits_of_float(value) & 0x7fffffff);
    if (!(magnitude < E4M3_LARGEST)) magnitude = E4M3_LARGEST;
    unsigned power = bits_of_float(magnitude > 0x1p-6f ? magnitude : 0x1p-6f) & 0x7f800000,
             shifter = power + (20 << 23);
    unsigned code = bits_of_float(magnitude + float_of_bits(shifter)) - shifter + (power >> 20) - (121 << 3);
    return code | (bits_of_float(value) >> 24 & 0x80);
}

// The scale for activations whose greatest magnitude is `largest`.
INLINE float e4m3_dynamic_scale(float largest, bool power_of_two) {
    float scale = (largest < LEAST_DYNAMIC_RANGE ? LEAST_DYNAMIC_RANGE : largest) / E4M3_LARGEST;
    return power_of_two ? float_of_bits((bits_of_float(scale) + 0x7fffff) & 0x7f800000) : scale;
}

// How a product rounds its input.
typedef enum Rounding {
    ROUND_PLAINLY,      // to whatever the device multiplies the weights' format by
    ROUND_STATIC,       // to E4M3, under a scale from the checkpoint
    ROUND_DYNAMIC,      // to E4M3, under a scale for each token and each of the weights' groups
    ROUND_POWER_OF_TWO, // the same, with the scale rounded up to a power of two
} Rounding;
