// What an output's draw takes beside its Sampling, and what it reports beside its token (templates/sampling.h).
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "templates/sampling.h"

// An answer's biases and penalties, by token. A device keeps a copy, and is sent only what changes.
typedef struct Adjustments {
    Penalties penalties;
    int vocabulary;

    // The tokens whose entries the device has not seen. A back end that makes a copy empties the list.
    int32_t *changed;
    int changed_count;
    uint8_t *is_changed; // a bitset

    uint64_t copy; // the back end's name for its copy; 0 if it has made none
    Adjustment entries[];
} Adjustments;

// Such a one leaves its token's logit as it is.
static inline bool adjustment_is_zero(Adjustment adjustment) {
    return adjustment.bias == 0 && !adjustment.seen;
}

// All entries are zero. Returns NULL if there is no memory, and the caller frees it.
Adjustments *adjustments_new(int vocabulary, Penalties penalties);

// For the caller to change.
Adjustment *adjustments_at(Adjustments *adjustments, int32_t token);

// Takes a token off the list of changed ones, which is not empty.
int32_t adjustments_take_changed(Adjustments *adjustments);

// One of zeros is plain. What it points to is borrowed for the call that takes it.
typedef struct Draw {
    Adjustments *adjustments; // may be NULL
    const uint8_t *mask;      // the bitset of the tokens that are allowed; NULL for all
    LogprobsWanted logprobs;
    bool is_skipped; // nothing reads its result
} Draw;
