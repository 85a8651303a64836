// The way from a source to generated code, which every command takes. Unless it calibrates, it runs no compiler
// and writes nothing.
#pragma once

#include "compiler/calibrate/calibrate.h"
#include "compiler/chat/chat.h"
#include "compiler/chat/generation_config.h"
#include "compiler/driver/options.h"
#include "compiler/driver/targets.h"
#include "compiler/front/build.h"
#include "compiler/lora/lora.h"
#include "compiler/passes/passes.h"

// What a model's names start with, so that a file can hold several.
typedef struct Prefixes {
    const char *symbols, *sections, *files;
} Prefixes;

#define NO_PREFIXES ((Prefixes){"", "", ""})

typedef struct Compilation {
    Arena *arena;
    const BuildOptions *options;
    Spec *spec;
    Targets targets;
    Tuning *tuning;
    Prefixes prefixes;
    struct Compilation *draft; // NULL if it has none. It is planned and ended with this one

    // For auto-BITS, which a command may set before compilation_plan
    CalibrationEffort effort;
    const char *workspace; // an open one, unless the effort is CALIBRATION_NONE

    // Set by compilation_plan
    Checkpoint *checkpoint;
    Lora *lora;
    BuiltModel model;
    const Graph *written; // before the passes
    CodeOptions code_options;
    ModelSource source;
    void *tokenizer; // NULL if the checkpoint has none
    size_t tokenizer_size;
    ChatSections chat; // a draft has these only to calibrate
    GenerationConfig generation;

    const CudaModule *modules; // one for each GPU target, once a build has compiled them
} Compilation;

// Reads the spec and settles the targets: all that can be checked before a download.
Compilation compilation_start(Arena *arena, const BuildOptions *options);

// `sink` gets the graph after each pass, with the compilation or its draft as its context, and may be NULL. By its
// first call every input has been opened.
void compilation_plan(Compilation *compilation, StageSink *sink);

// Whether any of its matrices is, or will be once it is calibrated.
bool compilation_is_quantized(const Compilation *compilation);

// A planned model or draft, to be built as the only model of its file. It is not ended.
Compilation compilation_alone(const Compilation *compilation);

// Writes the kernels of `source` again, after a change to the tuning.
void compilation_write_kernels(Compilation *compilation);

// What `source` would be with other ranks. It has only the GPU's code, untuned, and lies in `arena`.
ModelSource compilation_try_parallelism(Arena *arena, const Compilation *compilation, Parallelism parallelism);

// Refuses to replace what by its name belongs to some model. What this one reads is known only after compilation_plan,
// to inputs_protect.
void compilation_check_output(const char *output);

// Such as "sm_90a, cpu".
const char *compilation_target_names(const Compilation *compilation);

void compilation_end(Compilation *compilation);
