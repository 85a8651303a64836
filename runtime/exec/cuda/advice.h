// Says how to divide a model whose weights do not fit its card.
#pragma once

#include "runtime/base/error.h"
#include "runtime/exec/plan.h"

// Adds to `error` the least --parallel whose ranks would fit cards with so many free bytes, if there is one.
// `other_bytes` are needed beside the matrices.
void advise_parallelism(const ModelPlan *plan, uint64_t other_bytes, uint64_t free_bytes, Error *error);
