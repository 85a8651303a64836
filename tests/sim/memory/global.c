// Blocks run one at a time, so a sector needs to remember only its last reader and writer and what the blocks before
// them in the same launch touched: any overlap with those is a race on hardware, unless the writer published the
// bytes (write, fence, atomic) and the reader acquired them (atomic, then a load that passes its cache).
#include "tests/sim/memory/global.h"

#include <inttypes.h>

#include "tests/sim/memory/traffic.h"
#include "tests/sim/warp.h"

enum { PREFETCH_BYTES = 128 }; // 64 to 256 all take 40% off a streaming product on an AMD EPYC

// Bytes of one allocation that consecutive lanes access.
typedef struct Span {
    Allocation *allocation;
    u64 begin, end;
    int lane; // the first
    const Request *request;
} Span;

static Window unfinished(const Warp *warp) {
    return warp->has_waited ? warp->block->overlap.after_wait : warp->block->overlap.before_wait;
}

static bool in_window(Window window, u32 serial) {
    return serial >= window.begin && serial < window.end;
}

static void set_horizon(Warp *warp) {
    Window window = unfinished(warp);
    warp->global.horizon = window.begin ? window.begin : warp->block->first_serial;
}

void global_begin_warp(Warp *warp) {
    GlobalView *view = &warp->global;
    view->turn = warp->index;
    view->acquired = view->cache_fresh = false;
    view->writes.count = view->fenced = view->synchronized = view->published = 0;
    set_horizon(warp);
}

void global_wait_for_predecessors(Warp *warp) {
    warp->has_waited = true;
    set_horizon(warp);
}

// A fence also covers what other warps wrote before a barrier.
void global_fence(Warp *warp) {
    warp->global.fenced = warp->global.writes.count;
    warp->global.cache_fresh = warp->global.acquired;
    for (int i = 0; i < warp->block->warp_count; i++) {
        GlobalView *view = &warp->block->warps[i].global;
        view->fenced = max_of(view->fenced, view->synchronized);
    }
}

void global_release(Warp *warp, GlobalOrder *order) {
    GlobalView *view = &warp->global;
    view->synchronized = view->writes.count;
    order->barriers = max_of(order->barriers, view->turn / MAX_WARPS + 1);
    order->acquired |= view->acquired;
    order->cache_fresh |= view->cache_fresh;
    order->has_waited |= warp->has_waited;
}

void global_acquire(Warp *warp, GlobalOrder order) {
    GlobalView *view = &warp->global;
    view->turn = max_of(view->turn, order.barriers * MAX_WARPS + warp->index);
    view->acquired |= order.acquired;
    view->cache_fresh |= order.cache_fresh;
    if (order.has_waited) global_wait_for_predecessors(warp);
}

// A strong write by `warp` publishes the fenced writes that are ordered before it.
static void publish(const Warp *warp) {
    for (int i = 0; i < warp->block->warp_count; i++) {
        GlobalView *view = &warp->block->warps[i].global;
        size_t end = i == warp->index ? view->fenced : (size_t)min_of(view->fenced, view->synchronized);
        for (; view->published < end; view->published++) {
            const LoggedWrite *write = &view->writes.items[view->published];
            write->history->published |= write->bytes;
        }
    }
}

static __attribute__((cold)) _Noreturn void fault_bytes(const Warp *warp, Span span, u64 sector, u32 bytes,
                                                        const char *what) {
    u64 offset = sector * SECTOR_BYTES + __builtin_ctz(bytes);
    warp_fault(warp, span.lane + (offset - span.begin) / span.request->bytes, CUDA_ERROR_LAUNCH_FAILED,
               "%s (offset %" PRIu64 " of an allocation of %" PRIu64 ")", what, offset, span.allocation->size);
}

// The bytes that other blocks of this launch have touched.
static u32 touched_by_peers(const Block *block, const Touch *touch) {
    if (touch->block < block->first_serial) return 0;
    return touch->block == block->serial ? touch->earlier : touch->earlier | touch->own;
}

// The bytes that another warp of this block has written since the last barrier.
static u32 written_by_sibling(const Warp *warp, const History *history) {
    u32 turn = warp->global.turn;
    bool concurrent = history->turn != turn && history->turn / MAX_WARPS == turn / MAX_WARPS;
    return concurrent && history->write.block == warp->block->serial ? history->turn_bytes & ~history->published : 0;
}

