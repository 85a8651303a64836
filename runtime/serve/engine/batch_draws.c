#include "runtime/serve/engine/batch_draws.h"

#include "runtime/serve/engine/logits.h"

bool batch_draw(Batch *batch, const Model *model, Session *session, Error *error) {
    Draw *draw = batch->draws;
    for (int i = 0; i < batch->count; i++) {
        Generation *generation = batch->fed[i];
        for (int left = batch->feeds[i].outputs; left; left--)
            *draw++ = generation ? logits_describe(generation, model, batch->lengths[i] - left) : (Draw){0};
    }
    return session_draw(session, batch->draws, error);
}

bool batch_may_redraw(const Batch *batch) {
    for (int i = 0; i < batch->count; i++)
        if (batch->fed[i] && batch->feeds[i].outputs && logits_may_refuse(batch->fed[i])) return true;
    return false;
}

// Returns whether it changed any draw. A generation that has left has taken what its draws point to.
static bool refuse_tokens(Batch *batch, const Model *model, const Session *session) {
    bool has_refused = false;
    for (int i = 0, output = 0; i < batch->count; i++) {
        for (int end = output + batch->feeds[i].outputs; output < end; output++) {
            int32_t token;
            if (!batch->fed[i]) batch->draws[output] = (Draw){0};
            else if (session_token(session, output, &token, &(Error){0}))
                has_refused |= logits_refuse(batch->fed[i], model, token, &batch->draws[output]);
        }
    }
    return has_refused;
}

// The other outputs draw the same tokens again.
bool batch_wait(Batch *batch, const Model *model, Session *session, Error *error) {
    bool ok = session_wait(session, error);
    while (ok && batch_may_redraw(batch) && refuse_tokens(batch, model, session))
        ok = session_redraw(session, batch->draws, error) && session_wait(session, error);
    return ok;
}

void batch_take_output(const Batch *batch, const Model *model, const Session *session, Generation *generation,
                       int output) {
    const Draw *draw = &batch->draws[output];
    const Logprobs *logprobs = draw->logprobs.kind ? session_logprobs(session, output) : NULL;
    int32_t token;
    if (generation->finish) return;
    if (!session_token(session, output, &token, &generation->error)) {
        if (token == DRAWN_NOTHING && draw->mask)
            error_set(&generation->error, "the tokenizer has no token that can go on as the schema requires");
        generation->finish = FINISH_FAILED;
    } else if (draw->logprobs.kind == LOGPROBS_OF_GIVEN) {
        const int32_t *given = &generation->tokens[++generation->scored];
        generation->report(generation, (GenerationEvent){.token = given, .logprobs = logprobs, .is_of_prompt = true});
    } else if (generation->request->draws_nothing) generation->finish = FINISH_LENGTH;
    else generation_advance(generation, model, token, logprobs);
}
