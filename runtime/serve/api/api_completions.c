// /v1/chat/completions and /v1/completions.
#include <stdlib.h>

#include "runtime/serve/api/api.h"
#include "runtime/serve/api/choice.h"
#include "runtime/serve/api/content_format.h"

// Requests

#define COMMON_FIELDS                                                                                                  \
    GENERATION_FIELDS, CONTENT_FORMAT_FIELDS, "n", "best_of", "max_tokens", "stop", "logprobs", "n_probs",             \
        "prompt_logprobs", "add_special_tokens"

static bool read_chat(CompletionParams *params, json_t *body, Refusal *refusal) {
    static const char *const known[] = {COMMON_FIELDS, CONVERSATION_FIELDS, "max_completion_tokens", "top_logprobs",
                                        NULL};
    if (field_of(body, "n_probs") && json_object_set_new(body, "logprobs", json_true()) != 0)
        return FAIL(&refusal->error, "out of memory");
    return fields_are_among(body, known, refusal) &&
           field_rename(body, (Rename){"n_probs", "top_logprobs"}, &params->renames, refusal) &&
           params_read_chat(params, body, refusal);
}

static bool read_prompts(CompletionParams *params, json_t *body, Refusal *refusal) {
    static const char *const known[] = {COMMON_FIELDS, "prompt", "echo", NULL};
    return fields_are_among(body, known, refusal) &&
           field_rename(body, (Rename){"n_probs", "logprobs"}, &params->renames, refusal) &&
           params_read_prompts(params, body, refusal);
}

// Responses

// The members that every event of a stream repeats. NULL if there is no memory.
static char *write_common_members(const Response *response) {
    const CompletionParams *params = response->params;
    const char *kind = !params->is_chat  ? "text_completion"
                       : params->streams ? "chat.completion.chunk"
                                         : "chat.completion";
    json_t *members =
        json_pack("{so ss sI so}", "id", response_id(response, params->is_chat ? "chatcmpl-" : "cmpl-", 0), "object",
                  kind, "created", response->created, "model", json_of_text(params->served->name));
    char *text = json_dumps(members, JSON_COMPACT | JSON_EMBED);
    json_decref(members);
    return text;
}

// Takes the JSON of some choices, and `usage` unless that is NULL. For a stream it is an event.
static void write_choices(Response *response, Choice *choices, int count, json_t *usage) {
    const CompletionParams *params = response->params;
    JsonWriter *json = &response->text;
    if (params->streams) response_begin_event(response, NULL);
    json_write_raw(json, "{");
    json_write_raw(json, response->common_members);
    json_write_raw(json, ",\"choices\":[");
    for (int i = 0; i < count; i++) json_write_raw(json, i ? "," : ""), json_write_part(json, &choices[i].json);
    json_write_raw(json, usage ? "],\"usage\":" : "]");
    if (usage) json_write(json, usage);
    if (params->is_chat && !params->streams) logprobs_write_prompt(&choices->logprobs, json);
    json_write_raw(json, "}");
    if (params->streams) response_end_event(response);
}

static bool open_choices(Response *response) {
    if (!(response->choices = calloc(response->count, sizeof(Choice)))) return false;
    if (!(response->common_members = write_common_members(response))) return free(response->choices), false;
    for (int i = 0; i < response->count; i++) response->choices[i] = (Choice){response, .index = i};
    response->gathered_bytes = response->count * sizeof(Choice);
    return true;
}

static void close_choices(Response *response) {
    for (int i = 0; i < response->count; i++) choice_free(&response->choices[i]);
    free(response->choices);
    free(response->common_members);
}

static void add_delta(Response *response, const Delta *delta) {
    const CompletionParams *params = response->params;
    Choice *choice = &response->choices[(const Task *)delta->generation - response->tasks];
    response->gathered_bytes -= choice_bytes(choice);
    response->text.failed |= !choice_add(choice, delta);
    if (params->streams && json_writer_size(&choice->json))
        write_choices(response, choice, 1, params->streams_usage ? json_null() : NULL);
    response->gathered_bytes += choice_bytes(choice);
}

static void keep_alive(Response *response) {
    json_write_raw(&response->text, ": keep-alive\n\n");
}

static void end_stream(Response *response) {
    json_write_raw(&response->text, "data: [DONE]\n\n");
}

static json_t *usage_of(const Response *response) {
    TokenUsage usage = response_usage(response);
    return json_pack("{si si si s{si}}", "prompt_tokens", usage.prompt_tokens, "completion_tokens", usage.new_tokens,
                     "total_tokens", usage.prompt_tokens + usage.new_tokens, "prompt_tokens_details", "cached_tokens",
                     usage.cached_tokens);
}

static void end_response(Response *response) {
    const CompletionParams *params = response->params;
    if (!params->streams || params->streams_usage)
        write_choices(response, response->choices, params->streams ? 0 : response->count, usage_of(response));
    if (params->streams) end_stream(response);
}

// Errors

static json_t *text_or_null(const char *text) {
    return text && *text ? json_of_text(text) : json_null();
}

json_t *openai_error(const Refusal *refusal) {
    const char *type = refusal->status >= 500   ? "server_error"
                       : refusal->status == 429 ? "rate_limit_error"
                                                : "invalid_request_error";
    return json_pack("{s{so ss so so}}", "error", "message", text_or_null(refusal->error.message), "type", type,
                     "param", text_or_null(refusal->field), "code", text_or_null(refusal->code));
}

static void fail_stream(Response *response, const Refusal *failure) {
    response_begin_event(response, NULL);
    json_write(&response->text, openai_error(failure));
    response_end_event(response);
    end_stream(response);
}

static const ResponseWriter writer = {open_choices, add_delta, keep_alive, end_response, fail_stream, close_choices};
const Api chat_api = {read_chat, &writer, .error = openai_error};
const Api completions_api = {read_prompts, &writer, .error = openai_error};
