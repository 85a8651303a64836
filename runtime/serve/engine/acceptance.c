#include "runtime/serve/engine/acceptance.h"

#include <math.h>

#define LOG_ODDS_RATE 0.15f // how far one guess moves them

// In guesses: what a hit rate weighs at the start, and at most.
enum { FIRST_WEIGHT = 6, MOST_WEIGHT = 48 };

// Of a miss before any hit, so that a drafter that knows nothing is soon found out.
enum { EARLY_MISS_WEIGHT = 4 };

static void score(DrafterRecord *record, Guess guess, int32_t token) {
    float is_right = guess.token == token;
    record->log_odds = fminf(fmaxf(record->log_odds + LOG_ODDS_RATE * (is_right - guess.chance), -8), 8);
    record->has_hit |= guess.token == token;
    int weight = record->has_hit ? 1 : EARLY_MISS_WEIGHT;
    record->guesses = min_of(record->guesses + weight, MOST_WEIGHT - FIRST_WEIGHT);
    record->hit_rate += (is_right - record->hit_rate) * (float)weight / (float)(FIRST_WEIGHT + record->guesses);
}

// After a wrong token, the guesses were for another text.
void acceptance_begin_draft(Acceptance *acceptance, const Generation *generation, DrafterRecord usual[MAX_DRAFTERS]) {
    for (int i = 0; !acceptance->has_begun && i < MAX_DRAFTERS; i++)
        acceptance->records[i] =
            (DrafterRecord){usual[i].log_odds, usual[i].hit_rate, usual[i].guesses / 4, usual[i].has_hit};
    for (int i = 0; i < acceptance->count && acceptance->position + i < generation->count; i++) {
        const GuessedToken *guessed = &acceptance->tokens[i];
        int32_t token = generation->tokens[acceptance->position + i];
        for (int drafter = 0; drafter < MAX_DRAFTERS; drafter++) {
            if (guessed->guesses[drafter].chance == 0) continue;
            score(&acceptance->records[drafter], guessed->guesses[drafter], token);
            score(&usual[drafter], guessed->guesses[drafter], token);
        }
        if (guessed->chosen.token != token) break;
    }
    acceptance->has_begun = true, acceptance->position = generation->count, acceptance->count = 0;
}

// Drafters are taken to err independently, and at most one token is right.
static Guess combine(Guess a, Guess b) {
    if (b.chance > a.chance) return combine(b, a);
    if (a.token == b.token) return (Guess){a.token, 1 - (1 - a.chance) * (1 - b.chance)};
    return a.chance == 1 ? a : (Guess){a.token, a.chance * (1 - b.chance) / (1 - a.chance * b.chance)};
}

void acceptance_add_guess(Acceptance *acceptance, int index, int drafter, Guess guess) {
    GuessedToken *guessed = &acceptance->tokens[index];
    if (index == acceptance->count) *guessed = (GuessedToken){0}, acceptance->count++;
    float odds = guess.chance * expf(acceptance->records[drafter].log_odds);
    guess.chance = odds / (odds + (1 - guess.chance));
    guessed->guesses[drafter] = guess;
    guessed->chosen = combine(guess, guessed->chosen);
}
