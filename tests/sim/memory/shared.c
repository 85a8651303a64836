// An access races unless the last write, and for a write each warp's latest read, is ordered ahead of it (order.h).
#include "tests/sim/memory/shared.h"

#include "tests/sim/memory/traffic.h"
#include "tests/sim/tensor_map.h"
#include "tests/sim/warp.h"

// Below a write's time are its agent, and whether it was a copy or an atomic rather than a store.
enum { AGENT_BITS = 0x7ff, INDIRECT = 0x800 };
_Static_assert((int)AGENTS <= AGENT_BITS, "the last agent is left for these");

// What stands in place of a write. No clock reaches these times.
#define NEVER(number) (UINT32_MAX - (number)*INDIRECT)
#define UNWRITTEN NEVER(0)
#define IN_FLIGHT NEVER(1)
#define OUTSIDE NEVER(2)
#define BYTEWISE NEVER(3) // see byte_writes

// Below a read's time are its lane, its bytes of the word, and whether other lanes have read them since they last met.
enum { LANE_BITS = 0x3f, BYTES_SHIFT = 6, BYTE_BITS = 0xf << BYTES_SHIFT, BY_SEVERAL = 0x400 };

ALWAYS_INLINE void fill(u32 *words, u32 count, u32 value) {
    for (u32 i = 0; i < count; i++) words[i] = value;
}

ALWAYS_INLINE u32 words_in(u32 bytes) {
    return (bytes + WORD_BYTES - 1) / WORD_BYTES;
}

ALWAYS_INLINE Stamp write_at(const SharedMemory *shared, u32 address) {
    Stamp write = shared->writes[address / WORD_BYTES];
    return write == BYTEWISE ? shared->byte_writes[address] : write;
}

// For an aligned access.
ALWAYS_INLINE void set_write(SharedMemory *shared, u32 address, u32 bytes, Stamp write) {
    Stamp *word = &shared->writes[address / WORD_BYTES];
    if (bytes >= WORD_BYTES) {
        fill(word, bytes / WORD_BYTES, write);
        return;
    }
    if (*word != BYTEWISE) fill(shared->byte_writes + address / WORD_BYTES * WORD_BYTES, WORD_BYTES, *word);
    *word = BYTEWISE;
    fill(shared->byte_writes + address, bytes, write);
}

static void set_writes(SharedMemory *shared, Extent extent, Stamp write) {
    while (extent.begin < extent.end && extent.begin % WORD_BYTES) set_write(shared, extent.begin++, 1, write);
    while (extent.begin < extent.end && extent.end % WORD_BYTES) set_write(shared, --extent.end, 1, write);
    fill(shared->writes + extent.begin / WORD_BYTES, (extent.end - extent.begin) / WORD_BYTES, write);
}

void shared_begin_block(Block *block) {
    SharedMemory *shared = &block->shared;
    const Kernel *kernel = block->launch->kernel;
    shared->end = kernel->dynamic_shared_begin + block->launch->dynamic_shared_bytes;
    u32 done = 0;
    for (size_t i = 0; i <= kernel->shared_variables.count; i++) {
        bool is_static = i < kernel->shared_variables.count;
        Extent extent =
            is_static ? kernel->shared_variables.items[i] : (Extent){kernel->dynamic_shared_begin, shared->end};
        set_writes(shared, (Extent){done, extent.begin}, OUTSIDE);
        set_writes(shared, extent, UNWRITTEN);
        done = extent.end;
    }
    fill(shared->readers, words_in(shared->end), 0);
    for (int i = 0; i < block->warp_count; i++) {
        block->warps[i].shared.touched_since_lanes_met = false;
        block->warps[i].shared.copies.count = 0;
    }
}

// ---- Finding faults, a byte at a time

static __attribute__((cold)) _Noreturn void fault_outside(const Warp *warp, int lane, u32 address) {
    const Launch *launch = warp->block->launch;
    warp_fault(warp, lane % LANES, CUDA_ERROR_ILLEGAL_ADDRESS,
               "out of bounds: shared address %u is in no variable (%u static bytes from %d, %u dynamic from %u)",
               address, launch->kernel->static_shared_bytes, SHARED_BASE, launch->dynamic_shared_bytes,
               launch->kernel->dynamic_shared_begin);
}

