#include "runtime/serve/http/choice.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/base/utf8.h"
#include "templates/random.h"

// A chat has an entry for each token in one list. The older shape has a list for each field.
enum { ENTRIES = 0, TOKENS = 0, VALUES, TOPS, OFFSETS };

void choice_begin(Choice *choice, const CompletionParams *params, int index, unsigned long long call_seed) {
    const Request *request = &params->requests[index / params->answers];
    *choice =
        (Choice){.task.generation = {request, .choice = index % params->answers}, .params = params, index, call_seed};
}

void choice_free(Choice *choice) {
    free(choice->content.bytes);
    free(choice->reasoning.bytes);
    json_writer_free(&choice->calls);
    for (int i = 0; i < MAX_LOGPROB_LISTS; i++) json_writer_free(&choice->logprobs[i]);
    json_writer_free(&choice->json);
}

size_t choice_bytes(const Choice *choice) {
    size_t bytes = choice->content.capacity + choice->reasoning.capacity;
    for (int i = 0; i < MAX_LOGPROB_LISTS; i++) bytes += json_writer_size(&choice->logprobs[i]);
    return bytes + json_writer_size(&choice->calls) + json_writer_size(&choice->json);
}

// Gathering

// An id has nine letters and digits, since some templates insist on that.
static void add_call(Choice *choice, ReplyPiece piece) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    char id[10] = "";
    unsigned long long bits = random_bits(choice->call_seed, choice->call_count);
    for (size_t i = 0; i < sizeof id - 1; i++, bits /= sizeof letters - 1) id[i] = letters[bits % (sizeof letters - 1)];
    json_t *call = json_pack("{ss ss s{ss ss%}}", "id", id, "type", "function", "function", "name", piece.name,
                             "arguments", piece.text, piece.size);
    if (choice->params->streams) json_object_set_new(call, "index", json_integer(choice->call_count));
    json_write_item(&choice->calls, call);
    choice->call_count++;
}

static void add_piece(Choice *choice, ReplyPiece piece) {
    if (piece.kind != REPLY_CALL)
        bytes_append(piece.kind == REPLY_CONTENT ? &choice->content : &choice->reasoning, piece.text, piece.size);
    else add_call(choice, piece);
}

static ByteView bytes_of(const Choice *choice, Logprob logprob) {
    const CompletionParams *params = choice->params;
    return text_of_token(model_tokenizer(params->catalog->model, params->served->adapter), logprob.token);
}

// A token that is no whole character is written as its bytes, so that it can be a key.
static json_t *name_of(const Choice *choice, Logprob logprob) {
    ByteView bytes = bytes_of(choice, logprob);
    if (utf8_scan(bytes).status == UTF8_VALID) return json_of_bytes(bytes);
    char name[256] = "bytes:";
    for (size_t i = 0; i < bytes.size && strlen(name) + 4 < sizeof name; i++)
        snprintf(name + strlen(name), 5, "\\x%02x", bytes.bytes[i]);
    return json_string(name);
}

static json_t *value_of(Logprob logprob) {
    return json_real(fmax(logprob.value, -9999));
}

// Takes over `top`, which may be NULL.
static json_t *entry_of(const Choice *choice, Logprob logprob, json_t *top) {
    ByteView bytes = bytes_of(choice, logprob);
    json_t *numbers = json_array();
    for (size_t i = 0; i < bytes.size; i++) json_array_append_new(numbers, json_integer(bytes.bytes[i]));
    return json_pack("{so so so so*}", "token", name_of(choice, logprob), "logprob", value_of(logprob), "bytes",
                     numbers, "top_logprobs", top);
}

static void add_chat_logprobs(Choice *choice, const Logprobs *logprobs) {
    json_t *top = json_array();
    for (int i = 0; i < logprobs->top_count; i++) json_array_append_new(top, entry_of(choice, logprobs->top[i], NULL));
    json_write_item(&choice->logprobs[ENTRIES], entry_of(choice, logprobs->drawn, top));
}

