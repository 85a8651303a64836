#include "runtime/exec/dtype.h"

#include "templates/cpu/vec.h"

void dtype_read_many(DType dtype, const void *values, size_t count, float *to) {
    if (dtype == DTYPE_F32) memcpy(to, values, count * sizeof *to);
    for (size_t i = 0; dtype != DTYPE_F32 && i < count; i++) {
        uint16_t half;
        memcpy(&half, (const char *)values + i * sizeof half, sizeof half);
        to[i] = dtype == DTYPE_F16 ? f16_value(half) : float_of_bits((uint32_t)half << 16);
    }
}

float dtype_read(DType dtype, const void *values, size_t index) {
    float value;
    dtype_read_many(dtype, (const char *)values + index * dtype_bytes(dtype), 1, &value);
    return value;
}

bool dtype_write_many(DType dtype, const float *values, size_t count, void *to) {
    vec zeros = {0}; // or NaN
    for (size_t i = 0; i < count; i += LANES) {
        int n = count - i < LANES ? (int)(count - i) : LANES;
        void *place = (char *)to + i * dtype_bytes(dtype);
        store_as((Format)dtype, place, load(values + i, n), n);
        zeros += load_as((Format)dtype, place, n) * 0;
    }
    return lane_sum(zeros) == 0;
}
