#include "runtime/serve/engine/step_costs.h"

#include <math.h>

#include "runtime/base/numbers.h"

enum {
    LEAST_SAMPLES = 2,      // the first may include page faults, or the capture of a graph
    FRESH_STEPS = 16,       // after which a change is put down to the ratio rather than the scale
    HALF_PRICE_STEPS = 256, // after which extra rows seem to cost half, so that a wrong ratio is found out
    LEAST_REACH = 3,        // rows beyond the most that have been measured
};

#define MOST_CHANGE 1.2 // of one sample. A step that takes longer has probably been interrupted

void step_costs_add(StepCosts *costs, int rows, double seconds) {
    RowCost *cost = &costs->by_rows[rows];
    if (!(seconds > 0)) return;
    if (!costs->steps++) costs->scale = seconds;
    double ratio = seconds / costs->scale;
    bool is_fresh = costs->steps - cost->last_step <= FRESH_STEPS;
    cost->last_step = costs->steps;
    if (cost->samples < LEAST_SAMPLES) {
        cost->ratio = cost->samples++ ? fmin(cost->ratio, ratio) : ratio;
        return;
    }
    double change = ratio / cost->ratio, limited = fmin(fmax(change, 1 / MOST_CHANGE), MOST_CHANGE);
    costs->scale *= pow(limited, 0.25);
    cost->ratio *= pow(limited, is_fresh ? 0.125 : 0.5);
    *(is_fresh ? &costs->scale : &cost->ratio) *= fmin(change / limited, 1); // no step is quick by accident
}

double step_costs_seconds(const StepCosts *costs, int rows) {
    const RowCost *cost = &costs->by_rows[rows];
    return cost->samples < LEAST_SAMPLES ? 0 : costs->scale * cost->ratio;
}

// No row costs more than a step's first ones do.
static double measured_extra_seconds(const StepCosts *costs, int rows, int extra) {
    double own = step_costs_seconds(costs, rows), added = step_costs_seconds(costs, rows + extra) - own;
    double age = (double)(costs->steps - costs->by_rows[rows + extra].last_step) / HALF_PRICE_STEPS;
    return fmin(fmax(added, 0), own * extra / rows) * (1 - fmin(age, 1) / 2);
}

int step_costs_extra_seconds(const StepCosts *costs, int rows, int most, double *seconds) {
    int known = 0;
    seconds[0] = 0;
    for (int extra = 1; extra <= most; extra++) {
        if (step_costs_seconds(costs, rows + extra) == 0) continue;
        double slope = (measured_extra_seconds(costs, rows, extra) - seconds[known]) / (extra - known);
        for (; known < extra; known++) seconds[known + 1] = seconds[known] + slope;
    }
    double slope = known ? seconds[known] / known : step_costs_seconds(costs, rows) / rows / 4;
    int reach = min_of(known + max_of(known, LEAST_REACH), most);
    for (; known < reach; known++) seconds[known + 1] = seconds[known] + slope;
    return reach;
}
