// Some sequences on an executor, with memory of their own for all values and state. Every row has logits.
#pragma once

#include "compiler/calibrate/executor.h"

typedef struct Batch {
    const Executor *executor;
    int sequences, pages; // of each
    Step *step;
    char *regions[REGION_COUNT];
    uint64_t bytes[REGION_COUNT];
} Batch;

Batch batch_open(const Executor *executor, int sequences);
void batch_close(Batch *batch);

// Sets the step: `count` tokens of each sequence from `position`. `tokens` is [sequences][context].
void batch_feed(const Batch *batch, const int32_t *tokens, int position, int count);

// Runs the launches from `begin` up to `end`.
void batch_run(const Batch *batch, int begin, int end);

// One launch of a step that has its sequences whole, whose state is freed when nothing will read it again.
void batch_advance(const Batch *batch, int launch);

// A copy of such a batch, as it is before a launch.
Batch batch_fork(const Batch *batch, int launch);

// A stored value, as [rows][width].
float *batch_value(const Batch *batch, const Node *node);

// Which of a linear node's members a row's choice meets; their count if it meets none.
int batch_member(const Batch *batch, const Node *linear, int row, int choice);

// The input of that choice.
const float *batch_input(const Batch *batch, const Node *linear, int row, int choice);
