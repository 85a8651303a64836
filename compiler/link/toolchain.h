// Turns generated C into an executable with the system's C compiler: $CC, or cc. MPI's part is for $MPICC, or mpicc.
#pragma once

#include "compiler/link/cache.h"
#include "compiler/link/jobs.h"
#include "compiler/link/workspace.h"

typedef struct Toolchain {
    Arena *arena;
    Cache *cache;
    const char *workspace;
    CacheKey key; // of the compiler and of ingot's headers
    LIST(struct CompilerRun *) objects;
    StringList archives;
    const char *mpi_object; // NULL without MPI
} Toolchain;

// Puts ingot's headers and archives in the workspace, and makes sure that the compiler runs.
Toolchain *toolchain_open(Arena *arena, const char *workspace, Cache *cache);

// Adds an object to the executable, from the cache or else by a new job. `source` is a file in the workspace.
void toolchain_add(Toolchain *toolchain, const char *name, const char *source, StringList flags, Jobs *jobs);

// Makes sure that MPI's compiler runs and finds mpi.h. It needs only the open workspace, so it can come first.
void toolchain_check_mpi(Arena *arena);

// Adds the runtime's calls into MPI. MPI's compiler then links.
void toolchain_add_mpi(Toolchain *toolchain);

// Once the jobs have run, links, and returns the path of the executable or the library in the workspace.
const char *toolchain_link(Toolchain *toolchain, bool as_library);

// Or else links them into a shared object for this process to load. The toolchain then starts again with no objects.
const char *toolchain_link_module(Toolchain *toolchain, const char *name);
