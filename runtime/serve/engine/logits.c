#include "runtime/serve/engine/logits.h"

#include <stdlib.h>

#include "runtime/base/bitset.h"
#include "runtime/serve/engine/ngram_index.h"

typedef struct LogitsState {
    Adjustments *adjustments; // NULL if nothing is biased or penalized
    int counted;              // the tokens that the penalties know of
    NgramIndex *ngrams;       // NULL unless some are banned

    // A bias may hold for one position only. These are the tokens that have one, and their lasting biases.
    TokenBias *overridden;
    int overridden_count;

    uint8_t *mask;   // NULL without a constraint
    bool has_ruling; // the constraint has made the mask, which otherwise rules out only end tokens
} LogitsState;

static bool penalizes(const GenerationSettings *settings) {
    return settings->presence_penalty != 0 || settings->frequency_penalty != 0 || settings->repetition_penalty != 1;
}

static bool is_too_short(const Generation *generation) {
    const GenerationSettings *settings = &generation->request->settings;
    return generation->new_tokens < max_of(settings->min_new_tokens, generation->request->min_tokens) ||
           generation->count < settings->min_length;
}

static bool needs_adjustments(const Generation *generation) {
    const GenerationSettings *settings = &generation->request->settings;
    return generation->request->bias_count || settings->bias_count || penalizes(settings) ||
           settings->no_repeat_ngram_size || is_too_short(generation);
}

static void for_end_tokens(Generation *generation, const Model *model, void (*visit)(void *context, int32_t token),
                           void *context) {
    const ModelPlan *plan = model->plan;
    const Request *request = generation->request;
    for (int i = 0; i < request->stop_token_count; i++) visit(context, request->stop_tokens[i]);
    for (int i = 0; i <= plan->end_token_count; i++) {
        int32_t end = i < plan->end_token_count ? plan->end_tokens[i]
                                                : tokenizer_end_token(model_tokenizer(model, request->adapter));
        if (end >= 0 && end < model_vocabulary(model, request->adapter)) visit(context, end);
    }
}

// Biases and penalties

static bool is_lasting(const SequenceBias *bias) {
    return bias->count == 1 && !bias->first_only;
}

static bool is_in_vocabulary(const LogitsState *state, const SequenceBias *bias) {
    return bias->tokens[bias->count - 1] >= 0 && bias->tokens[bias->count - 1] < state->adjustments->vocabulary;
}

static void add_lasting_biases(LogitsState *state, const Request *request) {
    const SequenceBias *biases = request->settings.biases;
    for (int i = 0; i < request->bias_count; i++)
        adjustments_at(state->adjustments, request->biases[i].token)->bias += request->biases[i].bias;
    for (int i = 0; i < request->settings.bias_count; i++)
        if (is_lasting(&biases[i]) && is_in_vocabulary(state, &biases[i]))
            adjustments_at(state->adjustments, *biases[i].tokens)->bias += biases[i].bias;
}

// A token's bias, to be changed for this position only.
static float *override_bias(LogitsState *state, int32_t token) {
    float *bias = &adjustments_at(state->adjustments, token)->bias;
    state->overridden[state->overridden_count++] = (TokenBias){token, *bias};
    return bias;
}

static void undo_overrides(LogitsState *state) {
    while (state->overridden_count) {
        TokenBias before = state->overridden[--state->overridden_count];
        adjustments_at(state->adjustments, before.token)->bias = before.bias;
    }
}

static void ban(void *state, int32_t token) {
    *override_bias(state, token) = BANNING_BIAS;
}

static void add_sequence_biases(const Generation *generation) {
    const GenerationSettings *settings = &generation->request->settings;
    for (int i = 0; i < settings->bias_count; i++) {
        const SequenceBias *bias = &settings->biases[i];
        int before = bias->count - 1;
        if (!is_lasting(bias) && is_in_vocabulary(generation->logits, bias) &&
            !(bias->first_only && generation->new_tokens) && bias->count <= generation->count &&
            memcmp(generation->tokens + generation->count - before, bias->tokens, before * sizeof(int32_t)) == 0)
            *override_bias(generation->logits, bias->tokens[before]) += bias->bias;
    }
}

static void count_new_tokens(const Generation *generation) {
    const Request *request = generation->request;
    LogitsState *state = generation->logits;
    bool bans_all = request->settings.no_repeat_ngram_size == 1;
    for (; (bans_all || penalizes(&request->settings)) && state->counted < generation->count; state->counted++) {
        Adjustment *entry = adjustments_at(state->adjustments, generation->tokens[state->counted]);
        entry->seen = max_of(entry->seen, 1) + (state->counted >= (int)request->prompt.count);
        if (bans_all) entry->bias = BANNING_BIAS;
    }
}

