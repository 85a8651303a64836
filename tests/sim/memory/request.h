// One warp's access to memory, whatever the state space.
#pragma once

#include "tests/sim/kernel.h"

enum { MAX_ACCESS_BYTES = 16 };

// How an access to global memory meets the caches, which decides what it is sure to see.
typedef enum Coherence {
    CACHED,    // through the multiprocessor's own cache
    READ_ONLY, // .nc: a promise that nothing writes the bytes while the kernel may be running
    UNCACHED,  // .cg, .cv
    STRONG,    // .volatile, .relaxed, .acquire, .release and atomics
    BULK,      // a bulk or tensor copy. It is uncached, and may take in unwritten bytes, which it reads as poison
} Coherence;

typedef struct Request {
    _Alignas(64) u8 data[LANES * MAX_ACCESS_BYTES]; // `bytes` a lane, packed
    u64 addresses[LANES];
    Mask lanes;
    u32 bytes; // a power of two, to which the addresses are aligned
    Coherence coherence;
} Request;

// An atomic's arithmetic: changes `memory` for `lane`.
typedef void Update(Warp *warp, const Op *op, int lane, void *memory);

// Calls `function(..., bytes)` with a constant `bytes`, so that an inlined function's copies become single moves.
#define WITH_CONSTANT_BYTES(bytes, function, ...)                                                                      \
    switch (bytes) {                                                                                                   \
    case 1: function(__VA_ARGS__, 1); break;                                                                           \
    case 2: function(__VA_ARGS__, 2); break;                                                                           \
    case 4: function(__VA_ARGS__, 4); break;                                                                           \
    case 8: function(__VA_ARGS__, 8); break;                                                                           \
    default: function(__VA_ARGS__, 16); break;                                                                         \
    }

// The generic address of a space's address 0. Global and constant addresses are generic as they stand.
u64 window_of(Space space);

// Fills in all but the data, with addresses `offset` bytes past `base`, which has 32 bits for shared memory,
// otherwise 64.
void request_begin(Request *request, const Warp *warp, const Register *base, s64 offset, Space space, Mask lanes,
                   u32 bytes);

// These may change the request's addresses and lanes.
void request_load(Warp *warp, Request *request, Space space);
void request_store(Warp *warp, Request *request, Space space);
void request_update(Warp *warp, Request *request, Space space, const Op *op, Update *update);
