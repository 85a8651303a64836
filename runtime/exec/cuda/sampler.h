// Draws a session's tokens on its GPU (templates/cuda/sample.cuh).
#pragma once

#include "runtime/exec/cuda/gpu.h"

typedef struct Sampler Sampler;

// The device memory that it takes.
uint64_t sampler_bytes(const Model *model, SessionLimits limits);

// `step` and `logits` are the session's, on the device. Sets the `tokens` and `logprobs` of `buffers`.
Sampler *sampler_open(const Model *model, SessionLimits limits, DevicePointer step, DevicePointer logits, Stream stream,
                      HostBuffers *buffers, Error *error);

// The stream must have finished. Takes NULL too.
void sampler_close(Sampler *sampler);

// Where the device keeps what was last drawn: an int for each output.
DevicePointer sampler_tokens(const Sampler *sampler);

// Enqueues the draws of a step, of which `step` is the host's copy. The previous ones must have ended. `draws` is NULL
// if all are plain, and then nothing is copied.
bool sampler_draw(Sampler *sampler, const Step *step, const Draw *draws, Error *error);
