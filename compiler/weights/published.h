// Reads the codes, scales and zero points of quantized checkpoints, exactly as they are stored.
#pragma once

#include "compiler/weights/quant_config.h"
#include "compiler/weights/weight.h"

// Fills in `weight`, whose sizes are set, if the checkpoint has codes for `module`. Refuses tensors that are damaged or
// that contradict the configuration.
bool published_open(Checkpoint *checkpoint, const QuantConfig *config, Location location, const char *module,
                    WeightUse use, Weight *weight);

// `row` counts as the checkpoint does.
void published_read_row(const Weight *weight, int row, CodeRow to);

// Lets the system drop the pages that reading the weight brought in.
void published_release(const Weight *weight);

// The scales of an FP8 cache, for the "k" or "v" of the attention in `module`: one for each head, or NULL if the
// checkpoint has none or the cache is not FP8. They count as used either way.
const float *published_cache_scales(Checkpoint *checkpoint, const char *module, const char *which, int heads);
