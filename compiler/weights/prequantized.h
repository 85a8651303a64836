// Reads the codes, scales and zero points of quantized checkpoints, exactly as they are stored.
#pragma once

#include "compiler/weights/weight_reader.h"

// Fills in `weight`, whose sizes are set, if the checkpoint has codes for the module. Refuses tensors that are damaged
// or that contradict the configuration.
bool prequantized_open(Checkpoint *checkpoint, const QuantConfig *config, WeightRequest request, Weight *weight);

// What a parameter that stacks experts calls its `weight`, `weight_scale` or the like. It is a module with those, or
// else a bare tensor, and the others are then named as in "down_proj_scale".
const char *prequantized_stack_name(Checkpoint *checkpoint, const char *parameter, const char *tensor);
bool prequantized_has_stack(Checkpoint *checkpoint, const char *parameter);

// The scales of an FP8 cache, for the "k" or "v" of the attention in `module`: one for each head, or NULL if the
// checkpoint has none or the cache is not FP8. They count as used either way.
const float *prequantized_cache_scales(Checkpoint *checkpoint, const char *module, const char *which, int heads);
