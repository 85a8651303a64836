#include "runtime/serve/engine/step_costs.h"

#include <math.h>

#include "runtime/base/numbers.h"

enum {
    LEAST_SAMPLES = 2,  // the first may include page faults, or the capture of a graph
    MOST_SAMPLES = 32,  // that count towards trust
    FRESH_STEPS = 16,   // after which a change is put down to the ratio rather than the scale
    TRUSTED_STEPS = 16, // for each sample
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
    cost->samples += cost->samples < MOST_SAMPLES;
    double change = ratio / cost->ratio, limited = fmin(fmax(change, 1 / MOST_CHANGE), MOST_CHANGE);
    costs->scale *= pow(limited, 0.25);
    cost->ratio *= pow(limited, is_fresh ? 0.125 : 0.5);
    *(is_fresh ? &costs->scale : &cost->ratio) *= fmin(change / limited, 1); // no step is quick by accident
}

double step_costs_seconds(const StepCosts *costs, int rows) {
    const RowCost *cost = &costs->by_rows[rows];
    return cost->samples < LEAST_SAMPLES ? 0 : costs->scale * cost->ratio;
}

// As an estimate ages it moves towards half of itself, or `hoped` if that is less, so that a wrong one is found out.
static double aged(double seconds, double hoped, double age) {
    return seconds - (seconds - fmin(seconds / 2, hoped)) * fmin(age, 1);
}

// No row costs more than a step's first ones do. A larger batch has more counts to try, and tries each more seldom.
static double measured_extra_seconds(const StepCosts *costs, int rows, int extra, double hoped) {
    const RowCost *cost = &costs->by_rows[rows + extra];
    double own = step_costs_seconds(costs, rows), added = step_costs_seconds(costs, rows + extra) - own;
    double age = (double)(costs->steps - cost->last_step) / (TRUSTED_STEPS * cost->samples * rows * rows);
    return aged(fmin(fmax(added, 0), own * extra / rows), hoped, age);
}

// A little less than if the step were bound by arithmetic from `free_rows` on.
static double assumed_row_seconds(const StepCosts *costs, int rows) {
    double seconds = 0.8 * step_costs_seconds(costs, rows) / max_of(rows, costs->free_rows);
    return aged(seconds, seconds, (double)costs->steps / (TRUSTED_STEPS * MOST_SAMPLES));
}

int step_costs_extra_seconds(const StepCosts *costs, int rows, int most, double *seconds) {
    int known = 0;
    seconds[0] = 0;
    for (int extra = 1; extra <= most; extra++) {
        if (step_costs_seconds(costs, rows + extra) == 0) continue;
        double hoped = known ? seconds[known] / known * extra : INFINITY;
        double slope = (measured_extra_seconds(costs, rows, extra, hoped) - seconds[known]) / (extra - known);
        for (; known < extra; known++) seconds[known + 1] = seconds[known] + slope;
    }
    double slope = known ? seconds[known] / known : assumed_row_seconds(costs, rows);
    int reach = min_of(known + max_of(max_of(known, rows), costs->free_rows), most);
    for (; known < reach; known++) seconds[known + 1] = seconds[known] + slope;
    return reach;
}
