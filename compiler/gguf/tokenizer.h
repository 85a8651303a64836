// What a GGUF file says about text, as the JSON that a checkpoint's folder would hold. Mistakes are fatal, and the
// caller owns each result.
#pragma once

#include "compiler/base/arena.h"
#include "compiler/gguf/file.h"

// Here and below, `pre_tokenizer` takes the place of the file's, and may be NULL.

// ---- tokenizer.c ----

// Compiles its tokenizer.json, as tokenizer_tables_build does. NULL if the file has no tokenizer.
void *gguf_tokenizer_tables(const Gguf *gguf, const char *pre_tokenizer, size_t *size);

// ---- tokenizer_settings.c. These also work where ingot lacks the tokenizer. ----

// "bos_token" and the like, as in tokenizer_config.json.
json_t *gguf_special_tokens(const Gguf *gguf, const char *pre_tokenizer);

// As chat_files_templates gives them, and like that NULL after an error.
json_t *gguf_chat_templates(Arena *arena, const Gguf *gguf, Error *error);

// As generation_config.json.
json_t *gguf_generation_config(const Gguf *gguf, const char *pre_tokenizer);
