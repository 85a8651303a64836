#include <stdlib.h>

#include "runtime/serve/engine/drafters/drafter.h"

enum { WINDOW = 1024, LONGEST_MATCH = 16 };

static Guess guess_after(Draft draft) {
    const int32_t *tokens = draft.generation->tokens;
    int end = draft.generation->count + draft.count, longest = 0;
    Guess best = {0};
    for (int at = end - 1; at > max_of(0, end - WINDOW) && longest < LONGEST_MATCH; at--) {
        int length = 0;
        while (length < min_of(at, LONGEST_MATCH) && tokens[at - 1 - length] == tokens[end - 1 - length]) length++;
        if (length > longest) longest = length, best = (Guess){tokens[at], (float)length / ((float)length + 2.5f)};
    }
    return best;
}

static bool guess(Drafter *drafter, const Draft *drafts, int count, Guess *guesses, Error *error) {
    (void)drafter, (void)error;
    for (int i = 0; i < count; i++) guesses[i] = guess_after(drafts[i]);
    return true;
}

static void forget(Drafter *drafter, const Generation *generation) {
    (void)drafter, (void)generation;
}

static void close_drafter(Drafter *drafter) {
    free(drafter);
}

Drafter *suffix_drafter_open(void) {
    Drafter *drafter = malloc(sizeof *drafter);
    if (drafter) *drafter = (Drafter){.guess = guess, .forget = forget, .close = close_drafter};
    return drafter;
}
