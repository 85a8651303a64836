// The steps of `ingot build` that `ingot tune` takes too.
#pragma once

#include "compiler/cli/compilation.h"
#include "compiler/link/image_writer.h"

// Writes the matrices as a file of their own, and returns what ties an executable to it.
uint64_t build_add_weights(const Compilation *build, ImageWriter *writer);

// Compiles and links in the open workspace. `external` is from build_add_weights, or NULL.
void build_add_executable(Compilation *build, const char *workspace, ImageWriter *writer, const uint64_t *external);
