#include "runtime/serve/http/params.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <xxhash.h>

#include "runtime/serve/engine/generation.h"
#include "runtime/serve/http/body.h"
#include "runtime/serve/http/messages.h"
#include "runtime/text/chat/prompt.h"
#include "runtime/text/chat/reply.h"

enum { USUAL_COMPLETION_TOKENS = 16 }; // OpenAI's default for /v1/completions

// Those from "user" on change no answer.
#define COMMON_FIELDS                                                                                                  \
    "model", "stream", "stream_options", "n", "max_tokens", "temperature", "top_p", "top_k", "min_p", "seed", "stop",  \
        "logprobs", "presence_penalty", "frequency_penalty", "repetition_penalty", "logit_bias", "response_format",    \
        "user", "metadata", "store", "service_tier", "safety_identifier", "prompt_cache_key", "cache_salt",            \
        "prompt_cache_retention", "prompt_cache_options"

static const char *const chat_fields[] = {COMMON_FIELDS,
                                          "messages",
                                          "max_completion_tokens",
                                          "top_logprobs",
                                          "tools",
                                          "tool_choice",
                                          "parallel_tool_calls",
                                          "reasoning_effort",
                                          "chat_template_kwargs",
                                          NULL};
static const char *const completion_fields[] = {COMMON_FIELDS, "prompt", "echo", "best_of", NULL};

// Clients send these as they would null.
static void drop_neutral_fields(json_t *body) {
    json_t *neutral = json_pack("{s[s] sf ss ss sb}", "modalities", "text", "typical_p", 1.0, "suffix", "", "stop", "",
                                "logprobs", false);
    const char *name;
    json_t *value;
    json_object_foreach (neutral, name, value) {
        const json_t *given = json_object_get(body, name);
        bool are_numbers = json_is_number(given) && json_is_number(value);
        if (are_numbers ? json_number_value(given) == json_number_value(value) : json_equal(given, value))
            json_object_del(body, name);
    }
    json_decref(neutral);
}

// What all prompts share

static bool read_model(CompletionParams *params, const json_t *body, Refusal *refusal) {
    const char *name = params->catalog->base->name;
    if (!field_text(body, "model", &name, refusal)) return false;
    return (params->served = catalog_acquire(params->catalog, name, refusal)) ||
           (refusal_name(refusal, "model"), false);
}

// The hash has a secret key, so that nobody can aim at another's.
static bool read_scope(const CompletionParams *params, const json_t *body, Scope *scope, Refusal *refusal) {
    json_t *fields = json_pack("[O? O? O? O?]", field_of(body, "user"), field_of(body, "safety_identifier"),
                               field_of(body, "prompt_cache_key"), field_of(body, "cache_salt"));
    char *text = json_dumps(fields, JSON_COMPACT);
    json_decref(fields);
    if (!text) return FAIL(&refusal->error, "out of memory");
    XXH128_hash_t hash = XXH3_128bits_withSeed(text, strlen(text), params->catalog->scope_key);
    *scope = (Scope){params->client, {hash.low64, hash.high64}};
    free(text);
    return true;
}

static bool read_streaming(CompletionParams *params, const json_t *body, Refusal *refusal) {
    const json_t *options = field_of(body, "stream_options");
    if (options && !json_is_object(options))
        return REFUSE(refusal, "stream_options", "'stream_options' must be an object");
    return field_boolean(body, "stream", &params->streams, refusal) &&
           field_boolean(options, "include_usage", &params->streams_usage, refusal);
}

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

static bool read_logprobs(const CompletionParams *params, const json_t *body, Request *request, Refusal *refusal) {
    if (!params->is_chat) {
        request->logprobs = field_of(body, "logprobs") != NULL;
        return field_integer(body, "logprobs", 0, MAX_TOP_LOGPROBS, &request->top_logprobs, refusal);
    }
    return field_boolean(body, "logprobs", &request->logprobs, refusal) &&
           field_integer(body, "top_logprobs", 0, MAX_TOP_LOGPROBS, &request->top_logprobs, refusal) &&
           (request->logprobs || !request->top_logprobs ||
            REFUSE(refusal, "top_logprobs", "'top_logprobs' needs 'logprobs'"));
}

static bool read_biases(CompletionParams *params, const json_t *body, Request *request, Refusal *refusal) {
    int vocabulary = model_vocabulary(params->catalog->model, request->adapter);
    json_t *given = field_of(body, "logit_bias"), *value;
    if (!given) return true;
    if (!json_is_object(given)) return REFUSE(refusal, "logit_bias", "'logit_bias' must map token ids to numbers");
    request->biases = params->biases = calloc(json_object_size(given) + 1, sizeof *params->biases);
    if (!params->biases) return FAIL(&refusal->error, "out of memory");
    const char *key;
    json_object_foreach (given, key, value) {
        long token = *key && !key[strspn(key, "0123456789")] ? strtol(key, NULL, 10) : -1;
        double bias = json_number_value(value);
        if (token < 0 || token >= vocabulary || !json_is_number(value) || bias < -100 || bias > 100)
            return REFUSE(refusal, "logit_bias", "'logit_bias' must map token ids below %d to numbers from -100 to 100",
                          vocabulary);
        params->biases[request->bias_count++] = (TokenBias){(int32_t)token, (float)bias};
    }
    return true;
}

