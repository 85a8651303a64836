// Any processor, through the C compiler's own vectors. isa.h describes what this defines.
#pragma once

#define LANES 4
#define VECTOR_REGISTERS 16
#define HAS_INT8_DOT 0
#define INT8_DOT_SATURATES 0
#define HAS_BF16 0
#define HAS_AMX 0

#include "templates/cpu/vec_types.h"

INLINE vec multiply_add(vec a, vec b, vec c) {
    return a * b + c;
}

INLINE void add_product(vec *sum, vec a, vec b) {
    *sum = multiply_add(a, b, *sum);
}

INLINE vec op_min(vec a, vec b) {
    return choose(b < a, b, a);
}

INLINE vec op_max(vec a, vec b) {
    return choose(b > a, b, a);
}

INLINE bits extend(halves h) {
    return __builtin_convertvector(h, bits);
}

INLINE mask sign_extend(octets o) {
    return __builtin_convertvector(o, mask);
}

INLINE bits load_unsigned_octets(const void *from) {
    const uint8_t *bytes = from;
    return (bits){bytes[0], bytes[1], bytes[2], bytes[3]};
}

// Not inlined: without an instruction for it, this is long.
SHARED __attribute__((const)) bits look_up_bytes(byte_table table, bits codes) {
    byte_table bytes = (byte_table)codes;
    for (int i = 0; i < 16; i++) bytes[i] = table[bytes[i]];
    return (bits)bytes;
}

INLINE octets narrow_octets(mask words) {
    return __builtin_convertvector(words, octets);
}

// Under the wider exponent the value is 2^112 too small, subnormals included.
INLINE vec widen_f16(halves h) {
    bits magnitude = (bits)((vec)((extend(h) & 0x7fff) << 13) * 0x1p112f);
    magnitude |= (bits)((vec)magnitude >= 65536.0f) & 0x7f800000;
    return (vec)(magnitude | (extend(h) & 0x8000) << 16);
}

// Adding 2^13 times the value's leading power of two leaves the ten bits of its fraction at the bottom, rounded.
INLINE halves narrow_f16(vec v) {
    bits x = (bits)v, nan = (bits)((x & 0x7fffffff) > 0x7f800000);
    vec magnitude = op_min((vec)(x & 0x7fffffff), splat(65536));
    bits power = (bits)op_max(magnitude, splat(0x1p-14f)) & 0x7f800000, shifter = power + (13 << 23);
    bits rounded = (bits)(magnitude + (vec)shifter) - shifter + ((power >> 13) - (113 << 10));
    return __builtin_convertvector(rounded | (x >> 16 & 0x8000) | nan, halves);
}

INLINE vec upper_halves(bits words) {
    return (vec)(words & 0xffff0000);
}
