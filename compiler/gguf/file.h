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

    // By whole keys, such as "llama.block_count". Its strings need not be UTF-8, and may hold zero bytes. Read floats
    // with json_to_double, since they need not be finite.
    json_t *metadata;

    // Shapes are outermost first, as in safetensors, and count elements. `type` is ggml's name, such as "Q4_K". A type
    // that ingot does not read is refused only when its tensor is used.
    Tensor *tensors;
    size_t count;
    json_t *names; // a set, whose keys the tensors borrow
} Gguf;

// Whether the file starts as GGUF does, or its name says that it should.
bool gguf_is_at(const char *path);

// `path` may be any part of a split file.
bool gguf_open(Gguf *gguf, const char *path, Error *error);
void gguf_close(Gguf *gguf);

// GGUF rounds settings to float32. Returns a new reference: to the shortest decimal that rounds alike, such as 1e-5,
// which is what the original had; or to `value` if it is no such float.
json_t *gguf_unrounded(json_t *value);

// The path of a part that may have been written to since it was opened, or NULL.
const char *gguf_changed_part(const Gguf *gguf);
