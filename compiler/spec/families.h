// The families that a spec can extend and config.json can select: the files of the folders in INGOT_FAMILIES, and those
// of models/.
#pragma once

#include "compiler/spec/gguf_spec.h"

#define FAMILIES_VARIABLE "INGOT_FAMILIES"

typedef struct Family {
    const char *name; // of its file, without the ending
    const char *path;
    const SourceFile *built_in; // NULL for a user's
} Family;

typedef LIST(Family) FamilyList;

// In order of precedence: the user's folders as they are listed, and then the built-in families.
FamilyList families_find(Arena *arena);

// The values of config.json that select a family, where `key` is "architectures" or "model_type". A family does not
// inherit them, or it would take the checkpoints of the one that it extends.
StringList family_selectors(Arena *arena, const Family *family, const char *key);

// What the family's own file says under `gguf`, whose architectures and condition select it in the same way.
GgufSpec family_gguf(Arena *arena, const Family *family);

// The JSON Schema of specs, with the user's families among the values of `extends`.
const char *families_schema(Arena *arena);
