// Runs a graph in this process, on the CPU's own kernels and one operation at a time. Many batches can so take each
// matrix in turn, and between two operations their values can be read or changed.
#pragma once

#include "compiler/base/progress.h"
#include "compiler/link/toolchain.h"
#include "compiler/schedule/matrix_writer.h"
#include "compiler/target/device_code.h"
#include "runtime/base/team.h"

// What all executors of a calibration share.
typedef struct Host {
    Arena *arena;
    InstructionSet isa;
    Toolchain *toolchain;
    Team *team;
    int modules; // that have been loaded
    Countdown countdown;
} Host;

// The best that this processor has for floats and integers.
InstructionSet host_instruction_set(void);

// No graph that will run has a wider input to a product, padding included, than this one.
Host host_open(const Graph *graph, const char *workspace);
void host_close(Host *host);

// Ends the build. `what` is such as "the logits".
_Noreturn void host_refuse_non_finite(const char *what);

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

// Some sequences, with memory of their own for all values and state. Every row has logits.
typedef struct Batch {
    const Executor *executor;
    int sequences, pages; // of each
    Step *step;
    char *regions[REGION_COUNT];
    uint64_t bytes[REGION_COUNT];
} Batch;

Batch batch_open(const Executor *executor, int sequences);
void batch_close(Batch *batch);

// Sets the step: `count` tokens of each sequence from `position`. `tokens` is [sequences][context].
void batch_feed(const Batch *batch, const int32_t *tokens, int position, int count);

// Runs the launches from `begin` up to `end`.
void batch_run(const Batch *batch, int begin, int end);

// One launch of a step that has its sequences whole, whose state is freed when nothing will read it again.
void batch_advance(const Batch *batch, int launch);

// A copy of such a batch, as it is before a launch.
Batch batch_fork(const Batch *batch, int launch);

// A stored value, as [rows][width].
float *batch_value(const Batch *batch, const Node *node);

// Which of a linear node's members a row's choice meets; their count if it meets none.
int batch_member(const Batch *batch, const Node *linear, int row, int choice);

// The input of that choice.
const float *batch_input(const Batch *batch, const Node *linear, int row, int choice);
