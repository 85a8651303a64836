#include "runtime/serve/api/choice.h"

#include <stdlib.h>

void choice_free(Choice *choice) {
    free(choice->content.bytes);
    free(choice->reasoning.bytes);
    json_writer_free(&choice->calls);
    logprobs_free(&choice->logprobs);
    json_writer_free(&choice->json);
}

size_t choice_bytes(const Choice *choice) {
    return choice->content.capacity + choice->reasoning.capacity + logprobs_bytes(&choice->logprobs) +
           json_writer_size(&choice->calls) + json_writer_size(&choice->json);
}

// Gathering

// Only now, so that a choice that waits holds no copy of its prompt.
static void take_prompt(Choice *choice, const Request *request) {
    const CompletionParams *params = choice->response->params;
    const Echo *echo = params->echoes ? &params->echoes[request - params->requests] : NULL;
    if (echo) bytes_append(&choice->content, echo->text.bytes, echo->text.size);
    choice->logprobs = (LogprobLists){params, .request = request};
    logprobs_begin(&choice->logprobs);
    choice->has_delta = true;
}

// Only a stream has pieces that go on with a call.
static void add_call(Choice *choice, ReplyPiece piece) {
    json_t *function = json_pack("{ss* ss%}", "name", piece.name, "arguments", piece.text, piece.size);
    CallId id = response_call_id(choice->response, choice->index, choice->call_count);
    json_t *call = piece.name ? json_pack("{ss ss so}", "id", id.text, "type", "function", "function", function)
                              : json_pack("{so}", "function", function);
    choice->call_count += piece.name != NULL;
    if (choice->response->params->streams) json_object_set_new(call, "index", json_integer(choice->call_count - 1));
    json_write_item(&choice->calls, call);
}

static void add_piece(Choice *choice, ReplyPiece piece) {
    if (piece.kind == REPLY_CALL) add_call(choice, piece);
    else bytes_append(piece.kind == REPLY_CONTENT ? &choice->content : &choice->reasoning, piece.text, piece.size);
}

// Writing

// The whole message, or a stream's delta.
static void write_message(Choice *choice) {
    bool streams = choice->response->params->streams;
    json_t *content = choice->content.size || (streams ? !choice->has_begun : !choice->call_count)
                          ? json_of_bytes(bytes_view(&choice->content))
                      : streams ? NULL
                                : json_null();
    json_t *reasoning = choice->reasoning.size ? json_of_bytes(bytes_view(&choice->reasoning)) : NULL;
    json_t *texts = json_pack("{ss* so* so* so*}", "role", choice->has_begun ? NULL : "assistant", "content", content,
                              "refusal", choice->has_begun ? NULL : json_null(), "reasoning_content", reasoning);
    const char *calls_key = json_object_size(texts) ? ",\"tool_calls\":" : "\"tool_calls\":";
    choice->json.failed |= (choice->content.size && !content) || (choice->reasoning.size && !reasoning);
    json_write_raw(&choice->json, streams ? ",\"delta\":{" : ",\"message\":{");
    json_write_members(&choice->json, texts);
    if (choice->calls.text || choice->calls.failed) json_write_list(&choice->json, calls_key, &choice->calls);
    json_write_raw(&choice->json, "}");
}

static void write_choice(Choice *choice, const Delta *delta) {
    bool is_chat = choice->response->params->is_chat;
    const char *reason = !delta->is_last                              ? NULL
                         : delta->generation->finish == FINISH_LENGTH ? "length"
                         : choice->call_count                         ? "tool_calls"
                                                                      : "stop";
    JsonWriter *json = &choice->json;
    json_write_raw(json, "{\"index\":");
    json_write(json, json_integer(choice->index));
    if (is_chat) write_message(choice);
    else json_write_raw(json, ",\"text\":"), json_write(json, json_of_bytes(bytes_view(&choice->content)));
    json_write_raw(json, ",\"logprobs\":");
    logprobs_write(&choice->logprobs, json);
    if (!is_chat) logprobs_write_prompt(&choice->logprobs, json);
    json_write_raw(json, ",\"finish_reason\":");
    json_write(json, reason ? json_string(reason) : json_null());
    json_write_raw(json, "}");
    choice->content.size = choice->reasoning.size = 0;
    choice->has_begun = true;
}

bool choice_add(Choice *choice, const Delta *delta) {
    if (!choice->has_delta) take_prompt(choice, delta->generation->request);
    if (delta->has_logprobs) logprobs_add(&choice->logprobs, &delta->logprobs, delta->is_of_prompt);
    if (delta->piece.size) add_piece(choice, delta->piece);
    bool has_text = choice->content.size || choice->reasoning.size || choice->calls.text;
    if (delta->is_last || (choice->response->params->streams && has_text && !delta->has_logprobs))
        write_choice(choice, delta);
    return !choice->content.failed && !choice->reasoning.failed && !choice->json.failed;
}
