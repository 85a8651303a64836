// Shares the bits among the allocations, so that the last bit given to each would save the same KL divergence.
//
// What a format loses is known only once a site's Hessian is, so the allocations are settled one site at a time. Each
// time the rest of the budget is planned again, taking the later sites to lose what their earlier counterparts did.
#pragma once

#include "compiler/calibrate/subject.h"

typedef struct Budget {
    const Subject *subject;
    int64_t bytes;
    int usual_step;            // the largest that all could have
    int least_step, most_step; // every further format is more kernels to compile
    bool *is_settled;          // by allocation
    double *losses;            // by kind of site: a running mean
} Budget;

// Of so many bits a weight.
Budget budget_new(const Subject *subject, double bits);

// Sets the steps of a site's allocations. `loss` is the usual step's squared error in its results, over that of errors
// as large as its weights.
void budget_settle(Budget *budget, const Site *site, double loss);

// Sets all steps without a measurement, to about the size that calibration gives.
void budget_fill(Budget *budget);

// Such as "4.49 bits a weight: 72% ingot4, 28% ingot5".
const char *budget_summary(const Budget *budget);
