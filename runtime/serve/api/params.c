#include "runtime/serve/api/params.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <xxhash.h>

#include "runtime/serve/api/api.h"
#include "runtime/serve/api/body.h"
#include "runtime/serve/api/content_format.h"
#include "runtime/serve/api/messages.h"
#include "runtime/serve/api/settings.h"
#include "runtime/serve/api/spellings.h"
#include "runtime/serve/api/token_text.h"
#include "runtime/serve/engine/generation.h"
#include "runtime/text/chat/prompt.h"

enum { MAX_ECHO_BYTES = 8 << 20 }; // of a prompt that is sent as tokens

// What all prompts share

bool params_read_model(CompletionParams *params, const json_t *body, Refusal *refusal) {
    const char *name = params->catalog->base->name;
    if (!field_text(body, "model", &name, refusal)) return false;
    return (params->served = catalog_acquire(params->catalog, name, refusal)) ||
           (refusal_name(refusal, "model"), false);
}

// The hash has a secret key, so that nobody can aim at another's. Without `cache_prompt`, the scope is a new one.
static bool read_scope(const CompletionParams *params, const json_t *body, Scope *scope, Refusal *refusal) {
    bool reuses = true;
    if (!field_boolean(body, "cache_prompt", &reuses, refusal)) return false;
    json_t *fields = json_pack("[O? O? O? O? I]", field_of(body, "user"), field_of(body, "safety_identifier"),
                               field_of(body, "prompt_cache_key"), field_of(body, "cache_salt"),
                               reuses ? 0 : (json_int_t)params->seed);
    char *text = json_dumps(fields, JSON_COMPACT);
    json_decref(fields);
    if (!text) return FAIL(&refusal->error, "out of memory");
    XXH128_hash_t hash = XXH3_128bits_withSeed(text, strlen(text), params->catalog->scope_key);
    *scope = (Scope){params->client, {hash.low64, hash.high64}};
    free(text);
    return true;
}

static bool read_streaming(CompletionParams *params, const json_t *body, Refusal *refusal) {
    const json_t *options;
    return field_object(body, "stream_options", &options, refusal) &&
           field_boolean(body, "stream", &params->streams, refusal) &&
           field_boolean(options, "include_usage", &params->streams_usage, refusal);
}

static bool read_logprobs(CompletionParams *params, const json_t *body, Request *request, Refusal *refusal) {
    const char *top = params->is_chat ? "top_logprobs" : "logprobs";
    request->logprobs = !params->is_chat && field_of(body, top);
    params->prompt_logprobs = -1;
    if ((params->is_chat && !field_boolean(body, "logprobs", &request->logprobs, refusal)) ||
        !field_integer(body, top, 0, MAX_TOP_LOGPROBS, &request->top_logprobs, refusal) ||
        !field_integer(body, "prompt_logprobs", 0, MAX_TOP_LOGPROBS, &params->prompt_logprobs, refusal))
        return false;
    if (request->top_logprobs && !request->logprobs)
        return REFUSE(refusal, "top_logprobs", "'top_logprobs' needs 'logprobs'");
    if (params->prompt_logprobs >= 0 && params->streams)
        return REFUSE(refusal, "prompt_logprobs", "'prompt_logprobs' cannot be streamed");
    bool echoes_logprobs = request->logprobs && field_of(body, "echo");
    request->scores_prompt = params->prompt_logprobs >= 0 || echoes_logprobs;
    request->reports_end = echoes_logprobs;
    request->top_prompt_logprobs = max_of(params->prompt_logprobs, request->top_logprobs);
    return true;
}

static bool read_answers(CompletionParams *params, const json_t *body, Refusal *refusal) {
    params->answers = 1;
    if (!field_integer(body, "n", 1, MAX_CHOICES, &params->answers, refusal)) return false;
    int best_of = params->answers;
    return field_integer(body, "best_of", 1, INT_MAX, &best_of, refusal) &&
           (best_of == params->answers || refuse_field(refusal, "best_of"));
}

static bool read_shared(CompletionParams *params, const json_t *body, Request *shared, Refusal *refusal) {
    if (!params_read_model(params, body, refusal) || !read_streaming(params, body, refusal) ||
        !read_answers(params, body, refusal))
        return false;
    *shared = (Request){.adapter = params->served->adapter,
                        .group = params,
                        .has_siblings = params->answers > 1,
                        .structured = &structured_output,
                        .settings = params->catalog->defaults};
    return read_scope(params, body, &shared->scope, refusal) && settings_read(params, body, shared, refusal) &&
           read_logprobs(params, body, shared, refusal) && content_format_read(params, body, shared, refusal);
}

// Prompts

