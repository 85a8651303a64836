// The arguments and the workspace of the kernels that draw tokens (sample.cuh). Both C and CUDA C++.
#pragma once

#include "templates/sampling.h"

enum {
    SAMPLE_THREADS = 256,
    CHUNK_TOKENS = SAMPLE_THREADS, // whose logits a warp takes at a time
    TOP_BINS = 1 << (32 - GAP_TOP_SHIFT),
    MAX_CANDIDATES = 8192,
};

// For each output. A warp takes several chunks only once any card has a few waves of blocks.
INLINE int sample_blocks(int logits_width, int outputs) {
    int all = (logits_width - 1) / (SAMPLE_THREADS / 32 * CHUNK_TOKENS) + 1, share = 2048 / outputs;
    return all < share ? all : share;
}

// A score over the complement of its token, so that the greatest is the best, and of equal scores the lowest token.
// 0 is less than all.
typedef unsigned long long Ranked;

typedef struct ChunkSummary {
    Ranked likeliest; // of the model's own logits; only for log-probabilities, as is the next
    float total;      // of their probabilities, over the likeliest's
    float largest;    // of the adjusted logits
} ChunkSummary;

// A token whose bin does not tell whether it stays.
typedef struct ALIGNED(8) Candidate {
    unsigned gap;
    int token;
} Candidate;

// Where a running total over a histogram reaches some amount.
typedef struct Boundary {
    unsigned long long rest; // of the amount, after the bins before
    unsigned bin;
} Boundary;

// What the blocks of one output share.
typedef struct SampleState {
    // These are zero between launches.
    Ranked best;
    unsigned arrivals, count;
    unsigned long long histogram[TOP_BINS];

    float largest; // of the adjusted logits; not finite if nothing can be drawn
    Boundary boundary;
    Candidate candidates[MAX_CANDIDATES];
} SampleState;

// A Draw (runtime/exec/draw.h) with addresses on the device.
typedef struct DeviceDraw {
    const Adjustment *adjustments;
    const unsigned char *mask;
    Penalties penalties;
    LogprobsWanted logprobs;
} DeviceDraw;

// All but `step` have an entry or a row for each output.
typedef struct SampleArguments {
    const Step *step;
    const DeviceDraw *draws; // null if all are plain
    const float *logits;
    SampleState *states;
    ChunkSummary *chunks;
    int *tokens;
    int *host_tokens; // in the host's memory, as is the next
    Logprobs *host_logprobs;
    int logits_width;
} SampleArguments;

typedef struct AdjustmentEdit {
    Adjustment *place;
    Adjustment value;
} AdjustmentEdit;

typedef struct EditArguments {
    const AdjustmentEdit *edits; // no two have one place
    int count;
} EditArguments;
