// A spec: what to compile and how. Families under models/ and users' files have the same keys (docs/specs.md).
#pragma once

#include <jansson.h>

#include "compiler/base/embedded.h"
#include "compiler/spec/chat_spec.h"
#include "compiler/spec/families.h"
#include "compiler/spec/lora_spec.h"
#include "compiler/spec/parallel_spec.h"
#include "compiler/spec/precision.h"
#include "runtime/exec/plan.h"

// A value (`let`, `schedule`, `model`) or a layer type (`layers`).
typedef struct Definition {
    const char *name;
    Expr *signature; // an EXPR_CALL for a layer type, an EXPR_NAME for a value
    Expr *body;
} Definition;

// In a module path, a checkpoint may write `spelling` for `part`.
typedef struct Spelling {
    const char *part, *spelling;
} Spelling;

// What is known of the configuration's keys that match a pattern, in case the model does not read them.
typedef struct KeyRule {
    const char *pattern;
    const Expr *condition; // under which a key's `value` changes nothing; NULL for any value
    Location location;
} KeyRule;

// What an executable does not link.
typedef struct LeftOut {
    bool chat, serve;
    bool instruction_sets[ISA_COUNT]; // never all of them
} LeftOut;

// What `draft` and `draft_quant`, or their flags, ask for.
typedef struct DraftSpec {
    const char *source, *quant; // NULL if not given
    Location location, quant_location;
} DraftSpec;

typedef struct Spec {
    const SourceFile *file; // the user's own, which nothing extends; or NULL
    const char *family;     // the family that it rests on, or NULL
    FamilyList families;    // all that there are
    const char *checkpoint;
    Location checkpoint_location;
    YamlList targets;
    int context; // 0 if not given
    Location context_location;
    int usual_context; // the most that a model gets where `context` is not given; 0 for ingot's own choice
    int batch;         // 0 if not given
    DType narrow_f32;  // the 16 bits that an F32 checkpoint gets; DTYPE_F32 if not given
    Precision precision;
    bool uses_cublas;
    Parallelism parallelism;
    bool uses_mpi; // never with one rank, once the compilation is planned
    Location mpi_location;
    const char *tuning; // the file's path, or NULL
    Location tuning_location;
    LoraSpec lora;
    DraftSpec draft;
    LeftOut left_out;
    ChatSpec chat;
    GgufSpec gguf;
    const char *config_section; // the mapping of config.json that describes the model; NULL for the top level
    YamlList defaults;          // keys for what config.json leaves out; later ones win
    YamlList overrides;         // keys that replace config.json's; later ones win
    YamlList ignored;           // patterns of tensors that mean nothing
    YamlList towers;            // patterns of a multimodal checkpoint's tensors outside its text model
    LIST(KeyRule) key_rules;    // from `harmless` and `neutral`; later ones win
    LIST(Spelling) spellings;
    LIST(Definition *) definitions; // later ones win
} Spec;

// Reads a user's file and what it extends.
Spec *spec_read(Arena *arena, const char *path);

// A YAML file as people save it. `what` is for errors, such as "a spec".
const SourceFile *spec_read_source(Arena *arena, const char *path, const char *what, Location named_at);

const SourceFile *spec_built_in_source(Arena *arena, const EmbeddedFile *file);

// Sets `*uses_cublas` from a value of `gemm`. Returns what is wrong with it, or NULL.
const char *spec_parse_gemm(Arena *arena, const char *text, bool *uses_cublas);

// Leaves out the instruction sets that a value of `cpu_isa` does not name. Returns what is wrong with it, or NULL.
const char *spec_parse_cpu_isa(Arena *arena, const char *list, LeftOut *left_out);

// Takes a value of `draft`, in the file at `spec_path` or else of the flag. "none" also drops an earlier `draft_quant`.
void spec_set_draft(Arena *arena, DraftSpec *draft, const char *spec_path, const char *source, Location location);

// The spec of one of `families`.
Spec *spec_of_family(Arena *arena, FamilyList families, Family family);

// What `spec` would be, had its file begun by extending the family that `config` names; only its checkpoint and what it
// leaves out stay as they are. `spec` itself if it has a model of its own, and NULL if no family fits.
const Spec *spec_with_family(Arena *arena, const Spec *spec, const json_t *config);

// Turns `spec` into that, or refuses the configuration. Returns whether it changed.
bool spec_choose_family(Arena *arena, Spec *spec, const json_t *config, const char *config_path);

// Looks in the spec and then in models/layers/. Returns NULL if there is none.
const Definition *spec_find(const Spec *spec, const char *name);

// What `config` gives for a key of config.json, or NULL.
const Yaml *spec_override(const Spec *spec, const char *key);

// The rule for a key such as "rope_scaling.factor", or NULL.
const KeyRule *spec_key_rule(const Spec *spec, const char *key);

// What the file at `spec_path`, which may be NULL, means by a path or an hf: name.
const char *spec_locate(Arena *arena, const char *spec_path, const char *path);

// A path, and then each other way that `spellings` gives to write it.
StringList spec_spellings_of(Arena *arena, const Spec *spec, const char *path);

// Shows `visit` the same names in turn, until it returns true. They last only for the call.
typedef bool SpellingVisitor(const char *name, void *context);
void spec_visit_spellings(const Spec *spec, const char *name, SpellingVisitor *visit, void *context);

// Whether `towers` covers a tensor's name.
bool spec_is_tower(const Spec *spec, const char *tensor);

// Whether `ignore` or `towers` does.
bool spec_ignores(const Spec *spec, const char *tensor);

// A spec with only the layer types of models/layers/ and the files of models/common/.
Spec *spec_new(Arena *arena);
