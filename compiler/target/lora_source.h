// Writes the LoraPlan of each rank into model.c.
#pragma once

#include "compiler/base/text.h"
#include "runtime/exec/lora_plan.h"

// What all ranks share. It comes first.
void lora_source_write_modules(Text *text, const LoraPlan *plan);

// Returns the name of the LoraPlan, which like those of its tables starts with `prefix`.
const char *lora_source_write_rank(Text *text, const LoraPlan *plan, const char *prefix);
