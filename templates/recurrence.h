// The slot of a scan or a delta rule. Both C and CUDA C++.
//
// Each head has a state h of [rows][columns], which a token changes to h * decay + values keys'. Those three are what
// the journal keeps of a tentative token, so going through it again takes no sums. A slot holds, in float32:
//
//     states [heads][padded rows * padded columns]
//     values [heads][OWN_RING][padded rows]
//     keys   [groups][SHARED_RING][padded columns]
//     decays [heads][SHARED_RING][1, or padded columns]
#pragma once

#include "templates/step.h"

enum { STATE_UNIT = 16, MAX_STATE_COLUMNS = 256 }; // sizes are padded to the unit; a GPU has a row in registers

// A token's place in a ring follows from its position. Whoever has a row of h reads that row's values before it writes
// any. Keys and decays have other readers, so a span's own must not land on those of its journal.
enum { OWN_RING = MAX_TENTATIVE, SHARED_RING = MAX_TENTATIVE + SHORT_SPAN_ROWS };

typedef struct Recurrence {
    int heads, groups; // the heads of a group have the same keys
    int rows, columns;
    bool channel_decay; // each column has its own
    bool decays_first;  // h * decay is rounded before the sum; otherwise values keys' is
} Recurrence;

CONSTEXPR int state_padded(int size) {
    return (size + STATE_UNIT - 1) / STATE_UNIT * STATE_UNIT;
}

// Offsets in a slot, in floats. Each part ends where a head or group after its last would start.

CONSTEXPR long long state_offset(Recurrence shape, int head) {
    return (long long)head * state_padded(shape.rows) * state_padded(shape.columns);
}

CONSTEXPR long long values_offset(Recurrence shape, int head, unsigned position) {
    return state_offset(shape, shape.heads) + (head * OWN_RING + position % OWN_RING) * state_padded(shape.rows);
}

CONSTEXPR long long keys_offset(Recurrence shape, int head, unsigned position) {
    int group = head / (shape.heads / shape.groups);
    return values_offset(shape, shape.heads, 0) +
           (group * SHARED_RING + position % SHARED_RING) * state_padded(shape.columns);
}

CONSTEXPR long long decays_offset(Recurrence shape, int head, unsigned position) {
    int count = shape.channel_decay ? state_padded(shape.columns) : 1;
    return keys_offset(shape, shape.heads, 0) + (head * SHARED_RING + position % SHARED_RING) * count;
}

// One head of a group writes the keys.
CONSTEXPR bool journals_keys(Recurrence shape, int head) {
    return head % (shape.heads / shape.groups) == 0;
}
