// Opens a matrix of a GGUF file, whose rows may lie in another order or in several tensors, and its columns too.
#pragma once

#include "compiler/weights/weight.h"

// Gives `weight`, whose sizes are those of `view`, its floats or its codes.
void gguf_weight_open(Checkpoint *checkpoint, Location location, const TensorView *view, Weight *weight);
