// Where the last 4, 2 and 1 tokens of a growing text last came before. It is a cache: a place may be missing, or be
// that of other tokens. In return a token costs the same whatever the text.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { SUFFIX_LENGTHS = 3, PLACES_PER_SUFFIX = 2, SUFFIX_PLACES = SUFFIX_LENGTHS * PLACES_PER_SUFFIX };

// Starts zeroed. It takes from 32 to 64 bytes for each token.
typedef struct SuffixIndex {
    int count; // of the tokens that it has
    size_t bucket_count;
    int (*buckets)[PLACES_PER_SUFFIX]; // by the hash of a suffix: the positions after it, the latest first
} SuffixIndex;

void suffix_index_free(SuffixIndex *index);

// Makes room for `count` tokens, which may empty it. False if there is no memory.
bool suffix_index_reserve(SuffixIndex *index, int count);

// Adds those of the first `count` tokens that it lacks.
void suffix_index_add(SuffixIndex *index, const int32_t *tokens, int count);

// Writes the positions that followed the last of `count` tokens, those of the longest suffix first, and 0 for none.
void suffix_index_find(const SuffixIndex *index, const int32_t *tokens, int count, int positions[SUFFIX_PLACES]);
