// Which accesses to shared memory happen before which, kept as vector clocks.
//
// A block has one time, which advances whenever something is released. An access is stamped with that time and with
// its agent. A warp's clock holds, for each agent, the time before which its accesses are ordered ahead of the warp's.
#pragma once

#include "tests/sim/memory/global.h"

typedef u32 Stamp; // a time, which is a multiple of TICK, and bits below it that say who did what
enum { TICK = 1 << 12, LAST_TIME = UINT32_MAX / TICK - 1 };

// The first agents are the mbarriers, for the copies that they count. Then each warp has one for each lane, one for
// ldmatrix, one for wgmma, and one for its waits on mbarriers.
enum { MAX_MBARRIERS = 128, WHOLE_WARP = LANES, PRODUCTS, WAITS, WARP_AGENTS };
enum { AGENTS = MAX_MBARRIERS + MAX_WARPS * WARP_AGENTS };

static inline u32 agent_of(int warp, int lane) {
    return MAX_MBARRIERS + warp * WARP_AGENTS + lane;
}

typedef struct Clock {
    GlobalOrder global; // only in those of barriers
    Stamp known[AGENTS];
} Clock;

typedef struct Order {
    Stamp now;
    Stamp floor;       // all that is earlier is ordered ahead of every warp, whatever its clock says
    Clock fenced;      // the stores that a fence.proxy.async has followed,
    Stamp fence_floor; // and its floor
} Order;

struct Block;

void order_begin_block(struct Block *block);
Stamp order_tick(Warp *warp); // returns the new time

void clock_clear(const struct Block *block, Clock *clock);
void clock_join(const struct Block *block, Clock *restrict clock, const Clock *restrict other);

// The events that order accesses. What one lane acquires counts for its whole warp.
void order_release(Warp *warp, Mask lanes, Clock *clock);
void order_acquire(Warp *warp, const Clock *clock);
void order_lanes(Warp *warp);
void order_block(struct Block *block);
void order_proxies(Warp *warp, Mask lanes); // fence.proxy.async
