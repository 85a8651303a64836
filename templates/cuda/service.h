// The arguments of the kernels that every model has and that the runtime launches by name. Both C and CUDA C++.
#pragma once

#include "templates/layout.h"
#include "templates/step.h"

enum { SERVICE_THREADS = 256 };

// Of `unpack` and `draw`.
typedef struct UploadArguments {
    void *to;              // whole panels
    const void *from;      // unpack: the same, as the image has them
    long long panel_bytes; // in the image
    Layout layout;
    int rows;
    int matrix; // draw: its seed
} UploadArguments;

typedef struct ReadArguments {
    const void *from;
    unsigned long long bytes;
    unsigned *result;
} ReadArguments;

// Of `sum_ranks`, which only a model with several ranks has.
typedef struct SumArguments {
    const float *parts;    // [ranks][count]: rows of `width`, from `first_row` on
    float *result;         // [count]
    const int *stage_rows; // in the step; later rows hold nothing
    int ranks, count, first_row, width;
} SumArguments;
