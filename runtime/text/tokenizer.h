// Text to token ids, exactly as the `tokenizers` library gives them.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "runtime/base/error.h"

// Immutable once open: any number of threads may use one at the same time.
typedef struct Tokenizer Tokenizer;

// Borrows `tables`, which tokenizer_tables_build made. They must be aligned to 8 bytes and outlive the tokenizer.
Tokenizer *tokenizer_open(const void *tables, size_t size, Error *error);
void tokenizer_close(Tokenizer *tokenizer);

// Starts zeroed; the owner frees `ids`.
typedef struct TokenList {
    int32_t *ids;
    size_t count, capacity;
} TokenList;

// Appends the ids of `text`, and with `add_special` the tokens that the post-processor puts around them (BOS, EOS).
// Invalid UTF-8 is an error that gives its offset. After a failure `tokens` holds the ids it held before.
bool tokenizer_encode(const Tokenizer *tokenizer, const char *text, size_t size, bool add_special, TokenList *tokens,
                      Error *error);

// The tokens that the post-processor puts before a text: BOS, or none.
const int32_t *tokenizer_first_tokens(const Tokenizer *tokenizer, int *count);

// The EOS token of tokenizer_config.json or special_tokens_map.json, or -1.
int32_t tokenizer_end_token(const Tokenizer *tokenizer);

// The highest id plus one.
int32_t tokenizer_size(const Tokenizer *tokenizer);

// For the stream, which reads the decoder's part.
const struct TokenizerTables *tokenizer_tables(const Tokenizer *tokenizer);
