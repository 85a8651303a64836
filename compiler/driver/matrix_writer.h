// Streams the packed matrices into the image, on all cores. The memory that it takes does not grow with the model.
#pragma once

#include "compiler/schedule/packing.h"

// Quantizes what the build is to, with a progress bar. Refuses weights that are not finite.
void matrices_write(const WeightStore *store, Arena *arena, ByteSink *sink, void *context);
