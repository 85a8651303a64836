// The types of vectors. An instruction set's header includes this once it has defined LANES.
#pragma once

#include <stdint.h>

#include "templates/formats.h"

// For loops whose count is known once they are inlined, so that arrays of vectors become registers.
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif

// For a function that all of a model's kernels call.
#define SHARED static __attribute__((noinline, unused))

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t mask __attribute__((vector_size(4 * LANES)));
typedef uint32_t bits __attribute__((vector_size(4 * LANES)));
typedef uint16_t halves __attribute__((vector_size(2 * LANES)));
typedef int8_t octets __attribute__((vector_size(LANES)));
typedef uint8_t byte_table __attribute__((vector_size(16)));
typedef uint64_t table_halves __attribute__((vector_size(16)));

INLINE vec splat(float x) {
    return x - (vec){0}; // subtracting keeps the sign of a zero, so it compiles to nothing
}

INLINE vec choose(mask where, vec then, vec otherwise) {
    return (vec)((where & (mask)then) | (~where & (mask)otherwise));
}
