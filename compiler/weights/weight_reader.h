// Opens the model's matrices: finds each in the checkpoint, and settles its format.
#pragma once

#include "compiler/weights/quant_config.h"
#include "compiler/weights/weight.h"

typedef struct WeightReader WeightReader;

typedef struct WeightRequest {
    Location location;
    const char *module;
    const char *tied_to; // NULL, or a module with the same values: the checkpoint may then hold either or both
    int rows, columns;
    StoredOrder order;
    WeightUse use;
    bool is_sensitive; // a format for all layers leaves it alone
    bool backwards;    // it is also applied transposed

    int experts, expert;  // if `experts` is not 0, the module is a parameter that stacks so many such matrices
    const char *known_as; // NULL, or the stack that this is part of, which patterns also match
    const char *shards;   // NULL, or what precedes the numbers of submodules that may each hold some of the rows
} WeightRequest;

WeightReader *weight_reader_new(Checkpoint *checkpoint);
Checkpoint *weight_reader_checkpoint(const WeightReader *reader);
Weight *weight_reader_open(WeightReader *reader, WeightRequest request);

// Refuses what the spec or the configuration asks for if it came to nothing.
void weight_reader_finish(const WeightReader *reader);
