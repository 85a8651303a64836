#include "runtime/formats/dtype.h"

#include <stdint.h>

// Under the wider exponent the value is 2^112 too small, subnormals included.
static inline float widen_f16(uint32_t bits) {
    uint32_t magnitude = bits_of_float(float_of_bits((bits & 0x7fff) << 13) * 0x1p112f);
    if ((bits & 0x7c00) == 0x7c00) magnitude |= 0x7f800000;
    return float_of_bits(magnitude | (bits & 0x8000) << 16);
}

void dtype_read_many(DType dtype, const void *values, size_t count, float *to) {
    if (dtype == DTYPE_F32) memcpy(to, values, count * sizeof *to);
    for (size_t i = 0; dtype != DTYPE_F32 && i < count; i++) {
        uint16_t bits;
        memcpy(&bits, (const char *)values + i * sizeof bits, sizeof bits);
        to[i] = dtype == DTYPE_F16 ? widen_f16(bits) : float_of_bits((uint32_t)bits << 16);
    }
}

float dtype_read(DType dtype, const void *values, size_t index) {
    float value;
    dtype_read_many(dtype, (const char *)values + index * dtype_bytes(dtype), 1, &value);
    return value;
}
