// Reads GGUF files: a header, typed metadata, a list of tensors, and then the tensors' bytes. It knows no model.
#pragma once

#include "runtime/exec/safetensors.h"

typedef struct GgufPart {
    char *path;
    MappedFile file;
    FileStamp stamp; // from before it was mapped
} GgufPart;

// A file, or all parts of a split one. Owns everything that it points to.
typedef struct Gguf {
    GgufPart *parts;
    int part_count;
    json_t *metadata; // by whole keys, such as "llama.block_count"; its strings need not be UTF-8

    // Shapes are outermost first, as in safetensors, and count elements. `type` is ggml's name, such as "Q4_K". A type
    // that ingot does not read is refused only when its tensor is used.
    Tensor *tensors;
    size_t count;
} Gguf;

// Whether the file starts as GGUF does.
bool gguf_is_at(const char *path);

// `path` may be any part of a split file.
bool gguf_open(Gguf *gguf, const char *path, Error *error);
void gguf_close(Gguf *gguf);
