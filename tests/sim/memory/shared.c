// A thread's tag is a code for its warp beside a code for its lane, each three bits out of seven. No code contains
// another, so the OR of several threads' tags contains a bit that any one of them lacks, and "has anybody else touched
// this byte?" is one AND. A barrier clears the tags; a meeting of one warp's lanes clears their lane codes.
#include "tests/sim/memory/shared.h"

#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/memory/traffic.h"
#include "tests/sim/warp.h"

enum {
    CODE_BITS = 7,
    LANE_CODE = 0x007f,
    WARP_CODE = 0x3f80,
    // Among writers:
    IN_FLIGHT = 0x4000,
    UNWRITTEN = 0x8000,
    OUTSIDE = IN_FLIGHT | UNWRITTEN,
    // Among readers: the writers were atomics.
    ATOMIC = 0x4000,
};

static const u8 codes[LANES] = {7,  11, 13, 14, 19, 21, 22, 25, 26, 28, 35, 37, 38, 41, 42, 44,
                                49, 50, 52, 56, 67, 69, 70, 73, 74, 76, 81, 82, 84, 88, 97, 98};

// The tags of one access, as a vector. Narrow accesses use its start.
typedef Tag Tags __attribute__((vector_size(MAX_ACCESS_BYTES * sizeof(Tag))));

static void fill_tags(Tag *tags, u32 count, Tag tag) {
    for (u32 i = 0; i < count; i++) tags[i] = tag;
}

void shared_release(SharedMemory *shared) {
    free(shared->bytes);
    free(shared->writers);
    free(shared->readers);
}

void shared_begin_block(Block *block) {
    SharedMemory *shared = &block->shared;
    const Kernel *kernel = block->launch->kernel;
    shared->end = kernel->dynamic_shared_begin + block->launch->dynamic_shared_bytes;
    for (shared->region_shift = 6; 64u << shared->region_shift < shared->end;) shared->region_shift++;
    if (shared->capacity < 64u << shared->region_shift) {
        shared_release(shared);
        shared->capacity = 64u << shared->region_shift;
        shared->bytes = allocate(shared->capacity);
        shared->writers = allocate(shared->capacity * sizeof(Tag));
        shared->readers = allocate(shared->capacity * sizeof(Tag));
    }

    u32 done = 0;
    for (size_t i = 0; i <= kernel->shared_variables.count; i++) {
        bool is_static = i < kernel->shared_variables.count;
        Extent extent =
            is_static ? kernel->shared_variables.items[i] : (Extent){kernel->dynamic_shared_begin, shared->end};
        fill_tags(shared->writers + done, extent.begin - done, OUTSIDE);
        fill_tags(shared->writers + extent.begin, extent.end - extent.begin, UNWRITTEN);
        fill_tags(shared->readers + extent.begin, extent.end - extent.begin, 0);
        done = extent.end;
    }
    for (int i = 0; i < block->warp_count; i++) {
        SharedView *view = &block->warps[i].shared;
        for (int lane = 0; lane < LANES; lane++) view->tags[lane] = codes[i] << CODE_BITS | codes[lane];
        view->touched = view->touched_since_lanes_met = 0;
        view->copies.count = 0;
    }
}

void shared_order_lanes(Warp *warp) {
    const SharedMemory *shared = &warp->block->shared;
    Tag own = warp->shared.tags[0] & WARP_CODE;
    u32 count = 1u << shared->region_shift;
    for (u64 regions = warp->shared.touched_since_lanes_met; regions; regions &= regions - 1) {
        u32 begin = __builtin_ctzll(regions) * count;
        Tag *restrict writers = shared->writers + begin, *restrict readers = shared->readers + begin;
        for (u32 i = 0; i < count; i++) {
            writers[i] &= (writers[i] & WARP_CODE) == own ? ~LANE_CODE : ~0;
            readers[i] &= (readers[i] & WARP_CODE) == own ? ~LANE_CODE : ~0;
        }
    }
    warp->shared.touched_since_lanes_met = 0;
}

