// The responses of /v1/responses and /v1/responses/input_tokens.
#include "runtime/serve/api/api.h"
#include "runtime/serve/api/blocks.h"
#include "runtime/serve/api/translation.h"

// The caller goes on with a comma and the event's own members.
static void begin_event(Response *response, const char *type) {
    response_begin_event(response, type);
    json_write_raw(&response->text, "{");
    json_write_members(&response->text,
                       json_pack("{ss si}", "type", type, "sequence_number", response->blocks->event_count++));
}

static void end_event(Response *response) {
    json_write_raw(&response->text, "}");
    response_end_event(response);
}

// Takes over `members`.
static void add_members(Response *response, json_t *members) {
    json_write_raw(&response->text, ",");
    json_write_members(&response->text, members);
}

// Items

typedef struct ItemKind {
    const char *type, *id_prefix;
    const char *delta_event, *done_event;
    const char *key; // of its text
} ItemKind;

static const ItemKind message_item = {"message", "msg_", "response.output_text.delta", "response.output_text.done",
                                      "text"};
static const ItemKind reasoning_item = {"reasoning", "rs_", "response.reasoning_text.delta",
                                        "response.reasoning_text.done", "text"};
static const ItemKind function_item = {"function_call", "fc_", "response.function_call_arguments.delta",
                                       "response.function_call_arguments.done", "arguments"};
static const ItemKind custom_item = {"custom_tool_call", "ctc_", "response.custom_tool_call_input.delta",
                                     "response.custom_tool_call_input.done", "input"};

// NULL if the client calls the tool what the model does.
static const json_t *sent_tool(const Response *response, const Block *block) {
    return json_object_get(response->params->sent_tools, block->name);
}

static const ItemKind *kind_of(const Response *response, const Block *block) {
    if (block->kind != REPLY_CALL) return block->kind == REPLY_CONTENT ? &message_item : &reasoning_item;
    return json_is_true(field_of(sent_tool(response, block), "is_custom")) ? &custom_item : &function_item;
}

static json_t *id_of(const Response *response, const Block *block) {
    return response_id(response, kind_of(response, block)->id_prefix, block->index + 1);
}

// A custom tool's text is the one argument of its function.
static json_t *text_of(const Response *response, const Block *block) {
    ByteView text = bytes_view(&block->text);
    json_t *arguments = kind_of(response, block) == &custom_item
                            ? json_loadb((const char *)text.bytes, text.size, JSON_ALLOW_NUL, NULL)
                            : NULL;
    json_t *input = field_of(arguments, "input");
    input = json_is_string(input) ? json_incref(input) : json_of_bytes(text);
    json_decref(arguments);
    return input;
}

static json_t *part_of(const Block *block, json_t *text) {
    if (block->kind == REPLY_REASONING) return json_pack("{ss sO}", "type", "reasoning_text", "text", text);
    return json_pack("{ss sO s[] s[]}", "type", "output_text", "text", text, "annotations", "logprobs");
}

// `text` is NULL for an item that has only begun.
static json_t *item_of(const Response *response, const Block *block, json_t *text) {
    const ItemKind *kind = kind_of(response, block);
    const char *status = !text ? "in_progress" : block->is_cut_off ? "incomplete" : "completed";
    json_t *item = json_pack("{ss so ss}", "type", kind->type, "id", id_of(response, block), "status", status), *own;
    if (block->kind == REPLY_CALL) {
        const json_t *sent = sent_tool(response, block);
        own = json_pack("{ss so sO* so}", "call_id", block->id.text, "name",
                        sent ? json_incref(field_of(sent, "name")) : json_string(block->name), "namespace",
                        field_of(sent, "namespace"), kind->key, text ? json_incref(text) : json_string(""));
    } else {
        json_t *content = text ? json_pack("[o]", part_of(block, text)) : json_array();
        own = block->kind == REPLY_CONTENT ? json_pack("{ss so}", "role", "assistant", "content", content)
                                           : json_pack("{s[] so}", "summary", "content", content);
    }
    if (json_object_update_new(item, own) != 0) return json_decref(item), NULL;
    return item;
}

// Takes over `item`.
static void write_item_event(Response *response, const Block *block, const char *type, json_t *item) {
    begin_event(response, type);
    add_members(response, json_pack("{si so}", "output_index", block->index, "item", item));
    end_event(response);
}

// Takes over `value`.
static void write_text_event(Response *response, const Block *block, const char *type, const char *key, json_t *value) {
    begin_event(response, type);
    add_members(response,
                json_pack("{so si so}", "item_id", id_of(response, block), "output_index", block->index, key, value));
    if (block->kind != REPLY_CALL) json_write_raw(&response->text, ",\"content_index\":0");
    if (block->kind == REPLY_CONTENT && strcmp(key, "part") != 0) json_write_raw(&response->text, ",\"logprobs\":[]");
    end_event(response);
}

