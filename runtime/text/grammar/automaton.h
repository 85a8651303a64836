// A set of strings as a deterministic automaton, which knows how far each state is from the end of such a string.
#pragma once

#include "runtime/text/grammar/words.h"

enum { MAX_AUTOMATON_STATES = 32768 };

// Its first state is 0. It is the budget's, and never changes.
typedef struct Automaton Automaton;

// Unless `is_whole`, the pattern may match anywhere in a string.
const Automaton *automaton_from_pattern(ByteView pattern, bool is_whole, Budget *budget, Error *error);
const Automaton *automaton_from_words(const WordSet *words, Budget *budget, Error *error);

// The strings of `a`, or with NULL all, that are in `b`; or that are not. It has no limits on length.
const Automaton *automaton_intersect(const Automaton *a, const Automaton *b, bool is_negated, Budget *budget,
                                     Error *error);

// The same states, with these limits in place of any that it had.
const Automaton *automaton_with_lengths(const Automaton *automaton, uint32_t min_length, uint32_t max_length,
                                        Budget *budget, Error *error);

// Equal for those that differ at most in their limits on length.
const void *automaton_identity(const Automaton *automaton);

uint32_t automaton_step(const Automaton *automaton, uint32_t state, int32_t character);
bool automaton_accepts(const Automaton *automaton, uint32_t state);

// Whether a string that is in `state` after `length` characters can match and end within its lengths.
bool automaton_can_finish(const Automaton *automaton, uint32_t state, uint32_t length);

// The first character in `interval` after which it still can, or NO_CHARACTER.
int32_t automaton_first_taken(const Automaton *automaton, uint32_t state, uint32_t length, Interval interval);