void shared_order_warps(Block *block, u32 members) {
    const SharedMemory *shared = &block->shared;
    u64 regions = 0;
    EACH_LANE(i, members) {
        SharedView *view = &block->warps[i].shared;
        regions |= view->touched;
        view->touched = view->touched_since_lanes_met = 0;
    }
    for (u32 count = 1u << shared->region_shift; regions; regions &= regions - 1) {
        u32 begin = __builtin_ctzll(regions) * count;
        Tag *writers = shared->writers + begin;
        for (u32 i = 0; i < count; i++) writers[i] &= OUTSIDE;
        memset(shared->readers + begin, 0, count * sizeof(Tag));
    }
}

static __attribute__((cold)) _Noreturn void fault_outside(const Warp *warp, int lane, u32 address) {
    const Launch *launch = warp->block->launch;
    warp_fault(warp, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
               "out of bounds: shared address %u is in no variable (%u static bytes from %d, %u dynamic from %u)",
               address, launch->kernel->static_shared_bytes, SHARED_BASE, launch->dynamic_shared_bytes,
               launch->kernel->dynamic_shared_begin);
}

static __attribute__((cold)) _Noreturn void fault_race(const Warp *warp, int lane, u32 address, Tag others,
                                                       const char *verb, const char *their_verb) {
    char who[32] = "other warps";
    for (int i = 0; i < MAX_WARPS; i++)
        if ((others & WARP_CODE) == codes[i] << CODE_BITS)
            snprintf(who, sizeof who, i == warp->index ? "another lane of warp %d" : "warp %d", i);
    warp_fault(warp, lane, CUDA_ERROR_LAUNCH_FAILED, "shared race: %s address %u, which %s %s, with no barrier between",
               verb, address, who, their_verb);
}

// Faults unless the byte exists, is at rest, and has been written if `reading`.
static void check_state(const Warp *warp, int lane, u32 address, bool reading) {
    Tag state = warp->block->shared.writers[address] & OUTSIDE;
    if (state == OUTSIDE) fault_outside(warp, lane, address);
    if (state == IN_FLIGHT)
        warp_fault(warp, lane, CUDA_ERROR_LAUNCH_FAILED, "missing wait: a copy to shared address %u is still in flight",
                   address);
    if (state == UNWRITTEN && reading)
        warp_fault(warp, lane, CUDA_ERROR_LAUNCH_FAILED, "reads shared memory that nothing has written (address %u)",
                   address);
}

// Finds the fault that a load's quick test has seen. `own` selects the part of a thread's tag that excuses a writer.
static __attribute__((cold)) void explain_load(const Warp *warp, const Request *request, Tag own) {
    const Tag *writers = warp->block->shared.writers;
    EACH_LANE(lane, request->lanes) {
        for (u32 address = request->addresses[lane], i = 0; i < request->bytes; i++, address++) {
            check_state(warp, lane, address, true);
            if (writers[address] & ~(warp->shared.tags[lane] & own))
                fault_race(warp, lane, address, writers[address], "reads", "wrote");
        }
    }
}

// Threads may write the same value to one place: Triton's reductions do.
static __attribute__((noinline)) void check_store(const Warp *warp, const Request *request, int lane) {
    const SharedMemory *shared = &warp->block->shared;
    Tag others = ~warp->shared.tags[lane] & (WARP_CODE | LANE_CODE);
    for (u32 address = request->addresses[lane], i = 0; i < request->bytes; i++, address++) {
        check_state(warp, lane, address, false);
        if (shared->readers[address] & others)
            fault_race(warp, lane, address, shared->readers[address], "writes", "read");
        if (shared->writers[address] & others && shared->bytes[address] != request->data[lane * request->bytes + i])
            fault_race(warp, lane, address, shared->writers[address], "writes", "wrote");
    }
}

static void mark_touched(Warp *warp, u32 lowest, u32 highest) {
    int shift = warp->block->shared.region_shift;
    u64 regions = UINT64_MAX << (lowest >> shift) & UINT64_MAX >> (63 - (highest >> shift));
    warp->shared.touched |= regions;
    warp->shared.touched_since_lanes_met |= regions;
}

