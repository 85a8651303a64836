// A pattern as a deterministic automaton, which knows how far each state is from the end of a matching string.
#pragma once

#include "runtime/base/bytes.h"
#include "runtime/text/grammar/budget.h"
#include "runtime/text/grammar/character.h"

enum { MAX_AUTOMATON_STATES = 8192 };

// Its first state is 0.
typedef struct Automaton Automaton;

// Unless `is_whole`, the pattern may match anywhere in a string. The result is the budget's.
const Automaton *automaton_new(ByteView pattern, bool is_whole, uint32_t min_length, uint32_t max_length,
                               Budget *budget, Error *error);

uint32_t automaton_step(const Automaton *automaton, uint32_t state, int32_t character);
bool automaton_accepts(const Automaton *automaton, uint32_t state);

// Whether a string that is in `state` after `length` characters can match and end within its lengths; and whether it
// can with a character from `interval` next.
bool automaton_can_finish(const Automaton *automaton, uint32_t state, uint32_t length);
bool automaton_can_take(const Automaton *automaton, uint32_t state, uint32_t length, Interval interval);
