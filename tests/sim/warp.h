// The state of the running block and its warps: all that a Handler sees.
#pragma once

#include <setjmp.h>

#include "tests/sim/launch.h"
#include "tests/sim/memory/flight.h"
#include "tests/sim/memory/global.h"
#include "tests/sim/memory/mbarrier.h"
#include "tests/sim/memory/shared.h"
#include "tests/sim/ops/warpgroup.h"

enum { BARRIERS = 16 };

// So many waits in a row, with no arrival at any mbarrier, are taken to go on for ever.
enum { MAX_FRUITLESS_WAITS = 1 << 17 };

// Lanes that have diverged from the running ones.
typedef struct Path {
    const Op *next;
    Mask lanes;
    bool blocked; // `next` needs lanes that have not come yet
} Path;

typedef enum WarpState { RUNNING, YIELDED, AT_BARRIER, EXITED } WarpState;

typedef struct Block Block;

struct Warp {
    u8 *registers;
    const Op *next;
    const Op *stop; // the running lanes go on while `next` is below this
    Mask active, alive;
    WarpState state;
    int index;
    Block *block;
    int path_count;
    Path paths[LANES];
    Mask carry;      // of add.cc and its kin
    bool has_waited; // for the launch's predecessors
    u8 *local;       // the threads' local memory, one after another
    GlobalView global;
    SharedView shared;
    Products products;
    Flight flight;
    Clock clock;
};

// Sets of warps are masks too.
typedef struct Barrier {
    const Op *op; // the first to arrive
    u32 arrived, waiting;
    u32 expected_warps; // 0: all that have not exited
    u32 threads, votes; // for bar.red
} Barrier;

struct Block {
    const Launch *launch;
    const Op *ops;
    Counters *counters;
    u32 id[3];
    u32 serial, first_serial; // this block's, and that of the launch's first
    Overlap overlap;
    bool released_early; // let the next launch start before it had waited itself
    u32 polls, fruitless_waits;
    int warp_count;
    u32 running_warps;
    Warp warps[MAX_WARPS];
    Barrier barriers[BARRIERS];
    Clock barrier_clocks[BARRIERS]; // of those with a count of threads
    Order order;
    SharedMemory shared;
    Mbarriers mbarriers;
    ARRAY(u64) acquired_maps; // the addresses of tensor maps in global memory that a fence has named
    jmp_buf abandon;
};

extern const Mask lane_bits[LANES]; // 1 << lane, as a table so that loops over lanes vectorize

static inline int first_lane(Mask lanes) {
    return __builtin_ctz(lanes);
}

// NOLINTBEGIN(bugprone-macro-parentheses): `lane` is a name being declared
#define EACH_LANE(lane, lanes)                                                                                         \
    for (Mask left = (lanes), lane; left && (lane = first_lane(left), true); left &= left - 1)
// NOLINTEND(bugprone-macro-parentheses)

static inline Register *operand_of(const Warp *warp, const Op *op, int index) {
    return (Register *)(warp->registers + op->operands[index]);
}

static inline void write_predicate(Register *target, Mask value, Mask lanes) {
    target->predicate = (target->predicate & ~lanes) | (value & lanes);
}

static inline void write_words(Register *target, const u32 *restrict words, Mask lanes) {
    if (lanes == ALL_LANES)
        for (int lane = 0; lane < LANES; lane++) target->u32[lane] = words[lane];
    else EACH_LANE(lane, lanes) target->u32[lane] = words[lane];
}

// Runs until every lane has exited, or the warp waits at a barrier or yields.
void warp_run(Warp *warp);

// Sends `lanes`, some or all of the running ones, to `target`.
void warp_branch(Warp *warp, const Op *target, Mask lanes);
void warp_exit(Warp *warp, Mask lanes);
void warp_suspend(Warp *warp, WarpState state);

// For an op that `members` must run together. False if some are still on their way: the handler then returns at once,
// and is run again when they have come.
bool warp_converge(Warp *warp, const Op *op, Mask lanes, Mask members);

// For an op with which a thread might be waiting for another: lets the block's other warps run.
void warp_poll(Warp *warp, const Op *op, Mask lanes);

// Describes a fault of the running op in `lane`, and abandons the launch.
_Noreturn void warp_fault(const Warp *warp, int lane, CUresult status, const char *format, ...) PRINTF_LIKE(4);

// From ops/barrier.c.
Handler synchronize_lanes;           // bar.warp.sync
void barriers_release(Block *block); // those that have no more warps to wait for