static void add_text_logprobs(Choice *choice, const Logprobs *logprobs) {
    json_t *top = json_object();
    for (int i = 0; i <= logprobs->top_count; i++) {
        Logprob one = i < logprobs->top_count ? logprobs->top[i] : logprobs->drawn;
        json_t *name = name_of(choice, one);
        json_object_setn_new(top, json_string_value(name), json_string_length(name), value_of(one));
        json_decref(name);
    }
    json_write_item(&choice->logprobs[TOKENS], name_of(choice, logprobs->drawn));
    json_write_item(&choice->logprobs[VALUES], value_of(logprobs->drawn));
    json_write_item(&choice->logprobs[TOPS], top);
    json_write_item(&choice->logprobs[OFFSETS], json_integer((json_int_t)choice->text_offset));
    ByteView bytes = bytes_of(choice, logprobs->drawn);
    for (size_t i = 0; i < bytes.size; i++) choice->text_offset += (bytes.bytes[i] & 0xc0) != 0x80;
}

// Writing

static void write_list(JsonWriter *json, const char *before, JsonWriter *items) {
    json_write_raw(json, before);
    json_write_raw(json, "[");
    json_write_part(json, items);
    json_write_raw(json, "]");
}

static void write_logprobs(Choice *choice) {
    JsonWriter *json = &choice->json;
    if (choice->params->is_chat) write_list(json, "{\"refusal\":null,\"content\":", &choice->logprobs[ENTRIES]);
    else {
        write_list(json, "{\"tokens\":", &choice->logprobs[TOKENS]);
        write_list(json, ",\"token_logprobs\":", &choice->logprobs[VALUES]);
        write_list(json, ",\"top_logprobs\":", &choice->logprobs[TOPS]);
        write_list(json, ",\"text_offset\":", &choice->logprobs[OFFSETS]);
    }
    json_write_raw(json, "}");
}

// The whole message, or a stream's delta.
static void write_message(Choice *choice) {
    bool streams = choice->params->streams;
    json_t *content = choice->content.size || (streams ? !choice->has_begun : !choice->call_count)
                          ? json_of_bytes(bytes_view(&choice->content))
                      : streams ? NULL
                                : json_null();
    json_t *reasoning = choice->reasoning.size ? json_of_bytes(bytes_view(&choice->reasoning)) : NULL;
    json_t *texts = json_pack("{ss* so* so*}", "role", choice->has_begun ? NULL : "assistant", "content", content,
                              "reasoning_content", reasoning);
    const char *calls_key = json_object_size(texts) ? ",\"tool_calls\":" : "\"tool_calls\":";
    choice->json.failed |= (choice->content.size && !content) || (choice->reasoning.size && !reasoning);
    json_write_raw(&choice->json, streams ? ",\"delta\":{" : ",\"message\":{");
    json_write_members(&choice->json, texts);
    if (choice->calls.text || choice->calls.failed) write_list(&choice->json, calls_key, &choice->calls);
    json_write_raw(&choice->json, "}");
}

static void write_choice(Choice *choice, bool is_last) {
    const Generation *generation = &choice->task.generation;
    const char *reason = !is_last                              ? NULL
                         : generation->finish == FINISH_LENGTH ? "length"
                         : choice->call_count                  ? "tool_calls"
                                                               : "stop";
    JsonWriter *json = &choice->json;
    json_write_raw(json, "{");
    json_write_members(json, json_pack("{si}", "index", choice->index));
    if (choice->params->is_chat) write_message(choice);
    else json_write_raw(json, ",\"text\":"), json_write(json, json_of_bytes(bytes_view(&choice->content)));
    json_write_raw(json, ",\"logprobs\":");
    if (generation->request->logprobs) write_logprobs(choice);
    else json_write_raw(json, "null");
    json_write_raw(json, ",\"finish_reason\":");
    json_write(json, reason ? json_string(reason) : json_null());
    json_write_raw(json, "}");
    choice->content.size = choice->reasoning.size = 0;
    choice->has_begun = true;
}

bool choice_add(Choice *choice, const Delta *delta) {
    if (delta->has_logprobs)
        (choice->params->is_chat ? add_chat_logprobs : add_text_logprobs)(choice, &delta->logprobs);
    if (delta->piece.size) add_piece(choice, delta->piece);
    bool has_text = choice->content.size || choice->reasoning.size || choice->calls.text;
    if (delta->is_last || (choice->params->streams && has_text)) write_choice(choice, delta->is_last);
    return !choice->content.failed && !choice->reasoning.failed && !choice->json.failed;
}
