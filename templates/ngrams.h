// The row of a table that a hash of the latest tokens selects. For both back ends.
#pragma once

#include "templates/portable.h"

enum { MAX_NGRAM = 8 }; // tokens

// The n-grams of each length from 2 to `longest` have `heads` hashes each, and each hash has its own range of rows.
typedef struct Ngrams {
    int longest, heads;
    int boundary; // a token that no n-gram reaches across, and that stands in for those before it
} Ngrams;

CONSTEXPR int ngram_hashes(Ngrams ngrams) {
    return (ngrams.longest - 1) * ngrams.heads;
}

// `numbers` has a multiplier for each place in an n-gram, then each hash's count of rows, then each hash's first row.
// `recent` has the tokens less the boundary, the latest first.
INLINE int ngram_row(Ngrams ngrams, const long long *numbers, const float *recent, int hash) {
    unsigned long long mixed = 0;
    bool cut = false;
    for (int i = 0; i < ngrams.longest; i++) {
        unsigned long long token = ngrams.boundary + (cut ? 0 : (int)recent[i]);
        if (i < 2 + hash / ngrams.heads) mixed ^= token * numbers[i];
        cut |= i > 0 && recent[i] == 0;
    }
    const long long *rows = numbers + ngrams.longest + hash;
    long long count = rows[0], first = rows[ngram_hashes(ngrams)], rest = (long long)mixed % count;
    return (int)(first + (rest < 0 ? rest + count : rest));
}