static __attribute__((cold)) _Noreturn void fault_race(const Warp *warp, int lane, u32 address, u32 agent,
                                                       const char *verb, const char *their_verb) {
    if (agent < MAX_MBARRIERS)
        warp_fault(warp, lane % LANES, CUDA_ERROR_LAUNCH_FAILED,
                   "missing wait: a copy to shared address %u has landed, but only other warps have waited for it",
                   address);
    int other = (agent - MAX_MBARRIERS) / WARP_AGENTS;
    const char *part = agent == agent_of(other, PRODUCTS) ? "a wgmma of "
                       : other == warp->index             ? "another lane of "
                                                          : "";
    warp_fault(warp, lane % LANES, CUDA_ERROR_LAUNCH_FAILED,
               "shared race: %s address %u, which %swarp %d %s, with no barrier between", verb, address, part, other,
               their_verb);
}

ALWAYS_INLINE bool is_known(const Warp *warp, Stamp stamp, u32 agent) {
    return stamp < warp->block->order.floor || stamp < warp->clock.known[agent];
}

ALWAYS_INLINE bool follows_write(const Warp *warp, int lane, Stamp write) {
    u32 agent = write & AGENT_BITS;
    return agent < AGENTS && (is_known(warp, write, agent) || agent == agent_of(warp->index, lane));
}

ALWAYS_INLINE bool follows_read(const Warp *warp, int lane, int reader, Stamp read) {
    int their_lane = read & LANE_BITS;
    if (is_known(warp, read, agent_of(reader, their_lane))) return true;
    return reader == warp->index && (their_lane == WHOLE_WARP || (their_lane == lane && !(read & BY_SEVERAL)));
}

ALWAYS_INLINE bool is_fenced(const Order *order, Stamp write) {
    return write & INDIRECT || write < order->fence_floor || write < order->fenced.known[write & AGENT_BITS];
}

// The byte's last write. Faults unless the byte exists, is at rest, and has been written if `reading`.
static Stamp checked_write(const Warp *warp, int lane, u32 address, bool reading) {
    Stamp write = write_at(&warp->block->shared, address);
    if (write == OUTSIDE) fault_outside(warp, lane, address);
    if (write == IN_FLIGHT)
        warp_fault(warp, lane % LANES, CUDA_ERROR_LAUNCH_FAILED,
                   "missing wait: a copy to shared address %u is still in flight", address);
    if (write == UNWRITTEN && reading)
        warp_fault(warp, lane % LANES, CUDA_ERROR_LAUNCH_FAILED,
                   "reads shared memory that nothing has written (address %u)", address);
    return write;
}

static void check_readers(const Warp *warp, int lane, u32 address, const char *verb) {
    const SharedMemory *shared = &warp->block->shared;
    EACH_LANE(reader, shared->readers[address / WORD_BYTES]) {
        Stamp read = shared->reads[reader][address / WORD_BYTES];
        if (read >> (BYTES_SHIFT + address % WORD_BYTES) & 1 && !follows_read(warp, lane, reader, read))
            fault_race(warp, lane, address, agent_of(reader, read & LANE_BITS), verb, "read");
    }
}

static __attribute__((noinline)) void check_load(const Warp *warp, int lane, u32 address, u32 bytes) {
    for (u32 end = address + bytes; address < end; address++) {
        Stamp write = write_at(&warp->block->shared, address);
        if (!follows_write(warp, lane, write))
            fault_race(warp, lane, address, checked_write(warp, lane, address, true) & AGENT_BITS, "reads", "wrote");
        if (lane == PRODUCTS && !is_fenced(&warp->block->order, write))
            warp_fault(warp, 0, CUDA_ERROR_LAUNCH_FAILED,
                       "missing fence: a wgmma reads shared address %u, with no fence.proxy.async since it was stored",
                       address);
    }
}

// Threads may write the same value to one place: Triton's reductions do.
static __attribute__((noinline)) void check_store(const Warp *warp, int lane, u32 address, u32 bytes, const u8 *data) {
    for (u32 i = 0; i < bytes; i++, address++) {
        Stamp write = checked_write(warp, lane, address, false);
        check_readers(warp, lane, address, "writes");
        if (write != UNWRITTEN && !follows_write(warp, lane, write) && warp->block->shared.bytes[address] != data[i])
            fault_race(warp, lane, address, write & AGENT_BITS, "writes", "wrote");
    }
}

// ---- Accesses. Most find the same stamps in all their words, and need only look at the first.

ALWAYS_INLINE bool all_equal(const u32 *words, u32 count) {
    u64 pairs[2] = {0}, first = words[0] * 0x100000001ull;
    memcpy(pairs, words, count * sizeof *words);
    return count == 1 || (pairs[0] == first && (count == 2 || pairs[1] == first));
}

