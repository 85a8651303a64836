// A block's shared memory, which knows who last wrote each byte and who has read it since.
#pragma once

#include "tests/sim/memory/order.h"

// Variables start where they do on recent cards, and gaps of one row of banks catch overruns between them.
enum { SHARED_BASE = 1024, SHARED_GAP_BYTES = 128 };

// Room for any card's memory with its gaps. The odd size spreads the warps' reads of a word over the host's cache.
enum { SHARED_CAPACITY = (512 << 10) + 320, WORD_BYTES = 4, SHARED_WORDS = SHARED_CAPACITY / WORD_BYTES };

typedef struct SharedMemory {
    _Alignas(64) u8 bytes[SHARED_CAPACITY];
    Stamp writes[SHARED_WORDS];
    Stamp byte_writes[SHARED_CAPACITY];   // for the words that were not written whole
    u32 readers[SHARED_WORDS];            // sets of warps
    Stamp reads[MAX_WARPS][SHARED_WORDS]; // the latest, if the warp is among the readers
    u32 end;
} SharedMemory;

// One cp.async instruction, for as long as any lane's copy is in flight.
typedef struct AsyncCopy {
    u32 addresses[LANES], groups[LANES];
    Mask lanes;
    u32 bytes;
    int mbarrier; // the agent that counts it, or -1
    u32 phase;
    u64 mark; // see flight.h
} AsyncCopy;

typedef struct SharedView {
    bool touched_since_lanes_met;
    u32 open_groups[LANES]; // how many groups each thread has committed
    ARRAY(AsyncCopy) copies;
} SharedView;

void shared_begin_block(struct Block *block);

void shared_load(Warp *warp, Request *request);
void shared_store(Warp *warp, const Request *request);
void shared_update(Warp *warp, const Request *request, const Op *op, Update *update);

// Loads rows of 16 bytes on behalf of the whole warp, as ldmatrix does.
void shared_load_rows(Warp *warp, Request *request);
// The same for wgmma, whose reads last until the warp's clock says that its PRODUCTS have ended.
void shared_load_operand(Warp *warp, const u32 *addresses, u32 count, u8 *target);

// A store that nothing may touch until its thread has waited for it, or has had an mbarrier's phase count it.
void shared_begin_copy(Warp *warp, const Request *request);
void shared_commit_copies(Warp *warp, Mask lanes);
void shared_wait_for_copies(Warp *warp, Mask lanes, u32 groups_left);
void shared_count_copies(Warp *warp, Mask lanes, int mbarrier, u32 phase);
void shared_land_copies(Warp *warp, int mbarrier, u32 phases_ended);

// The same for a bulk copy, or a row of a tensor copy.
void shared_begin_bulk_copy(Warp *warp, int lane, Extent target, u32 swizzle_bytes, const u8 *source);
void shared_land_bulk_copy(struct Block *block, Extent target, int mbarrier);

// Checks that an mbarrier's making is ordered ahead of this use of it.
void shared_check_written(Warp *warp, int lane, u32 address, u32 bytes);
