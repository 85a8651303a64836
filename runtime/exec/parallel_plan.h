// What the plan says of a model that runs on several devices. Each *rank* has one device and a whole ModelPlan.
//
// Adjacent ranks form a *group*, which divides the matrices of one pipeline stage. Group 0 runs the last layers, so the
// logits are on rank 0, which draws the tokens. A step goes from each rank to the one a group below it.
#pragma once

#include <stdbool.h>

enum { MAX_RANKS = 128 };

// Each is at least 1. A group's experts form `experts` ranges, each of which `tensor` ranks divide. Its other matrices
// are divided among all its ranks.
typedef struct Parallelism {
    int tensor, pipeline, experts;
} Parallelism;

static inline int group_ranks(Parallelism parallelism) {
    return parallelism.tensor * parallelism.experts;
}

static inline int rank_count(Parallelism parallelism) {
    return group_ranks(parallelism) * parallelism.pipeline;
}

// What to advise next for a model that does not fit. False if that is too many ranks.
static inline bool parallelism_double(Parallelism *parallelism, int layers) {
    enum { MACHINE_GPUS = 8 }; // a group's all-reduces should stay within one machine
    if (2 * group_ranks(*parallelism) <= MACHINE_GPUS || 2 * parallelism->pipeline > layers) parallelism->tensor *= 2;
    else parallelism->pipeline *= 2;
    return rank_count(*parallelism) <= MAX_RANKS;
}

typedef enum CollectiveKind {
    COLLECTIVE_ALL_REDUCE, // the sum over the rank's group
    COLLECTIVE_SEND,
    COLLECTIVE_RECEIVE,
} CollectiveKind;

enum { COLLECTIVE_KINDS = COLLECTIVE_RECEIVE + 1 };

// A launch's arguments. A send has no result and a receive no input, and the two of an all-reduce do not overlap.
enum { COLLECTIVE_INPUT, COLLECTIVE_RESULT, COLLECTIVE_ARGUMENTS };

// It moves float32 [rows][width], with the rows of its launch's stage. Its peers come to theirs in the same order.
typedef struct CollectivePlan {
    CollectiveKind kind;
    int width;
    int peer; // the rank at the other end of a send or a receive
} CollectivePlan;

typedef struct ParallelPlan {
    Parallelism degrees;
    const struct ModelPlan *const *ranks; // the first is `model_plan`

    // Named here, so that only an executable with several ranks links them.
    const struct Backend *backend;
    const struct Mpi *mpi;                        // NULL if the ranks are threads
    const struct GpuCollectives *gpu_collectives; // NULL without a GPU target
} ParallelPlan;