static void open_block(Response *response, const Block *block) {
    write_item_event(response, block, "response.output_item.added", item_of(response, block, NULL));
    if (block->kind == REPLY_CALL) return;
    json_t *empty = json_string("");
    write_text_event(response, block, "response.content_part.added", "part", part_of(block, empty));
    json_decref(empty);
}

static void add_text(Response *response, const Block *block, ByteView text) {
    const ItemKind *kind = kind_of(response, block);
    if (kind != &custom_item) write_text_event(response, block, kind->delta_event, "delta", json_of_bytes(text));
}

static void close_block(Response *response, const Block *block) {
    const ItemKind *kind = kind_of(response, block);
    json_t *text = text_of(response, block), *item = text ? item_of(response, block, text) : NULL;
    if (response->params->streams) {
        if (kind == &custom_item) write_text_event(response, block, kind->delta_event, "delta", json_incref(text));
        write_text_event(response, block, kind->done_event, kind->key, json_incref(text));
        if (block->kind != REPLY_CALL)
            write_text_event(response, block, "response.content_part.done", "part", part_of(block, text));
        write_item_event(response, block, "response.output_item.done", json_incref(item));
    }
    json_write_item(&response->blocks->closed, item);
    json_decref(text);
}

// The response

// With the items that are closed. Takes over `members`, which say how it stands. For a stream it is an event.
static void write_response(Response *response, const char *event, json_t *members) {
    const CompletionParams *params = response->params;
    JsonWriter *json = &response->text;
    if (params->streams) begin_event(response, event), json_write_raw(json, ",\"response\":");
    json_write_raw(json, "{");
    json_write_raw(json, params->repeated);
    add_members(response, json_pack("{so ss sI so}", "id", response_id(response, "resp_", 0), "object", "response",
                                    "created_at", response->created, "model", json_of_text(params->served->name)));
    add_members(response, members);
    json_write_list(json, ",\"output\":", &response->blocks->closed);
    json_write_raw(json, "}");
    if (params->streams) end_event(response);
}

static void write_progress(Response *response, const char *event) {
    write_response(response, event, json_pack("{ss}", "status", "in_progress"));
}

static void begin_stream(Response *response) {
    write_progress(response, "response.created");
    write_progress(response, "response.in_progress");
}

// Codex counts events, and no comments. A client may take a response's `output` for all that has come, so within an
// item the event is an empty delta.
static void keep_alive(Response *response) {
    Blocks *blocks = response->blocks;
    const Block *block = &blocks->last;
    if (blocks->is_open)
        write_text_event(response, block, kind_of(response, block)->delta_event, "delta", json_string(""));
    else if (blocks->has_begun) write_progress(response, "response.in_progress");
    else begin_stream(response), blocks->has_begun = true;
}

static void add_delta(Response *response, const Delta *delta) {
    static const BlockFormat format = {begin_stream, open_block, add_text, close_block};
    blocks_add(response, &format, delta);
}

static json_t *usage_of(const Response *response) {
    TokenUsage usage = response_usage(response);
    return json_pack("{si s{si si} si s{si} si}", "input_tokens", usage.prompt_tokens, "input_tokens_details",
                     "cached_tokens", usage.cached_tokens, "cache_write_tokens", 0, "output_tokens", usage.new_tokens,
                     "output_tokens_details", "reasoning_tokens", response->tasks->generation.reasoning_tokens,
                     "total_tokens", usage.prompt_tokens + usage.new_tokens);
}

static void end_response(Response *response) {
    bool is_cut_off = response->tasks->generation.finish == FINISH_LENGTH;
    write_response(response, is_cut_off ? "response.incomplete" : "response.completed",
                   json_pack("{ss sn so so}", "status", is_cut_off ? "incomplete" : "completed", "error",
                             "incomplete_details",
                             is_cut_off ? json_pack("{ss}", "reason", "max_output_tokens") : json_null(), "usage",
                             usage_of(response)));
}

// OpenAI's SDKs raise an exception at the first event, for its `error`, and Codex reads the second.
static void fail_stream(Response *response, const Refusal *failure) {
    json_t *error = json_pack("{ss so}", "code", "server_error", "message", json_of_text(failure->error.message));
    begin_event(response, "error");
    add_members(response, json_incref(error));
    add_members(response, openai_error(failure));
    end_event(response);
    write_response(response, "response.failed", json_pack("{ss so}", "status", "failed", "error", error));
}

static bool count_tokens(CompletionParams *params, json_t *body, Refusal *refusal) {
    if (!translate_responses(params, body, refusal)) return false;
    json_write(&params->response, json_pack("{ss si}", "object", "response.input_tokens", "input_tokens",
                                            (int)params->requests->prompt.count));
    return true;
}

static const ResponseWriter writer = {blocks_open, add_delta, keep_alive, end_response, fail_stream, blocks_close};
const Api responses_api = {translate_responses, &writer, .error = openai_error};
const Api input_tokens_api = {count_tokens, .error = openai_error};
