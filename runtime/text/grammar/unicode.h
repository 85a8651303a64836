// The sets of characters that a pattern names with \p.
#pragma once

#include "runtime/base/bytes.h"
#include "runtime/text/grammar/budget.h"

// Appends the Intervals of a general category, such as L or Lu, or of a property that emoji have; or all the others.
bool unicode_add_property(ByteView name, bool is_negated, ByteBuffer *intervals, Budget *budget, Error *error);
