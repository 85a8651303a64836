// The threads that work for a model on the CPU: how many for which step, and on which processors.
#pragma once

#include "runtime/base/team.h"
#include "runtime/exec/model.h"

typedef struct CpuThreads {
    int count, decoding_count;
    Topology topology; // empty under $INGOT_CORES
} CpuThreads;

// `transport` is NULL unless the model is a rank.
void cpu_threads_choose(CpuThreads *threads, DeviceChoice choice, const struct Transport *transport);

// It borrows `threads`.
Team *cpu_threads_start(const CpuThreads *threads, Error *error);

int cpu_threads_for_step(const CpuThreads *threads, int rows);
