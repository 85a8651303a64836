// What all executors of a calibration share: this processor, its threads, and the compiler of kernels for it.
#pragma once

#include "compiler/base/progress.h"
#include "compiler/link/toolchain.h"
#include "compiler/target/device_code.h"
#include "runtime/base/team.h"

typedef struct Host {
    Arena *arena;
    InstructionSet isa;
    Toolchain *toolchain;
    Team *team;
    Countdown countdown;
} Host;

// The best that this processor has for floats and integers.
InstructionSet host_instruction_set(void);

// No graph that will run has a wider input to a product, padding included, than this one.
Host host_open(const Graph *graph, const char *workspace);
void host_close(Host *host);

// Ends the build. `what` is such as "the logits".
_Noreturn void host_refuse_non_finite(const char *what);

// Compiles them, and gives their table.
CpuKernel *const *host_load_kernels(Host *host, const Text *source);

// Maps `bytes + 1` of zeros. Only the pages that are touched take memory.
char *host_reserve(uint64_t bytes);
