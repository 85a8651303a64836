#include "runtime/serve/api/settings.h"

#include <limits.h>
#include <stdlib.h>

enum { USUAL_COMPLETION_TOKENS = 16 }; // OpenAI's default for /v1/completions

static bool read_sampling(const json_t *body, Sampling *sampling, Refusal *refusal) {
    const json_t *seed = field_of(body, "seed");
    if (seed && !json_is_integer(seed)) return REFUSE(refusal, "seed", "'seed' must be a whole number");
    if (seed) sampling->seed = json_integer_value(seed);
    bool ok = field_real(body, "temperature", 0, 2, &sampling->temperature, refusal) &&
              field_real(body, "top_p", 0, 1, &sampling->top_p, refusal) &&
              field_real(body, "min_p", 0, 1, &sampling->min_p, refusal) &&
              field_integer(body, "top_k", -1, INT_MAX, &sampling->top_k, refusal);
    sampling->top_k = max_of(sampling->top_k, 0);
    return ok;
}

static bool read_stops(CompletionParams *params, const json_t *body, GenerationSettings *settings, Refusal *refusal) {
    const json_t *given = field_of(body, "stop");
    size_t count = json_is_array(given) ? json_array_size(given) : given != NULL;
    if (given) settings->stop_count = 0;
    for (size_t i = 0; i < count; i++) {
        const json_t *stop = json_is_array(given) ? json_array_get(given, i) : given;
        size_t size = json_string_length(stop);
        if (count > MAX_STOPS || !size || size > MAX_STOP_BYTES)
            return REFUSE(refusal, "stop", "'stop' must be at most %d strings, each of 1 to %d bytes", MAX_STOPS,
                          MAX_STOP_BYTES);
        if (!(params->stops[i] = malloc(size))) return FAIL(&refusal->error, "out of memory");
        settings->stops[settings->stop_count++] =
            (StopString){memcpy(params->stops[i], json_string_value(stop), size), size};
    }
    return true;
}

static bool read_stop_tokens(CompletionParams *params, const json_t *body, Request *request, Refusal *refusal) {
    int vocabulary = model_vocabulary(params->catalog->model, request->adapter);
    const json_t *given = field_of(body, "stop_token_ids");
    TokenList tokens = {0};
    bool ok = !given || (json_array_size(given) <= MAX_STOP_TOKENS && read_token_ids(given, &tokens));
    request->stop_tokens = params->stop_tokens = tokens.ids, request->stop_token_count = (int)tokens.count;
    for (size_t i = 0; ok && i < tokens.count; i++) ok = tokens.ids[i] >= 0 && tokens.ids[i] < vocabulary;
    return ok || REFUSE(refusal, "stop_token_ids", "'stop_token_ids' must be a list of at most %d token ids below %d",
                        MAX_STOP_TOKENS, vocabulary);
}

// llama.cpp has -1 for no limit. A limit of 0 scores a prompt, or caches it.
static bool read_lengths(const CompletionParams *params, const json_t *body, Request *request, Refusal *refusal) {
    GenerationSettings *settings = &request->settings;
    const char *field = field_of(body, "max_completion_tokens") ? "max_completion_tokens" : "max_tokens";
    int *most = &settings->max_new_tokens;
    if (!params->is_chat && !(*most && *most < USUAL_COMPLETION_TOKENS)) *most = USUAL_COMPLETION_TOKENS;
    if (json_number_value(field_of(body, field)) == -1) *most = INT_MAX;
    else if (!field_integer(body, field, params->may_draw_nothing ? 0 : 1, INT_MAX, most, refusal)) return false;
    request->draws_nothing = field_of(body, field) && !*most;
    if (field_of(body, "min_tokens")) settings->min_new_tokens = settings->min_length = 0;
    return field_integer(body, "min_tokens", 0, *most || request->draws_nothing ? *most : INT_MAX, &request->min_tokens,
                         refusal) &&
           field_boolean(body, "ignore_eos", &request->ignores_end, refusal);
}

// A penalty counts all tokens, which is llama.cpp's `repeat_last_n` of -1.
static bool read_penalties(const json_t *body, GenerationSettings *settings, Refusal *refusal) {
    int last = -1;
    if (!field_real(body, "presence_penalty", -2, 2, &settings->presence_penalty, refusal) ||
        !field_real(body, "frequency_penalty", -2, 2, &settings->frequency_penalty, refusal) ||
        !field_real(body, "repetition_penalty", 0.01, 100, &settings->repetition_penalty, refusal) ||
        !field_integer(body, "repeat_last_n", -1, INT_MAX, &last, refusal))
        return false;
    return last == -1 ||
           (settings->presence_penalty == 0 && settings->frequency_penalty == 0 && settings->repetition_penalty == 1) ||
           refuse_field(refusal, "repeat_last_n");
}

// llama.cpp has false for a ban.
static bool add_bias(CompletionParams *params, Request *request, json_int_t token, const json_t *value) {
    double bias = json_is_false(value) ? BANNING_BIAS : json_number_value(value);
    params->biases[request->bias_count++] = (TokenBias){(int32_t)token, (float)bias};
    return token >= 0 && token < model_vocabulary(params->catalog->model, request->adapter) &&
           (json_is_false(value) || (json_is_number(value) && bias >= -100 && bias <= 100));
}

// An object, or llama.cpp's list of pairs.
static bool read_biases(CompletionParams *params, const json_t *body, Request *request, Refusal *refusal) {
    json_t *given = field_of(body, "logit_bias"), *value;
    if (!given) return true;
    request->biases = params->biases = calloc(json_object_size(given) + json_array_size(given) + 1, sizeof(TokenBias));
    if (!params->biases) return FAIL(&refusal->error, "out of memory");
    bool ok = json_is_object(given) || json_is_array(given);
    const char *key;
    json_object_foreach (given, key, value)
        ok = ok && *key && !key[strspn(key, "0123456789")] && add_bias(params, request, strtol(key, NULL, 10), value);
    for (size_t i = 0; ok && i < json_array_size(given); i++) {
        json_int_t token;
        ok = json_unpack(json_array_get(given, i), "[Io!]", &token, &value) == 0 &&
             add_bias(params, request, token, value);
    }
    return ok || REFUSE(refusal, "logit_bias", "'logit_bias' must map token ids below %d to numbers from -100 to 100",
                        model_vocabulary(params->catalog->model, request->adapter));
}

bool settings_read(CompletionParams *params, const json_t *body, Request *request, Refusal *refusal) {
    GenerationSettings *settings = &request->settings;
    settings->sampling.seed = params->seed;
    return read_lengths(params, body, request, refusal) && read_penalties(body, settings, refusal) &&
           read_sampling(body, &settings->sampling, refusal) && read_stops(params, body, settings, refusal) &&
           read_stop_tokens(params, body, request, refusal) && read_biases(params, body, request, refusal);
}
