// What a kernel has to move and compute, from its shapes alone, and the least time that a card needs for that.
// docs/inspect.md gives the method.
#pragma once

#include "compiler/target/device_code.h"

// For each summary of a run of `every` tokens, of which a row reads at most `top`, or all if that is 0.
typedef struct SummaryCost {
    int64_t bytes, flops;
    int every, top; // `every` is 0 if there are none
} SummaryCost;

// Of one launch.
typedef struct Cost {
    int64_t weight_bytes;                 // whatever the rows
    int64_t state_bytes;                  // for each sequence: read, and written again
    int64_t row_bytes, row_flops;         // for each row
    int64_t context_bytes, context_flops; // for each token in reach: bytes for each sequence, flops for each row
    int window;                           // how far that reach is; 0 for no limit
    int64_t member_bytes;                 // of a grouped product: for each member that some row meets
    int members, choices;
    SummaryCost summaries;
} Cost;

Cost cost_of_launch(const Program *program, const Packing *packing, KernelList kernels);
Cost cost_of_sampling(int vocabulary);

typedef struct Work {
    int64_t bytes, flops;
} Work;

// For `rows` tokens of each of some sequences, which already hold `depth`.
Work cost_work(Cost cost, int sequences, int rows, int depth);

// A data sheet's peaks. The matrix rate is for dense 16-bit inputs with float32 sums.
typedef struct Card {
    int capability;
    const char *name;
    uint64_t memory_bytes; // the data sheet's GB as 10^9 bytes, so that the rest of its GiB is left for the driver
    double bytes_per_s, matrix_flops_per_s, float32_flops_per_s;
    int multiprocessors;
    int warps, blocks, shared_bytes; // the most that each of those holds
} Card;

// The card that a target stands for, or NULL.
const Card *card_for(CudaTarget target);

// The blocks that a multiprocessor holds at once, and what it has too little of for more.
typedef struct Residency {
    int blocks;
    const char *limit;
} Residency;

Residency card_residency(const Card *card, int threads, int registers, int shared_bytes);

// The rate that bounds a kernel's arithmetic.
double card_peak_flops(const Card *card, const EmittedKernel *kernel, const Node *anchor);
