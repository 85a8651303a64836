#include "tests/sim/memory/mbarrier.h"

#include <inttypes.h>

#include "tests/sim/warp.h"

enum { MBARRIER_BYTES = 8, MOST_COUNTED = (1 << 20) - 1 };

void mbarriers_begin_block(Mbarriers *all) {
    all->count = all->copies.count = 0;
}

// Its bytes in shared memory hold nothing, but are written so that a use which races with its making is found.
static void overwrite(Warp *warp, int lane, u32 address) {
    Register addresses = {0};
    addresses.u32[lane] = address;
    Request request;
    request_begin(&request, warp, &addresses, 0, SHARED, lane_bits[lane], MBARRIER_BYTES);
    memset(request.data + lane * MBARRIER_BYTES, POISON_BYTE, MBARRIER_BYTES);
    shared_store(warp, &request);
}

static Mbarrier *look_for(Mbarriers *all, u32 address) {
    for (int i = 0; i < all->count; i++)
        if (all->barriers[i].address == address) return &all->barriers[i];
    return NULL;
}

static Mbarrier *find(Warp *warp, int lane, u32 address) {
    shared_check_written(warp, lane, address, MBARRIER_BYTES);
    Mbarrier *barrier = look_for(&warp->block->mbarriers, address);
    if (!barrier) warp_fault(warp, lane, CUDA_ERROR_LAUNCH_FAILED, "no mbarrier is at shared address %u", address);
    return barrier;
}

void mbarrier_init(Warp *warp, int lane, u32 address, u32 count) {
    Mbarriers *all = &warp->block->mbarriers;
    overwrite(warp, lane, address);
    if (!count || count > MOST_COUNTED || look_for(all, address))
        warp_fault(warp, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION, "an mbarrier is made twice, or for %u arrivals", count);
    Mbarrier *barrier = look_for(all, 0);
    if (!barrier && all->count == MAX_MBARRIERS)
        warp_fault(warp, lane, CUDA_ERROR_NOT_SUPPORTED, "more than %d mbarriers are not simulated", MAX_MBARRIERS);
    if (!barrier) barrier = &all->barriers[all->count++];
    barrier->address = address;
    barrier->expected = barrier->pending = count;
    barrier->awaited_bytes = barrier->phase = barrier->phases_seen = barrier->waiters = 0;
    clock_clear(warp->block, &barrier->released);
    clock_clear(warp->block, &barrier->ended);
}

void mbarrier_invalidate(Warp *warp, int lane, u32 address) {
    find(warp, lane, address)->address = 0;
    overwrite(warp, lane, address);
}

// A parity tells only two phases apart, so a warp that comes to its wait a phase late would stay there.
static void check_waiters(const Warp *warp, int lane, const Mbarrier *barrier) {
    EACH_LANE(waiter, barrier->waiters) {
        Stamp wait = barrier->waits[waiter];
        if (wait >= warp->block->order.floor && wait >= barrier->released.known[agent_of(waiter, WAITS)])
            warp_fault(warp, lane, CUDA_ERROR_LAUNCH_FAILED,
                       "missed phase: phase %u of the mbarrier at shared address %u may end before warp %u has "
                       "finished waiting for the one before",
                       barrier->phase, barrier->address, waiter);
    }
}

static void end_phase_if_complete(const Warp *warp, int lane, Mbarrier *barrier) {
    if (barrier->pending || barrier->awaited_bytes) return;
    check_waiters(warp, lane, barrier);
    barrier->waiters = 0;
    barrier->phase++;
    barrier->pending = barrier->expected;
    barrier->ended.global = barrier->released.global;
    clock_join(warp->block, &barrier->ended, &barrier->released);
}

static void check_counts(const Warp *warp, int lane, const Mbarrier *barrier) {
    if (barrier->pending < 0 || barrier->awaited_bytes > MOST_COUNTED)
        warp_fault(warp, lane, CUDA_ERROR_LAUNCH_FAILED, "more arrivals or bytes than the mbarrier's phase takes");
    if (!barrier->pending && barrier->awaited_bytes < 0)
        warp_fault(warp, lane, CUDA_ERROR_LAUNCH_FAILED, "the copies bring more bytes than their mbarrier expects");
}

