// The distinct n-grams of a growing list of tokens, by their first n - 1 tokens.
#pragma once

#include <stdint.h>

typedef struct NgramIndex NgramIndex;

// `tokens` is borrowed, and will have at most `most` tokens. Returns NULL if there is no memory; the caller frees it.
NgramIndex *ngram_index_new(const int32_t *tokens, int most, int n);

// Calls `visit` once with each token that would repeat an n-gram after the first `count`, which never falls.
void ngram_index_find_repeats(NgramIndex *index, int count, void (*visit)(void *context, int32_t token), void *context);
