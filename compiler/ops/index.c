// The numbers of the entries that rank highest for a token, by a weighted sum over the heads of q.
#include "compiler/ops/definition.h"
#include "templates/step.h"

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

// Returns the bytes of a list that has a rank for each entry that a sequence can have, in whole tiles.
static uint64_t add_sizes(const Program *program, const Node *node, KernelSpec *spec, int tile_entries) {
    int entries = program->options.context / node_state(node_input(node, ENTRIES)).every;
    int most = round_up(max_of(entries, 1), tile_entries);
    define_int(spec, "heads", heads_of(node));
    define_int(spec, "width", width_of(node, ENTRIES));
    define_int(spec, "top", node->width);
    define_int(spec, "most_entries", most);
    return sizeof(float) * most;
}

static void lower_cpu(KernelWriter *writer, const Node *node, KernelSpec *spec) {
    use_template(spec, "latent.h", "index_entries", "Index");
    spec->workspace_row_bytes = add_sizes(writer->program, node, spec, 1);
}

// A block has one tile in flight, so a multiprocessor takes several.
static void lower_cuda(KernelWriter *writer, const Node *node, KernelSpec *spec) {
    enum { TILE_ENTRIES = 64, RESIDENT_BLOCKS = 3, SHARED_LISTS = 128 };
    int blocks = RESIDENT_BLOCKS * writer->program->target.multiprocessors;
    use_template(spec, "index.cuh", "Index<@>::run", NULL);
    spec->launch =
        (CudaKernelPlan){.threads = 128,
                         blocks,
                         1,
                         {.constant = 1, .divisor = 1},
                         tile_bytes(round_up(heads_of(node), 16) + TILE_ENTRIES, round_up(width_of(node, ENTRIES), 16)),
                         .blocks_per_multiprocessor = RESIDENT_BLOCKS};
    spec->resident_blocks = RESIDENT_BLOCKS;
    spec->takes_counters = spec->uses_tensor_cores = true;
    spec->counters = MAX_STEP_ROWS;
    uint64_t list_bytes = add_sizes(writer->program, node, spec, TILE_ENTRIES);
    spec->workspace_bytes = (SHARED_LISTS + blocks) * list_bytes;
    define_int(spec, "partials", SHARED_LISTS * list_bytes / (TILE_ENTRIES * sizeof(float)));
}

const OpDef op_index = {
    "index",        .inputs = {INPUT(q, OPERAND), OPTIONAL_INPUT(weights, FLOAT), INPUT(entries, SUMMARIES)},
    .shape = shape, .needs = "it needs whole heads, and the entries of all the step's tokens",
    .cost = cost,   .lower = {lower_cpu, lower_cuda},
};
