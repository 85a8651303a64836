// How much of each draft a step should verify. Costs and gains are both counted in tokens: a second costs as many as
// decoding brings in one.
#pragma once

#include "templates/step.h"

// `of_first[i]` is the chance that a draft's first i + 1 tokens are all right, and so what row i + 1 is worth.
typedef struct DraftChances {
    int count;
    float of_first[MAX_TENTATIVE];
} DraftChances;

static inline float draft_chance(const DraftChances *chances) {
    return chances->count ? chances->of_first[chances->count - 1] : 1;
}

// `chance` holds if the tokens before are right.
static inline void draft_chances_add(DraftChances *chances, float chance) {
    float of_all = draft_chance(chances) * chance;
    chances->of_first[chances->count++] = of_all;
}

// Of all drafts' rows together. They need not rise evenly: kernels take rows in blocks.
typedef struct RowPrices {
    int most_rows;
    double tokens[BATCH_ROWS]; // by the count of rows
} RowPrices;

typedef struct DraftLengths {
    int rows;
    double tokens, gain; // that they are expected to bring, and that less their price
    int lengths[BATCH_ROWS];
} DraftLengths;

// Those with the greatest gain, and of equal ones the longest.
DraftLengths draft_lengths_choose(const DraftChances *drafts, int count, const RowPrices *prices);

// A draft, before a drafter that takes time is asked.
typedef struct DraftOutlook {
    DraftChances chances;
    int most_tokens;    // no more than it has, if it has stopped growing
    float other_chance; // of the next token, as other drafters have guessed it
    float hit_rate;     // of this drafter; 0 if it would not be asked
} DraftOutlook;

// Whether asking the drafter for one or more tokens gains more than `price` for each.
bool draft_lengths_pay_for_guesses(const DraftOutlook *drafts, int count, const RowPrices *prices, double price);
