// A block's mbarriers. A thread that finds a phase ended acquires what its arrivals released. The copies that the phase
// counts land as late as they can: when a thread first finds that.
#pragma once

#include "tests/sim/memory/order.h"

typedef struct Mbarrier {
    u32 address;           // 0 once it is invalid
    s32 expected, pending; // arrivals
    s64 awaited_bytes;
    u32 phase, phases_seen; // how many have ended, and of those, had their copies land
    Clock released, ended;  // by all arrivals so far, and by those of the phases that have ended
    u32 waiters;            // the warps that have found the last phase ended,
    Stamp waits[MAX_WARPS]; // and when
} Mbarrier;

typedef struct BulkCopy {
    Extent target;
    const Mbarrier *barrier;
    u32 phase;
    Warp *warp;
    u64 mark; // see flight.h
} BulkCopy;

typedef struct Mbarriers {
    Mbarrier barriers[MAX_MBARRIERS]; // the index is the agent
    int count;
    ARRAY(BulkCopy) copies; // in flight
} Mbarriers;

void mbarriers_begin_block(Mbarriers *all);

void mbarrier_init(Warp *warp, int lane, u32 address, u32 count);
void mbarrier_invalidate(Warp *warp, int lane, u32 address);
void mbarrier_expect(Warp *warp, int lane, u32 address, u32 bytes);
void mbarrier_count_copy(Warp *warp, int lane, u32 address, Extent target);

// `count` arrivals in all. Returns the phase that they belong to.
u32 mbarrier_arrive(Warp *warp, Mask lanes, u32 address, u32 count, bool releases);
// The same once the lanes' cp.async have ended, which releases those and nothing else of theirs.
void mbarrier_arrive_after_copies(Warp *warp, Mask lanes, u32 address, u32 count);

// Whether the latest phase with this parity has ended.
bool mbarrier_test(Warp *warp, int lane, u32 address, u32 parity);
