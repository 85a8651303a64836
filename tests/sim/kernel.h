// A kernel as the interpreter runs it: a flat list of ops over a register file with one slot a live value.
#pragma once

#include "tests/sim/card.h"
#include "tests/sim/counters.h"
#include "tests/sim/ptx/syntax.h"

enum { LANES = 32, MAX_WARPS = MAX_BLOCK_THREADS / LANES, MAX_OPERANDS = 14 };

typedef u32 Mask; // one bit a lane
#define ALL_LANES UINT32_MAX

// One value in every lane of a warp. A slot is as long as the member in use. Values of 8 and 16 bits lie in 32-bit
// lanes whose upper bits mean nothing.
typedef union Register {
    Mask predicate;
    u32 u32[LANES];
    s32 s32[LANES];
    f32 f32[LANES];
    u64 u64[LANES];
    s64 s64[LANES];
    f64 f64[LANES];
} Register;

// These lie at the start of every register file, in this order, as 32-bit values.
// clang-format off
typedef enum Special {
    ALWAYS, // the predicate that guards unguarded ops
    THREAD_X, THREAD_Y, THREAD_Z, BLOCK_SIZE_X, BLOCK_SIZE_Y, BLOCK_SIZE_Z,
    BLOCK_X, BLOCK_Y, BLOCK_Z, GRID_SIZE_X, GRID_SIZE_Y, GRID_SIZE_Z,
    LANE_ID, WARP_ID, LANES_EQUAL, LANES_BELOW, LANES_UP_TO, LANES_ABOVE, LANES_FROM, DYNAMIC_SHARED_BYTES,
    SPECIAL_COUNT
} Special;
// clang-format on

typedef struct Warp Warp;
typedef struct Op Op;

// Runs `op` in `lanes`, which is never empty, and leaves the other lanes' registers alone.
typedef void Handler(Warp *warp, const Op *op, Mask lanes);

// Most instructions become one op; those with modifiers or narrow types become a few.
struct Op {
    Handler *run;
    u32 guard;       // like an operand
    Mask guard_flip; // ALL_LANES for @!p
    u32 detail;      // the handler's own
    u8 output_count, operand_count;
    bool multiplies, in_main_loop; // a main loop is the innermost one around a matrix product
    u32 operands[MAX_OPERANDS];    // outputs first; Values while decoding, then byte offsets in the register file
    u32 target;                    // of a branch: a label while decoding, then an op's index; 0 for other ops
    int line;
    s64 offset_bytes; // added to an address
    Handler *inner;   // what `run` wraps
};

typedef struct Constant {
    u32 offset_bytes, lane_bytes; // a predicate has 0 bytes a lane
    u64 bits;
} Constant;

typedef struct Extent {
    u32 begin, end;
} Extent;

typedef struct Kernel {
    struct Module *module;
    const Function *function;
    ARRAY(Extent) parameters;
    u32 parameter_bytes;
    s64 max_dynamic_shared_bytes; // as the host set it; -1 until then

    // From decoding.
    bool decoded;
    ARRAY(Op) ops;
    ARRAY(Constant) constants;
    ARRAY(Extent) shared_variables; // the static ones, with a gap after each
    u32 static_shared_bytes;        // without the gaps
    u32 dynamic_shared_begin;
    u32 local_bytes; // a thread
    u32 register_file_bytes;
    bool has_warpgroup_products;

    // From launching.
    Counters *counters;
    ARRAY(u8 *) register_files; // one a warp, kept because filling in the constants is slow
} Kernel;
