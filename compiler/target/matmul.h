// The lowering of products, and of the kernels that work on their input.
#pragma once

#include "compiler/target/kernel_spec.h"

void lower_cpu_matmul(KernelWriter *writer, const Node *linear, KernelSpec *spec);
void lower_cuda_matmul(KernelWriter *writer, const Node *linear, KernelSpec *spec);

// The definitions of the inner loops that a graph's products use on the CPU.
const char *cpu_multipliers(Arena *arena, const WeightStore *store);
