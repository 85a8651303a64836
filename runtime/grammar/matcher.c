#include "runtime/grammar/matcher.h"

#include <stdlib.h>

// Pages that are never touched cost nothing, and ordinary schemas touch few.
enum { MAX_STATES = 1 << 15, MAX_STATE_BYTES = 16 << 20 };
enum { LARGEST_STATE = sizeof(State) + MAX_PARSES * sizeof(Parse), LONGEST_CHAIN = MAX_ANSWER_NESTING + 2 };

_Static_assert(LONGEST_CHAIN <= MAX_STATE_BYTES / 4 / LARGEST_STATE, "trimming gets below a quarter");
_Static_assert(256 <= MAX_STATE_BYTES / 4 * 3 / LARGEST_STATE, "the rest holds a state for each byte");

bool matcher_init(Matcher *matcher, const Grammar *grammar, Error *error) {
    Stepper *stepper = &matcher->stepper;
    stepper->states = &matcher->states;
    stepper->draft = malloc(LARGEST_STATE);
    stepper->marks = calloc(grammar->shape_count, sizeof *stepper->marks);
    matcher->step_limit = SIZE_MAX;
    if (!stepper->draft || !stepper->marks) return FAIL(error, "out of memory");
    if (!interner_init(&matcher->states, MAX_STATES, MAX_STATE_BYTES, error)) return false;
    state_start(stepper, grammar);
    interner_add(&matcher->states, stepper->draft, state_size(stepper->draft));
    return true;
}

void matcher_free(Matcher *matcher) {
    interner_free(&matcher->states);
    free(matcher->stepper.draft);
    free(matcher->stepper.marks);
}

StateId matcher_trim(Matcher *matcher, StateId state) {
    Interner *states = &matcher->states;
    if (states->count <= MAX_STATES / 4 && states->size_bytes <= MAX_STATE_BYTES / 4) return state;
    const State *chain[LONGEST_CHAIN];
    int count = 0;
    for (; state != NO_STATE; state = chain[count++]->container) chain[count] = state_at(states, state);
    interner_clear(states);
    memset(matcher->moves, 0, sizeof matcher->moves);
    State *draft = matcher->stepper.draft;
    while (count--) { // a container is older than what it contains
        memcpy(draft, chain[count], state_size(chain[count]));
        draft->container = state;
        state = interner_add(states, draft, state_size(draft));
    }
    return state;
}

StateId matcher_work_out(Matcher *matcher, StateId from, uint8_t byte) {
    Stepper *stepper = &matcher->stepper;
    if (stepper->steps >= matcher->step_limit) return NO_STATE;
    StateId to = NO_STATE;
    if (state_step(stepper, from, byte)) {
        to = interner_add(&matcher->states, stepper->draft, state_size(stepper->draft));
        if (to == INTERNER_FULL) return NO_STATE;
    }
    uint32_t key = matcher_key(from, byte);
    matcher->moves[key % MOVE_COUNT] = (Move){key, to};
    return to;
}
