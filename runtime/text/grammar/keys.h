// Which keys an object can take next and still be finished. Declared properties come in their order, and others may
// come once none is left that must be written.
#pragma once

#include "runtime/text/grammar/draft.h"

// In a key, an object has one parse for its declared keys and its `rest`, and one for each of its Names. These make
// those parses and join them again, and are false if none is left.
bool keys_expect(Stepper *stepper);
bool keys_end(Stepper *stepper);

// Whether the first kind of parse can take any undeclared key; and whether it can take that or one of `keys`.
bool keys_take_any(const State *state, const Parse *parse);
bool keys_take_among(Stepper *stepper, const Parse *parse, WordRange keys);

bool keys_are_enough(const Parse *parse);
