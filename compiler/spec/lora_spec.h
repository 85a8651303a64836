// What a spec's `lora`, and --lora, ask for.
#pragma once

#include "compiler/spec/yaml_tree.h"

typedef struct AdapterSpec {
    const char *name;
    const char *source; // a folder or hf:OWNER/NAME
    Location location;
} AdapterSpec;

// Numbers are 0, and lists empty, where the adapters are to decide.
typedef struct LoraSpec {
    Location location; // with no file if only flags ask
    YamlList targets, saved;
    int max_rank, slots, added_tokens;
    LIST(AdapterSpec) adapters;
    const Yaml *merge; // true, or an adapter's name; NULL for neither
} LoraSpec;

// Each key, and each adapter, replaces what `lora` has. Folders are relative to the file at `spec_path`.
void lora_spec_read(Arena *arena, LoraSpec *lora, const Yaml *key, const char *spec_path);

// Drops all that is for adapters at run time.
void lora_spec_keep_merged(LoraSpec *lora);

// NAME=DIR. Returns what is wrong, or NULL.
const char *lora_spec_apply_flag(Arena *arena, LoraSpec *lora, const char *flag);
