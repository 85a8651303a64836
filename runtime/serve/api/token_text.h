// Tokens as clients see them.
#pragma once

#include <jansson.h>

#include "runtime/text/text_stream.h"

// A token that is no whole character is written as its bytes, "bytes:\xe6\x97", so that it can be a key.
json_t *token_name(const Tokenizer *tokenizer, int32_t token);

// How many characters begin in `text`.
size_t count_characters(ByteView text);

// Appends their text, with special tokens spelled out. False if that would take it past `most_bytes`.
bool tokens_decode(const Tokenizer *tokenizer, const TokenList *tokens, size_t most_bytes, ByteBuffer *text);