static u32 touched_in(Window window, const Touch *touch) {
    return in_window(window, touch->block) ? touch->earlier | touch->own : 0;
}

static void check_predecessors(const Warp *warp, Span span, u64 sector, u32 bytes, const Touch *touch) {
    u32 clash = bytes & touched_in(unfinished(warp), touch);
    if (!clash) return;
    fault_bytes(warp, span, sector, clash,
                warp->has_waited ? "dependent launch: conflicts with an earlier kernel that may be unfinished, because "
                                   "a kernel between them never ran griddepcontrol.wait"
                                 : "dependent launch: conflicts, before griddepcontrol.wait, with an earlier kernel "
                                   "that may be unfinished");
}

static void check_read_only(const Warp *warp, Span span, u64 sector, u32 bytes) {
    const Block *block = warp->block;
    const Touch *write = &span.allocation->history[sector].write;
    u32 clash = bytes & touched_in((Window){block->first_serial, block->serial + 1}, write);
    if (clash) fault_bytes(warp, span, sector, clash, "a read-only (.nc) load of bytes that this launch wrote");
    clash = bytes & touched_in(block->overlap.before_wait, write);
    if (clash)
        fault_bytes(warp, span, sector, clash,
                    "dependent launch: a read-only (.nc) load, which may move above griddepcontrol.wait, of bytes that "
                    "an overlapping kernel wrote");
}

static __attribute__((noinline)) void check_read(const Warp *warp, Span span, u64 sector, u32 bytes) {
    const History *history = &span.allocation->history[sector];
    Coherence coherence = span.request->coherence;
    check_predecessors(warp, span, sector, bytes, &history->write);
    if (coherence == READ_ONLY) check_read_only(warp, span, sector, bytes);
    u32 unordered = bytes & written_by_sibling(warp, history);
    if (unordered)
        fault_bytes(warp, span, sector, unordered,
                    "global race: reads what another warp wrote, with no barrier between");
    u32 foreign = bytes & touched_by_peers(warp->block, &history->write);
    if (!foreign) return;
    if (foreign & ~history->published)
        fault_bytes(warp, span, sector, foreign & ~history->published,
                    "global race: reads what another block wrote and did not publish with a fence and an atomic");
    if (coherence != STRONG && !warp->global.acquired)
        fault_bytes(warp, span, sector, foreign, "global race: reads what another block wrote, with no atomic before");
    if (coherence == CACHED && !warp->global.cache_fresh)
        fault_bytes(
            warp, span, sector, foreign,
            "global race: reads what another block wrote through a cache that may be stale; use .cg or a fence");
}

// The bytes of `sector` that `data`, which holds the span's new contents, would change.
static u32 changed_bytes(Span span, u64 sector, u32 bytes, const u8 *data) {
    u32 changed = 0;
    EACH_LANE(byte, bytes) {
        u64 offset = sector * SECTOR_BYTES + byte;
        if (!data || span.allocation->bytes[offset] != data[offset - span.begin]) changed |= 1u << byte;
    }
    return changed;
}

static __attribute__((noinline)) void check_write(const Warp *warp, Span span, u64 sector, u32 bytes, const u8 *data) {
    const History *history = &span.allocation->history[sector];
    check_predecessors(warp, span, sector, bytes, &history->write);
    check_predecessors(warp, span, sector, bytes, &history->read);
    bool ordered = warp->global.acquired || span.request->coherence == STRONG;
    u32 clash = bytes & touched_by_peers(warp->block, &history->write) & ~(ordered ? history->published : 0);
    clash = changed_bytes(span, sector, clash, data);
    if (clash) fault_bytes(warp, span, sector, clash, "global race: overwrites what another block wrote");
    clash = changed_bytes(span, sector, bytes & written_by_sibling(warp, history), data);
    if (clash)
        fault_bytes(warp, span, sector, clash,
                    "global race: overwrites what another warp wrote, with no barrier between");
    clash = ordered ? 0 : bytes & touched_by_peers(warp->block, &history->read);
    if (clash) fault_bytes(warp, span, sector, clash, "global race: overwrites what another block read");
}

ALWAYS_INLINE void record(Touch *touch, u32 bytes, u32 serial, u32 first_serial) {
    if (touch->block != serial)
        *touch = (Touch){serial, bytes, touch->block < first_serial ? 0 : touch->earlier | touch->own};
    else touch->own |= bytes;
}

