// Grammars for an answer that is not JSON: its text has no quotes or escapes.
#pragma once

#include "runtime/base/bytes.h"
#include "runtime/text/grammar/grammar.h"

// The whole answer matches `pattern`, which is valid UTF-8 in the dialect of a schema's "pattern".
Grammar *grammar_from_regex(ByteView pattern, Error *error);

// The answer is one of `choices`, which is refused unless it is an array of strings.
Grammar *grammar_from_choices(const json_t *choices, Error *error);
