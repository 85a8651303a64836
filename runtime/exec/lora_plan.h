// What a model that was built with `lora:` tells the runtime, so that it can check an adapter and lay it out for the
// kernels (templates/update.h).
#pragma once

#include "templates/update.h"

enum { MAX_ADAPTER_SLOTS = 256 };

typedef enum ModuleKind { MODULE_LINEAR, MODULE_EMBEDDING, MODULE_VECTOR, MODULE_FILTER } ModuleKind;

// A matrix or a vector of the model, whether or not adapters may change it.
typedef struct ModulePlan {
    const char *const *names; // its path in transformers, then other spellings, then NULL; a vector's is its tensor's
    const char *const *tied_names; // those of the module that it is tied to, or NULL
    ModuleKind kind;
    int rows, columns; // a vector has one column, and a convolution's filter one for each tap
    StoredOrder order;
    bool by_token;              // it has a row for each token, so an adapter that replaces it may have more or fewer
    bool targeted;              // it takes a low-rank update
    bool saved;                 // its values can be replaced
    bool fixed;                 // they never can, whatever the spec says
    const char *const *aliases; // its paths in the other uses of a shared block, which need not run it; or NULL
    int experts;                // if not 0, it is a parameter that stacks so many such matrices
    bool backwards;             // some of its rows are applied transposed
} ModulePlan;

// Rows of a module within a site, which has some or all of their columns.
typedef struct PartPlan {
    int module;
    int first_row, width; // a vector repeats to fill its width
    Pairing pairing;
    int head_dim, turned;
    int first_pair;
    int side; // under PAIRING_ZIP; otherwise the part has both

    // A grouped site's members start with this one. They are experts, or else heads whose rows lie so far apart.
    int first_member, row_stride;
    bool backwards; // each head's rows are the site's columns

    int first_column; // of the module's, or of a backwards head's rows. Other ranks may have the rest
} PartPlan;

typedef struct SitePlan {
    int matrix;      // -1 for a vector
    long long order; // where among the constants its MatmulWeights' `order` lies, or an embedding's inverse; or -1
    int first_part, part_count;
    int members; // each has an Update; 1 if it is not grouped
    int columns; // of a matrix, without padding
} SitePlan;

typedef struct LoraPlan {
    const struct AdapterLibrary *library; // named here, so that only an executable that can take adapters links it
    int slots, max_rank, added_tokens;
    Format format; // of `down` and `up`, except on a CPU under --precise
    int module_count, site_count, built_in_count;
    const ModulePlan *modules;
    const PartPlan *parts;
    const SitePlan *sites;
    const char *const *targets;   // as the spec would give them, and then NULL
    const char *const *built_ins; // their names
    const char *model_type;       // of config.json, which bears on how an adapter's tokenizer is read
    const char *const *towers;    // patterns of the tensors outside the text model, and then NULL
    int skipped_count;
    const char *const *skipped; // modules that transformers may have, but never runs
} LoraPlan;

// The sections of built-in adapter number i are named by these patterns. The first two are PEFT's files.
#define SECTION_ADAPTER_CONFIG "adapter%d.config"
#define SECTION_ADAPTER_TENSORS "adapter%d.tensors"
#define SECTION_ADAPTER_TOKENIZER "adapter%d.tokenizer"
#define SECTION_ADAPTER_TEXT "adapter%d.text" // JSON, as runtime/text/lora/adapter_text.h has it

// In place of an adapter's name: the base model.
#define NO_ADAPTER "none"