static bool read_response_format(CompletionParams *params, const json_t *body, Request *request, Refusal *refusal) {
    const json_t *format = field_of(body, "response_format");
    const char *type = format ? json_string_value(field_of(format, "type")) : "text";
    if (type && strcmp(type, "text") == 0) return true;
    json_t *schema = !type                              ? NULL
                     : strcmp(type, "json_object") == 0 ? json_pack("{ss}", "type", "object")
                     : strcmp(type, "json_schema") == 0
                         ? json_incref(field_of(field_of(format, "json_schema"), "schema"))
                         : NULL;
    if (!schema)
        return REFUSE(
            refusal, "response_format",
            "'response_format' must have the type text, json_object, or json_schema with a 'json_schema.schema'");
    request->grammar = params->grammar = grammar_from_schema(schema, &refusal->error);
    json_decref(schema);
    if (!params->grammar) return refusal_name(refusal, "response_format"), false;
    return (request->trie = catalog_trie(params->catalog, params->served, &refusal->error)) != NULL;
}

static bool read_settings(CompletionParams *params, const json_t *body, GenerationSettings *settings,
                          Refusal *refusal) {
    settings->sampling.seed = params->seed;
    if (!params->is_chat && !(settings->max_new_tokens && settings->max_new_tokens < USUAL_COMPLETION_TOKENS))
        settings->max_new_tokens = USUAL_COMPLETION_TOKENS;
    return field_integer(body, "max_tokens", 1, INT_MAX, &settings->max_new_tokens, refusal) &&
           field_integer(body, "max_completion_tokens", 1, INT_MAX, &settings->max_new_tokens, refusal) &&
           field_real(body, "presence_penalty", -2, 2, &settings->presence_penalty, refusal) &&
           field_real(body, "frequency_penalty", -2, 2, &settings->frequency_penalty, refusal) &&
           field_real(body, "repetition_penalty", 0.01, 100, &settings->repetition_penalty, refusal) &&
           read_sampling(body, &settings->sampling, refusal) && read_stops(params, body, settings, refusal);
}

// Prompts

static bool make_requests(CompletionParams *params, const Request *shared, size_t count, Refusal *refusal) {
    if (count * params->answers > MAX_CHOICES)
        return REFUSE(refusal, "n", "a request has at most %d choices, over all its prompts", MAX_CHOICES);
    if (!(params->requests = calloc(count, sizeof *params->requests))) return FAIL(&refusal->error, "out of memory");
    for (; (size_t)params->request_count < count; params->request_count++)
        params->requests[params->request_count] = *shared;
    return true;
}

static bool refuse_prompt(const Request *request, const Model *model, const char *field, Refusal *refusal) {
    if (request->prompt.count > (size_t)model->plan->context) refusal->code = "context_length_exceeded";
    return refusal_name(refusal, field), false;
}

static bool check_prompt(const Request *request, const Model *model, const char *field, Refusal *refusal) {
    return request_check_prompt(request, model, &refusal->error) || refuse_prompt(request, model, field, refusal);
}

static bool read_prompt(const json_t *given, const Model *model, Request *request, Refusal *refusal) {
    TokenList *prompt = &request->prompt;
    ByteView text = {(const uint8_t *)json_string_value(given), json_string_length(given)};
    if (json_is_string(given))
        return prompt_tokenize_raw(model_tokenizer(model, request->adapter), text, model->plan->context, prompt,
                                   &refusal->error) ||
               refuse_prompt(request, model, "prompt", refusal);
    bool ok = json_is_array(given);
    if (ok && !(prompt->ids = calloc(json_array_size(given) + 1, sizeof *prompt->ids)))
        return FAIL(&refusal->error, "out of memory");
    for (; ok && prompt->count < json_array_size(given); prompt->count++) {
        const json_t *id = json_array_get(given, prompt->count);
        ok = json_is_integer(id) && json_integer_value(id) == (int32_t)json_integer_value(id);
        prompt->ids[prompt->count] = (int32_t)json_integer_value(id);
    }
    return ok || REFUSE(refusal, "prompt", "'prompt' must be a string, a list of token ids, or a list of either");
}

static bool read_prompts(CompletionParams *params, const json_t *body, const Request *shared, Refusal *refusal) {
    const Model *model = params->catalog->model;
    const json_t *given = field_of(body, "prompt"), *first = json_array_get(given, 0);
    bool echoes = false, several = json_is_string(first) || json_is_array(first);
    int best_of = params->answers;
    if (!field_boolean(body, "echo", &echoes, refusal) ||
        !field_integer(body, "best_of", 1, INT_MAX, &best_of, refusal))
        return false;
    if (echoes || best_of != params->answers)
        return REFUSE(refusal, echoes ? "echo" : "best_of", "'%s' is not supported", echoes ? "echo" : "best_of");
    if (!make_requests(params, shared, several ? json_array_size(given) : 1, refusal)) return false;
    for (int i = 0; i < params->request_count; i++)
        if (!read_prompt(several ? json_array_get(given, i) : given, model, &params->requests[i], refusal) ||
            !check_prompt(&params->requests[i], model, "prompt", refusal))
            return false;
    return true;
}

