// An automaton over bytes that is built as it is used. Tokens lead through the same few states again and again, so
// states are numbered and the moves between them remembered. Its memory is fixed when it is made.
#pragma once

#include "runtime/text/grammar/state.h"

enum { MOVE_COUNT = 1 << 15 };

// What one mask may spend on tokens of several bytes, so that no schema stalls the other answers in a batch. Those
// that are not reached by then are ruled out.
enum { MAX_MASK_STEPS = 2000000 };

typedef struct Move {
    uint32_t key; // the state plus one, and the byte; zero in an empty slot
    StateId to;
} Move;

typedef struct Recognizer {
    Interner states;
    Stepper stepper;
    size_t step_limit; // no move is worked out once the stepper has counted this many
    Move moves[MOVE_COUNT];
} Recognizer;

// `recognizer` is zeroed, and needs recognizer_free even if this fails. The state before any text is 0.
bool recognizer_init(Recognizer *recognizer, const Grammar *grammar, Error *error);
void recognizer_free(Recognizer *recognizer);

// The state before any text, which trimming may have forgotten.
StateId recognizer_start(Recognizer *recognizer, const Grammar *grammar);

// If memory is getting short, forgets all states but `*kept` and its containers, numbers those anew, and returns true.
// Either way there is then room for what any one byte leads to.
bool recognizer_trim(Recognizer *recognizer, StateId *kept);

// A state that takes the same bytes as `from` up to the next quote, and may lead through far fewer states.
StateId recognizer_before_quote(Recognizer *recognizer, StateId from);

StateId recognizer_work_out(Recognizer *recognizer, StateId from, uint8_t byte);

static inline uint32_t recognizer_key(StateId from, uint8_t byte) {
    return (uint32_t)(from + 1) << 8 | byte;
}

// NO_STATE if the byte cannot come next, or if the recognizer is out of room or of steps.
static inline StateId recognizer_step(Recognizer *recognizer, StateId from, uint8_t byte) {
    uint32_t key = recognizer_key(from, byte);
    Move move = recognizer->moves[key % MOVE_COUNT];
    return move.key == key ? move.to : recognizer_work_out(recognizer, from, byte);
}
