// ggml's types of tensors. A row of a tensor is whole blocks.
#pragma once

#include <stdint.h>

typedef struct GgufType {
    const char *name;
    int block_columns, block_bytes;
} GgufType;

// Each returns NULL if ggml has no such type.
const GgufType *gguf_type_numbered(uint32_t number);
const GgufType *gguf_type_named(const char *name);