static bool make_requests(CompletionParams *params, const Request *shared, size_t count, Refusal *refusal) {
    if (count * params->answers > MAX_CHOICES)
        return REFUSE(refusal, "n", "a request has at most %d choices, over all its prompts", MAX_CHOICES);
    if (shared->ignores_end && (shared->grammar || shared->tools))
        return REFUSE(refusal, "ignore_eos", "'ignore_eos' cannot go with tools, or a format for the answer");
    if (!(params->requests = calloc(count, sizeof *params->requests))) return FAIL(&refusal->error, "out of memory");
    for (; (size_t)params->request_count < count; params->request_count++)
        params->requests[params->request_count] = *shared;
    return true;
}

// A prompt that is only counted need not fit the context.
static int most_prompt_tokens(const CompletionParams *params) {
    int context = params->catalog->model->context;
    return params->api->writer ? context : max_of(context, MAX_COUNTED_TOKENS);
}

// Returns whether the request may go on. The refusal says why not, unless `is_tokenized`.
static bool check_prompt(const CompletionParams *params, const Request *request, bool is_tokenized, const char *field,
                         Refusal *refusal) {
    bool is_counted = !params->api->writer, fits = request->prompt.count <= (size_t)most_prompt_tokens(params);
    if (is_tokenized && (is_counted ? fits : request_check_prompt(request, params->catalog->model, &refusal->error)))
        return true;
    if (!fits) refusal->code = "context_length_exceeded";
    if (!fits && is_counted)
        error_set(&refusal->error, "the prompt has more than the %d tokens that can be counted",
                  most_prompt_tokens(params));
    return refusal_name(refusal, field), false;
}

bool read_token_ids(const json_t *list, TokenList *tokens) {
    bool ok = json_is_array(list) && (tokens->ids = calloc(json_array_size(list) + 1, sizeof *tokens->ids));
    for (; ok && tokens->count < json_array_size(list); tokens->count++) {
        const json_t *id = json_array_get(list, tokens->count);
        ok = json_is_integer(id) && json_integer_value(id) == (int32_t)json_integer_value(id);
        tokens->ids[tokens->count] = (int32_t)json_integer_value(id);
    }
    return ok;
}

static bool read_prompt(const CompletionParams *params, const json_t *given, bool adds_special, TokenList *prompt,
                        Error *error) {
    if (!json_is_string(given))
        return read_token_ids(given, prompt) ||
               FAIL(error, "'prompt' must be a string, a list of token ids, or a list of either");
    int most = most_prompt_tokens(params);
    if (adds_special) return prompt_tokenize_raw(params_tokenizer(params), string_bytes(given), most, prompt, error);
    bool is_whole;
    return tokenizer_encode_with(params_tokenizer(params), string_bytes(given), (EncodeOptions){.most_tokens = most},
                                 prompt, &is_whole, error) &&
           (is_whole || FAIL(error, "the prompt has more tokens than the context of %d", most));
}

static bool make_echo(const Tokenizer *tokenizer, const json_t *given, const TokenList *prompt, Echo *echo,
                      Refusal *refusal) {
    ByteView text = string_bytes(given);
    if (json_is_string(given)) bytes_append(&echo->text, text.bytes, text.size);
    else if (!tokens_decode(tokenizer, prompt, MAX_ECHO_BYTES, &echo->text))
        return REFUSE(refusal, "echo", "the prompt's text would have more than %d bytes", MAX_ECHO_BYTES);
    echo->first_offset = (int64_t)count_characters(bytes_view(&echo->text));
    for (size_t i = 0; i < prompt->count; i++)
        echo->first_offset -= (int64_t)count_characters(text_of_token(tokenizer, prompt->ids[i]));
    return !echo->text.failed || FAIL(&refusal->error, "out of memory");
}

bool params_read_prompts(CompletionParams *params, const json_t *body, Refusal *refusal) {
    const json_t *given = field_of(body, "prompt"), *first = json_array_get(given, 0);
    bool echoes = false, adds_special = true, several = json_is_string(first) || json_is_array(first);
    Request shared;
    params->may_draw_nothing = true;
    if (!field_boolean(body, "echo", &echoes, refusal) ||
        !field_boolean(body, "add_special_tokens", &adds_special, refusal) ||
        !read_shared(params, body, &shared, refusal) ||
        !make_requests(params, &shared, several ? json_array_size(given) : 1, refusal))
        return false;
    if (echoes && !(params->echoes = calloc(params->request_count, sizeof(Echo))))
        return FAIL(&refusal->error, "out of memory");
    for (int i = 0; i < params->request_count; i++) {
        const json_t *prompt = several ? json_array_get(given, i) : given;
        Request *request = &params->requests[i];
        bool is_tokenized = read_prompt(params, prompt, adds_special, &request->prompt, &refusal->error);
        if (!check_prompt(params, request, is_tokenized, "prompt", refusal) ||
            (echoes && !make_echo(params_tokenizer(params), prompt, &request->prompt, &params->echoes[i], refusal)))
            return false;
    }
    return true;
}

// Conversations

