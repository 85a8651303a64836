// Describes a session's activations, and the weights, to the tensor copies of sm_90a.
#pragma once

#include "runtime/exec/cuda/gpu.h"

// Fills REGION_MAPS, given where each region starts, and waits for that.
bool tensor_maps_write(const Gpu *gpu, const CudaPlan *plan, const uintptr_t bases[REGION_COUNT], int rows,
                       Stream stream, Error *error);
