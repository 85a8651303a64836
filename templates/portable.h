// For the few functions that the compiler, the runtime and kernels of both back ends share.
#pragma once

#ifdef __CUDACC__
#define INLINE static __device__ __forceinline__
#define CONSTEXPR INLINE constexpr
#define ALIGNED(bytes) alignas(bytes)
#define UNROLLED _Pragma("unroll") // the CPU's is in cpu/vec_types.h
#define NOT_UNROLLED _Pragma("unroll 1")
#else
#define INLINE static inline __attribute__((always_inline))
#define CONSTEXPR INLINE
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define NOT_UNROLLED
#include <stdbool.h>
#include <string.h>
#endif

INLINE unsigned bits_of_float(float value) {
    unsigned word;
    memcpy(&word, &value, sizeof word);
    return word;
}

INLINE float float_of_bits(unsigned word) {
    float value;
    memcpy(&value, &word, sizeof value);
    return value;
}
