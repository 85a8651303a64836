// The lengths of a linear layer's updated rows, by which DoRA divides. A row's columns may lie on several ranks.
#pragma once

#include "runtime/exec/lora/change.h"
#include "runtime/exec/model.h"

// One for each of a module's rows, as it stores them.
typedef struct RowLength {
    bool is_wanted;
    int columns; // that have been added up
    double squares;
} RowLength;

// Completes the wanted ones, which start at 0. The model's weights are not synthetic.
bool row_lengths_measure(const Model *model, const Change *change, RowLength *lengths, Error *error);
