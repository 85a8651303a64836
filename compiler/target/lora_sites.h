// The tables with which the runtime lays an adapter out for this model's kernels.
#pragma once

#include "compiler/lora/lora.h"
#include "compiler/schedule/packing.h"

// For the rank that has `packing`. NULL if the executable takes no adapters.
const LoraPlan *lora_plan(const Lora *lora, const Packing *packing);

// Refuses a built-in adapter that the runtime would. Any rank's plan will do.
void lora_check_built_ins(const Lora *lora, const LoraPlan *plan);
