// The adapters of a build. While the model is evaluated, this is given each matrix and vector, merges an adapter into
// it if one is to be, and says whether others may change it when the model runs.
#pragma once

#include "compiler/weights/weight_reader.h"
#include "runtime/exec/lora/change.h"

typedef struct BuiltInAdapter {
    AdapterSpec spec;
    const char *folder;
    Peft peft;
    void *tokenizer; // its tables, or NULL
    size_t tokenizer_size;
    json_t *text; // runtime/text/lora/adapter_text.h
} BuiltInAdapter;

typedef struct ModuleList {
    ModulePlan *items;
    int count, capacity;
    json_t *indices; // by name
} ModuleList;

typedef struct Lora {
    Arena *arena;
    const Spec *spec;
    const char *model_type, *const *towers; // as in LoraPlan
    LIST(BuiltInAdapter *) adapters;        // those that are not merged
    BuiltInAdapter *merged;                 // or NULL
    bool at_run_time;                       // the executable takes adapters
    StringList targets, saved;              // patterns, given or inferred
    int max_rank, slots, added_tokens;
    ModuleList modules, unmerged; // as the executable has them, and as the checkpoint does
    StringList skipped;           // modules that the model has no use for, in every spelling
    const Checkpoint *checkpoint;
} Lora;

// Downloads and reads the adapters. Never NULL: without `lora`, the rest do nothing.
Lora *lora_open(Arena *arena, const Checkpoint *checkpoint);
void lora_close(Lora *lora);

// Checks what the adapters say about text against the model's tokenizer, and gives that a merged adapter's end token.
// `tables` is NULL if there is no tokenizer.
void lora_check_tokenizer(const Lora *lora, void *tables, size_t size);

void lora_add_matrix(Lora *lora, Weight *weight, WeightRequest request);

// What adapters have for this module, or within it, has no effect.
void lora_skip_module(Lora *lora, const char *path);

// A tensor of [length], or a convolution's of [length, 1, taps], and what it belongs to.
typedef struct VectorRequest {
    const char *name;
    int length, taps;     // `taps` is 0 for a plain vector
    int rows;             // if not 0, the tensor is a table with so many, which adapters cannot replace
    const Weight *biased; // the linear layer whose bias it is, or NULL
} VectorRequest;

// Returns the index of its module if adapters may replace it, and otherwise -1. `*values` is in the checkpoint's order,
// and ends up as long as the biased layer is wide.
int lora_add_vector(Lora *lora, VectorRequest request, float **values);

// What a merged adapter's lora_bias adds to a linear layer's results, or NULL.
const float *lora_merged_bias(Lora *lora, const Weight *weight);

// Refuses a pattern that matched nothing, and a merged adapter that does not fit. Gives the vocabulary after merging.
void lora_finish(const Lora *lora, int *vocabulary);

_Noreturn void lora_refuse(const BuiltInAdapter *adapter, const Error *error);
