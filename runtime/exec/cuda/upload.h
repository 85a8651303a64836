// Puts a model's weights on a GPU.
#pragma once

#include "runtime/exec/cuda/gpu.h"

// Sets the GPU's `constants` and `matrices`, which are the caller's to free even after a failure, and the model's
// `upload_seconds`. Stored matrices are checked as they pass, on up to so many threads.
bool upload_weights(Gpu *gpu, Model *model, int threads, Error *error);
