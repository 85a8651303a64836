// The compiler's commands.
#pragma once

#include "compiler/driver/options.h"

typedef struct InspectOptions {
    bool json;
    const char *html, *show, *kernel, *device, *model; // NULL if not given
    int rank;                                          // -1 if not given
} InspectOptions;

typedef struct TuneOptions {
    const char *device, *knobs; // NULL if not given
    int threads;                // 0 if not given
} TuneOptions;

void command_check(Arena *arena, const BuildOptions *options);
void command_init(Arena *arena, const BuildOptions *options);
void command_schema(Arena *arena);
void command_inspect(Arena *arena, const BuildOptions *options, const InspectOptions *inspect);

void command_tune(Arena *arena, const BuildOptions *given, const TuneOptions *tune);

// What is wrong with a command line, or NULL.
const char *tune_check_flags(Arena *arena, const TuneOptions *tune);
const char *inspect_check_flags(Arena *arena, const BuildOptions *options, const InspectOptions *inspect);
