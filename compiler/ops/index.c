// The numbers of the entries that rank highest for a token, by a weighted sum over the heads of q.
#include "compiler/ops/definition.h"

enum { Q, WEIGHTS, ENTRIES, MAX_HEADS = 96 };

static int heads_of(const Node *node) {
    int weights = node_optional_width(node, WEIGHTS);
    return weights ? weights : divide_up(width_of(node, Q), width_of(node, ENTRIES));
}

static const char *shape(Arena *arena, Node *node) {
    int heads = heads_of(node), width = width_of(node, ENTRIES);
    REQUIRE(heads <= MAX_HEADS && width <= MAX_HEAD_DIM, "entries are ranked by at most %d heads of %d, not %d of %d",
            MAX_HEADS, MAX_HEAD_DIM, heads, width);
    REQUIRE(width_of(node, Q) == heads * width, "q has width %d, but there are %d heads and entries of width %d",
            width_of(node, Q), heads, width);
    return shape_given(arena, node);
}

static OpCost cost(const Node *node) {
    return (OpCost){.summary_flops = 2 * (int64_t)width_of(node, Q)};
}

// The workspace has each row's rank for each entry. Returns how many entries a sequence can have.
static int add_sizes(const Program *program, const Node *node, KernelSpec *spec) {
    int most = max_of(program->options.context / node_state(node_input(node, ENTRIES)).every, 1);
    spec->workspace_row_bytes = sizeof(float) * most;
    define_int(spec, "heads", heads_of(node));
    define_int(spec, "width", width_of(node, ENTRIES));
    define_int(spec, "top", node->width);
    define_int(spec, "most_entries", most);
    return most;
}

static void lower_cpu(KernelWriter *writer, const Node *node, KernelSpec *spec) {
    use_template(spec, "latent.h", "index_entries", "Index");
    add_sizes(writer->program, node, spec);
}

static void lower_cuda(KernelWriter *writer, const Node *node, KernelSpec *spec) {
    enum { TILE_ENTRIES = 64 };
    const Program *program = writer->program;
    int most = add_sizes(program, node, spec);
    int splits =
        writer_has_few_rows(writer) ? min_of(program->target.multiprocessors, divide_up(most, TILE_ENTRIES)) : 1;
    use_template(spec, "index.cuh", "Index<@>::run", NULL);
    spec->launch = (CudaKernelPlan){
        .threads = 128,
        1,
        splits,
        FOR_EACH_ROW,
        tile_bytes(round_up(heads_of(node), 16) + TILE_ENTRIES, round_up(width_of(node, ENTRIES), 16))};
    spec->takes_counters = spec->uses_tensor_cores = true;
    spec->counters = program->entry.max_rows;
    define_int(spec, "splits", splits);
}

const OpDef op_index = {
    "index",        .inputs = {INPUT(q, OPERAND), OPTIONAL_INPUT(weights, FLOAT), INPUT(entries, SUMMARIES)},
    .shape = shape, .needs = "it needs whole heads, and the entries of all the step's tokens",
    .cost = cost,   .lower = {lower_cpu, lower_cuda},
};
