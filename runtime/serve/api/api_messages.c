// The responses and errors of Anthropic's /v1/messages and /v1/messages/count_tokens.
#include "runtime/serve/api/api.h"
#include "runtime/serve/api/blocks.h"
#include "runtime/serve/api/translation.h"

// Clients send back only the thinking that has a signature. Nothing checks it.
#define SIGNATURE "unsigned"

// Takes over `members`.
static void write_event(Response *response, const char *type, json_t *members) {
    json_t *event = json_pack("{ss}", "type", type);
    response_begin_event(response, type);
    response->text.failed |= json_object_update_new(event, members) != 0;
    json_write(&response->text, event);
    response_end_event(response);
}

// Blocks

static json_t *block_of(const Block *block, ByteView text, const char *signature) {
    if (block->kind == REPLY_CONTENT) return json_pack("{ss so}", "type", "text", "text", json_of_bytes(text));
    if (block->kind == REPLY_REASONING)
        return json_pack("{ss so ss}", "type", "thinking", "thinking", json_of_bytes(text), "signature", signature);
    return json_pack("{ss ss ss s{}}", "type", "tool_use", "id", block->id.text, "name", block->name, "input");
}

static void open_block(Response *response, const Block *block) {
    write_event(response, "content_block_start",
                json_pack("{si so}", "index", block->index, "content_block", block_of(block, BYTES_OF(""), "")));
}

static void write_delta(Response *response, const Block *block, const char *type, const char *key, ByteView text) {
    write_event(response, "content_block_delta",
                json_pack("{si s{ss so}}", "index", block->index, "delta", "type", type, key, json_of_bytes(text)));
}

static void add_text(Response *response, const Block *block, ByteView text) {
    if (block->kind == REPLY_CONTENT) write_delta(response, block, "text_delta", "text", text);
    else if (block->kind == REPLY_REASONING) write_delta(response, block, "thinking_delta", "thinking", text);
    else write_delta(response, block, "input_json_delta", "partial_json", text);
}

// A call's input is written as the model wrote it, so that its numbers keep their digits.
static void keep_block(JsonWriter *list, const Block *block) {
    json_t *members = block_of(block, bytes_view(&block->text), SIGNATURE);
    json_object_del(members, "input");
    json_write_raw(list, block->index ? ",{" : "{");
    json_write_members(list, members);
    if (block->kind == REPLY_CALL)
        json_write_raw(list, ",\"input\":"), json_write_bytes(list, bytes_view(&block->text));
    json_write_raw(list, "}");
}

static void close_block(Response *response, const Block *block) {
    if (!response->params->streams) {
        keep_block(&response->blocks->closed, block);
        return;
    }
    if (block->kind == REPLY_REASONING)
        write_delta(response, block, "signature_delta", "signature", BYTES_OF(SIGNATURE));
    write_event(response, "content_block_stop", json_pack("{si}", "index", block->index));
}

// The message

// Anthropic's input tokens are those that were not cached.
static json_t *usage_of(const Generation *generation, int new_tokens) {
    return json_pack("{si si si si}", "input_tokens",
                     (int)generation->request->prompt.count - generation->cached_tokens, "cache_read_input_tokens",
                     generation->cached_tokens, "cache_creation_input_tokens", 0, "output_tokens", new_tokens);
}

static json_t *message_of(const Response *response, int new_tokens) {
    return json_pack("{so ss ss so so}", "id", response_id(response, "msg_", 0), "type", "message", "role", "assistant",
                     "model", json_of_text(response->params->served->name), "usage",
                     usage_of(&response->tasks->generation, new_tokens));
}

static json_t *stop_of(const Response *response) {
    const Generation *generation = &response->tasks->generation;
    const StopString *stop = generation->met_stop;
    const Request *request = generation->request;
    bool is_full = (int)request->prompt.count + generation->new_tokens > response->params->catalog->model->context;
    const char *reason = generation->finish == FINISH_LENGTH ? is_full ? "model_context_window_exceeded" : "max_tokens"
                         : response->blocks->call_count      ? "tool_use"
                         : stop                              ? "stop_sequence"
                                                             : "end_turn";
    return json_pack("{ss so}", "stop_reason", reason, "stop_sequence",
                     stop ? json_of_bytes((ByteView){(const uint8_t *)stop->text, stop->size}) : json_null());
}

static void begin_stream(Response *response) {
    json_t *message = message_of(response, 0);
    response->text.failed |=
        json_object_update_new(message, json_pack("{s[] sn sn}", "content", "stop_reason", "stop_sequence")) != 0;
    write_event(response, "message_start", json_pack("{so}", "message", message));
}

static void add_delta(Response *response, const Delta *delta) {
    static const BlockFormat format = {begin_stream, open_block, add_text, close_block};
    blocks_add(response, &format, delta);
}

// It may come before `message_start`, which must wait to know how many tokens were cached.
static void keep_alive(Response *response) {
    write_event(response, "ping", json_object());
}

static void end_response(Response *response) {
    const Generation *generation = &response->tasks->generation;
    JsonWriter *json = &response->text;
    if (response->params->streams) {
        write_event(
            response, "message_delta",
            json_pack("{so so}", "delta", stop_of(response), "usage", usage_of(generation, generation->new_tokens)));
        write_event(response, "message_stop", json_object());
        return;
    }
    json_write_raw(json, "{");
    json_write_members(json, message_of(response, generation->new_tokens));
    json_write_list(json, ",\"content\":", &response->blocks->closed);
    json_write_raw(json, ",");
    json_write_members(json, stop_of(response));
    json_write_raw(json, "}");
}

// Errors

static const char *error_type(int status) {
    switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 413: return "request_too_large";
    case 429: return "rate_limit_error";
    case 503: return "overloaded_error";
    default: return status < 500 ? "invalid_request_error" : "api_error";
    }
}

static json_t *anthropic_error(const Refusal *refusal) {
    return json_pack("{ss s{ss so}}", "type", "error", "error", "type", error_type(refusal->status), "message",
                     json_of_text(refusal->error.message));
}

static void fail_stream(Response *response, const Refusal *failure) {
    write_event(response, "error", anthropic_error(failure));
}

static bool count_tokens(CompletionParams *params, json_t *body, Refusal *refusal) {
    if (!translate_messages(params, body, refusal)) return false;
    json_write(&params->response, json_pack("{si}", "input_tokens", (int)params->requests->prompt.count));
    return true;
}

static const ResponseWriter writer = {blocks_open, add_delta, keep_alive, end_response, fail_stream, blocks_close};
const Api messages_api = {translate_messages, &writer, anthropic_error, .reads_metadata = true};
const Api count_tokens_api = {count_tokens, .error = anthropic_error};
