// Counts how many bytes a warp has asked of global memory, and not yet got, each time that it must wait for some. That
// bounds the bandwidth that it can use. Only loads and copies of 16 bytes a lane count, which is how weights, caches
// and states are read. They are taken to arrive in order, and as late as the PTX allows.
#pragma once

#include "tests/sim/kernel.h"

// Marks are values that `asked` has had.
typedef struct Flight {
    u64 asked, arrived, most_bytes;
    ARRAY(u64) slot_marks;  // for each 128 bytes of the register file: of the load that fills it
    ARRAY(u64) group_marks; // for each committed group of copies
    u64 weighted_bytes;     // what was in flight at each wait, times what the wait brought
} Flight;

void flight_begin(Warp *warp);

// Before any op runs.
void flight_use_operands(Warp *warp, const Op *op);

// After a load, whose outputs then hold its mark, or a copy.
void flight_ask(Warp *warp, const Op *op, u32 bytes);
void flight_commit(Warp *warp);
void flight_wait(Warp *warp, u32 groups_left);
void flight_wait_for(Warp *warp, u64 mark);

// The mean over the warp's waits.
u64 flight_mean_bytes(const Warp *warp);
