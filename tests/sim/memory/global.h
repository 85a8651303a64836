// A kernel's accesses to global memory, checked against other blocks and against unfinished launches.
#pragma once

#include "tests/sim/memory/heap.h"
#include "tests/sim/memory/request.h"

typedef struct LoggedWrite {
    History *history;
    u32 bytes; // a mask over the sector
} LoggedWrite;

// What a warp may see of other blocks' writes, and how far its own have got.
typedef struct GlobalView {
    u32 horizon;      // blocks with lower serial numbers are known to have finished
    u32 turn;         // its index, plus MAX_WARPS for each barrier that it has passed
    bool acquired;    // it has followed an atomic of its block's
    bool cache_fresh; // and a fence after that, so that cached loads see what the atomic acquired too
    ARRAY(LoggedWrite) writes;
    size_t fenced, synchronized, published; // how many of `writes` a fence, a barrier, and an atomic after those follow
} GlobalView;

// What a barrier passes from the warps that arrive at it to those that wait.
typedef struct GlobalOrder {
    u32 barriers;
    bool acquired, cache_fresh, has_waited;
} GlobalOrder;

void global_begin_warp(Warp *warp);

void global_load(Warp *warp, Request *request);
void global_store(Warp *warp, const Request *request);
void global_update(Warp *warp, const Request *request, const Op *op, Update *update);

// Loads the first `counts[lane]` bytes for each lane, and zeros for the rest.
void global_load_partly(Warp *warp, Request *request, const u32 *counts);

// The source of a bulk copy, or one row of a tensor copy's box.
void global_load_bulk(Warp *warp, int lane, u64 address, u32 bytes, u8 *target);

// The events that order accesses.
void global_fence(Warp *warp);
void global_release(Warp *warp, GlobalOrder *order);
void global_acquire(Warp *warp, GlobalOrder order);
void global_wait_for_predecessors(Warp *warp);
