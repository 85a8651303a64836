// The passes over the graph. passes.c gives their order; each one's file says what it assumes and guarantees.
#pragma once

#include "compiler/ir/core.h"

// Receives the text of each stage of a compilation.
typedef void StageSink(void *context, const char *name, const char *text);

// Returns each rank's graph. `graph` itself is left undivided. Without `fuse`, only what correctness needs is done.
// `sink` may be NULL.
GraphList passes_run(Graph *graph, Parallelism parallelism, bool fuse, StageSink *sink, void *context);

void pass_fold(Graph *graph);
void pass_split(Graph *graph);
void pass_share(Graph *graph);
void pass_stage(Graph *graph);
GraphList pass_pipeline(GraphList graphs, Parallelism parallelism);
GraphList pass_shard(GraphList graphs, Parallelism parallelism);
void pass_matmuls(Graph *graph);
GraphList pass_merge(GraphList graphs, Parallelism parallelism);

// Columns [offset, offset + width) of a constant, as a new constant.
Node *fold_slice(Graph *graph, const Node *constant, int offset, int width);
