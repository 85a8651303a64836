// Writes model.c: the plan (runtime/exec/plan.h) as tables.
#pragma once

#include "compiler/target/device_code.h"

typedef LIST(CudaTarget) CudaTargets;

typedef struct RankSource {
    const Packing *packing;
    const DeviceCode *cpu, *cuda; // `cuda` may be NULL
    const LoraPlan *lora;         // NULL if the model takes no adapters
} RankSource;

typedef struct ModelSource {
    ModelPlan facts; // its names, sizes, switches and end tokens; the tables come from the rest
    const WeightStore *store;
    Parallelism parallelism;
    bool uses_mpi;
    LIST(RankSource) ranks;
    CudaTargets targets;
    LeftOut left_out;
    const char *symbol_prefix;       // of its plan and its tables of kernels
    const struct ModelSource *draft; // NULL if it has none
} ModelSource;

// The instruction sets, in the order of InstructionSet.
typedef struct InstructionSetBuild {
    const char *table; // the name of its table of kernels
    const char *flags[12];
} InstructionSetBuild;

extern const InstructionSetBuild instruction_set_builds[ISA_COUNT];

// What the C compiler needs for the kernels of a set.
StringList instruction_set_flags(Arena *arena, InstructionSet isa, const char *symbol_prefix);

const char *model_source_write(Arena *arena, const ModelSource *model);
