// Takes the corpus through the model an operation at a time, and quantizes each site's matrices when their inputs are
// at hand. Only those inputs, and one Hessian, are in memory at once.
#pragma once

#include "compiler/calibrate/batch.h"
#include "compiler/calibrate/budget.h"
#include "compiler/calibrate/results.h"

// In multiply-adds, beside running the model.
double fit_work(const Subject *subject, const Corpus *corpus);

void fit_matrices(Budget *budget, const Corpus *corpus, const Executor *executor, ResultWriter *results);
