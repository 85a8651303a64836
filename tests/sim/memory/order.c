#include "tests/sim/memory/order.h"

#include "tests/sim/warp.h"

void clock_clear(const Block *block, Clock *clock) {
    clock->global = (GlobalOrder){0};
    memset(clock->known, 0, agent_of(block->warp_count, 0) * sizeof(Stamp));
}

void clock_join(const Block *block, Clock *restrict clock, const Clock *restrict other) {
    for (u32 i = 0, count = agent_of(block->warp_count, 0); i < count; i++)
        clock->known[i] = clock->known[i] > other->known[i] ? clock->known[i] : other->known[i];
}

void order_begin_block(Block *block) {
    Order *order = &block->order;
    order->now = order->floor = order->fence_floor = 0;
    clock_clear(block, &order->fenced);
    for (int i = 0; i < block->warp_count; i++) clock_clear(block, &block->warps[i].clock);
}

Stamp order_tick(Warp *warp) {
    Order *order = &warp->block->order;
    if (order->now / TICK == LAST_TIME)
        warp_fault(warp, 0, CUDA_ERROR_NOT_SUPPORTED, "the block synchronizes more often than the simulator can count");
    return order->now += TICK;
}

static void add_lanes(Warp *warp, Mask lanes, Clock *clock) {
    Stamp now = order_tick(warp), *known = clock->known + agent_of(warp->index, 0);
    for (int lane = 0; lane < LANES; lane++) known[lane] = lanes & lane_bits[lane] ? now : known[lane];
    known[WHOLE_WARP] = now;
}

void order_release(Warp *warp, Mask lanes, Clock *clock) {
    clock_join(warp->block, clock, &warp->clock);
    add_lanes(warp, lanes, clock);
    global_release(warp, &clock->global);
}

void order_acquire(Warp *warp, const Clock *clock) {
    clock_join(warp->block, &warp->clock, clock);
    global_acquire(warp, clock->global);
}

void order_lanes(Warp *warp) {
    if (warp->shared.touched_since_lanes_met) add_lanes(warp, ALL_LANES, &warp->clock);
    warp->shared.touched_since_lanes_met = false;
}

// Raising the floor is quicker than joining the clocks, but would also end the reads of a wgmma in flight.
void order_block(Block *block) {
    Warp *begin = block->warps, *end = begin + block->warp_count;
    bool multiplying = false;
    for (Warp *warp = begin; warp < end; warp++) multiplying |= warp->products.pending.count > 0;
    if (multiplying) {
        Clock all;
        clock_clear(block, &all);
        for (Warp *warp = begin; warp < end; warp++) order_release(warp, ALL_LANES, &all);
        for (Warp *warp = begin; warp < end; warp++) order_acquire(warp, &all);
        return;
    }
    GlobalOrder all = {0};
    for (Warp *warp = begin; warp < end; warp++) global_release(warp, &all);
    for (Warp *warp = begin; warp < end; warp++) global_acquire(warp, all);
    block->order.floor = order_tick(begin);
}

// The fence may be the writer's, or that of any thread which is ordered after it.
void order_proxies(Warp *warp, Mask lanes) {
    Order *order = &warp->block->order;
    clock_join(warp->block, &order->fenced, &warp->clock);
    add_lanes(warp, lanes, &order->fenced);
    order->fence_floor = order->floor;
}
