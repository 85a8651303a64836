// Grouped weights: a matrix for each expert, or for each head.
#pragma once

#include "compiler/weights/weight_reader.h"

// One projection of a layer's experts. A checkpoint holds it as one tensor, `stack.module`, or as a module for each
// expert and part: "experts.gate_up_proj" may be "experts.0.gate_proj", "experts.0.up_proj" and so on.
typedef struct ExpertRequest {
    WeightRequest stack; // its rows are those of all parts
    StringList parts;
    int first, count; // the experts to keep; the others are only checked
} ExpertRequest;

// A weight with that part's rows or, if the parts are stored together, with those of all.
Weight *members_open_experts(WeightReader *reader, const ExpertRequest *request, int part);

// `whole` as a matrix for each of `heads` equal ranges of its rows.
const Weight *members_of_rows(Arena *arena, const Weight *whole, int heads);

// The same with each head's `rows` from `first` transposed. Codes cannot be, so they become floats.
const Weight *members_backwards(const Checkpoint *checkpoint, const Weight *whole, int heads, int first, int rows);
