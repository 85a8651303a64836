// The likeliest next byte of a JSON text, read off its state. It takes a bounded time whatever the schema, and so it
// does not check everything: the recognizer may still refuse the byte.
#pragma once

#include "runtime/text/grammar/state.h"

typedef struct Forecast {
    uint8_t byte;
    float chance; // 0 for no forecast
} Forecast;

typedef enum Gap { GAP_UNKNOWN, GAP_NONE, GAP_SPACE, GAP_LINE } Gap;

// How a text has used white space so far. Starts zeroed.
typedef struct Spacing {
    uint8_t openings[MAX_ANSWER_NESTING + 1]; // by nesting: the Gap after the last opening bracket
    uint16_t indents[MAX_ANSWER_NESTING + 1]; // and the blanks before the last member that began a line
    uint8_t after_colon;                      // a Gap
    bool has_tabs;
} Spacing;

// For each byte, with the state before it.
void spacing_learn(Spacing *spacing, const State *state, uint8_t byte);

// Without `spacing`, the forecast is of what comes after any white space between the parts of the syntax.
Forecast forecast_json(const Interner *states, StateId at, const Spacing *spacing);
