// Looks ahead in a reply that is held to rules: which token they make likely, and which they forbid. It follows the
// reply on recognizers of its own, so nothing that it tries can change what the reply's Constraint allows.
#pragma once

#include "runtime/text/chat/constraint.h"

typedef struct Lookahead Lookahead;

// NULL if there is no memory.
Lookahead *lookahead_new(ReplyRules rules);
void lookahead_free(Lookahead *lookahead);

// The reply's tokens. Those before `count` never change, and the `guessed` ones after them may.
typedef struct GuessedReply {
    const int32_t *tokens;
    int count, guessed;
} GuessedReply;

// Writes the likeliest next token and returns its chance, or returns 0.
float lookahead_guess(Lookahead *lookahead, GuessedReply reply, int32_t *token);

// Whether the constraint would refuse the token. It misses a few that are refused, and knows nothing of end tokens.
bool lookahead_rules_out(Lookahead *lookahead, GuessedReply reply, int32_t token);