ALWAYS_INLINE bool all_before(const Stamp *stamps, u32 count, Stamp time) {
    bool before = true;
    for (u32 i = 0; i < count; i++) before &= stamps[i] < time;
    return before;
}

ALWAYS_INLINE void admit_load(const Warp *warp, const SharedMemory *shared, int lane, u32 address, u32 bytes) {
    const Stamp *writes = shared->writes + address / WORD_BYTES;
    const Order *order = &warp->block->order;
    Stamp floor = lane == PRODUCTS ? order->fence_floor : order->floor;
    if (all_before(writes, words_in(bytes), floor)) return;
    if (all_equal(writes, words_in(bytes))) {
        if (follows_write(warp, lane, *writes) && (lane != PRODUCTS || is_fenced(order, *writes))) return;
        if (*writes == BYTEWISE && all_before(shared->byte_writes + address, bytes, floor)) return;
    }
    check_load(warp, lane, address, bytes);
}

ALWAYS_INLINE void note_read(const Warp *warp, SharedMemory *shared, int lane, u32 address, u32 bytes, u32 flags) {
    Stamp *restrict reads = shared->reads[warp->index] + address / WORD_BYTES;
    u32 *restrict readers = shared->readers + address / WORD_BYTES, own = 1u << warp->index;
    u32 touched = bytes < WORD_BYTES ? ((1u << bytes) - 1) << (BYTES_SHIFT + address % WORD_BYTES) : BYTE_BITS;
    Stamp read = warp->block->order.now | touched | flags | lane;
    for (u32 i = 0; i < words_in(bytes); i++) {
        bool joins =
            lane < LANES && readers[i] & own && reads[i] & touched && !follows_read(warp, lane, warp->index, reads[i]);
        reads[i] = joins ? read | BY_SEVERAL : read;
    }
    for (u32 i = 0; i < words_in(bytes); i++) readers[i] |= own;
}

ALWAYS_INLINE bool may_store(const Warp *warp, const SharedMemory *shared, int lane, u32 address, u32 bytes) {
    u32 word = address / WORD_BYTES, words = words_in(bytes);
    const Stamp *writes = shared->writes + word;
    Stamp floor = warp->block->order.floor, write = bytes < WORD_BYTES ? write_at(shared, address) : *writes;
    bool is_uniform = bytes < WORD_BYTES ? write == write_at(shared, address + bytes - 1) : all_equal(writes, words);
    if (!all_before(writes, words, floor) && !(is_uniform && (write == UNWRITTEN || follows_write(warp, lane, write))))
        return false;
    u32 readers = 0;
    for (u32 i = 0; i < words; i++) readers |= shared->readers[word + i];
    EACH_LANE(reader, readers) {
        const Stamp *reads = shared->reads[reader] + word;
        if (!all_before(reads, words, floor) && !(all_equal(reads, words) && follows_read(warp, lane, reader, *reads)))
            return false;
    }
    return true;
}

ALWAYS_INLINE void store_lane(const Warp *warp, SharedMemory *shared, int lane, u32 address, const u8 *data,
                              Stamp write, u32 bytes) {
    if (!may_store(warp, shared, lane, address, bytes)) check_store(warp, lane, address, bytes, data);
    set_write(shared, address, bytes, write);
    fill(shared->readers + address / WORD_BYTES, bytes / WORD_BYTES, 0);
    memcpy(shared->bytes + address, data, bytes);
}

ALWAYS_INLINE void check_end(const Warp *warp, int lane, u32 address, u32 bytes) {
    if ((u64)address + bytes > warp->block->shared.end) fault_outside(warp, lane, address);
}

// Checks the request against the end of the memory, and counts it. True if all its lanes have one address.
ALWAYS_INLINE bool admit(Warp *warp, const Request *request) {
    u32 lowest = UINT32_MAX, highest = 0;
    Mask lanes = request->lanes;
    for (int lane = 0; lane < LANES; lane++) {
        u32 taking_part = -(u32)((lanes & lane_bits[lane]) != 0), address = request->addresses[lane];
        u32 low = address | ~taking_part, high = address & taking_part;
        lowest = low < lowest ? low : lowest;
        highest = high > highest ? high : highest;
    }
    if ((u64)highest + request->bytes > warp->block->shared.end)
        EACH_LANE(lane, lanes) check_end(warp, lane, request->addresses[lane], request->bytes);
    warp->shared.touched_since_lanes_met = true;
    if (settings.counters_path) traffic_count_shared(warp, request);
    return lowest == highest;
}

