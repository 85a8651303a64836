// A program: the graph cut into kernels for one entry point of one device, with a place in memory for every value.
//
// Nodes form loops (loops.c), loops form kernels (kernels.c), and kernels form launches (launches.c).
#pragma once

#include "compiler/ir/core.h"
#include "compiler/spec/tuning.h"

// The facts of a kind of device.
typedef struct Target {
    TargetKind kind;
    int operand_bytes, cached_bytes; // of one value
    int multiprocessors;
    int shared_bytes, warpgroup_shared_bytes; // the dynamic shared memory of a block: on any card, and on sm_90a
} Target;

// A way to run a step.
typedef struct EntryPoint {
    const char *name;
    int max_rows;
    // Its products are GEMVs, or work like them: a block computes its own input, and has all rows of its columns in
    // order. That gives them prologues and tails. Otherwise they are tiled GEMMs.
    bool stages_input;
} EntryPoint;

typedef LIST(PagePool) PagePools;

typedef struct CodeOptions {
    int context;
    bool fuse; // false gives every operation a kernel of its own
    bool precise;
    bool integer_input; // the CPU rounds the input of integer weights to int8
    bool fp8_cache, uses_cublas;
    Tuning *tuning;
    bool divides_experts;
    PagePools pools; // their windows, on which all ranks agree
} CodeOptions;

// A fixed part, and so much for each row of a step.
typedef struct BufferSize {
    uint64_t bytes, row_bytes;
} BufferSize;

static inline uint64_t scratch_bytes(BufferSize size, int step_rows) {
    return size.bytes + size.row_bytes * scratch_rows(step_rows);
}

typedef struct Kernel Kernel;
typedef LIST(Kernel *) KernelList;

// An operation, and those that take each of its columns as it is made.
typedef struct Loop {
    int index;
    Node *anchor; // its first node
    NodeList nodes;
    SegmentList segments;     // one, unless it is a product's
    const char *apart;        // why the anchor did not join the loop that makes its input
    const char *not_prologue; // why the products that read it do not compute it themselves
    bool feeds_fp8;           // a product rounds its result to that
    Kernel *kernel;           // NULL for a prologue, which several may run; the later of two that separate spans
} Loop;

typedef LIST(Loop *) LoopList;

// Loops of row operations that one thread, warp or block takes a part of a row through, one after the other.
typedef struct RowProgram {
    LoopList loops;
    int parts; // of a row, which are equal and independent; 0 if it can be cut anywhere

    // Of a tail: part i needs the results of `part_rows` packed rows of the matrix, from first_row + i * part_rows.
    int first_row, part_rows;
} RowProgram;

typedef enum KernelKind {
    KERNEL_ROWS,       // one row program
    KERNEL_TEMPLATE,   // the loop of an operation's template
    KERNEL_PREPARE,    // reorders or rounds the input of a GEMM
    KERNEL_SORT,       // sorts the choices of routed GEMMs by their member
    KERNEL_SHRINK,     // multiplies a product's input by each row's adapter's A
    KERNEL_COLLECTIVE, // the runtime's work; its loop is one node
} KernelKind;

struct Kernel {
    KernelKind kind;
    int id;                  // its index among the program's kernels
    int launch;              // and that of its launch, which is its own until launches are formed
    Node *anchor;            // the first node of its main loop or row program; the product's in an input kernel
    Loop *prologue, *main;   // either may be NULL
    LIST(RowProgram *) rows; // the only one, or a product's tails, which the last block to arrive runs
    LoopList loops;          // all of those
    Kernel *before;          // the kernel that it could not join, or NULL
    const char *apart;       // and why

    // Of an operation that separates spans. Its kernel for long ones comes first, and has the same loop.
    SpanKind spans;

    // An input kernel leaves its result in its own workspace, for this product and perhaps for earlier ones.
    Kernel *matmul;
    Kernel *preparation, *shrink, *sorting; // a product's input kernels, or NULL

    BufferSize workspace_size; // set by the back end before buffers are planned
    Address workspace;
    uint64_t workspace_bytes; // what it takes there, in the units of its region's offsets
};

typedef struct Placement {
    Loop *loop; // NULL for leaves and views
    int segment;
    bool stored;            // other loops read it from `buffer`
    Address buffer;         // [rows][width]
    uint64_t scratch_bytes; // what `buffer` takes there, in the units of its region's offsets
    int last_launch;        // after which those bytes are free again
    Address state;
} Placement;

