#include "runtime/text/grammar/recognizer.h"

#include <stdlib.h>

// Pages that are never touched cost nothing, and ordinary schemas touch few.
enum { MAX_STATES = 1 << 15, MAX_STATE_BYTES = 16 << 20 };
enum { LONGEST_CHAIN = MAX_ANSWER_NESTING + 2 };

_Static_assert(LONGEST_CHAIN <= MAX_STATE_BYTES / 4 / MAX_STATE_SIZE, "trimming gets below a quarter");
_Static_assert(256 <= MAX_STATE_BYTES / 4 * 3 / MAX_STATE_SIZE, "the rest holds a state for each byte");

bool recognizer_init(Recognizer *recognizer, const Grammar *grammar, Error *error) {
    Stepper *stepper = &recognizer->stepper;
    stepper->states = &recognizer->states;
    stepper->draft = malloc(MAX_STATE_SIZE);
    stepper->marks = calloc(grammar->shape_count, sizeof *stepper->marks);
    recognizer->step_limit = SIZE_MAX;
    if (!stepper->draft || !stepper->marks) return FAIL(error, "out of memory");
    if (!interner_init(&recognizer->states, MAX_STATES, MAX_STATE_BYTES, error)) return false;
    recognizer_start(recognizer, grammar);
    return true;
}

StateId recognizer_start(Recognizer *recognizer, const Grammar *grammar) {
    Stepper *stepper = &recognizer->stepper;
    state_start(stepper, grammar);
    StateId start = interner_add(&recognizer->states, stepper->draft, state_size(stepper->draft));
    return start == INTERNER_FULL ? NO_STATE : start;
}

void recognizer_free(Recognizer *recognizer) {
    interner_free(&recognizer->states);
    free(recognizer->stepper.draft);
    free(recognizer->stepper.marks);
}

bool recognizer_trim(Recognizer *recognizer, StateId *kept) {
    Interner *states = &recognizer->states;
    if (states->count <= MAX_STATES / 4 && states->size_bytes <= MAX_STATE_BYTES / 4) return false;
    const State *chain[LONGEST_CHAIN];
    int count = 0;
    for (StateId id = *kept; id != NO_STATE; id = chain[count++]->container) chain[count] = state_at(states, id);
    interner_clear(states);
    memset(recognizer->moves, 0, sizeof recognizer->moves);
    State *draft = recognizer->stepper.draft;
    for (*kept = NO_STATE; count--;) { // a container is older than what it contains
        memcpy(draft, chain[count], state_size(chain[count]));
        draft->container = *kept;
        *kept = interner_add(states, draft, state_size(draft));
    }
    return true;
}

StateId recognizer_before_quote(Recognizer *recognizer, StateId from) {
    Stepper *stepper = &recognizer->stepper;
    if (!state_stop_recording(stepper, from)) return from;
    StateId twin = interner_add(&recognizer->states, stepper->draft, state_size(stepper->draft));
    return twin == INTERNER_FULL ? from : twin;
}

StateId recognizer_work_out(Recognizer *recognizer, StateId from, uint8_t byte) {
    Stepper *stepper = &recognizer->stepper;
    if (stepper->steps >= recognizer->step_limit) return NO_STATE;
    StateId to = NO_STATE;
    if (state_step(stepper, from, byte)) {
        to = interner_add(&recognizer->states, stepper->draft, state_size(stepper->draft));
        if (to == INTERNER_FULL) return NO_STATE;
    }
    uint32_t key = recognizer_key(from, byte);
    recognizer->moves[key % MOVE_COUNT] = (Move){key, to};
    return to;
}
