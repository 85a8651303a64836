// How far one model's predictions are from another's.
#pragma once

#include "compiler/calibrate/batch.h"
#include "compiler/calibrate/corpus.h"

// The mean KL divergence over the rows of two batches that have run to their logits.
double divergence_between(const Batch *reference, const Batch *other, int vocabulary);

// The same over the corpus's held-out batches.
double divergence_held_out(const Corpus *corpus, const Executor *reference, const Executor *other);
