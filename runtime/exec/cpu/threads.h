// The threads that work for a model on the CPU: how many for which step, and on which processors.
#pragma once

#include "runtime/base/team.h"
#include "runtime/exec/model.h"

typedef struct CpuThreads {
    int count, decoding_count;
    int most_for_few_rows; // that the model's kernels have work for
    Topology topology;     // empty under $INGOT_CORES
} CpuThreads;

// Reads the topology, and chooses by it.
void cpu_threads_choose(CpuThreads *threads, const Model *model, DeviceChoice choice);

// The default choice within `count` and `topology`, for a model whose kernels read so many weights each on average.
void cpu_threads_fit(CpuThreads *threads, int64_t kernel_bytes);

// It borrows `threads`.
Team *cpu_threads_start(const CpuThreads *threads, Error *error);

int cpu_threads_for_step(const CpuThreads *threads, int rows);