ALWAYS_INLINE void load_lane(const Warp *warp, SharedMemory *shared, int lane, u32 address, u8 *data, u32 bytes) {
    admit_load(warp, shared, lane, address, bytes);
    note_read(warp, shared, lane, address, bytes, 0);
    memcpy(data, shared->bytes + address, bytes);
}

ALWAYS_INLINE void load(Warp *warp, Request *request, u32 bytes) {
    SharedMemory *shared = &warp->block->shared;
    if (admit(warp, request) && request->lanes == ALL_LANES) {
        u32 address = request->addresses[0];
        admit_load(warp, shared, WHOLE_WARP, address, bytes);
        note_read(warp, shared, LANES - 1, address, bytes, BY_SEVERAL);
        u8 value[MAX_ACCESS_BYTES];
        memcpy(value, shared->bytes + address, bytes);
        for (int lane = 0; lane < LANES; lane++) memcpy(request->data + lane * bytes, value, bytes);
        return;
    }
    EACH_LANE(lane, request->lanes)
    load_lane(warp, shared, lane, request->addresses[lane], request->data + lane * bytes, bytes);
}

ALWAYS_INLINE void store(Warp *warp, const Request *request, bool in_flight, u32 bytes) {
    SharedMemory *shared = &warp->block->shared;
    admit(warp, request);
    Stamp first = warp->block->order.now | agent_of(warp->index, 0);
    EACH_LANE(lane, request->lanes) {
        store_lane(warp, shared, lane, request->addresses[lane], request->data + lane * bytes,
                   in_flight ? IN_FLIGHT : first + lane, bytes);
    }
}

void shared_load(Warp *warp, Request *request) {
    WITH_CONSTANT_BYTES(request->bytes, load, warp, request)
}

void shared_load_rows(Warp *warp, Request *request) {
    SharedMemory *shared = &warp->block->shared;
    admit(warp, request);
    EACH_LANE(row, request->lanes) {
        load_lane(warp, shared, WHOLE_WARP, request->addresses[row], request->data + row * MAX_ACCESS_BYTES,
                  MAX_ACCESS_BYTES);
    }
}

// An operand was mostly written all at once, so most of its rows have the stamps of the row before.
void shared_load_operand(Warp *warp, const u32 *addresses, u32 count, u8 *target) {
    typedef u32 Row __attribute__((vector_size(MAX_ACCESS_BYTES)));
    SharedMemory *shared = &warp->block->shared;
    Row *reads = (Row *)shared->reads[warp->index], *readers = (Row *)shared->readers,
        admitted = {TICK - 1}; // no write has that stamp
    Stamp read = warp->block->order.now | BYTE_BITS | PRODUCTS;
    u32 own = 1u << warp->index;
    for (u32 i = 0; i < count; i++) {
        u32 address = addresses[i], row = address / MAX_ACCESS_BYTES;
        if (address + MAX_ACCESS_BYTES > shared->end) fault_outside(warp, 0, address);
        Row writes = ((const Row *)shared->writes)[row];
        u64 changes[2];
        memcpy(changes, &(Row[]){writes ^ admitted}, sizeof changes);
        if (changes[0] | changes[1]) {
            admit_load(warp, shared, PRODUCTS, address, MAX_ACCESS_BYTES);
            if (all_before((const Stamp *)&writes, 4, BYTEWISE)) admitted = writes;
        }
        reads[row] = (Row){0} | read;
        readers[row] |= own;
        memcpy(target + i * MAX_ACCESS_BYTES, shared->bytes + address, MAX_ACCESS_BYTES);
    }
}

void shared_check_written(Warp *warp, int lane, u32 address, u32 bytes) {
    check_end(warp, lane, address, bytes);
    check_load(warp, lane, address, bytes);
}

void shared_store(Warp *warp, const Request *request) {
    WITH_CONSTANT_BYTES(request->bytes, store, warp, request, false)
}

void shared_update(Warp *warp, const Request *request, const Op *op, Update *update) {
    SharedMemory *shared = &warp->block->shared;
    admit(warp, request);
    EACH_LANE(lane, request->lanes) {
        u32 begin = request->addresses[lane];
        for (u32 address = begin; address < begin + request->bytes; address++) {
            Stamp write = checked_write(warp, lane, address, true);
            check_readers(warp, lane, address, "updates");
            if (!(write & INDIRECT) && !follows_write(warp, lane, write))
                fault_race(warp, lane, address, write & AGENT_BITS, "updates", "wrote");
        }
        set_write(shared, begin, request->bytes, warp->block->order.now | INDIRECT | agent_of(warp->index, lane));
        update(warp, op, lane, shared->bytes + begin);
    }
}

