// A checkpoint folder: its configuration and its tensors, and which of those the model has used.
#pragma once

#include "compiler/spec/spec.h"
#include "runtime/formats/safetensors.h"

typedef struct StoredTensor {
    const Tensor *tensor;
    bool used;
} StoredTensor;

// A tensor on which the model and the checkpoint disagree, with its shape in each. NULL is for one that has none.
typedef struct Mismatch {
    const char *name, *wanted, *held;
    Location asked_at;
} Mismatch;

// Hears of a mismatch before it is reported, and reports a deeper cause in its place if it knows one.
struct Checkpoint;
typedef void MismatchHandler(const struct Checkpoint *checkpoint, Mismatch mismatch, void *context);

typedef struct Checkpoint {
    Arena *arena;
    const Spec *spec;   // for spellings and for what to ignore
    const char *folder; // NULL when there is only a configuration
    const char *config_path;
    json_t *config;
    StringList settings_read;
    bool synthetic; // no tensors: every weight is drawn
    LIST(Safetensors) files;
    LIST(StoredTensor) tensors; // by name
    LIST(StringList) shared;    // modules that are one
    MismatchHandler *on_mismatch;
    void *mismatch_context;
} Checkpoint;

// How a checkpoint stores a matrix, if not plainly as [rows][columns].
typedef struct StoredOrder {
    bool transposed;
    int parts, run; // the rows are `parts` equal parts, which take turns `run` rows at a time; 0 if they are not
} StoredOrder;

// A matrix of the model, [rows][columns], as a linear layer or an embedding uses it.
typedef struct Weight {
    const char *module;   // its path in transformers, which adapters and quantization patterns match
    const char *storage;  // equal for weights that are stored once, such as a tied head and its embedding
    const Tensor *tensor; // NULL if synthetic
    DType dtype;
    int rows, columns;
    StoredOrder order;
} Weight;

// Where the checkpoint has one of the weight's rows, or that row's bias.
int weight_stored_row(const Weight *weight, int row);

// Whether two weights are the same rows of the same tensor.
bool weight_same_rows(const Weight *a, const Weight *b);

// Reads the configuration alone. `path` is a folder or, if `synthetic`, may be a .json file.
Checkpoint *checkpoint_open(Arena *arena, const Spec *spec, const char *path, bool synthetic);
void checkpoint_map_tensors(Checkpoint *checkpoint);
void checkpoint_close(Checkpoint *checkpoint);

// A top-level value of the configuration, or NULL. Marks the key as read.
const json_t *checkpoint_setting(Checkpoint *checkpoint, const char *key);

// `tied_to` is NULL, or a module with the same values: the checkpoint may then hold either or both.
const Weight *checkpoint_matrix(Checkpoint *checkpoint, Location location, const char *module, const char *tied_to,
                                int rows, int columns, StoredOrder order);

// From now on, a tensor under one of `modules` may lie under any of them. Where several have it, they must agree.
void checkpoint_share(Checkpoint *checkpoint, StringList modules);

// A small tensor, widened to float32. Synthetic values lie within `spread` of `typical`.
float *checkpoint_floats(Checkpoint *checkpoint, Location location, const char *name, Shape shape, float typical,
                         float spread);

// Refuses a key of the spec's `config` that nothing has read, and a tensor that nothing has used or ignores.
void checkpoint_check_all_used(const Checkpoint *checkpoint);

// Lets the system drop the pages that reading `tensor` brought in.
void checkpoint_release(const Tensor *tensor);

// Every id that config.json or generation_config.json gives as `eos_token_id`.
typedef LIST(int32_t) TokenIds;
TokenIds checkpoint_end_tokens(Checkpoint *checkpoint);
