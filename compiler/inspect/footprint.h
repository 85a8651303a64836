// What one rank holds in its device's memory, under the usual budget of tokens for a step.
#pragma once

#include "compiler/target/model_source.h"

typedef struct Footprint {
    uint64_t matrix_bytes, constant_bytes, scratch_bytes;
    uint64_t slot_bytes, cache_bytes, logit_bytes; // for each sequence, at the full context
    uint64_t token_bytes;                          // of the cache
} Footprint;

Footprint footprint_of(const ModelSource *model, const RankSource *rank, bool on_gpu);

// With the model's default batch.
uint64_t footprint_total(const ModelSource *model, Footprint footprint);

// That of the rank with the greatest total. Rank 0 also holds the draft model.
Footprint footprint_largest(const ModelSource *model, bool on_gpu);
