// Measures what errors in each allocation's matrices cost, in time that is linear in the model's depth.
#pragma once

#include "compiler/calibrate/batch.h"
#include "compiler/calibrate/corpus.h"
#include "compiler/calibrate/subject.h"

// About how many tokens' passes through the model that takes.
int sensitivity_tokens(void);

// Sets each allocation's `sensitivity`. The executor has the float graph.
void sensitivity_measure(const Subject *subject, const Corpus *corpus, const Executor *executor);
