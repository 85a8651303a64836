// A block's shared memory, which knows who has touched each byte since the last barrier.
#pragma once

#include "tests/sim/memory/request.h"

// Variables start where they do on recent cards, and gaps of one row of banks catch overruns between them.
enum { SHARED_BASE = 1024, SHARED_GAP_BYTES = 128 };

typedef u16 Tag; // a set of threads; see shared.c

typedef struct SharedMemory {
    u8 *bytes;
    Tag *writers, *readers; // one a byte
    u32 end, capacity;
    int region_shift; // the memory is split into at most 64 regions of this many address bits
} SharedMemory;

// One cp.async instruction, for as long as any lane's copy is in flight.
typedef struct AsyncCopy {
    u32 addresses[LANES], groups[LANES];
    Mask lanes;
    u32 bytes;
} AsyncCopy;

typedef struct SharedView {
    Tag tags[LANES];
    u64 touched, touched_since_lanes_met; // sets of regions
    u32 open_groups[LANES];               // how many groups each thread has committed
    ARRAY(AsyncCopy) copies;
} SharedView;

struct Block;

void shared_begin_block(struct Block *block);
void shared_release(SharedMemory *shared);

void shared_load(Warp *warp, Request *request);
void shared_store(Warp *warp, const Request *request);
void shared_update(Warp *warp, const Request *request, const Op *op, Update *update);

// Loads rows of 16 bytes on behalf of the whole warp, as ldmatrix does.
void shared_load_rows(Warp *warp, Request *request);

// A store that nothing may touch until its thread has waited for it.
void shared_begin_copy(Warp *warp, const Request *request);
void shared_commit_copies(Warp *warp, Mask lanes);
void shared_wait_for_copies(Warp *warp, Mask lanes, u32 groups_left);

// The same for 16 bytes a lane of a tensor copy, which is then there for every thread once it has landed.
void shared_begin_tensor_copy(Warp *warp, const Request *request);
void shared_land(struct Block *block, Extent extent);

// The events that order accesses: among the lanes of one warp, and among a set of warps.
void shared_order_lanes(Warp *warp);
void shared_order_warps(struct Block *block, u32 members);
