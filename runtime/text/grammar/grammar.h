// Keeps a model's answer to JSON that a schema accepts, by ruling out tokens before each is drawn.
#pragma once

#include <jansson.h>

#include "runtime/text/tokenizer.h"

// Both are immutable once made, so any thread may use them.
typedef struct Grammar Grammar;
typedef struct TokenTrie TokenTrie; // a tokenizer's tokens, arranged to be tried quickly

// Refuses, naming the keyword and its place, what it cannot enforce. Keeps nothing of `schema`, and shares
// nothing with calls on other threads.
Grammar *grammar_from_schema(const json_t *schema, Error *error);
void grammar_free(Grammar *grammar);
size_t grammar_bytes(const Grammar *grammar); // of the heap that it holds

TokenTrie *token_trie_new(const Tokenizer *tokenizer, Error *error);
void token_trie_free(TokenTrie *trie);

// How far one answer has come. It borrows the grammar and the trie.
typedef struct GrammarState GrammarState;

GrammarState *grammar_start(const Grammar *grammar, const TokenTrie *trie, Error *error);
void grammar_state_free(GrammarState *state);

// Writes the bitset of those of `count` tokens that can come next, which no special one can.
void grammar_mask(GrammarState *state, uint8_t *mask, int count);

bool grammar_allows(GrammarState *state, int32_t token);

// False, changing nothing, for a token that cannot come next.
bool grammar_accept(GrammarState *state, int32_t token);

// Whether the text so far is a whole value, so that the answer may end; and whether nothing can follow it.
bool grammar_may_end(const GrammarState *state);
bool grammar_must_end(const GrammarState *state);
