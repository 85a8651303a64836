// Whether a draft model can be fed the model's token ids, and answer in them.
#pragma once

#include "compiler/base/arena.h"
#include "runtime/base/bytes.h"

typedef struct Vocabulary {
    int size;           // of the model, with its padding
    ByteView tokenizer; // its tables; `bytes` is NULL if it has none
} Vocabulary;

// What is wrong, or NULL. Unless both have a tokenizer, only their sizes are compared.
const char *vocabulary_compare(Arena *arena, Vocabulary model, Vocabulary draft);
