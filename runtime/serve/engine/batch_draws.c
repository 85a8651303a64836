#include "runtime/serve/engine/batch_draws.h"

#include "runtime/serve/engine/logits.h"

// Describes the outputs that are due, and skips the others.
static const Draw *describe_round(Batch *batch, const Model *model) {
    Draw *draw = batch->draws;
    for (int i = 0; i < batch->count; i++) {
        Generation *generation = batch->fed[i];
        int outputs = batch->feeds[i].outputs, first = generation ? batch->taken[i] : outputs;
        int end =
            first < outputs && batch_draft_length(batch, i) && logits_follow_tokens(generation) ? first + 1 : outputs;
        for (int j = 0; j < outputs; j++)
            *draw++ = j >= first && j < end ? logits_describe(generation, model, batch->lengths[i] - outputs + j)
                                            : (Draw){.is_skipped = true};
    }
    return batch->draws;
}

bool batch_draw(Batch *batch, const Model *model, Session *session, Error *error) {
    memset(batch->taken, 0, batch->count * sizeof *batch->taken);
    return session_draw(session, describe_round(batch, model), error);
}

bool batch_holds_up_next(const Batch *batch) {
    for (int i = 0; i < batch->count; i++)
        if (batch_draft_length(batch, i) ||
            (batch->fed[i] && batch->feeds[i].outputs && logits_may_refuse(batch->fed[i])))
            return true;
    return false;
}

// Returns whether it changed any draw. A generation that has left has taken what its draws point to.
static bool refuse_tokens(Batch *batch, const Model *model, const Session *session) {
    bool has_refused = false;
    for (int i = 0, output = 0; i < batch->count; i++) {
        for (int end = output + batch->feeds[i].outputs; output < end; output++) {
            int32_t token;
            if (!batch->fed[i]) batch->draws[output] = (Draw){.is_skipped = true};
            else if (!batch->draws[output].is_skipped && session_token(session, output, &token, &(Error){0}))
                has_refused |= logits_refuse(batch->fed[i], model, token, &batch->draws[output]);
        }
    }
    return has_refused;
}

static void take_output(const Batch *batch, const Model *model, const Session *session, Generation *generation,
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

static bool has_overflowed(const Session *session, int output) {
    int32_t token;
    return !session_token(session, output, &token, &(Error){0}) && token == DRAWN_NOT_FINITE;
}

// Takes a feed's outputs of this round, up to the first that parts from its draft. Returns whether any are left.
static bool take_outputs(Batch *batch, const Model *model, const Session *session, int feed, int first_output) {
    Generation *generation = batch->fed[feed];
    int outputs = batch->feeds[feed].outputs, *taken = &batch->taken[feed];
    while (*taken < outputs && !batch->draws[first_output + *taken].is_skipped) {
        int output = (*taken)++;
        if (batch_draft_length(batch, feed) && has_overflowed(session, first_output + output)) {
            generation->draft_overflowed = true, *taken = outputs;
            break;
        }
        bool checks_draft = output < batch_draft_length(batch, feed);
        int32_t drafted = checks_draft ? generation->tokens[generation->count] : 0; // the token drawn replaces it
        take_output(batch, model, session, generation, first_output + output);
        if (checks_draft && (generation->finish || generation->tokens[generation->count - 1] != drafted))
            *taken = outputs;
    }
    return *taken < outputs;
}

// After a refusal, the other outputs draw the same tokens again.
bool batch_take_results(Batch *batch, const Model *model, Session *session, Error *error) {
    for (;;) {
        if (!refuse_tokens(batch, model, session)) {
            bool any_are_left = false;
            for (int i = 0, output = 0; i < batch->count; output += batch->feeds[i++].outputs)
                any_are_left |= batch->fed[i] && take_outputs(batch, model, session, i, output);
            if (!any_are_left) return true;
            describe_round(batch, model);
        }
        if (!session_redraw(session, batch->draws, error) || !session_wait(session, error)) return false;
    }
}
