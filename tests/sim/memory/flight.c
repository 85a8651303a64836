#include "tests/sim/memory/flight.h"

#include "tests/sim/ops/ops.h"

enum { SLOT_UNIT_BYTES = LANES * sizeof(u32) };

void flight_begin(Warp *warp) {
    Flight *flight = &warp->flight;
    flight->asked = flight->arrived = flight->most_bytes = flight->weighted_bytes = 0;
    flight->slot_marks.count = flight->group_marks.count = 0;
    for (u32 i = 0; i <= warp->block->launch->kernel->register_file_bytes / SLOT_UNIT_BYTES; i++)
        *APPEND(flight->slot_marks) = 0;
}

static u64 *mark_of(Warp *warp, const Op *op, int operand) {
    return &warp->flight.slot_marks.items[op->operands[operand] / SLOT_UNIT_BYTES];
}

void flight_wait_for(Warp *warp, u64 mark) {
    Flight *flight = &warp->flight;
    if (mark <= flight->arrived) return;
    flight->weighted_bytes += (flight->asked - flight->arrived) * (mark - flight->arrived);
    flight->most_bytes = max_of(flight->most_bytes, flight->asked - flight->arrived);
    flight->arrived = mark;
}

// The assembler removes moves, so they pass a mark on.
void flight_use_operands(Warp *warp, const Op *op) {
    if (op->run == copy_32 || op->run == copy_64) {
        *mark_of(warp, op, 0) = *mark_of(warp, op, 1);
        return;
    }
    for (int i = op->output_count; i < op->operand_count; i++) flight_wait_for(warp, *mark_of(warp, op, i));
    for (int i = 0; i < op->output_count; i++) *mark_of(warp, op, i) = 0;
}

void flight_ask(Warp *warp, const Op *op, u32 bytes) {
    warp->flight.asked += bytes;
    for (int i = 0; i < op->output_count; i++) *mark_of(warp, op, i) = warp->flight.asked;
}

void flight_commit(Warp *warp) {
    *APPEND(warp->flight.group_marks) = warp->flight.asked;
}

void flight_wait(Warp *warp, u32 groups_left) {
    Flight *flight = &warp->flight;
    if (flight->group_marks.count > groups_left)
        flight_wait_for(warp, flight->group_marks.items[flight->group_marks.count - 1 - groups_left]);
}

u64 flight_mean_bytes(const Warp *warp) {
    return warp->flight.arrived ? warp->flight.weighted_bytes / warp->flight.arrived : 0;
}
