// Puts the launches of a step's body and head on a session's stream.
#pragma once

#include "runtime/exec/cuda/gpu.h"
#include "runtime/exec/cuda/stopwatch.h"

typedef struct Launcher Launcher;

// `bases` has where each region starts. `cublas` is NULL unless the plan uses it.
Launcher *launcher_open(const Model *model, const SessionSizes *sizes, const uintptr_t bases[REGION_COUNT],
                        Stream stream, CublasHandle cublas, Error *error);
void launcher_close(Launcher *launcher);

// `step` is the host's copy. The first launch starts once all before it has ended, so kernels may read the device's
// step and page table before their wait. Under a stopwatch, which may be NULL, no launches overlap or form a graph.
bool launcher_run(Launcher *launcher, const Step *step, Stopwatch *stopwatch, Error *error);
