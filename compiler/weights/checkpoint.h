// A checkpoint folder or a GGUF file: its configuration and its tensors, and which of those the model has used.
#pragma once

#include "compiler/gguf/file.h"
#include "compiler/spec/spec.h"
#include "compiler/weights/tensor_view.h"

typedef struct StoredTensor {
    const Tensor *tensor;
    bool used;
    const char *absent_shard; // if not NULL, only the index tells of the tensor, which has nothing but its name
} StoredTensor;

// A tensor on which the model and the checkpoint disagree, with its shape in each. NULL is for one that has none.
typedef struct Mismatch {
    const char *name, *wanted, *held;
    Location asked_at;
} Mismatch;

// Hears of a mismatch before it is reported, and reports a deeper cause in its place if it knows one.
struct Checkpoint;
typedef void MismatchHandler(const struct Checkpoint *checkpoint, Mismatch mismatch, void *context);

// Brings the shard that holds a tensor into the checkpoint's folder.
typedef void ShardFetcher(const struct Checkpoint *checkpoint, const char *tensor);

// What a GGUF file has for a tensor of transformers, which may be missing. NULL if no rule says.
typedef const TensorView *ViewFinder(void *context, const char *name);

// A file that stands in for a mapping of config.json, as quantize_config.json does. Its keys are named `name`.KEY.
typedef struct SideConfig {
    const char *path, *name;
    json_t *object; // NULL if there is none
} SideConfig;

typedef struct UnknownKey {
    const char *path, *name;
} UnknownKey;

typedef struct Checkpoint {
    Arena *arena;
    const Spec *spec;   // for spellings and for what to ignore
    const char *folder; // NULL when there is only a configuration
    Gguf *gguf;         // NULL unless the checkpoint is one, and then there is no folder
    const char *config_path;
    json_t *config, *stored_config; // with and without a spec's defaults and values
    json_t *section_config;         // the mapping that checkpoint_lift_section took apart, or NULL
    SideConfig side_config;
    StringList settings_read;      // with dots between levels
    LIST(UnknownKey) unknown_keys; // which the model does not account for, file by file
    bool synthetic;                // no tensors: every weight is drawn
    LIST(Safetensors) files;
    LIST(StoredTensor) tensors; // by name
    LIST(StringList) shared;    // modules that are one
    MismatchHandler *on_mismatch;
    void *mismatch_context;
    ShardFetcher *fetch_shard; // for when the model reads a tensor that `ignore` covers; may be NULL

    // Of a GGUF file, whose `tensors` have its own names. The spec's rules give `config` and the model's tensors.
    const char *architecture;
    json_t *metadata;    // the architecture's keys, nested at their dots
    json_t *gguf_keys;   // for keys of `config`, the metadata's that they follow from
    StringList rescaled; // patterns of modules whose values hold a factor that the file does not give
    ViewFinder *find_view;
    void *view_context;
} Checkpoint;

// Reads the configuration alone. `path` is a folder or a GGUF file or, if `synthetic`, may be a .json file.
Checkpoint *checkpoint_open(Arena *arena, const Spec *spec, const char *path, bool synthetic);

// If the configuration has a mapping under `key`, moves that mapping's keys to the top level.
void checkpoint_lift_section(Checkpoint *checkpoint, const char *key);

// A shard may be absent if the spec ignores all of its tensors.
void checkpoint_map_tensors(Checkpoint *checkpoint);
void checkpoint_close(Checkpoint *checkpoint);

// A top-level value of the configuration, or NULL. Marks the key as read.
const json_t *checkpoint_setting(Checkpoint *checkpoint, const char *key);

// "" if the configuration has none.
const char *checkpoint_model_type(const Checkpoint *checkpoint);

// For a key that was read some other way, such as "rope_scaling.factor". `key` must outlive the checkpoint.
void checkpoint_mark_read(Checkpoint *checkpoint, const char *key);

// A file that must hold a JSON object. The caller owns the result.
json_t *checkpoint_read_object(const char *path);

