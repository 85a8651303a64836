// What the command line asks of a compilation.
#pragma once

#include <stdbool.h>

#include "compiler/spec/precision.h"

typedef struct BuildOptions {
    const char *source, *output;
    const char *targets, *cpu_isa;   // NULL if not given
    const char *emit_folder;         // NULL if not given
    int context, batch;              // 0 if not given
    const char *gemm, *tuning;       // NULL if not given
    const char *parallel;            // NULL if not given
    const char *draft, *draft_quant; // NULL if not given
    PrecisionFlags precision;
    StringList adapters; // NAME=DIR
    bool precise, fuse, synthetic, library, external_weights, mpi;
} BuildOptions;