// Conversations

// A new object.
static json_t *read_variables(const json_t *body, const Request *request, Refusal *refusal) {
    static const char *const reserved[] = {"messages", "tools", "add_generation_prompt"};
    json_t *given = field_of(body, "chat_template_kwargs");
    const char *effort = NULL;
    bool ok = (!given || json_is_object(given) ||
               REFUSE(refusal, "chat_template_kwargs", "'chat_template_kwargs' must be an object")) &&
              field_text(body, "reasoning_effort", &effort, refusal);
    for (size_t i = 0; ok && i < COUNT_OF(reserved); i++)
        if (json_object_get(given, reserved[i]))
            ok = REFUSE(refusal, "chat_template_kwargs", "the server itself sets '%s'", reserved[i]);
    if (ok && effort && !chat_format_reads(request->format, request->tools, "reasoning_effort"))
        ok = REFUSE(refusal, "reasoning_effort", "this model's chat template has no 'reasoning_effort'");
    json_t *variables = !ok ? NULL : given ? json_copy(given) : json_object();
    if (ok && !variables) error_set(&refusal->error, "out of memory");
    if (variables && effort) json_object_set(variables, "reasoning_effort", field_of(body, "reasoning_effort"));
    return variables;
}

static bool render(Request *request, const Model *model, Conversation conversation, Refusal *refusal) {
    size_t size;
    char *prompt = messages_render(request, model, conversation, &size, refusal);
    if (!prompt) return false;
    request->opens_reasoning = reply_opens_reasoning(request->format, prompt, size);
    free(prompt);
    return check_prompt(request, model, "messages", refusal);
}

static bool read_conversation(CompletionParams *params, const json_t *body, Request *shared, Refusal *refusal) {
    Conversation conversation = {field_of(body, "messages"), .add_generation_prompt = true};
    if (!(shared->format = params->served->format))
        return REFUSE(
            refusal, "messages",
            "this model has no chat template; use /v1/completions, or start the server with --chat-template FILE");
    params->tools = (ToolParams){params->catalog, params->served, .streams = params->streams};
    if (!tools_read(&params->tools, body, shared, refusal)) return false;
    conversation.tools = params->tools.listed;
    json_t *variables = read_variables(body, shared, refusal);
    conversation.variables = variables;
    bool ok = variables && make_requests(params, shared, 1, refusal) &&
              render(params->requests, params->catalog->model, conversation, refusal);
    json_decref(variables);
    return ok;
}

static bool read_fields(CompletionParams *params, json_t *body, Refusal *refusal) {
    params->answers = 1;
    drop_neutral_fields(body);
    if (!fields_are_among(body, params->is_chat ? chat_fields : completion_fields, refusal) ||
        !read_model(params, body, refusal) || !read_streaming(params, body, refusal) ||
        !field_integer(body, "n", 1, MAX_CHOICES, &params->answers, refusal))
        return false;
    Request shared = {.adapter = params->served->adapter,
                      .group = params,
                      .has_siblings = params->answers > 1,
                      .structured = &structured_output,
                      .settings = params->catalog->defaults};
    return read_scope(params, body, &shared.scope, refusal) && read_settings(params, body, &shared.settings, refusal) &&
           read_logprobs(params, body, &shared, refusal) && read_biases(params, body, &shared, refusal) &&
           read_response_format(params, body, &shared, refusal) &&
           (params->is_chat ? read_conversation(params, body, &shared, refusal)
                            : read_prompts(params, body, &shared, refusal));
}

// Whichever part ran out of memory, and however it put that, the fault is not the client's.
bool params_read(CompletionParams *params, ByteBuffer *text, Refusal *refusal) {
    json_t *body = body_parse(text, refusal);
    if (!body) return false;
    errno = 0;
    bool ok = read_fields(params, body, refusal);
    if (!ok && errno == ENOMEM) refusal_out_of_memory(refusal);
    json_decref(body);
    return ok;
}

void params_free(CompletionParams *params) {
    for (int i = 0; i < params->request_count; i++) free(params->requests[i].prompt.ids);
    for (int i = 0; i < MAX_STOPS; i++) free(params->stops[i]);
    if (params->grammar) grammar_free(params->grammar);
    tools_free(&params->tools);
    if (params->served) catalog_release(params->catalog, params->served);
    free(params->requests);
    free(params->biases);
}

size_t params_bytes(const CompletionParams *params) {
    size_t bytes = tools_bytes(&params->tools) + (params->grammar ? grammar_bytes(params->grammar) : 0);
    for (int i = 0; i < params->request_count; i++)
        bytes += sizeof(Request) + params->requests[i].prompt.count * sizeof(int32_t);
    for (int i = 0; i < MAX_STOPS && params->stops[i]; i++) bytes += params->requests->settings.stops[i].size;
    return bytes + params->requests->bias_count * sizeof(TokenBias);
}
