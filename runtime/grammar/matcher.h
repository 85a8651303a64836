// An automaton over bytes that is built as it is used. Tokens lead through the same few states again and again, so
// states are numbered and the moves between them remembered. Its memory is fixed when it is made.
#pragma once

#include "runtime/grammar/state.h"

enum { MOVE_COUNT = 1 << 15 };

typedef struct Move {
    uint32_t key; // the state plus one, and the byte; zero in an empty slot
    StateId to;
} Move;

typedef struct Matcher {
    Interner states;
    Stepper stepper;
    size_t step_limit; // no move is worked out once the stepper has counted this many
    Move moves[MOVE_COUNT];
} Matcher;

// `matcher` is zeroed, and needs matcher_free even if this fails. The state before any text is 0.
bool matcher_init(Matcher *matcher, const Grammar *grammar, Error *error);
void matcher_free(Matcher *matcher);

// If memory is getting short, forgets all states but `state` and its containers. Returns its new number. Afterwards
// there is room for what any one byte leads to.
StateId matcher_trim(Matcher *matcher, StateId state);

StateId matcher_work_out(Matcher *matcher, StateId from, uint8_t byte);

static inline uint32_t matcher_key(StateId from, uint8_t byte) {
    return (uint32_t)(from + 1) << 8 | byte;
}

// NO_STATE if the byte cannot come next, or if the matcher is out of room or of steps.
static inline StateId matcher_step(Matcher *matcher, StateId from, uint8_t byte) {
    uint32_t key = matcher_key(from, byte);
    Move move = matcher->moves[key % MOVE_COUNT];
    return move.key == key ? move.to : matcher_work_out(matcher, from, byte);
}
