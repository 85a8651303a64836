// A spec's `gguf` key: how GGUF files spell a family's configuration and tensors (docs/gguf.md).
#pragma once

#include "compiler/spec/yaml_tree.h"

// What a key of config.json, or a tensor of transformers, is in a GGUF file.
typedef struct GgufRule {
    const char *name;
    const Expr *value;
    Location location;
} GgufRule;

typedef LIST(GgufRule) GgufRules;

typedef struct GgufSpec {
    StringList architectures;
    const Expr *when;          // NULL if the architecture alone selects the family
    GgufRules config, tensors; // later ones win
    LIST(const Expr *) ignored;
    const Expr *rescaled; // may be NULL
} GgufSpec;

// Adds one file's mapping to what `gguf` has inherited.
void gguf_spec_read(Arena *arena, GgufSpec *gguf, const Yaml *mapping);

// The numbers that N and E stand for in a rule's name, or -1.
typedef struct GgufIndices {
    int layer, expert;
} GgufIndices;

typedef struct GgufMatch {
    const GgufRule *rule; // NULL if there is none
    GgufIndices indices;
    const char *suffix; // ".weight" or ".bias" if the rule names the tensor's module, else empty
} GgufMatch;

// The last rule that names the end of `tensor`, or of its module.
GgufMatch gguf_spec_match(const GgufSpec *gguf, const char *tensor);

// `name` with its parts N and E replaced.
const char *gguf_spec_fill_in(Arena *arena, const char *name, GgufIndices indices);
