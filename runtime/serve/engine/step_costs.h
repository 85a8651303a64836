// How long steps take, by their rows, as measured while they run.
//
// A time is the product of a scale, which follows the machine's load and the length of the contexts, and a ratio for
// the count of rows. So the times of counts that are not in use stay current too.
#pragma once

#include <stdint.h>

#include "templates/step.h"

typedef struct RowCost {
    double ratio;
    int samples;
    uint64_t last_step;
} RowCost;

// All but `free_rows` start as zeros.
typedef struct StepCosts {
    int free_rows; // that are taken to cost little more than one, until more are measured
    double scale;  // in seconds
    uint64_t steps;
    RowCost by_rows[BATCH_ROWS + 1];
} StepCosts;

// `rows` is at most BATCH_ROWS, here and below.
void step_costs_add(StepCosts *costs, int rows, double seconds);

// 0 until such a step has been measured.
double step_costs_seconds(const StepCosts *costs, int rows);

// What n more rows add to a step that has been measured, in `seconds[n]`. Returns the greatest n, up to `most`, that is
// near enough to what has been measured. The estimates err towards what should be tried.
int step_costs_extra_seconds(const StepCosts *costs, int rows, int most, double *seconds);
