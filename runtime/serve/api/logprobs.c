#include "runtime/serve/api/logprobs.h"

#include <math.h>
#include <stdio.h>

#include "runtime/serve/api/token_text.h"

// A chat has an entry for each token in one list. The older shape has a list for each field.
enum { ENTRIES = 0, TOKENS = 0, VALUES, TOPS, OFFSETS, PROMPT };

static json_t *value_of(Logprob logprob) {
    return json_real(fmax(logprob.value, -9999));
}

// Takes over `top`, which may be NULL.
static json_t *entry_of(const Tokenizer *tokenizer, Logprob logprob, json_t *top) {
    ByteView bytes = text_of_token(tokenizer, logprob.token);
    json_t *numbers = json_array();
    for (size_t i = 0; i < bytes.size; i++) json_array_append_new(numbers, json_integer(bytes.bytes[i]));
    return json_pack("{so so so so*}", "token", token_name(tokenizer, logprob.token), "logprob", value_of(logprob),
                     "bytes", numbers, "top_logprobs", top);
}

static json_t *chat_entry(const Tokenizer *tokenizer, const Logprobs *logprobs) {
    json_t *top = json_array();
    for (int i = 0; i < logprobs->top_count; i++)
        json_array_append_new(top, entry_of(tokenizer, logprobs->top[i], NULL));
    return entry_of(tokenizer, logprobs->drawn, top);
}

// Of two tokens with one name, the likelier stays.
static json_t *top_by_name(const Tokenizer *tokenizer, const Logprobs *logprobs, int count) {
    json_t *top = json_object();
    count = min_of(count, logprobs->top_count);
    for (int i = 0; i <= count; i++) {
        Logprob one = i < count ? logprobs->top[i] : logprobs->drawn;
        json_t *name = token_name(tokenizer, one.token);
        if (name && !json_object_getn(top, json_string_value(name), json_string_length(name)))
            json_object_setn_new(top, json_string_value(name), json_string_length(name), value_of(one));
        json_decref(name);
    }
    return top;
}

static json_t *top_by_id(const Tokenizer *tokenizer, const Logprobs *logprobs, int count) {
    json_t *top = json_object();
    count = min_of(count, logprobs->top_count);
    for (int i = -1; i < count; i++) {
        Logprob one = i < 0 ? logprobs->drawn : logprobs->top[i];
        char id[16];
        snprintf(id, sizeof id, "%d", one.token);
        json_object_set_new(top, id,
                            json_pack("{so si so}", "logprob", value_of(one), "rank", i < 0 ? logprobs->rank : i + 1,
                                      "decoded_token", token_name(tokenizer, one.token)));
    }
    return top;
}

// Takes over `value` and `top`.
static void add_columns(LogprobLists *lists, int32_t token, json_t *value, json_t *top) {
    const Tokenizer *tokenizer = params_tokenizer(lists->params);
    json_write_item(&lists->items[TOKENS], token_name(tokenizer, token));
    json_write_item(&lists->items[VALUES], value);
    json_write_item(&lists->items[TOPS], top);
    json_write_item(&lists->items[OFFSETS], json_integer(max_of(lists->text_offset, 0)));
    lists->text_offset += (int64_t)count_characters(text_of_token(tokenizer, token));
}

void logprobs_begin(LogprobLists *lists) {
    const CompletionParams *params = lists->params;
    if (params->prompt_logprobs >= 0) json_write_item(&lists->items[PROMPT], json_null());
    if (!params->echoes || !lists->request->logprobs) return;
    lists->text_offset = params->echoes[lists->request - params->requests].first_offset;
    add_columns(lists, lists->request->prompt.ids[0], json_null(), json_null());
}

void logprobs_add(LogprobLists *lists, const Logprobs *logprobs, bool is_of_prompt) {
    const CompletionParams *params = lists->params;
    const Tokenizer *tokenizer = params_tokenizer(params);
    if (is_of_prompt && params->prompt_logprobs >= 0)
        json_write_item(&lists->items[PROMPT], top_by_id(tokenizer, logprobs, params->prompt_logprobs));
    if (!lists->request->logprobs || (is_of_prompt && !params->echoes)) return;
    if (params->is_chat) json_write_item(&lists->items[ENTRIES], chat_entry(tokenizer, logprobs));
    else
        add_columns(lists, logprobs->drawn.token, value_of(logprobs->drawn),
                    top_by_name(tokenizer, logprobs, lists->request->top_logprobs));
}

void logprobs_write(LogprobLists *lists, JsonWriter *json) {
    if (!lists->request->logprobs) {
        json_write_raw(json, "null");
        return;
    }
    if (lists->params->is_chat) json_write_list(json, "{\"refusal\":null,\"content\":", &lists->items[ENTRIES]);
    else {
        json_write_list(json, "{\"tokens\":", &lists->items[TOKENS]);
        json_write_list(json, ",\"token_logprobs\":", &lists->items[VALUES]);
        json_write_list(json, ",\"top_logprobs\":", &lists->items[TOPS]);
        json_write_list(json, ",\"text_offset\":", &lists->items[OFFSETS]);
    }
    json_write_raw(json, "}");
}

void logprobs_write_prompt(LogprobLists *lists, JsonWriter *json) {
    if (lists->params->prompt_logprobs >= 0) json_write_list(json, ",\"prompt_logprobs\":", &lists->items[PROMPT]);
}

size_t logprobs_bytes(const LogprobLists *lists) {
    size_t bytes = 0;
    for (int i = 0; i < LOGPROB_LISTS; i++) bytes += json_writer_size(&lists->items[i]);
    return bytes;
}

void logprobs_free(LogprobLists *lists) {
    for (int i = 0; i < LOGPROB_LISTS; i++) json_writer_free(&lists->items[i]);
}