// Checks the request against the end of the memory, and counts it. True if all its lanes have one address.
ALWAYS_INLINE bool admit(Warp *warp, const Request *request) {
    u32 lowest = UINT32_MAX, highest = 0, end = warp->block->shared.end;
    Mask lanes = request->lanes;
    for (int lane = 0; lane < LANES; lane++) {
        u32 taking_part = -(u32)((lanes & lane_bits[lane]) != 0), address = request->addresses[lane];
        u32 low = address | ~taking_part, high = address & taking_part;
        lowest = low < lowest ? low : lowest;
        highest = high > highest ? high : highest;
    }
    if ((u64)highest + request->bytes > end) {
        EACH_LANE(lane, lanes) {
            if (request->addresses[lane] + request->bytes > end) fault_outside(warp, lane, request->addresses[lane]);
        }
    }
    mark_touched(warp, lowest, highest);
    if (settings.counters_path) traffic_count_shared(warp, request);
    return lowest == highest;
}

// The tags of an access are handled a word at a time, or as one vector for the widest.
ALWAYS_INLINE u64 spread(Tag tag) {
    return tag * 0x0001000100010001ull;
}

ALWAYS_INLINE u64 merged_tags(const Tag *tags, u32 count) {
    u64 words[MAX_ACCESS_BYTES / 4] = {0};
    memcpy(words, tags, count * sizeof(Tag));
    return words[0] | words[1] | words[2] | words[3];
}

ALWAYS_INLINE void add_tag(Tag *tags, u32 count, Tag tag) {
    if (count == MAX_ACCESS_BYTES) {
        Tags vector;
        memcpy(&vector, tags, sizeof vector);
        vector |= tag;
        memcpy(tags, &vector, sizeof vector);
        return;
    }
    for (u32 i = 0; i < count; i += 4) {
        u64 word = 0, bytes = min_of(count, 4) * sizeof(Tag);
        memcpy(&word, tags + i, bytes);
        word |= spread(tag);
        memcpy(tags + i, &word, bytes);
    }
}

ALWAYS_INLINE void set_tag(Tag *tags, u32 count, Tag tag) {
    Tags vector = (Tags){0} | tag;
    memcpy(tags, &vector, count * sizeof(Tag));
}

ALWAYS_INLINE void load(Warp *warp, Request *request, Tag own, u32 bytes) {
    const SharedMemory shared = warp->block->shared;
    u64 strangers = 0;
    if (admit(warp, request) && request->lanes == ALL_LANES) {
        u32 address = request->addresses[0];
        Tag whole_warp = warp->shared.tags[0] & WARP_CODE;
        strangers = merged_tags(shared.writers + address, bytes) & ~spread(whole_warp);
        add_tag(shared.readers + address, bytes, (whole_warp | LANE_CODE) & own);
        u8 value[MAX_ACCESS_BYTES];
        memcpy(value, shared.bytes + address, bytes);
        for (int lane = 0; lane < LANES; lane++) memcpy(request->data + lane * bytes, value, bytes);
    } else {
        EACH_LANE(lane, request->lanes) {
            u32 address = request->addresses[lane];
            Tag tag = warp->shared.tags[lane] & own;
            strangers |= merged_tags(shared.writers + address, bytes) & ~spread(tag);
            add_tag(shared.readers + address, bytes, tag);
            memcpy(request->data + lane * bytes, shared.bytes + address, bytes);
        }
    }
    if (strangers) explain_load(warp, request, own);
}

ALWAYS_INLINE void store(Warp *warp, const Request *request, bool in_flight, u32 bytes) {
    const SharedMemory shared = warp->block->shared;
    admit(warp, request);
    EACH_LANE(lane, request->lanes) {
        u32 address = request->addresses[lane];
        Tag tag = warp->shared.tags[lane];
        u64 users = merged_tags(shared.writers + address, bytes) | merged_tags(shared.readers + address, bytes);
        if (users & ~spread(tag | UNWRITTEN)) check_store(warp, request, lane);
        set_tag(shared.writers + address, bytes, in_flight ? IN_FLIGHT : tag);
        set_tag(shared.readers + address, bytes, 0);
        memcpy(shared.bytes + address, request->data + lane * bytes, bytes);
    }
}

