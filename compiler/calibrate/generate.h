// The model writes the rest of the corpus, many sequences at once and always the same.
#pragma once

#include "compiler/calibrate/batch.h"
#include "compiler/calibrate/corpus.h"

void corpus_generate(Corpus *corpus, const Executor *executor);
