// The compiler's commands.
#pragma once

#include <stdbool.h>

#include "compiler/spec/precision.h"

typedef struct BuildOptions {
    const char *source, *output;
    const char *targets;     // NULL if not given
    const char *emit_folder; // NULL if not given
    int context, batch;      // 0 if not given
    PrecisionFlags precision;
    bool precise, fuse, synthetic;
} BuildOptions;

void command_build(Arena *arena, const BuildOptions *options);
void command_check(Arena *arena, const BuildOptions *options);
void command_init(Arena *arena, const BuildOptions *options);
void command_schema(void);
