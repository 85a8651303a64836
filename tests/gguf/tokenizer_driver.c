// usage: tokenizer_driver FILE.gguf [PRE_TOKENIZER] < JSON
// Shows what a build takes from a GGUF file for text, without compiling a model. The input is a list: each text in it
// is encoded, and each list of ids decoded.
#include <stdio.h>
#include <stdlib.h>

#include "compiler/base/diagnostic.h"
#include "compiler/gguf/tokenizer.h"
#include "runtime/text/text_stream.h"

static json_t *encode(const Tokenizer *tokenizer, const json_t *text) {
    TokenList tokens = {0};
    Error error;
    if (!tokenizer_encode(tokenizer, json_string_value(text), json_string_length(text), true, &tokens, &error))
        fatal("%s", error.message);
    json_t *ids = json_array();
    for (size_t i = 0; i < tokens.count; i++) json_array_append_new(ids, json_integer(tokens.ids[i]));
    free(tokens.ids);
    return ids;
}

static void collect(void *buffer, const char *text, size_t size) {
    bytes_append(buffer, text, size);
}

static json_t *decode(const Tokenizer *tokenizer, const json_t *ids) {
    ByteBuffer buffer = {0};
    TextStream stream;
    text_stream_start(&stream, tokenizer);
    for (size_t i = 0; i < json_array_size(ids); i++)
        text_stream_push(&stream, (int32_t)json_integer_value(json_array_get(ids, i)), collect, &buffer);
    text_stream_finish(&stream, collect, &buffer);
    json_t *text = json_stringn(buffer.size ? (const char *)buffer.bytes : "", buffer.size);
    free(buffer.bytes);
    return text;
}

static json_t *answer(const void *tables, size_t size) {
    Error error;
    Tokenizer *tokenizer = tokenizer_open(tables, size, &error);
    if (!tokenizer) fatal("%s", error.message);
    json_t *requests = json_loadf(stdin, JSON_ALLOW_NUL, NULL), *answers = json_array();
    for (size_t i = 0; i < json_array_size(requests); i++) {
        const json_t *request = json_array_get(requests, i);
        json_array_append_new(answers, (json_is_string(request) ? encode : decode)(tokenizer, request));
    }
    json_decref(requests);
    tokenizer_close(tokenizer);
    return answers;
}

int main(int argc, char **argv) {
    Gguf gguf;
    Error error = {"expected a GGUF file"};
    if (argc < 2 || !gguf_open(&gguf, argv[1], &error)) fatal("%s", error.message);
    const char *pre_tokenizer = argv[2];
    size_t size;
    void *tables = gguf_tokenizer_tables(&gguf, pre_tokenizer, &size);
    json_t *result = json_pack("{so? so so}", "answers", tables ? answer(tables, size) : NULL, "tokens",
                               gguf_special_tokens(&gguf, pre_tokenizer), "generation",
                               gguf_generation_config(&gguf, pre_tokenizer));
    json_dumpf(result, stdout, JSON_ENSURE_ASCII);
    json_decref(result);
    free(tables);
    gguf_close(&gguf);
}
