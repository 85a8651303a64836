// The launch of templates/cuda/streaming_attention.cuh, which `attend` and `latent` both use.
#pragma once

#include "compiler/target/kernel_spec.h"

typedef struct StreamingShape {
    int width, value_width; // of a head
    int tile_keys;          // 16, 32 or 64
    int stripes;            // of an item, at most
    bool is_compute_bound;  // a multiprocessor then takes two blocks, whatever that leaves to other kernels
} StreamingShape;

enum { MAX_STRIPES = 64 };

// The power of two of stripes with which so many items give each multiprocessor about two.
int stripes_for(const Target *target, int items);

void lower_streaming_attention(const Target *target, KernelSpec *spec, StreamingShape shape);
