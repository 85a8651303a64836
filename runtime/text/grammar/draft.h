// The state that a step is working out: what state.c and keys.c do to it, and the record of what must not repeat.
#pragma once

#include "runtime/text/grammar/state.h"

typedef enum Phase {
    // Whitespace may come first in these.
    BEFORE_VALUE,
    BEFORE_FIRST_ITEM,
    BEFORE_FIRST_KEY,
    BEFORE_KEY,
    BEFORE_COLON,
    AFTER_MEMBER,

    IN_LITERAL,
    IN_NUMBER,
    IN_STRING,
    IN_KEY,
    IN_RAW_TEXT,
    AT_END,
} Phase;

enum { COSTLY_TEST_STEPS = 8 }; // for one that searches or multiplies

// Decides whether a parse goes on, and may advance it.
typedef bool Test(Stepper *stepper, Parse *parse, const void *argument);

// False if no parse is left.
static inline bool draft_keep(Stepper *stepper, Test *test, const void *argument) {
    State *state = stepper->draft;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < state->parse_count; i++)
        if (test(stepper, &state->parses[i], argument)) state->parses[kept++] = state->parses[i];
    stepper->steps += state->parse_count;
    state->parse_count = kept;
    return kept;
}

static inline bool draft_enter(Stepper *stepper, Phase phase) {
    stepper->draft->phase = phase;
    return true;
}

// How deep the next value may nest.
static inline uint32_t state_room(const State *state) {
    return MAX_ANSWER_NESTING - state->nesting;
}

static inline const Shape *parse_string(const Parse *parse) {
    return parse->name ? parse->shape->names[parse->name - 1].key : parse->shape;
}

// A step starts with the one and ends with the other, which returns true.
void draft_load(Stepper *stepper, StateId id);
bool draft_store(Stepper *stepper);

// Why a value is remembered.
typedef enum Role {
    ROLE_NONE,
    ROLE_CONTEXT,        // a scalar in an item with an identity, before the last member of that
    ROLE_CONTAINER_ITEM, // such an item
    ROLE_ITEM,           // a scalar that must be new to its array
    ROLE_ENTRY,          // the last member of an identity, which must be new in its context
} Role;

// These give a value its role, once it has its parses and its phase. False if no parse is left.
bool draft_begin_scalar(Stepper *stepper);
void draft_begin_container(State *state);

// When a value has ended, loads its container, which remembers it as its role says.
void draft_load_container(Stepper *stepper);

Seen draft_seen(Stepper *stepper); // what the value or key must differ from, or the next item
ByteView draft_text(const Stepper *stepper);

void draft_start_recording(Stepper *stepper);
void draft_stop_recording(State *state, Recording recording);
void draft_record(Stepper *stepper, int32_t character);

// Whether an undeclared key has to differ from those before it, so as to count towards "minProperties".
static inline bool parse_needs_new_key(const Parse *parse) {
    return parse->shape->is_distinct && parse->size < parse->shape->min_length;
}

// Whether the string or key could still turn out to be one that is not allowed again; and whether it can end here.
bool parse_may_repeat(const State *state, const Parse *parse);
bool parse_ends_string(Stepper *stepper, const Parse *parse);
