// Which of the generated kernels this processor can run, and how they best feed it.
#pragma once

#include "runtime/base/error.h"
#include "runtime/exec/plan.h"
#include "templates/cpu/worker.h"

const char *instruction_set_name(InstructionSet isa);

// ISA_COUNT if there is none of that name.
InstructionSet instruction_set_named(const char *name);

#define INSTRUCTION_SET_NAMES "portable, avx2, avx512, avx512bf16, amx"

// Asks the kernel for the use of AMX, if it is that set.
bool instruction_set_runs_here(InstructionSet isa);

// One of the plan's sets that this processor has: the best, if `wanted` is NULL.
bool instruction_set_choose(const CpuPlan *plan, const char *wanted, InstructionSet *chosen, Error *error);

// How a decoding step reads weights, unless a tuning file says.
Streaming instruction_set_streaming(InstructionSet isa);
