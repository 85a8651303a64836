#include "runtime/server/choice.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/text/utf8.h"
#include "templates/random.h"

json_t *json_of_bytes(ByteView bytes) {
    ByteBuffer clean = {0};
    while (bytes.size) {
        Utf8Scan scan = utf8_scan(bytes);
        bytes_append(&clean, bytes.bytes, scan.valid_size);
        if (scan.status == UTF8_VALID) break;
        bytes_append(&clean, "\xef\xbf\xbd", 3);
        bytes = bytes_between(bytes, scan.valid_size + scan.bad_size, bytes.size);
    }
    json_t *text = clean.failed ? NULL : json_stringn(clean.size ? (const char *)clean.bytes : "", clean.size);
    free(clean.bytes);
    return text;
}

bool choice_begin(Choice *choice, const Order *order, const Model *model, int index, unsigned long long call_seed) {
    const Request *request = &order->requests[index / order->answers];
    *choice = (Choice){.task.generation = {request, .choice = index % order->answers},
                       .order = order,
                       model_tokenizer(model, request->adapter),
                       index,
                       call_seed,
                       .calls = json_array(),
                       json_array()};
    bool is_read = order->is_chat && !order->grammar; // what a grammar allows is all content
    if (is_read)
        choice->reader = reply_reader_new(request->format, order->prompt, order->prompt_size, order->with_tools);
    return choice->calls && choice->logprobs && (!is_read || choice->reader);
}

void choice_free(Choice *choice) {
    if (choice->reader) reply_reader_free(choice->reader);
    free(choice->content.bytes);
    free(choice->reasoning.bytes);
    json_decref(choice->calls);
    json_decref(choice->logprobs);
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
    if (choice->order->streams) json_object_set_new(call, "index", json_integer(choice->call_count));
    choice->failed |= json_array_append_new(choice->calls, call) != 0;
    choice->call_count++;
}

static void add_piece(void *context, ReplyPiece piece) {
    Choice *choice = context;
    if (piece.kind != REPLY_CALL)
        bytes_append(piece.kind == REPLY_CONTENT ? &choice->content : &choice->reasoning, piece.text, piece.size);
    else if (choice->order->several_calls || !choice->call_count) add_call(choice, piece);
}

// A token that is no whole character is written as its bytes, so that it can be a key.
static json_t *token_name(ByteView bytes) {
    if (utf8_scan(bytes).status == UTF8_VALID) return json_of_bytes(bytes);
    char name[256] = "bytes:";
    for (size_t i = 0; i < bytes.size && strlen(name) + 4 < sizeof name; i++)
        snprintf(name + strlen(name), 5, "\\x%02x", bytes.bytes[i]);
    return json_string(name);
}

static json_t *logprob_entry(const Choice *choice, Logprob logprob) {
    ByteView bytes = text_of_token(choice->tokenizer, logprob.token);
    json_t *numbers = json_array();
    for (size_t i = 0; i < bytes.size; i++) json_array_append_new(numbers, json_integer(bytes.bytes[i]));
    return json_pack("{so sf so}", "token", token_name(bytes), "logprob", fmax(logprob.value, -9999), "bytes", numbers);
}

static void add_logprobs(Choice *choice, const Logprobs *logprobs) {
    json_t *entry = logprob_entry(choice, logprobs->drawn), *top = json_array();
    for (int i = 0; i < logprobs->top_count; i++) json_array_append_new(top, logprob_entry(choice, logprobs->top[i]));
    choice->failed |= json_object_set_new(entry, "top_logprobs", top) != 0;
    choice->failed |= json_array_append_new(choice->logprobs, entry) != 0;
}

void choice_hear(Choice *choice, const News *news) {
    ReplyReader *reader = choice->reader;
    if (news->has_logprobs) add_logprobs(choice, &news->logprobs);
    if (news->size && reader) choice->failed |= !reply_reader_push(reader, news->text, news->size, add_piece, choice);
    else if (news->size) bytes_append(&choice->content, news->text, news->size);
    if (news->is_last && reader) choice->failed |= !reply_reader_finish(reader, add_piece, choice);
    choice->ended = news->is_last;
    choice->failed |= choice->content.failed || choice->reasoning.failed;
}

// Taking

static size_t count_characters(const json_t *bytes) {
    size_t count = 0;
    for (size_t i = 0; i < json_array_size(bytes); i++)
        count += (json_integer_value(json_array_get(bytes, i)) & 0xc0) != 0x80;
    return count;
}

// The older shape, with a list for each field.
static json_t *logprobs_by_field(Choice *choice) {
    json_t *tokens = json_array(), *values = json_array(), *tops = json_array(), *offsets = json_array();
    for (size_t i = 0; i < json_array_size(choice->logprobs); i++) {
        json_t *entry = json_array_get(choice->logprobs, i), *top = json_object();
        const json_t *others = json_object_get(entry, "top_logprobs");
        for (size_t j = 0; j <= json_array_size(others); j++) {
            const json_t *one = j < json_array_size(others) ? json_array_get(others, j) : entry,
                         *name = json_object_get(one, "token");
            json_object_setn(top, json_string_value(name), json_string_length(name), json_object_get(one, "logprob"));
        }
        json_array_append(tokens, json_object_get(entry, "token"));
        json_array_append(values, json_object_get(entry, "logprob"));
        json_array_append_new(tops, top);
        json_array_append_new(offsets, json_integer((json_int_t)choice->text_offset));
        choice->text_offset += count_characters(json_object_get(entry, "bytes"));
    }
    return json_pack("{so so so so}", "tokens", tokens, "token_logprobs", values, "top_logprobs", tops, "text_offset",
                     offsets);
}

static json_t *take_logprobs(Choice *choice) {
    if (!choice->task.generation.request->logprobs) return json_null();
    return choice->order->is_chat ? json_pack("{so sn}", "content", json_copy(choice->logprobs), "refusal")
                                  : logprobs_by_field(choice);
}

// The whole message, or a stream's delta.
static json_t *take_message(const Choice *choice) {
    bool streams = choice->order->streams;
    json_t *content = choice->content.size || (streams ? !choice->begun : !choice->call_count)
                          ? json_of_bytes(bytes_view(&choice->content))
                      : streams ? NULL
                                : json_null();
    return json_pack("{ss* so* so* so*}", "role", choice->begun ? NULL : "assistant", "content", content,
                     "reasoning_content", choice->reasoning.size ? json_of_bytes(bytes_view(&choice->reasoning)) : NULL,
                     "tool_calls", json_array_size(choice->calls) ? json_copy(choice->calls) : NULL);
}

json_t *choice_take(Choice *choice) {
    const Order *order = choice->order;
    if (!choice->ended && !choice->content.size && !choice->reasoning.size && !json_array_size(choice->calls))
        return NULL;
    const char *reason = !choice->ended                                    ? NULL
                         : choice->task.generation.finish == FINISH_LENGTH ? "length"
                         : choice->call_count                              ? "tool_calls"
                                                                           : "stop";
    const char *key = !order->is_chat ? "text" : order->streams ? "delta" : "message";
    json_t *taken = json_pack("{si so so ss?}", "index", choice->index, key,
                              order->is_chat ? take_message(choice) : json_of_bytes(bytes_view(&choice->content)),
                              "logprobs", take_logprobs(choice), "finish_reason", reason);
    choice->content.size = choice->reasoning.size = 0;
    json_array_clear(choice->calls);
    json_array_clear(choice->logprobs);
    choice->begun = true;
    choice->failed |= !taken;
    return taken;
}
