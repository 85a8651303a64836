// Each column's causal convolution over the latest tokens. It is a statement in a loop that has the tokens in order,
// and otherwise has a template.
#include "compiler/ops/attributes.h"
#include "compiler/ops/definition.h"
#include "templates/step.h"

enum { X, FILTER };

static int taps_of(const Node *node) {
    return ATTRIBUTES(Convolution, node)->taps;
}

// Of the slot (templates/convolve_step.h).
static int ring_rows(const Node *node) {
    return taps_of(node) - 1 + MAX_TENTATIVE;
}

static Access reads(const Node *node, int input) {
    (void)node;
    return (Access){.kind = input == X ? ACCESS_HISTORY : ACCESS_ELEMENT};
}

static StateNeed state(const Node *node) {
    return (StateNeed){STATE_SLOT, .elements = (int64_t)(taps_of(node) - 1) * node->width,
                       .journal = (int64_t)MAX_TENTATIVE * node->width};
}

static OpCost cost(const Node *node) {
    return (OpCost){.row_flops = 2 * (int64_t)node->width * taps_of(node)};
}

// Earlier tokens may have chosen experts that the rank lacks.
static bool shard(Arena *arena, Node *node, Part part, Part *inputs) {
    return !part.chooser && shard_by_column(arena, node, part, inputs);
}

static const char *compute(Scope *scope, const Node *node) {
    KernelWriter *writer = scope->writer;
    const char *x = scope_operand(scope, node, X), *slots = writer_slots(writer, node, "a->"),
               *step = writer_step(writer);
    return scope_variable(scope, "convolve",
                          FORMAT("convolve_step(%s, &a->%s->rows[row], a->%s, %d, %d, %d, %s, %s, n)", slots, step,
                                 writer_value(writer, node_input(node, FILTER)), taps_of(node), ring_rows(node),
                                 node->width, scope->column, x));
}

static void add_sizes(const Node *node, KernelSpec *spec) {
    define_int(spec, "width", node->width);
    define_int(spec, "taps", taps_of(node));
    define_int(spec, "ring_rows", ring_rows(node));
}

static void lower_cpu(KernelWriter *writer, const Node *node, KernelSpec *spec) {
    (void)writer;
    use_template(spec, "convolve.h", "convolve", "Convolve");
    add_sizes(node, spec);
}

static void lower_cuda(KernelWriter *writer, const Node *node, KernelSpec *spec) {
    enum { THREADS = 128, LEAST_PIECE_ROWS = 16 };
    (void)writer;
    int piece_rows = max_of(LEAST_PIECE_ROWS, taps_of(node) - 1);
    use_template(spec, "convolve.cuh", "convolve<@>", NULL);
    spec->launch =
        (CudaKernelPlan){.threads = THREADS, divide_up(node->width, THREADS), 1, for_pieces_of_spans(1, piece_rows)};
    spec->shares_launches = piece_rows == LEAST_PIECE_ROWS; // those that share one have the same y
    add_sizes(node, spec);
    define_int(spec, "piece_rows", piece_rows);
}

const OpDef op_convolve = {
    "convolve",
    .inputs = {INPUT(x, FLOAT), INPUT(filter, CONSTANT)},
    ATTRIBUTES_OF(Convolution, ATTRIBUTE(Convolution, taps)),
    .shape = shape_same,
    .reads = reads,
    .state = state,
    .cost = cost,
    .shard = shard,
    .compute = compute,
    .lower = {lower_cpu, lower_cuda},
};
