// Turns a spec into a graph by running its `model`: numbers and lists are computed, and operations on tokens recorded.
#pragma once

#include "compiler/graph/graph.h"
#include "compiler/lora/lora.h"

typedef struct BuiltModel {
    Graph *graph;
    int vocabulary;
    int context_limit; // 0 if the family has none
    uint64_t parameters;
    int logits_width;
    int embedding_width; // 0 unless it is for a library
} BuiltModel;

// Applies the spec's `defaults` and `config` to the checkpoint's configuration, and marks the tensors that it uses.
BuiltModel build_model(Arena *arena, const Spec *spec, Checkpoint *checkpoint, Lora *lora, bool for_library);