typedef struct Program {
    const Graph *graph;
    Target target;
    EntryPoint entry;
    CodeOptions options;
    LoopList loops;
    KernelList kernels;
    LIST(KernelList) launches;
    Placement *placements;     // by node id
    BufferSize scratch;        // REGION_SCRATCH and REGION_ROWS
    uint64_t widest_row_bytes; // of a buffer in the second
    uint64_t slot_bytes;
    PagePools pools;
} Program;

// A pool for each window of the undivided graph, with no bytes.
PagePools graph_page_pools(const Graph *graph);

// Whether a kernel can run in one launch with some others, none of which it depends on.
typedef bool SharingRule(const void *context, KernelList launch, const Kernel *kernel);

// The stages of scheduling, in their order.
void program_form_loops(Program *program);
void program_form_kernels(Program *program);
void program_plan_state(Program *program);
void program_form_launches(Program *program, SharingRule *can_share, const void *context);
void program_plan_buffers(Program *program);

void program_dump(const Program *program, Text *text);
const char *kernel_kind_name(const Kernel *kernel);

// As it is written in C.
const char *span_kind_name(SpanKind kind);

// "prologue", "main", "epilogue" or "tail".
const char *kernel_part_name(const Kernel *kernel, const Loop *loop, const Node *node);

// Of the kernels that make what a loop reads, the one that is launched last; NULL if there is none.
Kernel *loop_latest_maker(const Program *program, const Loop *loop);

static inline Placement *placement_of(const Program *program, const Node *node) {
    return &program->placements[node->id];
}

// The loop that makes a node or what it views; NULL for a leaf.
static inline Loop *loop_that_makes(const Program *program, Node *node) {
    return placement_of(program, node_viewed(node))->loop;
}

// NULL also for what a prologue computes.
static inline Kernel *kernel_that_makes(const Program *program, Node *node) {
    const Loop *loop = loop_that_makes(program, node);
    return loop ? loop->kernel : NULL;
}

// The index of the pool that holds a cached node.
static inline int pool_of(const Program *program, const Node *node) {
    return placement_of(program, node)->state.region - REGION_PAGES;
}

static inline bool loop_is_rows(const Loop *loop) {
    return !op_has_template(loop->anchor->op) && !loop->anchor->op->collective;
}

// With no groups if the loop is NULL or has none.
static inline Reduction loop_reduction(const Loop *loop) {
    return loop && loop->anchor->op->reduction ? loop->anchor->op->reduction(loop->anchor) : (Reduction){0};
}

// Whether it starts by reading other columns than the one that it computes.
static inline bool loop_gathers(const Loop *loop) {
    const Node *anchor = loop->anchor;
    return loop_is_rows(loop) && anchor->inputs.count && !node_follows_columns(anchor) && !anchor->op->reduction &&
           !anchor->op->transform;
}

static inline bool kernel_is_matmul(const Kernel *kernel) {
    return kernel->main && kernel->anchor->op == &op_linear;
}

// Such a matrix gains nothing from a prefill's own GEMM, so that of a batch serves, and is compiled once.
static inline bool matmul_is_small(const Node *linear) {
    return linear->weight->layout.columns < 512 && matmul_pairs(linear->matmul) <= 1024;
}

// Whether its GEMM has tiles of BATCH_ROWS in a prefill too. Codes need two sets of sums.
static inline bool matmul_has_short_tiles(const Node *linear) {
    return matmul_is_small(linear) || format_is_quantized(linear->weight->layout.format);
}

// Whether it computes a product's input, with its prologue if it has one.
static inline bool kernel_stages(const Program *program, const Kernel *kernel) {
    return (kernel->matmul && kernel->kind != KERNEL_SORT) || (kernel_is_matmul(kernel) && program->entry.stages_input);
}

// How many rows the stage of a node has at most.
static inline int stage_max_rows(const Program *program, const Node *node) {
    return node->stage == STAGE_HEAD ? min_of(program->entry.max_rows, MAX_OUTPUTS) : program->entry.max_rows;
}

// How many tokens' choices, or else rows, a kernel of a product has at most.
static inline int kernel_max_rows(const Program *program, const Kernel *kernel) {
    return stage_max_rows(program, kernel->anchor) * node_choices(kernel->anchor);
}
