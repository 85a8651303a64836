#include <stdlib.h>

#include "runtime/serve/engine/drafters/drafter.h"

static bool guess(Drafter *drafter, const Draft *drafts, int count, Guess *guesses, Error *error) {
    (void)drafter, (void)drafts, (void)count, (void)guesses, (void)error;
    return true;
}

static void forget(Drafter *drafter, const Generation *generation) {
    (void)drafter, (void)generation;
}

static void close_drafter(Drafter *drafter) {
    free(drafter);
}

Drafter *schema_drafter_open(const Model *model) {
    (void)model;
    Drafter *drafter = malloc(sizeof *drafter);
    if (drafter) *drafter = (Drafter){.guess = guess, .forget = forget, .close = close_drafter};
    return drafter;
}
