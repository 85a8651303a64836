// A generation's record of how often each drafter has been right. A guess is scored once its token is known, whether or
// not a step has verified it, so the record of a free drafter goes on while nothing is drafted.
#pragma once

#include "runtime/serve/engine/drafter.h"

enum { MAX_DRAFTERS = 4 };

typedef struct DrafterRecord {
    float log_odds; // are added to those of the drafter's own chances
    float hit_rate; // of its latest guesses
    int guesses;    // that `hit_rate` rests on
    bool has_hit;   // ever
} DrafterRecord;

// What is known of one token of a draft.
typedef struct GuessedToken {
    Guess guesses[MAX_DRAFTERS]; // with their chances corrected by the record
    Guess chosen;
} GuessedToken;

typedef struct Acceptance {
    bool has_begun;
    DrafterRecord records[MAX_DRAFTERS];
    int position, count; // of the last draft's tokens in the generation's
    GuessedToken tokens[MAX_TENTATIVE];
} Acceptance;

// Scores the last draft, and begins an empty one. A generation's records start as `usual`, which follow all
// generations'.
void acceptance_begin_draft(Acceptance *acceptance, const Generation *generation, DrafterRecord usual[MAX_DRAFTERS]);

// Notes a drafter's guess of the draft's token number `index`, and chooses anew among that token's guesses.
void acceptance_add_guess(Acceptance *acceptance, int index, int drafter, Guess guess);

// Its chance is 0 if there is none.
static inline Guess acceptance_chosen(const Acceptance *acceptance, int index) {
    return index < acceptance->count ? acceptance->tokens[index].chosen : (Guess){0};
}
