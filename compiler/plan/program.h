// A program: the graph cut into kernels for one kind of device and batch, with a place in memory for every value.
#pragma once

#include "compiler/graph/graph.h"

// What a program's kernels are able to do.
typedef struct Traits {
    const char *name;
    int max_rows;
    bool fuses;             // false gives every operation a kernel of its own
    bool stages_input;      // a product reads its input through a prologue, which can then compute it
    bool ordered_epilogues; // a product shows a column's rows to its epilogue in order, so a convolution can join it
    int operand_bytes, cached_bytes;
    int context;
} Traits;

typedef enum KernelKind {
    KERNEL_ROWS,
    KERNEL_PRODUCT,
    KERNEL_CONVOLVE,
    KERNEL_ATTEND,
    KERNEL_SCAN,
    KERNEL_PREPARE, // reorders or rounds the input of the product after it, which cannot stage its own. It has that
                    // one's anchor
} KernelKind;

typedef struct Kernel {
    KernelKind kind;
    int index;               // in the order of launch
    Node *anchor;            // its first node
    NodeList nodes;          // all that it computes, but for its prologue
    SegmentList segments;    // one, unless it is a product
    struct Kernel *prologue; // a KERNEL_ROWS that a product has taken in
    const char *apart;       // why its anchor did not join the kernel before it, if that was in question

    uint64_t workspace_bytes; // set by the back end before memory is planned
    Address workspace;
} Kernel;

typedef struct Placement {
    Kernel *kernel; // NULL for leaves and views
    int segment;
    bool stored;    // other kernels read it from `buffer`
    Address buffer; // [rows][width]
    Address state;
} Placement;

typedef struct Program {
    Traits traits;
    const Graph *graph;
    LIST(Kernel *) kernels;
    Placement *placements; // by node id
    uint64_t scratch_bytes, slot_bytes;
    LIST(PagePool) pools;
} Program;

// fuse.c
Program *program_fuse(const Graph *graph, Traits traits);
// memory.c
void program_plan_memory(Program *program);
// dump.c
void program_dump(const Program *program, Text *text);

static inline Placement *placement_of(const Program *program, const Node *node) {
    return &program->placements[node->id];
}

// The index of the pool that holds a node of keys or values.
static inline int pool_of(const Program *program, const Node *node) {
    return placement_of(program, node)->state.region - REGION_PAGES;
}

// The kernel that leaves a product's input in its workspace, or NULL.
static inline Kernel *kernel_preparation(const Program *program, const Kernel *kernel) {
    Kernel *before = kernel->index > 0 ? program->kernels.items[kernel->index - 1] : NULL;
    return before && before->kind == KERNEL_PREPARE ? before : NULL;
}

// Whether it computes a product's input, with its prologue if it has one.
static inline bool kernel_stages(const Program *program, const Kernel *kernel) {
    return kernel->kind == KERNEL_PREPARE || (kernel->kind == KERNEL_PRODUCT && program->traits.stages_input);
}

// Whether it first measures groups of its input.
static inline bool kernel_normalizes(const Kernel *kernel) {
    return kernel && (kernel->anchor->op == OP_NORMALIZE || kernel->anchor->op == OP_LARGEST);
}

static inline bool kernel_contains(const Kernel *kernel, Operation op) {
    FOR_EACH (node, kernel->nodes)
        if (node->op == op) return true;
    return false;
}