ALWAYS_INLINE void note_read(const Warp *warp, Span span) {
    const Block *block = warp->block;
    u32 serial = block->serial, first_serial = block->first_serial, horizon = warp->global.horizon;
    if (span.request->coherence == READ_ONLY && block->overlap.before_wait.begin)
        horizon = block->overlap.before_wait.begin;
    for (u64 sector = span.begin / SECTOR_BYTES; sector * SECTOR_BYTES < span.end; sector++) {
        History *history = &span.allocation->history[sector];
        u32 bytes = sector_mask(sector, span.begin, span.end), unwritten = bytes & ~span.allocation->written[sector];
        if (unwritten && span.request->coherence != BULK)
            fault_bytes(warp, span, sector, unwritten, "reads global memory that nothing has written");
        if (settings.counters_path && history->read.block < first_serial)
            counters_add_first_read(block->counters, span.allocation);
        record(&history->read, bytes, serial, first_serial);
        if (history->write.block >= horizon) check_read(warp, span, sector, bytes);
    }
}

// `data` is NULL for an atomic, whose result is not known yet.
ALWAYS_INLINE void note_write(Warp *warp, Span span, const u8 *data) {
    u32 serial = warp->block->serial, first_serial = warp->block->first_serial, horizon = warp->global.horizon;
    u32 turn = warp->global.turn;
    for (u64 sector = span.begin / SECTOR_BYTES; sector * SECTOR_BYTES < span.end; sector++) {
        History *history = &span.allocation->history[sector];
        u32 bytes = sector_mask(sector, span.begin, span.end);
        span.allocation->written[sector] |= bytes;
        if (history->write.block >= horizon || history->read.block >= horizon)
            check_write(warp, span, sector, bytes, data);
        if (history->turn != turn || history->write.block != serial) history->turn_bytes = 0;
        history->turn = turn;
        if (data) history->turn_bytes |= bytes;
        record(&history->write, bytes, serial, first_serial);
        if (span.request->coherence == STRONG) {
            history->published |= bytes;
        } else {
            history->published &= ~bytes;
            *APPEND(warp->global.writes) = (LoggedWrite){history, bytes};
        }
    }
}

static __attribute__((cold)) _Noreturn void fault_address(const Warp *warp, const Request *request, int lane,
                                                          u32 bytes) {
    u32 lane_bytes = min_of(bytes, request->bytes);
    while (heap_find(request->addresses[lane], lane_bytes)) lane++;
    warp_fault(warp, lane, CUDA_ERROR_ILLEGAL_ADDRESS, "%s", heap_explain(request->addresses[lane], lane_bytes).text);
}

ALWAYS_INLINE Span span_at(const Warp *warp, const Request *request, int lane, u32 bytes) {
    u64 address = request->addresses[lane];
    Allocation *allocation = heap_find(address, bytes);
    if (!allocation) fault_address(warp, request, lane, bytes);
    return (Span){allocation, heap_offset(address), heap_offset(address) + bytes, lane, request};
}

// The lanes whose address is `step` bytes past that of the lane below, which takes part too.
ALWAYS_INLINE Mask lanes_stepping(const Request *request, u64 step) {
    u64 stepping = 0;
    for (u64 lane = 1; lane < LANES; lane++)
        stepping |= (u64)(request->addresses[lane] - request->addresses[lane - 1] == step) << lane;
    return stepping & request->lanes & request->lanes << 1;
}

// How many lanes from `lane` on belong to its span.
static int span_lanes(Mask adjacent, int lane) {
    return 1 + __builtin_ctzll(~((u64)adjacent >> (lane + 1)));
}

// Kernels read along many rows at once, more than the host's own prefetcher can follow.
ALWAYS_INLINE void prefetch(const Allocation *allocation, u64 offset) {
    __builtin_prefetch(allocation->bytes + offset);
    __builtin_prefetch(&allocation->written[offset / SECTOR_BYTES]);
    __builtin_prefetch(&allocation->history[offset / SECTOR_BYTES], 1);
}