void shared_load(Warp *warp, Request *request) {
    WITH_CONSTANT_BYTES(request->bytes, load, warp, request, WARP_CODE | LANE_CODE)
}

void shared_load_rows(Warp *warp, Request *request) {
    load(warp, request, WARP_CODE, MAX_ACCESS_BYTES);
}

void shared_store(Warp *warp, const Request *request) {
    WITH_CONSTANT_BYTES(request->bytes, store, warp, request, false)
}

void shared_update(Warp *warp, const Request *request, const Op *op, Update *update) {
    const SharedMemory *shared = &warp->block->shared;
    admit(warp, request);
    EACH_LANE(lane, request->lanes) {
        Tag tag = warp->shared.tags[lane];
        for (u32 address = request->addresses[lane], i = 0; i < request->bytes; i++, address++) {
            Tag *writers = &shared->writers[address], *readers = &shared->readers[address];
            check_state(warp, lane, address, true);
            if (*readers & ~(tag | ATOMIC)) fault_race(warp, lane, address, *readers, "updates", "read");
            if (*writers & ~tag && !(*readers & ATOMIC)) fault_race(warp, lane, address, *writers, "updates", "wrote");
            *writers |= tag;
            *readers |= ATOMIC;
        }
        update(warp, op, lane, shared->bytes + request->addresses[lane]);
    }
}

// The bytes are put in place at once. That cannot be observed, since any access to them faults until the wait.
void shared_begin_copy(Warp *warp, const Request *request) {
    WITH_CONSTANT_BYTES(request->bytes, store, warp, request, true)
    AsyncCopy *copy = APPEND(warp->shared.copies);
    copy->lanes = request->lanes;
    copy->bytes = request->bytes;
    for (int lane = 0; lane < LANES; lane++) copy->addresses[lane] = request->addresses[lane];
    memcpy(copy->groups, warp->shared.open_groups, sizeof copy->groups);
}

void shared_begin_tensor_copy(Warp *warp, const Request *request) {
    store(warp, request, true, MAX_ACCESS_BYTES);
}

void shared_land(Block *block, Extent extent) {
    fill_tags(block->shared.writers + extent.begin, extent.end - extent.begin, 0);
}

void shared_commit_copies(Warp *warp, Mask lanes) {
    for (int lane = 0; lane < LANES; lane++) warp->shared.open_groups[lane] += (lanes & lane_bits[lane]) != 0;
}

ALWAYS_INLINE void land(Warp *warp, const AsyncCopy *copy, Mask lanes, u32 bytes) {
    Tag *writers = warp->block->shared.writers;
    u32 lowest = UINT32_MAX, highest = 0;
    EACH_LANE(lane, lanes) {
        set_tag(writers + copy->addresses[lane], bytes, warp->shared.tags[lane]);
        lowest = min_of(lowest, copy->addresses[lane]);
        highest = max_of(highest, copy->addresses[lane]);
    }
    mark_touched(warp, lowest, highest);
}

void shared_wait_for_copies(Warp *warp, Mask lanes, u32 groups_left) {
    SharedView *view = &warp->shared;
    AsyncCopy *kept = view->copies.items;
    for (size_t i = 0; i < view->copies.count; i++) {
        AsyncCopy *copy = &view->copies.items[i];
        Mask due = 0;
        for (int lane = 0; lane < LANES; lane++)
            due |= view->open_groups[lane] - copy->groups[lane] > groups_left ? lane_bits[lane] : 0;
        due &= lanes & copy->lanes;
        if (due) WITH_CONSTANT_BYTES(copy->bytes, land, warp, copy, due)
        copy->lanes &= ~due;
        if (copy->lanes) *kept++ = *copy;
    }
    view->copies.count = kept - view->copies.items;
}
