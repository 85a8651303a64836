// A drafter guesses how generations go on, a token at a time. A wrong guess costs only time.
//
// It is called from the scheduler's thread, for generations that have no step in flight or, if its guesses are free,
// one that draws their next token. So a drafter may read what the model's session has left of their last step, as a
// checkpoint's own multi-token head would need to.
#pragma once

#include "runtime/serve/engine/generation.h"

// The guesses that have been chosen so far, from any drafter, are in the generation's `tokens` after its `count`. A
// draft starts empty and grows by one token between calls, but a drafter may be left out of any call.
typedef struct Draft {
    const Generation *generation; // while it runs, no other has its `sequence`
    int count;                    // less than MAX_TENTATIVE
} Draft;

typedef struct Guess {
    int32_t token;
    float chance; // that it is right if the draft is, from 0 to 1; 0 for no guess
} Guess;

// What a call of `guess` would take.
typedef struct GuessCost {
    double seconds;
    double catch_up_seconds; // beyond those, for reading text that it has not seen; only once
} GuessCost;

typedef struct Drafter Drafter;

struct Drafter {
    // Fills in the guess of the token after each draft. They come zeroed. False only if the device failed.
    bool (*guess)(Drafter *drafter, const Draft *drafts, int count, Guess *guesses, Error *error);

    // Both are NULL if guesses cost next to nothing. The second is false where asking would be in vain.
    GuessCost (*cost)(const Drafter *drafter, const Draft *drafts, int count);
    bool (*can_guess)(const Drafter *drafter, Draft draft);

    // Whether a token is sure to be wrong after the draft. It follows `guess`, and may be NULL.
    bool (*rules_out)(Drafter *drafter, Draft draft, int32_t token);

    // The generation stops running, and may come back with another `sequence`. It need not have had a draft.
    void (*forget)(Drafter *drafter, const Generation *generation);

    void (*close)(Drafter *drafter);
};

// These return NULL if there is no memory.

// What followed the text's last tokens where they came before, in the generation's own prompt and answer.
Drafter *suffix_drafter_open(void);

// What a schema or the form of a tool call leaves no choice about.
Drafter *schema_drafter_open(const Model *model);
