// The merges of a GGUF file's vocabulary: its own, or those that SentencePiece's scores imply.
#pragma once

#include "compiler/base/arena.h"
#include "compiler/gguf/tokenizer_keys.h"

// As in tokenizer.json. `vocabulary` maps spellings to ids. The caller owns the result.
json_t *tokenizer_merges(Arena *arena, const TokenizerKeys *keys, const json_t *vocabulary);
