// What the device needs for a step beside the Step itself. Both C and CUDA C++.
#pragma once

#include "templates/step.h"

enum { MAX_END_TOKENS = 14 };

typedef struct EndTokens {
    int count, tokens[MAX_END_TOKENS];
} EndTokens;

// The token of a span of one row, which the host has not seen: the previous step draws it.
typedef struct CarriedToken {
    int output;     // of that step
    EndTokens ends; // if it is one of these, the span keeps its state
} CarriedToken;

typedef struct PageEntry {
    int index, page; // in the page table
} PageEntry;

typedef struct StepExtras {
    const CarriedToken *carried; // for the first spans
    const PageEntry *entries;    // all that the spans read and the device's table lacks
    int carried_count, entry_count;
} StepExtras;

// Of the kernel `load_step`. `from` and the extras are in the host's memory.
typedef struct LoadStepArguments {
    const Step *from;
    Step *to;
    int *page_table;
    const int *drawn; // the previous step's tokens; negative where it failed
    StepExtras extras;
    int row_count, span_count, output_count;
} LoadStepArguments;

enum { LOAD_STEP_THREADS = 128 };
