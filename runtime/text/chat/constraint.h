// Which tokens a reply may go on with, so that its calls fit their tools and its content its grammar. Reasoning is
// free.
#pragma once

#include "runtime/text/chat/tool_set.h"

// All of it is borrowed.
typedef struct ReplyRules {
    const ChatFormat *format; // NULL if the reply is all content
    const TokenTrie *trie;
    const ToolSet *tools;   // held; may be NULL
    const Grammar *content; // may be NULL
    bool opens_reasoning;
} ReplyRules;

typedef struct Constraint Constraint;

Constraint *constraint_new(ReplyRules rules, Error *error);
void constraint_free(Constraint *constraint);

// These know nothing of end tokens, which may come exactly when constraint_may_end.

bool constraint_allows(Constraint *constraint, int32_t token);

// Writes the bitset of those of `count` tokens that are allowed. Outside the grammar's content it may have a few more.
void constraint_mask(Constraint *constraint, uint8_t *mask, int count);

// Takes a token that is allowed.
void constraint_accept(Constraint *constraint, int32_t token);

bool constraint_may_end(const Constraint *constraint);
bool constraint_must_end(const Constraint *constraint);

// Whether the grammar's content has begun. From there on nothing is a marker.
bool constraint_is_in_content(const Constraint *constraint);

// Whether the text ends in part of a marker that must not become content.
bool constraint_is_in_marker(const Constraint *constraint);
