// The report: all that `ingot inspect` shows of a model, as JSON. docs/inspect.md lists its fields.
//
// The same inputs give the same bytes, and no folder of this machine is named.
#pragma once

#include <jansson.h>

#include "compiler/link/nvrtc.h"
#include "compiler/target/model_source.h"

enum { REPORT_VERSION = 1 }; // rises when a field goes or changes its meaning

// `written` is the graph before the passes. There is a module for each of the model's targets.
const char *report_write(const Graph *written, const ModelSource *model, const CudaModule *modules);

// Two of its parts, which need no modules (report_ranks.c): `parallel`, which is NULL for one rank, and a device's
// `ranks`, with only their memory.
json_t *report_parallel(const ModelSource *model);
json_t *report_rank_memories(const ModelSource *model, bool on_gpu);
