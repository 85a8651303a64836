// What the device needs for a step beside the Step itself. Both C and CUDA C++.
#pragma once

#include "templates/step.h"

typedef struct PageEntry {
    int index, page; // in the page table
} PageEntry;

typedef struct StepExtras {
    const int *carried;       // for each of the first spans, the output of the previous step that draws its only token
    const PageEntry *entries; // all that the spans read and the device's table lacks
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
