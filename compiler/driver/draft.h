// A draft model is a second compilation, which takes from the first all that the two must agree on.
#pragma once

#include "compiler/driver/compilation.h"

// Reads the draft's spec. NULL if the model has no draft.
Compilation *draft_start(const Compilation *owner);

// Once the owner's graph is built, and the draft's family is known.
void draft_follow(Compilation *draft, const Compilation *owner);

// Once both graphs are built.
void draft_check_vocabulary(const Compilation *draft, const Compilation *owner);
