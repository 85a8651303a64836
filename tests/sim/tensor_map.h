// What the simulator keeps in a CUtensorMap, whose contents the real driver does not publish.
#pragma once

#include "tests/sim/support.h"

enum { MAX_TENSOR_RANK = 5, TENSOR_MAP_BYTES = 128, TENSOR_MAP_ALIGNMENT = 64, TENSOR_MAP_MARK = 0x70616d74 };

// The innermost dimension comes first.
typedef struct TensorMap {
    u32 mark;
    u32 rank, element_bytes;
    u32 swizzle_bytes; // 0 for none
    u64 address;
    u64 strides[MAX_TENSOR_RANK]; // in bytes
    u64 sizes[MAX_TENSOR_RANK];
    u16 box[MAX_TENSOR_RANK];
} TensorMap;
_Static_assert(sizeof(TensorMap) <= TENSOR_MAP_BYTES, "it fits a CUtensorMap");

// Within each `swizzle_bytes` of shared memory, pieces of 16 bytes change places by the number of their 128-byte line.
static inline u32 swizzled(u32 address, u32 swizzle_bytes) {
    return swizzle_bytes ? address ^ (address >> 3 & (swizzle_bytes - 16)) : address;
}
