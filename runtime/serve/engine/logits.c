#include "runtime/serve/engine/logits.h"

#include <math.h>

#include "runtime/exec/cpu/sample.h"

static bool penalizes(const GenerationSettings *settings) {
    return settings->presence_penalty != 0 || settings->frequency_penalty != 0 || settings->repetition_penalty != 1;
}

static bool is_too_short(const Generation *generation) {
    const GenerationSettings *settings = &generation->request->settings;
    return generation->new_tokens < max_of(settings->min_new_tokens, generation->request->min_tokens) ||
           generation->count < settings->min_length;
}

bool logits_need_processing(const Generation *generation) {
    const Request *request = generation->request;
    const GenerationSettings *settings = &request->settings;
    return request->logprobs || request->bias_count || generation->constraint || penalizes(settings) ||
           settings->bias_count || settings->no_repeat_ngram_size || is_too_short(generation);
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

Logprobs logits_score(const float *logits, int vocabulary, int32_t token, int top_count) {
    float total = log_total(logits, vocabulary);
    Logprobs logprobs = {{token, logits[token] - total}, .rank = 1};
    find_top(logits, vocabulary, total, top_count, &logprobs);
    for (int i = 0; i < vocabulary; i++)
        logprobs.rank += logits[i] > logits[token] || (logits[i] == logits[token] && i < token);
    return logprobs;
}

// Biases and penalties

// Whether the generation's last tokens are these.
static bool ends_with(const Generation *generation, const int32_t *tokens, int count) {
    return memcmp(generation->tokens + generation->count - count, tokens, count * sizeof *tokens) == 0;
}

static void add_biases(const Generation *generation, float *logits, int vocabulary) {
    const Request *request = generation->request;
    for (int i = 0; i < request->bias_count; i++) logits[request->biases[i].token] += request->biases[i].bias;
    for (int i = 0; i < request->settings.bias_count; i++) {
        const SequenceBias *bias = &request->settings.biases[i];
        int32_t last = bias->tokens[bias->count - 1];
        if (last >= 0 && last < vocabulary && !(bias->first_only && generation->new_tokens) &&
            bias->count <= generation->count && ends_with(generation, bias->tokens, bias->count - 1))
            logits[last] += bias->bias;
    }
}

static void ban_repeated_ngrams(const Generation *generation, float *logits) {
    int size = generation->request->settings.no_repeat_ngram_size;
    for (int start = 0; size && start <= generation->count - size; start++)
        if (ends_with(generation, generation->tokens + start, size - 1))
            logits[generation->tokens[start + size - 1]] = BANNING_BIAS;
}

static void penalize(const Generation *generation, float *logits, int *counts) {
    const GenerationSettings *settings = &generation->request->settings;
    const int32_t *tokens = generation->tokens;
    int first_new = generation->count - generation->new_tokens;
    float factor = settings->repetition_penalty;
    for (int i = 0; i < generation->count; i++) {
        float *logit = &logits[tokens[i]];
        if (!counts[tokens[i]]) *logit = *logit > 0 ? *logit / factor : *logit * factor, counts[tokens[i]] = 1;
    }
    for (int i = first_new; i < generation->count; i++)
        logits[tokens[i]] -= settings->frequency_penalty + (counts[tokens[i]]++ == 1 ? settings->presence_penalty : 0);
    for (int i = 0; i < generation->count; i++) counts[tokens[i]] = 0;
}

void logits_set_end_tokens(const Generation *generation, const Model *model, float *logits, const float *from,
                           float otherwise) {
    const ModelPlan *plan = model->plan;
    const Request *request = generation->request;
    const Adapter *adapter = request->adapter;
    for (int i = 0; i < request->stop_token_count; i++)
        logits[request->stop_tokens[i]] = from ? from[request->stop_tokens[i]] : otherwise;
    for (int i = 0; i <= plan->end_token_count; i++) {
        int32_t end =
            i < plan->end_token_count ? plan->end_tokens[i] : tokenizer_end_token(model_tokenizer(model, adapter));
        if (end >= 0 && end < model_vocabulary(model, adapter)) logits[end] = from ? from[end] : otherwise;
    }
}

// Sampling

int32_t logits_sample(const Generation *generation, const float *logits, int vocabulary) {
    return sample_token(logits, vocabulary, generation_sampling(generation), generation->count - 1);
}

int32_t logits_process_and_sample(Generation *generation, const Model *model, const float *logits,
                                  LogitsWorkspace workspace, Logprobs *logprobs) {
    const Request *request = generation->request;
    int vocabulary = model_vocabulary(model, request->adapter);
    float *processed = memcpy(workspace.logits, logits, vocabulary * sizeof *logits);
    add_biases(generation, processed, vocabulary);
    if (penalizes(&request->settings)) penalize(generation, processed, workspace.counts);
    ban_repeated_ngrams(generation, processed);
    if (is_too_short(generation)) logits_set_end_tokens(generation, model, processed, NULL, BANNING_BIAS);
    int32_t token = generation->constraint ? request->structured->sample(generation, model, processed, vocabulary)
                                           : logits_sample(generation, processed, vocabulary);
    if (token < 0 || !request->logprobs) return token;
    *logprobs = logits_score(logits, vocabulary, token, request->top_logprobs);
    return token;
}
