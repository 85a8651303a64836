// Evaluates a spec's `gguf` key, so that a GGUF file looks like a checkpoint of transformers.
#pragma once

#include "compiler/front/interpreter.h"

// Puts the `architectures` and `model_type` of the file's family into its configuration. Refuses a file without one,
// unless the spec has a model of its own.
void gguf_rules_select_family(Checkpoint *checkpoint);

// Derives the rest of the configuration, and has `interpreter` find the tensors from now on.
void gguf_rules_apply(Interpreter *interpreter);
