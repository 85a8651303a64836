// Lays an adapter out for the kernels (templates/update.h).
#pragma once

#include "runtime/exec/lora/peft.h"
#include "runtime/exec/model.h"

typedef struct PackedAdapter {
    char *bytes; // the caller frees them
    size_t size;
} PackedAdapter;

// For the rank of the model's plan. The adapter has passed changes_check_plan. `format` is that of its matrices.
bool adapter_pack(const Model *model, const Peft *peft, Format format, PackedAdapter *packed, Error *error);
