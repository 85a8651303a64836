// From a source to the executable or library.
#pragma once

#include "compiler/driver/compilation.h"
#include "compiler/link/image_writer.h"

// All of `ingot build`.
void build_output(Arena *arena, const BuildOptions *options);

// The step that `ingot tune` takes too. Compiles and links in the open workspace, and adds all but the matrices.
void build_add_executable(Compilation *build, const char *workspace, ImageWriter *writer);
