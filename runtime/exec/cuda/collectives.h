// What a GPU does as one of several ranks. The back end calls it through the table that a ParallelPlan names, so an
// executable with one rank links none of it.
#pragma once

#include "runtime/exec/cuda/gpu.h"

// An all-reduce, or adjacent sends, or adjacent receives.
typedef struct CollectiveLaunches {
    const Launch *launches;
    int count;                  // at most MAX_RANKS
    const uintptr_t *addresses; // their program's arguments
    int rows;                   // that are moved: those of the stage's bucket, which are the same on all ranks
    DevicePointer stage_rows;   // the step's int that says how many of those hold values
    bool is_first_use;          // steps of this size have no graph yet
} CollectiveLaunches;

typedef struct GpuCollectives {
    // Takes this rank's card, connects it to the others' and uploads its weights. All ranks call it together, and if
    // one fails, none waits for it. `unload` follows in any case.
    bool (*load)(Gpu *gpu, Model *model, DeviceChoice choice, Error *error);
    void (*unload)(Gpu *gpu);

    bool (*launch)(const Gpu *gpu, const CollectiveLaunches *launches, Error *error);

    // Around whatever may wait for the GPU. When a rank fails or a step is stuck, waits end, and their results are
    // void.
    bool (*begin_wait)(const Gpu *gpu, Error *error);
    bool (*check)(const Gpu *gpu, Error *error);

    // Returns once no rank of this process has work on its GPU. All ranks call it at the same point.
    bool (*meet)(const Gpu *gpu, Error *error);
} GpuCollectives;

extern const GpuCollectives gpu_collectives;
