// The work is lookahead.h's, which is reached through the request so that not every executable links it.
#include <stdlib.h>

#include "runtime/serve/engine/drafter.h"

typedef struct SchemaDrafter {
    Drafter drafter;
    const Model *model;
    Lookahead *lookaheads[MAX_SEQUENCES]; // NULL before the first guess, and while there is no memory
} SchemaDrafter;

static Lookahead **lookahead_of(Drafter *drafter, const Generation *generation) {
    return &((SchemaDrafter *)drafter)->lookaheads[generation->sequence];
}

static GuessedReply reply_of(Draft draft) {
    const Generation *generation = draft.generation;
    int prompt = (int)generation->request->prompt.count;
    return (GuessedReply){generation->tokens + prompt, generation->count - prompt, draft.count};
}

static bool guess(Drafter *drafter, const Draft *drafts, int count, Guess *guesses, Error *error) {
    (void)error;
    for (int i = 0; i < count; i++) {
        const Generation *generation = drafts[i].generation;
        const StructuredOutput *structured = generation->request->structured;
        Lookahead **lookahead = lookahead_of(drafter, generation);
        if (generation->constraint && !*lookahead) *lookahead = structured->lookahead_new(generation->request);
        if (*lookahead) guesses[i].chance = structured->guess(*lookahead, reply_of(drafts[i]), &guesses[i].token);
    }
    return true;
}

static bool rules_out(Drafter *drafter, Draft draft, int32_t token) {
    const Generation *generation = draft.generation;
    Lookahead *lookahead = *lookahead_of(drafter, generation);
    return lookahead && generation->request->structured->rules_out(lookahead, reply_of(draft), token) &&
           !generation_ends_at(generation, ((SchemaDrafter *)drafter)->model, token);
}

static void forget(Drafter *drafter, const Generation *generation) {
    Lookahead **lookahead = lookahead_of(drafter, generation);
    if (*lookahead) generation->request->structured->lookahead_free(*lookahead);
    *lookahead = NULL;
}

// Its generations have been forgotten.
static void close_drafter(Drafter *drafter) {
    free(drafter);
}

Drafter *schema_drafter_open(const Model *model) {
    SchemaDrafter *schema = calloc(1, sizeof *schema);
    if (!schema) return NULL;
    schema->drafter = (Drafter){.guess = guess, .rules_out = rules_out, .forget = forget, .close = close_drafter};
    schema->model = model;
    return &schema->drafter;
}