ALWAYS_INLINE void load(Warp *warp, Request *request, u32 bytes) {
    Mask adjacent = lanes_stepping(request, bytes);
    Mask repeated = adjacent ? 0 : lanes_stepping(request, 0);
    EACH_LANE(lane, request->lanes & ~adjacent & ~repeated) {
        int count = span_lanes(adjacent, lane);
        Span span = span_at(warp, request, lane, count * bytes);
        for (u64 offset = span.begin; offset < span.end; offset += SECTOR_BYTES)
            prefetch(span.allocation, offset + PREFETCH_BYTES);
        note_read(warp, span);
        const u8 *source = span.allocation->bytes + span.begin;
        u8 *target = request->data + lane * bytes;
        if (count == LANES) memcpy(target, source, LANES * bytes);
        else if (adjacent)
            for (int i = 0; i < count; i++) memcpy(target + i * bytes, source + i * bytes, bytes);
        else
            for (int i = span_lanes(repeated, lane); i--;) memcpy(target + i * bytes, source, bytes);
    }
}

ALWAYS_INLINE void store(Warp *warp, const Request *request, u32 bytes) {
    Mask adjacent = lanes_stepping(request, bytes);
    EACH_LANE(lane, request->lanes & ~adjacent) {
        int count = span_lanes(adjacent, lane);
        Span span = span_at(warp, request, lane, count * bytes);
        const u8 *source = request->data + lane * bytes;
        note_write(warp, span, source);
        u8 *target = span.allocation->bytes + span.begin;
        for (int i = 0; i < count; i++) memcpy(target + i * bytes, source + i * bytes, bytes);
    }
}

void global_load(Warp *warp, Request *request) {
    WITH_CONSTANT_BYTES(request->bytes, load, warp, request)
    if (request->coherence == STRONG) warp->global.acquired = true;
    if (settings.counters_path) traffic_count_global(warp->block->counters, request, NULL, TRAFFIC_READ);
}

void global_load_partly(Warp *warp, Request *request, const u32 *counts) {
    Mask lanes = request->lanes, whole = 0;
    for (int lane = 0; lane < LANES; lane++) whole |= counts[lane] == request->bytes ? lane_bits[lane] : 0;
    request->lanes &= whole;
    WITH_CONSTANT_BYTES(request->bytes, load, warp, request)
    EACH_LANE(lane, lanes & ~whole) {
        if (counts[lane] > request->bytes)
            warp_fault(warp, lane, CUDA_ERROR_ILLEGAL_INSTRUCTION, "a source size of %u in a copy of %u bytes",
                       counts[lane], request->bytes);
        u8 *target = memset(request->data + lane * request->bytes, 0, request->bytes);
        if (!counts[lane]) continue;
        Span span = span_at(warp, request, lane, counts[lane]);
        note_read(warp, span);
        memcpy(target, span.allocation->bytes + span.begin, counts[lane]);
    }
    request->lanes = lanes;
    if (settings.counters_path) traffic_count_global(warp->block->counters, request, counts, TRAFFIC_READ);
}

void global_load_bulk(Warp *warp, int lane, u64 address, u32 bytes, u8 *target) {
    Request request;
    request.addresses[lane] = address, request.bytes = bytes, request.coherence = BULK;
    Span span = span_at(warp, &request, lane, bytes);
    for (u64 offset = span.end; offset < span.end + bytes; offset += SECTOR_BYTES) prefetch(span.allocation, offset);
    note_read(warp, span);
    heap_read(target, address, bytes);
    if (!settings.counters_path) return;
    u32 sectors = (span.end - 1) / SECTOR_BYTES - span.begin / SECTOR_BYTES + 1;
    counters_add_read(warp->block->counters, span.allocation, bytes, sectors);
    warp->block->counters->global_sectors += sectors;
}

void global_store(Warp *warp, const Request *request) {
    WITH_CONSTANT_BYTES(request->bytes, store, warp, request)
    if (request->coherence == STRONG) publish(warp);
    if (settings.counters_path) traffic_count_global(warp->block->counters, request, NULL, TRAFFIC_WRITE);
}

void global_update(Warp *warp, const Request *request, const Op *op, Update *update) {
    EACH_LANE(lane, request->lanes) {
        Span span = span_at(warp, request, lane, request->bytes);
        note_read(warp, span);
        note_write(warp, span, NULL);
        update(warp, op, lane, span.allocation->bytes + span.begin);
    }
    if (request->coherence == STRONG) {
        publish(warp);
        warp->global.acquired |= op->output_count > 0; // a reduction returns nothing to decide on
    }
    if (settings.counters_path) traffic_count_global(warp->block->counters, request, NULL, TRAFFIC_UPDATE);
}
