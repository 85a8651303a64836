// A block's mbarriers, and the tensor copies that count on them. A copy lands only when a thread finds that its phase
// has ended. That is all that an mbarrier orders here.
#pragma once

#include "tests/sim/kernel.h"

typedef struct Mbarrier {
    u32 address;
    s32 expected, pending; // arrivals
    s64 awaited_bytes;
    u32 phase; // how many have ended
} Mbarrier;

typedef struct TensorCopy {
    Extent target;
    u32 barrier, phase;
} TensorCopy;

typedef struct Mbarriers {
    ARRAY(Mbarrier) barriers;
    ARRAY(TensorCopy) copies; // in flight
} Mbarriers;

void mbarrier_init(Warp *warp, int lane, u32 address, u32 count);
void mbarrier_invalidate(Warp *warp, int lane, u32 address);
void mbarrier_arrive(Warp *warp, int lane, u32 address, u32 count, u32 expected_bytes);
void mbarrier_count_copy(Warp *warp, int lane, u32 address, Extent target);

// Whether the latest phase with this parity has ended.
bool mbarrier_test(Warp *warp, int lane, u32 address, u32 parity);
