#include "tests/sim/memory/mbarrier.h"

#include "tests/sim/warp.h"

enum { MBARRIER_BYTES = 8, MOST_COUNTED = (1 << 20) - 1 };

// Its bytes in shared memory hold nothing, but are accessed so that a use which races with its making is found.
static void touch(Warp *warp, int lane, u32 address, bool writes) {
    Register addresses = {0};
    addresses.u32[lane] = address;
    Request request;
    request_begin(&request, warp, &addresses, 0, SHARED, lane_bits[lane], MBARRIER_BYTES);
    memset(request.data + lane * MBARRIER_BYTES, POISON_BYTE, MBARRIER_BYTES);
    if (writes) shared_store(warp, &request);
    else shared_load(warp, &request);
}

static Mbarrier *look_for(Mbarriers *all, u32 address) {
    for (size_t i = 0; i < all->barriers.count; i++)
        if (all->barriers.items[i].address == address) return &all->barriers.items[i];
    return NULL;
}

static Mbarrier *find(Warp *warp, int lane, u32 address) {
    touch(warp, lane, address, false);
    Mbarrier *barrier = look_for(&warp->block->mbarriers, address);
    if (!barrier) warp_fault(warp, lane, CUDA_ERROR_LAUNCH_FAILED, "no mbarrier is at shared address %u", address);
    return barrier;
}

void mbarrier_init(Warp *warp, int lane, u32 address, u32 count) {
    Mbarriers *all = &warp->block->mbarriers;
    if (!count || count > MOST_COUNTED || look_for(all, address))
        warp_fault(warp, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION, "an mbarrier is made twice, or for %u arrivals", count);
    touch(warp, lane, address, true);
    *APPEND(all->barriers) = (Mbarrier){address, count, .pending = count};
}

void mbarrier_invalidate(Warp *warp, int lane, u32 address) {
    Mbarriers *all = &warp->block->mbarriers;
    Mbarrier *barrier = find(warp, lane, address);
    touch(warp, lane, address, true);
    *barrier = all->barriers.items[--all->barriers.count];
}

// A phase with copies ends as late as it can: when a thread asks.
static void end_phase_if_complete(Mbarrier *barrier) {
    if (barrier->pending || barrier->awaited_bytes) return;
    barrier->phase++;
    barrier->pending = barrier->expected;
}

void mbarrier_arrive(Warp *warp, int lane, u32 address, u32 count, u32 expected_bytes) {
    Mbarrier *barrier = find(warp, lane, address);
    barrier->pending -= (s32)count;
    barrier->awaited_bytes += expected_bytes;
    if (barrier->pending < 0 || barrier->awaited_bytes > MOST_COUNTED)
        warp_fault(warp, lane, CUDA_ERROR_LAUNCH_FAILED, "more arrivals or bytes than the mbarrier's phase takes");
    if (!barrier->awaited_bytes) end_phase_if_complete(barrier);
}

void mbarrier_count_copy(Warp *warp, int lane, u32 address, Extent target) {
    Mbarrier *barrier = find(warp, lane, address);
    barrier->awaited_bytes -= target.end - target.begin;
    if (!barrier->pending && barrier->awaited_bytes < 0)
        warp_fault(warp, lane, CUDA_ERROR_LAUNCH_FAILED, "the copies bring more bytes than their mbarrier expects");
    *APPEND(warp->block->mbarriers.copies) = (TensorCopy){target, address, barrier->phase};
}

bool mbarrier_test(Warp *warp, int lane, u32 address, u32 parity) {
    Mbarriers *all = &warp->block->mbarriers;
    Mbarrier *barrier = find(warp, lane, address);
    if (barrier->phase % 2 == parity) end_phase_if_complete(barrier);
    if (barrier->phase % 2 == parity) return false;
    size_t kept = 0;
    for (size_t i = 0; i < all->copies.count; i++) {
        TensorCopy copy = all->copies.items[i];
        if (copy.barrier == address && copy.phase < barrier->phase) shared_land(warp->block, copy.target);
        else all->copies.items[kept++] = copy;
    }
    all->copies.count = kept;
    return true;
}