void mbarrier_expect(Warp *warp, int lane, u32 address, u32 bytes) {
    Mbarrier *barrier = find(warp, lane, address);
    barrier->awaited_bytes += bytes;
    check_counts(warp, lane, barrier);
}

// What the warp had acquired before a copy is ordered ahead of the copy, and so of those who wait for it.
static void pass_on(Warp *warp, Mbarrier *barrier) {
    clock_join(warp->block, &barrier->released, &warp->clock);
    barrier->released.global.has_waited |= warp->has_waited;
}

u32 mbarrier_arrive(Warp *warp, Mask lanes, u32 address, u32 count, bool releases) {
    Mbarrier *barrier = find(warp, first_lane(lanes), address);
    u32 phase = barrier->phase;
    if (releases) order_release(warp, lanes, &barrier->released);
    else pass_on(warp, barrier);
    barrier->pending -= min_of(count, MOST_COUNTED + 1);
    check_counts(warp, first_lane(lanes), barrier);
    end_phase_if_complete(warp, first_lane(lanes), barrier);
    warp->block->fruitless_waits = 0;
    return phase;
}

void mbarrier_arrive_after_copies(Warp *warp, Mask lanes, u32 address, u32 count) {
    Mbarrier *barrier = find(warp, first_lane(lanes), address);
    shared_count_copies(warp, lanes, barrier - warp->block->mbarriers.barriers, barrier->phase);
    mbarrier_arrive(warp, lanes, address, count, false);
}

// The phase does not end here, but when a thread asks, so that a further copy is found to be one too many.
void mbarrier_count_copy(Warp *warp, int lane, u32 address, Extent target) {
    Mbarrier *barrier = find(warp, lane, address);
    barrier->awaited_bytes -= target.end - target.begin;
    check_counts(warp, lane, barrier);
    pass_on(warp, barrier);
    *APPEND(warp->block->mbarriers.copies) = (BulkCopy){target, barrier, barrier->phase, warp, warp->flight.asked};
}

static void land_copies(Warp *warp, Mbarrier *barrier) {
    Block *block = warp->block;
    Mbarriers *all = &block->mbarriers;
    int agent = barrier - all->barriers;
    size_t kept = 0;
    for (size_t i = 0; i < all->copies.count; i++) {
        BulkCopy copy = all->copies.items[i];
        if (copy.barrier != barrier || copy.phase >= barrier->phase) {
            all->copies.items[kept++] = copy;
            continue;
        }
        shared_land_bulk_copy(block, copy.target, agent);
        flight_wait_for(copy.warp, copy.mark);
    }
    all->copies.count = kept;
    for (int i = 0; i < block->warp_count; i++) shared_land_copies(&block->warps[i], agent, barrier->phase);
    barrier->ended.known[agent] = order_tick(warp);
    barrier->phases_seen = barrier->phase;
}

bool mbarrier_test(Warp *warp, int lane, u32 address, u32 parity) {
    Mbarrier *barrier = find(warp, lane, address);
    if (barrier->phase % 2 == parity) end_phase_if_complete(warp, lane, barrier);
    if (barrier->phase % 2 != parity) {
        if (barrier->phases_seen < barrier->phase) land_copies(warp, barrier);
        order_acquire(warp, &barrier->ended);
        barrier->waiters |= 1u << warp->index;
        barrier->waits[warp->index] = warp->block->order.now;
        warp->clock.known[agent_of(warp->index, WAITS)] = order_tick(warp);
        return true;
    }
    if (++warp->block->fruitless_waits > MAX_FRUITLESS_WAITS)
        warp_fault(warp, lane, CUDA_ERROR_LAUNCH_TIMEOUT,
                   "deadlock: phase %u of the mbarrier at shared address %u still lacks %d of %d arrivals and %" PRId64
                   " bytes",
                   barrier->phase, address, barrier->pending, barrier->expected, barrier->awaited_bytes);
    return false;
}