// Each returns NULL if the checkpoint has the tensor under no spelling. To take one marks it as used.
const Tensor *checkpoint_peek(Checkpoint *checkpoint, const char *name);
const Tensor *checkpoint_take(Checkpoint *checkpoint, const char *name);
const Tensor *checkpoint_take_shaped(Checkpoint *checkpoint, Location location, const char *name, Shape shape);
const Tensor *checkpoint_take_floats(Checkpoint *checkpoint, Location location, const char *name, Shape shape);

// Number `index` of the tensors that lie one after another along the first of `stack`'s dimensions.
const Tensor *checkpoint_slice(Arena *arena, const Tensor *stack, int index);

// Marks all tensors under a module as used.
void checkpoint_skip_module(Checkpoint *checkpoint, const char *module);

// For a tensor that the model has no use for, and that means nothing as long as it is all zeros.
void checkpoint_take_if_zero(Checkpoint *checkpoint, const char *name);

_Noreturn void checkpoint_report_missing(const Checkpoint *checkpoint, Location location, const char *name,
                                         Shape shape);

bool checkpoint_same_values(const Tensor *a, const Tensor *b);

// Such as "[64, 32]".
const char *shape_text(Arena *arena, Shape shape);

// From now on, a tensor under one of `modules` may lie under any of them. Where several have it, they must agree.
void checkpoint_share(Checkpoint *checkpoint, StringList modules);

// The names that a tensor has under the other modules that share it.
StringList checkpoint_other_names(const Checkpoint *checkpoint, const char *name);

// The name that a tensor has under the first of the modules that share it.
const char *checkpoint_first_name(const Checkpoint *checkpoint, const char *name);

// A small tensor, widened to float32. Synthetic values lie within `spread` of `typical`.
float *checkpoint_floats(Checkpoint *checkpoint, Location location, const char *name, Shape shape, float typical,
                         float spread);

// A tensor of I64 or I32, and one of its elements. The first returns NULL if the weights are synthetic.
const Tensor *checkpoint_take_integers(Checkpoint *checkpoint, Location location, const char *name, Shape shape);
int64_t checkpoint_integer(const Tensor *tensor, int64_t index);

// A tensor of integers that each name one of `limit` things, as floats. Synthetic ones take turns.
float *checkpoint_indices(Checkpoint *checkpoint, Location location, const char *name, Shape shape, int limit,
                          const char *things);

// Refuses a key of the spec's `config` that nothing has read, and a tensor that nothing has used or ignores. Warns
// of the unknown keys that are still unread.
void checkpoint_check_all_used(const Checkpoint *checkpoint);

// Tensors are read from their mapped files all through a build, so a write to one meanwhile would mix two checkpoints.
void checkpoint_refuse_changes(const Checkpoint *checkpoint);

// Says so if the checkpoint has towers.
void checkpoint_note_towers(const Checkpoint *checkpoint);

// Lets the system drop the pages that reading `tensor` brought in.
void checkpoint_release(const Tensor *tensor);

// The bytes of all its files.
uint64_t checkpoint_bytes(const Checkpoint *checkpoint);

// GGUF files

// Opens the file at `config_path`.
void checkpoint_open_gguf(Checkpoint *checkpoint);

// The file's own key for one of the configuration; or else `key`.
const char *checkpoint_gguf_key(const Checkpoint *checkpoint, const char *key);

// A tensor by the file's own name for it. It may be missing.
const TensorView *checkpoint_stored(const Checkpoint *checkpoint, const char *name);

// Marks the tensors behind a view as used.
void checkpoint_use(Checkpoint *checkpoint, const TensorView *view);

// By transformers' name. Each returns NULL if the file lacks the tensor.
const TensorView *checkpoint_find_view(const Checkpoint *checkpoint, const char *name);
const TensorView *checkpoint_take_view(Checkpoint *checkpoint, Location location, const char *name, Shape shape);

_Noreturn void checkpoint_report_missing_view(const Checkpoint *checkpoint, Location location, const char *name,
                                              Shape shape);

// Sets a key such as "rope_scaling.factor", with the mappings on its way. Takes over `value`.
void checkpoint_set_nested(json_t *object, const char *path, json_t *value);
