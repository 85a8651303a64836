#include "runtime/engine/steering.h"

#include <math.h>

#include "runtime/cpu/sample.h"

static bool penalizes(const Steering *steering) {
    return steering->presence_penalty != 0 || steering->frequency_penalty != 0 ||
           (steering->repetition_penalty != 0 && steering->repetition_penalty != 1);
}

bool steering_is_needed(const Request *request) {
    return request->logprobs || request->steering.bias_count || request->steering.grammar ||
           penalizes(&request->steering);
}

// Log-probabilities

static float log_total(const float *logits, int vocabulary) {
    float largest = -INFINITY;
    double total = 0;
    for (int i = 0; i < vocabulary; i++) largest = logits[i] > largest ? logits[i] : largest;
    for (int i = 0; i < vocabulary; i++) total += expf(logits[i] - largest);
    return largest + (float)log(total);
}

// By falling probability; of those that tie, the lowest id first.
static void find_top(const float *logits, int vocabulary, float total, int wanted, Logprobs *logprobs) {
    Logprob *top = logprobs->top;
    int count = 0;
    for (int token = 0; wanted && token < vocabulary; token++) {
        if (count == wanted && !(logits[token] > logits[top[count - 1].token])) continue;
        int place = count < wanted ? count++ : count - 1;
        for (; place && logits[token] > logits[top[place - 1].token]; place--) top[place] = top[place - 1];
        top[place] = (Logprob){token, logits[token] - total};
    }
    logprobs->top_count = count;
}

// Steering

static void penalize(const Generation *generation, float *logits, int *counts) {
    const Steering *steering = &generation->request->steering;
    const int32_t *tokens = generation->tokens;
    int first_new = generation->count - generation->new_tokens;
    float factor = steering->repetition_penalty != 0 ? steering->repetition_penalty : 1;
    for (int i = 0; i < generation->count; i++) {
        float *logit = &logits[tokens[i]];
        if (!counts[tokens[i]]) *logit = *logit > 0 ? *logit / factor : *logit * factor, counts[tokens[i]] = 1;
    }
    for (int i = first_new; i < generation->count; i++)
        logits[tokens[i]] -= steering->frequency_penalty + (counts[tokens[i]]++ == 1 ? steering->presence_penalty : 0);
    for (int i = 0; i < generation->count; i++) counts[tokens[i]] = 0;
}

// An end token may come exactly when the value is whole. `spare` has room for the logits.
static void constrain(Generation *generation, const Model *model, float *logits, float *spare, int vocabulary) {
    const ModelPlan *plan = model->plan;
    int32_t own_end = tokenizer_end_token(model_tokenizer(model, generation->request->adapter));
    bool may_end = grammar_may_end(generation->grammar);
    if (may_end) memcpy(spare, logits, vocabulary * sizeof *logits);
    grammar_mask(generation->grammar, logits, vocabulary);
    for (int i = 0; i <= plan->end_token_count; i++) {
        int32_t end = i < plan->end_token_count ? plan->end_tokens[i] : own_end;
        if (end >= 0 && end < vocabulary) logits[end] = may_end ? spare[end] : -INFINITY;
    }
}

int32_t steering_draw(Generation *generation, const Model *model, const float *logits, SteeringRoom room,
                      Logprobs *logprobs) {
    const Request *request = generation->request;
    const Steering *steering = &request->steering;
    int vocabulary = model_vocabulary(model, request->adapter);
    float *steered = memcpy(room.logits, logits, vocabulary * sizeof *logits);
    for (int i = 0; i < steering->bias_count; i++) steered[steering->biases[i].token] += steering->biases[i].bias;
    if (penalizes(steering)) penalize(generation, steered, room.counts);
    if (generation->grammar) constrain(generation, model, steered, steered + vocabulary, vocabulary);
    int32_t token = sample_token(steered, vocabulary, generation_sampling(generation), generation->count - 1);
    if (token < 0 || !request->logprobs) return token;
    float total = log_total(logits, vocabulary);
    logprobs->drawn = (Logprob){token, logits[token] - total};
    find_top(logits, vocabulary, total, request->top_logprobs, logprobs);
    return token;
}