// ---- Copies. Their bytes are put in place at once, which cannot be observed, since any access faults until they land.

void shared_begin_bulk_copy(Warp *warp, int lane, Extent target, u32 swizzle_bytes, const u8 *source) {
    SharedMemory *shared = &warp->block->shared;
    check_end(warp, lane, target.begin, target.end - target.begin);
    for (; target.begin < target.end; target.begin += MAX_ACCESS_BYTES, source += MAX_ACCESS_BYTES) {
        u32 address = swizzled(target.begin, swizzle_bytes); // within the row, which is as long as the swizzle
        store_lane(warp, shared, lane, address, source, IN_FLIGHT, MAX_ACCESS_BYTES);
    }
}

void shared_land_bulk_copy(Block *block, Extent target, int mbarrier) {
    set_writes(&block->shared, target, block->order.now | INDIRECT | mbarrier);
}

void shared_begin_copy(Warp *warp, const Request *request) {
    WITH_CONSTANT_BYTES(request->bytes, store, warp, request, true)
    AsyncCopy *copy = APPEND(warp->shared.copies);
    copy->lanes = request->lanes;
    copy->bytes = request->bytes;
    copy->mbarrier = -1;
    copy->mark = warp->flight.asked;
    for (int lane = 0; lane < LANES; lane++) copy->addresses[lane] = request->addresses[lane];
    memcpy(copy->groups, warp->shared.open_groups, sizeof copy->groups);
}

void shared_commit_copies(Warp *warp, Mask lanes) {
    for (int lane = 0; lane < LANES; lane++) warp->shared.open_groups[lane] += (lanes & lane_bits[lane]) != 0;
}

void shared_count_copies(Warp *warp, Mask lanes, int mbarrier, u32 phase) {
    SharedView *view = &warp->shared;
    for (size_t i = 0, count = view->copies.count; i < count; i++) {
        AsyncCopy *copy = &view->copies.items[i];
        if (copy->mbarrier >= 0 || !(copy->lanes & lanes)) continue;
        AsyncCopy others = *copy;
        copy->lanes &= lanes, copy->mbarrier = mbarrier, copy->phase = phase;
        if (others.lanes &= ~lanes) *APPEND(view->copies) = others;
    }
}

// The lanes' copies become writes of `agent`, or with a `step` of 1, each of its own lane.
ALWAYS_INLINE void land(Warp *warp, AsyncCopy *copy, Mask lanes, u32 agent, u32 step, u32 bytes) {
    Stamp first = warp->block->order.now | INDIRECT | agent;
    EACH_LANE(lane, lanes) set_write(&warp->block->shared, copy->addresses[lane], bytes, first + step * lane);
    copy->lanes &= ~lanes;
}

static void drop_landed_copies(SharedView *view) {
    size_t kept = 0;
    for (size_t i = 0; i < view->copies.count; i++)
        if (view->copies.items[i].lanes && kept++ < i) view->copies.items[kept - 1] = view->copies.items[i];
    view->copies.count = kept;
}

// A copy that an mbarrier counts stays that agent's, for the sake of the threads that wait there.
void shared_wait_for_copies(Warp *warp, Mask lanes, u32 groups_left) {
    SharedView *view = &warp->shared;
    for (size_t i = 0; i < view->copies.count; i++) {
        AsyncCopy *copy = &view->copies.items[i];
        Mask due = 0;
        for (int lane = 0; lane < LANES; lane++)
            due |= view->open_groups[lane] - copy->groups[lane] > groups_left ? lane_bits[lane] : 0;
        due &= lanes & copy->lanes;
        if (!due) continue;
        u32 agent = copy->mbarrier < 0 ? agent_of(warp->index, 0) : (u32)copy->mbarrier;
        WITH_CONSTANT_BYTES(copy->bytes, land, warp, copy, due, agent, copy->mbarrier < 0)
        if (copy->mbarrier >= 0) warp->clock.known[agent] = order_tick(warp);
        view->touched_since_lanes_met = true;
    }
    drop_landed_copies(view);
}

void shared_land_copies(Warp *warp, int mbarrier, u32 phases_ended) {
    SharedView *view = &warp->shared;
    for (size_t i = 0; i < view->copies.count; i++) {
        AsyncCopy *copy = &view->copies.items[i];
        if (copy->mbarrier != mbarrier || copy->phase >= phases_ended) continue;
        WITH_CONSTANT_BYTES(copy->bytes, land, warp, copy, copy->lanes, mbarrier, 0)
        flight_wait_for(warp, copy->mark);
    }
    drop_landed_copies(view);
}