// A new object.
static json_t *read_variables(const json_t *body, const Request *request, Refusal *refusal) {
    static const char *const reserved[] = {"messages", "tools", "add_generation_prompt"};
    const json_t *given;
    const char *effort = NULL;
    bool ok = field_object(body, "chat_template_kwargs", &given, refusal) &&
              field_text(body, "reasoning_effort", &effort, refusal);
    for (size_t i = 0; ok && i < COUNT_OF(reserved); i++)
        if (json_object_get(given, reserved[i]))
            ok = REFUSE(refusal, "chat_template_kwargs", "the server itself sets '%s'", reserved[i]);
    if (ok && effort && !chat_format_reads(request->format, request->tools, "reasoning_effort"))
        ok = REFUSE(refusal, "reasoning_effort", "this model's chat template has no 'reasoning_effort'");
    json_t *variables = !ok ? NULL : given ? json_copy((json_t *)given) : json_object();
    if (ok && !variables) error_set(&refusal->error, "out of memory");
    if (variables && effort) json_object_set(variables, "reasoning_effort", field_of(body, "reasoning_effort"));
    return variables;
}

// Whether the prompt ends with the opening of an answer, within its last message, or with neither.
static bool read_ending(const json_t *body, Conversation *conversation, bool *continues, Refusal *refusal) {
    if (!field_boolean(body, "continue_final_message", continues, refusal)) return false;
    conversation->add_generation_prompt = !*continues;
    return field_boolean(body, "add_generation_prompt", &conversation->add_generation_prompt, refusal) &&
           (!*continues || !conversation->add_generation_prompt ||
            REFUSE(refusal, "add_generation_prompt",
                   "'add_generation_prompt' and 'continue_final_message' cannot both be true"));
}

bool params_read_chat(CompletionParams *params, const json_t *body, Refusal *refusal) {
    Conversation conversation = {.messages = field_of(body, "messages")};
    Request shared;
    bool continues = false;
    params->is_chat = true;
    if (!read_shared(params, body, &shared, refusal) || !read_ending(body, &conversation, &continues, refusal))
        return false;
    if (json_is_true(field_of(body, "add_special_tokens"))) return refuse_field(refusal, "add_special_tokens");
    if (!(shared.format = params->served->format))
        return REFUSE(
            refusal, "messages",
            "this model has no chat template; use /v1/completions, or start the server with --chat-template FILE");
    shared.keeps_first_space |= continues;
    params->tools = (ToolParams){params->catalog, params->served, .streams = params->streams};
    if (!tools_read(&params->tools, body, &shared, refusal)) return false;
    json_t *variables = read_variables(body, &shared, refusal);
    conversation.tools = params->tools.listed, conversation.variables = variables;
    bool ok = variables && make_requests(params, &shared, 1, refusal);
    if (ok) {
        bool is_tokenized = messages_render(params->requests, params->catalog->model, conversation, continues,
                                            most_prompt_tokens(params), refusal);
        ok = check_prompt(params, params->requests, is_tokenized, "messages", refusal);
    }
    json_decref(variables);
    return ok;
}

// The whole

// Whichever part ran out of memory, and however it put that, the fault is not the client's.
bool params_read(CompletionParams *params, ByteBuffer *text, Refusal *refusal) {
    json_t *body = body_parse(text, params->api->reads_metadata, refusal);
    if (!body) return false;
    errno = 0;
    bool ok = spellings_normalize(body, &params->renames, refusal) && params->api->read(params, body, refusal);
    if (!ok) refusal_undo_renames(refusal, &params->renames);
    if (!ok && errno == ENOMEM) refusal_out_of_memory(refusal);
    json_decref(body);
    return ok;
}

void params_free(CompletionParams *params) {
    for (int i = 0; i < params->request_count; i++) free(params->requests[i].prompt.ids);
    for (int i = 0; params->echoes && i < params->request_count; i++) free(params->echoes[i].text.bytes);
    for (int i = 0; i < MAX_STOPS; i++) free(params->stops[i]);
    if (params->grammar) grammar_free(params->grammar);
    tools_free(&params->tools);
    if (params->served) catalog_release(params->catalog, params->served);
    free(params->requests);
    free(params->stop_tokens);
    free(params->biases);
    free(params->echoes);
    free(params->repeated);
    json_decref(params->sent_tools);
    json_writer_free(&params->response);
}

size_t params_bytes(const CompletionParams *params) {
    size_t bytes = tools_bytes(&params->tools) + (params->grammar ? grammar_bytes(params->grammar) : 0);
    for (int i = 0; i < params->request_count; i++)
        bytes += sizeof(Request) + params->requests[i].prompt.count * sizeof(int32_t);
    for (int i = 0; params->echoes && i < params->request_count; i++) bytes += params->echoes[i].text.capacity;
    if (params->repeated) bytes += strlen(params->repeated) + params->sent_tools_bytes;
    for (int i = 0; i < MAX_STOPS && params->stops[i]; i++) bytes += params->requests->settings.stops[i].size;
    return bytes + params->requests->bias_count * sizeof(TokenBias);
}
