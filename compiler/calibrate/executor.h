// Runs a graph in this process, on the CPU's own kernels and one operation at a time. Many batches can so take each
// matrix in turn, and between two operations their values can be read or changed.
#pragma once

#include "compiler/calibrate/host.h"
#include "compiler/schedule/matrix_writer.h"

// A graph's weights, laid out for its kernels.
WeightStore *store_of_graph(Graph *graph);

typedef struct Executor {
    Host *host;
    const WeightStore *store;
    const Program *program;
    const EmittedLaunch *launches; // each runs one node
    int launch_count;
    CpuKernel *const *kernels;
    int *made_at, *last_read; // by node id: launches

    char *constants, *matrices;
    bool *is_packed;  // by matrix
    const char *file; // that has all of them, or NULL if each is packed when it is needed
    MatrixWriter *writer;
} Executor;

// Compiles the kernels. The graph has been through the passes, unfused; `options.context` is a sequence's length.
Executor *executor_open(Host *host, Graph *graph, CodeOptions options);
void executor_close(Executor *executor);

// Packs all matrices into a temporary file, for a graph that will run often.
void executor_store_matrices(Executor *executor);

// Has a node's matrix in memory, if it has one.
void executor_pack_matrix(const Executor *executor, const Node *node);

// Frees the memory of the matrices that have been used.
void executor_drop_matrices(const Executor *executor);

static inline const Node *executor_node(const Executor *executor, int launch) {
    return launch_anchor(&executor->launches[launch]);
}

// Whether a node's value is made before a launch, and read by it or a later one.
static inline bool executor_is_live(const Executor *executor, const Node *node, int launch) {
    return placement_of(executor->program, node)->loop && executor->made_at[node->id] < launch &&
           executor->last_read[node->id] >= launch;
}
