// What one byte does to the state of a text.
//
// Whichever shapes a JSON text turns out to have, it has one structure. So all parses share one stack, and a state is
// its top: the place in JSON's syntax, and the shapes that the innermost value can still have. When that value ends,
// the parses of its container go on if they allowed one of those. Ambiguity thus adds up, and does not multiply.
//
// A parse is kept only while it can be finished, so no state is a dead end.
#pragma once

#include "runtime/text/grammar/interner.h"
#include "runtime/text/grammar/seen.h"

// Between two parts of the syntax: room for an indent of eight, and for a blank line.
enum { MAX_GAP_BASE = 4, MAX_GAP_PER_LEVEL = 8, MAX_GAP_LINES = 2 };

typedef int32_t StateId;
enum { NO_STATE = -1 };

// States are told apart by their bytes, so these have no padding and what is not in use is zero.
typedef struct Parse {
    const Shape *shape;
    const Union *due;     // what the next or unfinished value in a container must be
    uint32_t count;       // of the bytes, items or declared properties that are behind
    uint32_t size;        // how many properties have been written
    uint16_t other_count; // how many of those are undeclared
    uint16_t name; // in a key: one more than the index of the shape's Name that it follows, or zero for the words
    Cursor cursor;
} Parse;

// What becomes of the text of a value or key that must differ from those seen before it.
typedef enum Recording {
    RECORDING_OFF,
    RECORDING_ALL,
    RECORDING_WHILE_SEEN, // only for as long as a seen string starts with it
    RECORDING_LOST,       // it grew too long
} Recording;

// After the parses comes a tail: what the innermost container has seen, or its own entry, if the state is of that, and
// then the text of the string that is being recorded.
typedef struct State {
    Number number;
    Character character;
    StateId container; // as it was before the value began
    uint32_t parse_count;
    uint16_t phase;
    uint16_t nesting; // how many containers are open
    uint16_t gap_size, gap_lines;
    uint32_t seen_size, text_size;
    uint32_t context; // of an item with an identity, as far as it has come
    uint8_t role, recording;
    uint8_t may_repeat; // a seen string starts with the text
    uint8_t is_full;    // an item could not be added to those seen
    Parse parses[];
} State;

enum {
    MAX_TAIL_BYTES = MAX_SEEN_BYTES + 300,
    MAX_STATE_SIZE = sizeof(State) + MAX_PARSES * sizeof(Parse) + MAX_TAIL_BYTES
};

// Where the next state is worked out.
typedef struct Stepper {
    const Interner *states;
    State *draft;    // of MAX_STATE_SIZE
    uint64_t *marks; // by a shape's id: those equal to `mark` are a set
    uint64_t mark;
    size_t steps;                 // counts the work done
    uint8_t tail[MAX_TAIL_BYTES]; // the draft's, during a step
} Stepper;

static inline size_t state_size(const State *state) {
    return sizeof *state + state->parse_count * sizeof *state->parses + state->seen_size + state->text_size;
}

static inline const State *state_at(const Interner *states, StateId id) {
    return (const State *)states->entries[id].bytes;
}

// These leave a state in the draft. The second is false if the byte cannot come next.
void state_start(Stepper *stepper, const Grammar *grammar);
bool state_step(Stepper *stepper, StateId from, uint8_t byte);

// Each text of a recorded string is a state of its own, though the record only matters once the string ends. This
// leaves in the draft a state that takes the same bytes up to a quote, and soon stops recording. False if none is
// needed.
bool state_stop_recording(Stepper *stepper, StateId from);

bool state_is_whole(const State *state);

// What is left to write, for a state inside `null`, `true` or `false`.
const char *state_rest_of_literal(const State *state);

// How many more characters fit, if the state is between two of a string in which only their number matters. Else -1.
int32_t state_free_length(const State *state);
