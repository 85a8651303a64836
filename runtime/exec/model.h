// A compiled model on a device. Only its adapters change once it is loaded; sessions (session.h) hold all else that
// does.
#pragma once

#include "runtime/exec/plan.h"
#include "runtime/exec/weight_watch.h"

typedef struct DeviceChoice {
    enum { DEVICE_AUTO, DEVICE_CPU, DEVICE_CUDA } kind;
    int ordinal;                 // which GPU
    int threads;                 // on the CPU; 0 for one on each core
    const char *instruction_set; // on the CPU; NULL for the best
} DeviceChoice;

// How many threads the CPU works with.
int device_choice_threads(DeviceChoice choice);

// `name` is auto, cpu, cuda or cuda:N. INGOT_ISA names the instruction set.
bool device_choice_parse(DeviceChoice *choice, const char *name, Error *error);

typedef struct Model {
    const ModelPlan *plan;
    int context;           // the most tokens of a request: the plan's, unless its owner finds no room for so many
    Image image, external; // the second is empty unless the matrices have their own file
    Section matrices;      // empty if they are synthetic

    // Set by model_open_tokenizer (runtime/text/model_text.h), if the checkpoint had one. No step needs it.
    struct Tokenizer *tokenizer;

    struct Transport *transport; // NULL if there is one rank. A model that stands for all ranks has rank 0's

    // Set by model_load
    WeightWatch *watch; // NULL if the matrices are synthetic
    const struct Backend *backend;
    void *device; // the back end's
    const DevicePlan *device_plan;
    DeviceChoice choice; // never DEVICE_AUTO. A model that stands for all ranks has rank 0's
    char device_name[256];
    double load_seconds, upload_seconds; // the second is a part of the first; 0 unless stored matrices went to a GPU
    Error why_no_gpu;                    // if the choice was DEVICE_AUTO and fell on the CPU; otherwise empty

    bool lacks_memory; // a load has failed for want of room for the weights: its own, or its draft model's

    struct Model *draft;       // set by model_load_draft
    const struct Model *owner; // of a draft model, which borrows its images; otherwise NULL

    struct Adapter *adapters[MAX_ADAPTER_SLOTS]; // those that are loaded, by slot; their openers own them
} Model;

// Maps the image at the end of the executable `path`.
bool model_open(Model *model, const ModelPlan *plan, const char *path, Error *error);

// Readies a device, and checks the matrices. DEVICE_CUDA fails where DEVICE_AUTO would take the CPU.
bool model_load(Model *model, DeviceChoice choice, Error *error);

// Loads the plan's draft model, whole, on the device that draws the loaded model's tokens. It goes when that does.
// No step may be in flight. A second call does nothing.
bool model_load_draft(Model *model, Error *error);
void model_unload_draft(Model *model);

// As model_load, for one of several ranks, whose own plan and transport the model has.
bool model_load_rank(Model *model, DeviceChoice choice, Error *error);

// Leaves it open. It has no sessions and no loaded adapters.
void model_unload(Model *model);

// Whether DEVICE_AUTO has a GPU to try.
bool model_find_gpu(const Model *model, Error *error);

bool model_is_on_gpu(const Model *model);

// What a model's GPU has free.
bool model_free_bytes(const Model *model, uint64_t *bytes, Error *error);

void model_close(Model *model);
