// Passes over a row of logits. They go a vector at a time, and leave the few tokens that matter to scalar code.
#pragma once

#include <stdint.h>

typedef struct Logits {
    const float *values;
    int vocabulary;
} Logits;

// Goes through the tokens whose logits are above a floor, or are NaN, in order. One of zeros is at the start.
typedef struct Above {
    int end;          // of the last 32 tokens that were compared
    uint32_t pending; // a bit for each of those that is still to come
} Above;

// On to the next 32 tokens of which any is above, or to the end.
Above logits_find_above(Logits logits, int first, float floor);

// The next token, or -1. A floor that has risen may let some more tokens by.
static inline int logits_next_above(Logits logits, Above *above, float floor) {
    if (!above->pending) *above = logits_find_above(logits, above->end, floor);
    if (!above->pending) return -1;
    const int token = above->end - 32 + __builtin_ctz(above->pending);
    above->pending &= above->pending - 1;
    return token;
}

// The first of the largest logits, DRAWN_NOT_FINITE or DRAWN_NOTHING.
int logits_likeliest(Logits logits);

// The sum of exp((logit - largest) / temperature) over the logits up to `ceiling`. It is within 1e-5 of itself, but for
// terms below e^-40.
double logits_sum_exponentials(Logits logits, float ceiling, float largest, float temperature);

// 1 for the likeliest. Of tokens that tie, the lowest id comes first.
int logits_rank(Logits logits, int token);
