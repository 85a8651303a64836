// The way from a source to generated code, which every command takes. Unless it calibrates, it runs no compiler
// and writes nothing.
#pragma once

#include "compiler/calibrate/calibrate.h"
#include "compiler/chat/chat.h"
#include "compiler/driver/options.h"
#include "compiler/driver/targets.h"
#include "compiler/lora/lora.h"
#include "compiler/passes/passes.h"

typedef struct Compilation {
    Arena *arena;
    const BuildOptions *options;
    Spec *spec;
    Targets targets;
    Tuning *tuning;

    // For auto-BITS, which a command may set before compilation_plan
    CalibrationEffort effort;
    const char *workspace; // an open one, unless the effort is CALIBRATION_NONE

    // Set by compilation_plan
    Checkpoint *checkpoint;
    Lora *lora;
    const Graph *written; // before the passes
    Graph *graph;         // undivided
    CodeOptions code_options;
    ModelSource source;
    void *tokenizer; // NULL if the checkpoint has none
    size_t tokenizer_size;
    ChatSections chat;
} Compilation;

// Reads the spec and settles the targets: all that can be checked before a download.
Compilation compilation_start(Arena *arena, const BuildOptions *options);

// `sink` gets the graph after each pass, and may be NULL. By its first call every input has been opened.
void compilation_plan(Compilation *compilation, StageSink *sink, void *context);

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