static Adjustments *adjust(Generation *generation, const Model *model) {
    LogitsState *state = generation->logits;
    if (!needs_adjustments(generation)) return NULL;
    undo_overrides(state);
    count_new_tokens(generation);
    add_sequence_biases(generation);
    if (state->ngrams) ngram_index_find_repeats(state->ngrams, generation->count, ban, state);
    if (is_too_short(generation)) for_end_tokens(generation, model, ban, state);
    return state->adjustments;
}

static bool begin_adjustments(const Generation *generation, const Model *model, int most_tokens) {
    const Request *request = generation->request;
    const GenerationSettings *settings = &request->settings;
    LogitsState *state = generation->logits;
    int vocabulary = model_vocabulary(model, request->adapter), n = settings->no_repeat_ngram_size;
    int most_overridden =
        settings->bias_count + (n > 1 ? vocabulary : 0) + request->stop_token_count + model->plan->end_token_count + 1;
    Penalties penalties = {settings->repetition_penalty, settings->presence_penalty, settings->frequency_penalty};
    if (!(state->adjustments = adjustments_new(vocabulary, penalties)) ||
        !(state->overridden = malloc(most_overridden * sizeof *state->overridden)) ||
        (n > 1 && !(state->ngrams = ngram_index_new(generation->tokens, most_tokens, n))))
        return false;
    add_lasting_biases(state, request);
    return true;
}

// Masks

typedef struct Ending {
    const Generation *generation;
    const Model *model;
    bool is_allowed;
} Ending;

static void rule_on_end_token(void *context, int32_t token) {
    const Ending *ending = context;
    if (!ending->is_allowed || generation_ends_at(ending->generation, ending->model, token))
        bitset_put(ending->generation->logits->mask, token, ending->is_allowed);
}

// Without a ruling, only the end tokens are masked, and only if the answer may not end.
static const uint8_t *make_mask(Generation *generation, const Model *model, bool with_ruling) {
    const StructuredOutput *structured = generation->request->structured;
    LogitsState *state = generation->logits;
    int vocabulary = model_vocabulary(model, generation->request->adapter);
    bool may_end = structured->may_end(generation->constraint);
    state->has_ruling = with_ruling;
    if (!with_ruling && may_end) return NULL;
    if (with_ruling) structured->mask(generation->constraint, state->mask, vocabulary);
    else bitset_fill(state->mask, vocabulary);
    for_end_tokens(generation, model, rule_on_end_token, &(Ending){generation, model, may_end});
    return state->mask;
}

// In a grammar's content the mask is exact. Elsewhere it is not, and costs more. But a model mostly keeps to the form
// of its reasoning and its calls by itself, so there the mask is the second resort.
bool logits_may_refuse(const Generation *generation) {
    const Request *request = generation->request;
    return generation->constraint && !request->draws_nothing &&
           !request->structured->is_in_content(generation->constraint);
}

bool logits_refuse(Generation *generation, const Model *model, int32_t token, Draw *draw) {
    if (!logits_may_refuse(generation) || draw->logprobs.kind == LOGPROBS_OF_GIVEN ||
        generation_ends_at(generation, model, token) ||
        generation->request->structured->allows(generation->constraint, token))
        return false;
    if (!generation->logits->has_ruling) draw->mask = make_mask(generation, model, true);
    bitset_put(generation->logits->mask, token, false);
    return true;
}

// Generations

bool logits_begin(Generation *generation, const Model *model, int most_tokens) {
    LogitsState *state = generation->logits = calloc(1, sizeof *state);
    size_t mask_bytes = bitset_bytes(model_vocabulary(model, generation->request->adapter));
    return state && (!generation->constraint || (state->mask = malloc(mask_bytes))) &&
           (!needs_adjustments(generation) || begin_adjustments(generation, model, most_tokens));
}

void logits_end(Generation *generation) {
    LogitsState *state = generation->logits;
    if (!state) return;
    free(state->adjustments);
    free(state->ngrams);
    free(state->overridden);
    free(state->mask);
    free(state);
}

bool logits_follow_tokens(const Generation *generation) {
    return generation->constraint || needs_adjustments(generation);
}

Draw logits_describe(Generation *generation, const Model *model, int position) {
    const Request *request = generation->request;
    if (position + 1 < generation->count)
        return (Draw){.logprobs = {LOGPROBS_OF_GIVEN, generation->tokens[position + 1], request->top_prompt_logprobs}};
    if (request->draws_nothing) return (Draw){0};
    return (Draw){
        adjust(generation, model),
        generation->constraint ? make_mask(generation, model, !logits_may_refuse(generation)) : NULL,
        .logprobs = {request->logprobs ? LOGPROBS_OF_DRAWN : LOGPROBS_NONE, .top_count = request->top_logprobs}};
}
