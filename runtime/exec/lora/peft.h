// Reads a LoRA adapter as PEFT saves it. Every option and tensor is either understood or refused by name.
#pragma once

#include "runtime/exec/safetensors.h"

#define PEFT_CONFIG "adapter_config.json"
#define PEFT_TENSORS "adapter_model.safetensors"

typedef enum PeftRole {
    PEFT_A,
    PEFT_B,
    PEFT_EMBEDDING_A,
    PEFT_EMBEDDING_B,
    PEFT_B_BIAS,
    PEFT_MAGNITUDE,
    PEFT_TOKEN_ROWS, // trainable tokens
    PEFT_VALUES,     // what replaces a weight or a vector
    PEFT_ROLES,
} PeftRole;

// What the adapter has for one matrix or vector.
typedef struct PeftModule {
    char *name; // a matrix's module, or a vector's tensor
    const Tensor *tensors[PEFT_ROLES];
    const Tensor *first; // for errors
    bool is_parameter;   // it comes from target_parameters, and so may be a stack of experts
    bool is_copy;        // its values are under modules_to_save, so that a tied module does not follow them

    // The low-rank update is up * down, which for an embedding also has a row for each token.
    int rank, rows, columns; // a rank of 0 for none
    float scale;
    float *up, *down; // [rows][rank], times the scale, and [rank][columns]; for a stack, the ranks of all

    int *token_places; // for each id below `token_limit`, its row of PEFT_TOKEN_ROWS or -1
    int token_limit;
} PeftModule;

typedef struct Peft {
    json_t *config;
    Safetensors file;
    PeftModule *modules;
    int module_count;
    int tower_tensors; // passed over
    bool ties;         // ensure_weight_tying
} Peft;

// Either leaves `peft` ready for peft_close, also after a failure. The second borrows the bytes. Tensors that match
// one of `towers`, which ends with NULL, are passed over.
bool peft_open(Peft *peft, const char *folder, const char *const *towers, Error *error);
bool peft_parse(Peft *peft, MappedFile config, MappedFile tensors, const char *const *towers, Error *error);
void peft_close(Peft *peft);

// `names` ends with NULL, or is NULL. Returns NULL if the adapter has none of them.
const PeftModule *peft_find(const Peft *peft, const char *const *names);
