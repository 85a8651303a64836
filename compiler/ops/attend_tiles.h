// The GPU's attention for long spans (templates/cuda/attend_tiles.cuh).
#pragma once

#include "compiler/target/kernel_spec.h"

// Names the template, and gives its grid and tiles. The spec has the operation's own sizes and its arguments already.
void lower_attend_tiles(KernelWriter *writer, KernelSpec *spec, int head_dim, int window);
