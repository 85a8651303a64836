#include "runtime/serve/api/token_text.h"

#include <stdio.h>

#include "runtime/base/utf8.h"
#include "runtime/serve/api/json_writer.h"

json_t *token_name(const Tokenizer *tokenizer, int32_t token) {
    ByteView bytes = text_of_token(tokenizer, token);
    if (utf8_scan(bytes).status == UTF8_VALID) return json_of_bytes(bytes);
    char name[256] = "bytes:";
    for (size_t i = 0; i < bytes.size && strlen(name) + 4 < sizeof name; i++)
        snprintf(name + strlen(name), 5, "\\x%02x", bytes.bytes[i]);
    return json_string(name);
}

size_t count_characters(ByteView text) {
    size_t count = 0;
    for (size_t i = 0; i < text.size; i++) count += (text.bytes[i] & 0xc0) != 0x80;
    return count;
}

static void append(void *buffer, const char *text, size_t size) {
    bytes_append(buffer, text, size);
}

// Those are the tokens that a stream passes over.
static bool is_special(const Tokenizer *tokenizer, int32_t token) {
    TextStream stream;
    text_stream_start(&stream, tokenizer);
    text_stream_skip(&stream, &token, 1);
    text_stream_finish(&stream, NULL, NULL);
    return !stream.has_token;
}

bool tokens_decode(const Tokenizer *tokenizer, const TokenList *tokens, size_t most_bytes, ByteBuffer *text) {
    TextStream stream;
    text_stream_start(&stream, tokenizer);
    for (size_t i = 0; i < tokens->count && text->size <= most_bytes; i++) {
        if (!is_special(tokenizer, tokens->ids[i])) {
            text_stream_push(&stream, tokens->ids[i], append, text);
            continue;
        }
        ByteView name = text_of_token(tokenizer, tokens->ids[i]);
        text->failed |= !text_stream_finish(&stream, append, text);
        bytes_append(text, name.bytes, name.size);
        stream.has_token = true, stream.strip_left = 0; // the text has begun
    }
    text->failed |= !text_stream_finish(&stream, append, text);
    return text->size <= most_bytes;
}
