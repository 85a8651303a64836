// Which keys an object can take next and still be finished. Declared properties come in their order, and others may
// come once none is left that must be written.
#pragma once

#include "runtime/text/grammar/state.h"

// In each, `parse` is of an object, and `room` is how deep its values may nest.

bool keys_are_enough(const Parse *parse);
bool keys_allow_member(const Parse *parse, uint32_t room, uint32_t index, size_t *steps);
bool keys_allow_other(const Parse *parse, uint32_t room, const Union *value);

// Whether an undeclared key has to differ from those before it, so as to count towards "minProperties".
bool keys_must_differ(const Parse *parse);

// Counts the declared key, or with NULL another.
void keys_count(Parse *parse, const Word *key);
