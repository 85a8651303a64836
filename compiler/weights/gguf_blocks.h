// Reads the codes and scales in the blocks of GGUF's quantized tensors, with their values unchanged.
#pragma once

#include "compiler/weights/weight.h"

// Whether the tensor is quantized in a type that ingot reads.
bool gguf_blocks_can_read(const Tensor *tensor);

// Gives `weight` its codes, quantization and layout, or refuses the type by name. Its sizes are set and are those of
// `tensor`, unless it has shards, which are all of that type. `scale` multiplies an NVFP4 tensor, and is otherwise 1.
void gguf_blocks_open(Arena *arena, Location location, const Tensor *tensor, float scale, Weight *weight);

// All elements of a tensor of floats or of blocks. Refuses other types by name. A block that is damaged gives a NaN.
void gguf_blocks_widen(Arena *arena, Location location, const Tensor *tensor, float *values);

// So many along the first dimension of a matrix or a stack, of any type.
const Tensor *gguf_blocks_rows(Arena *arena, const Tensor *tensor, int first, int count);
