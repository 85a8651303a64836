// Gives each rank of a group its graph, as sharding.h has it.
//
// Assumes that stages are marked, so that all ranks agree on a collective's rows. Guarantees that they have their
// collectives in one order, and that ranks with parts of one size differ only in constants, so that they share kernels.
#include "compiler/ops/attributes.h"
#include "compiler/ops/parts.h"
#include "compiler/ops/table.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/sharding.h"
#include "compiler/weights/part.h"
#include "runtime/base/numbers.h"

// What a rank has made of a node.
typedef struct Made {
    Node *whole;
    bool is_addend; // `whole` is still the rank's share of a sum
    Node **parts;   // by the index of the division

    // Of a deferred norm: the part's mean square and its root, in each column, and what the first counts for.
    Node *mean_square, *root;
    float share;
} Made;

typedef struct Builder {
    Graph *graph;
    int rank, ranks; // within the group
    const NodeSharding *plan;
    Made *made;         // by id
    const Node *origin; // of the nodes that are being added
} Builder;

// Nodes

static Node *add_node(Builder *builder, const OpDef *op, int width, void *attributes, NodeList inputs) {
    Node *node = graph_derive(builder->graph, builder->origin, op, width, attributes, inputs);
    node->type = TYPE_FLOAT;
    return node;
}

#define APPLY(op, ...) add_node(builder, &(op), 0, NULL, INPUTS(__VA_ARGS__))

// `value` from column `begin` to `end`, among zeros.
static Node *add_constant(Builder *builder, int width, int begin, int end, float value) {
    float *values = NEW_ARRAY(builder->graph->arena, float, width);
    for (int i = begin; i < end; i++) values[i] = value;
    return add_node(builder, &op_constant, width, &(Vector){.values = {values, width}}, (NodeList){0});
}

static Node *add_flag(Builder *builder, bool is_set) {
    return add_constant(builder, 1, 0, 1, is_set);
}

static Node *add_slice(Builder *builder, Node *x, int offset, int width) {
    return width == x->width ? x : add_node(builder, &op_slice, width, &(Columns){offset}, INPUTS(x));
}

static Node *as_buffer(Builder *builder, Node *x) {
    return node_is_expression(x) ? APPLY(op_cast, x) : x;
}

static Node *add_padded(Builder *builder, Node *x, int offset, int width) {
    return add_node(builder, &op_pad, width, &(Columns){offset}, INPUTS(as_buffer(builder, x)));
}

static Node *made_of(const Builder *builder, const Node *node, const Division *division) {
    FOR_EACH (each, builder->plan[node->id].divisions)
        if (each == division) return builder->made[node->id].parts[each_index];
    return builder->made[node->id].whole;
}

// `divisions` says how it takes each input.
static Node *add_copy(Builder *builder, const Node *node, Division *const divisions[MAX_INPUTS]) {
    if (node->op == &op_slice)
        return add_slice(builder, made_of(builder, node_input(node, 0), divisions[0]),
                         ATTRIBUTES(Columns, node)->offset, node->width);
    NodeList inputs = {0};
    FOR_EACH (input, node->inputs) PUSH(builder->graph->arena, inputs, made_of(builder, input, divisions[input_index]));
    return graph_derive(builder->graph, node, node->op, node->width, node->attributes, inputs);
}

// Norms that span ranks

// In each column of x.
static Node *add_mean_square(Builder *builder, Node *x) {
    return add_node(builder, &op_mean, 0, &(Norm){.groups = 1}, INPUTS(APPLY(op_multiply, x, x)));
}

// What that counts for in the mean square of its group.
static float share_of_group(const Builder *builder, const Node *norm, const Division *division) {
    int size = norm->width / ATTRIBUTES(Norm, norm)->groups;
    return division_repeats(division, builder->rank) ? 0
                                                     : (float)part_size(division->parts[builder->rank]) / (float)size;
}

// At the width of its reader, whose loop it can then begin.
static Node *add_root(Builder *builder, const Node *norm, Node *mean_square, int width) {
    Node *eps = add_constant(builder, width, 0, width, ATTRIBUTES(Norm, norm)->eps);
    return APPLY(op_sqrt, APPLY(op_add, mean_square, eps));
}

// A deferred norm is the part's own for now, which keeps the product's input in the range of its format.
static Node *add_spanning_norm(Builder *builder, const Node *norm, const Division *division) {
    Node *x = made_of(builder, node_input(norm, 0), division->inputs[0]), *own = add_mean_square(builder, x);
    if (division->is_deferred) {
        Made *made = &builder->made[norm->id];
        made->mean_square = own, made->root = add_root(builder, norm, own, own->width);
        made->share = share_of_group(builder, norm, division);
        return add_node(builder, norm->op, 0, norm->attributes, INPUTS(x));
    }
    int groups = ATTRIBUTES(Norm, norm)->groups, group = division->parts[builder->rank].begin / (norm->width / groups);
    Node *shares = add_constant(builder, groups, group, group + 1, share_of_group(builder, norm, division));
    Node *sums = APPLY(op_all_reduce, APPLY(op_multiply, add_slice(builder, own, 0, 1), shares));
    if (groups > 1)
        sums = add_node(builder, &op_mix, 0, arena_alloc(builder->graph->arena, op_mix.attribute_bytes),
                        INPUTS(sums, add_constant(builder, groups, group, group + 1, 1)));
    return APPLY(op_divide, x, add_root(builder, norm, sums, x->width));
}

// Undoes each rank's own norm, adds up the sums with the mean squares after them, and divides by the whole's root.
static Node *reduce_with_norm(Builder *builder, Node *sums, const Node *norm) {
    const Made *made = &builder->made[norm->id];
    int width = sums->width, joint = round_up(width + 1, 4); // rows stay aligned
    Node *scaled = APPLY(op_multiply, add_padded(builder, sums, 0, joint), add_slice(builder, made->root, 0, 1));
    Node *share = add_constant(builder, joint, width, width + 1, made->share);
    Node *both =
        APPLY(op_all_reduce, APPLY(op_multiply_add, add_slice(builder, made->mean_square, 0, 1), share, scaled));
    Node *root = add_root(builder, norm, add_slice(builder, both, width, 1), width);
    return APPLY(op_divide, add_slice(builder, both, 0, width), root);
}

// Sums over ranks

static bool has_repeats(const Builder *builder, const Division *division) {
    for (int rank = 1; rank < builder->ranks; rank++)
        if (division_repeats(division, rank)) return true;
    return false;
}

// An expert's bias goes with its first column.
static Node *add_contraction(Builder *builder, const Node *product, const Division *input) {
    Arena *arena = builder->graph->arena;
    Part part = input->parts[builder->rank];
    Linear linear = *ATTRIBUTES(Linear, product);
    Node own = *product;
    NodeList inputs = {0};
    PUSH(arena, inputs, made_of(builder, node_input(product, 0), input));
    if (part.chooser) {
        int first = part.first_expert - own.weight->members.first, width = own.width / node_choices(product);
        PUSH(arena, inputs, made_of(builder, part.chooser, NULL));
        own.weight = weight_of_members(arena, own.weight, first, part.experts);
        linear.input_stride = part_size(part);
        if (linear.biases.count)
            linear.biases = (Floats){part.begin ? NEW_ARRAY(arena, float, part.experts *width)
                                                : linear.biases.items + first * width,
                                     part.experts * width};
    }
    own.weight = weight_of_columns(arena, own.weight, part.begin, part_size(part));
    Node *sums = graph_derive(builder->graph, &own, own.op, own.width, &linear, inputs);
    if (!has_repeats(builder, input)) return sums;
    return APPLY(op_multiply, sums, add_flag(builder, !division_repeats(input, builder->rank)));
}

static int count_addends(const Builder *builder, const Node *node) {
    int count = 0;
    FOR_EACH (input, node->inputs) count += builder->made[input->id].is_addend;
    return count;
}

// Whether a node's only reader can work on each rank's share, so that one all-reduce serves several products, or moves
// fewer columns.
static bool reader_takes_addend(const Builder *builder, const Node *node) {
    const Node *reader = builder->plan[node->id].reader;
    if (builder->plan[node->id].reads != 1 || reader->width > node->width) return false;
    FOR_EACH (division, builder->plan[reader->id].divisions)
        if (division->is_used && division->nodes) return false;
    switch (reader->op->linearity) {
    case LINEAR_IN_FIRST: return node_input(reader, 0) == node;
    case LINEAR_IN_EITHER: return !count_addends(builder, reader);
    default: return reader->op->linearity == LINEAR_IN_BOTH;
    }
}

// A residual or a bias counts on the first rank only.
static Node *add_to_addend(Builder *builder, const Node *sum) {
    const Made *first = &builder->made[node_input(sum, 0)->id], *second = &builder->made[node_input(sum, 1)->id];
    const Made *addend = first->is_addend ? first : second, *other = first->is_addend ? second : first;
    return APPLY(op_add_if, other->whole, add_flag(builder, !builder->rank), addend->whole);
}

// Outputs

// The first rank puts the parts side by side.
static Node *gather(Builder *builder, const Node *node, const Division *division) {
    Node *own = made_of(builder, node, division), *parts[MAX_RANKS] = {own}, *whole = NULL;
    if (builder->rank) {
        if (!division_repeats(division, builder->rank))
            add_node(builder, &op_send, 0, &(Peer){-builder->rank}, INPUTS(as_buffer(builder, own)));
        return NULL;
    }
    parts[0] = as_buffer(builder, own);
    for (int rank = 1; rank < builder->ranks; rank++)
        if (!division_repeats(division, rank))
            parts[rank] =
                add_node(builder, &op_receive, part_size(division->parts[rank]), &(Peer){rank}, (NodeList){0});
    for (int rank = 0; rank < builder->ranks; rank++) {
        if (!parts[rank]) continue;
        Node *padded = add_padded(builder, parts[rank], division->parts[rank].begin, node->width);
        whole = whole ? APPLY(op_add, whole, padded) : padded;
    }
    return whole;
}

static Node *add_output(Builder *builder, const Node *output) {
    const Node *input = node_input(output, 0);
    const Division *division = builder->plan[output->id].input;
    Node *whole = division ? gather(builder, input, division) : made_of(builder, input, NULL);
    return builder->rank ? NULL : APPLY(op_output, whole);
}

// The graph

static void make_whole(Builder *builder, const Node *node) {
    const NodeSharding *plan = &builder->plan[node->id];
    Made *made = &builder->made[node->id];
    int addends = count_addends(builder, node);
    if (node->op == &op_output) made->whole = add_output(builder, node);
    else if (plan->input) made->whole = add_contraction(builder, node, plan->input);
    else if (addends == 1 && node->op->linearity == LINEAR_IN_BOTH) made->whole = add_to_addend(builder, node);
    else made->whole = add_copy(builder, node, (Division *[MAX_INPUTS]){0});

    if (node->op == &op_output || (!plan->input && !addends)) return;
    if (plan->deferred_norm) made->whole = reduce_with_norm(builder, made->whole, plan->deferred_norm);
    else if (reader_takes_addend(builder, node)) made->is_addend = true;
    else made->whole = APPLY(op_all_reduce, made->whole);
}

static Node *make_part(Builder *builder, const Node *node, const Division *division) {
    Part part = division->parts[builder->rank];
    if (!division->nodes) return add_slice(builder, builder->made[node->id].whole, part.begin, part_size(part));
    if (division->spans_ranks) return add_spanning_norm(builder, node, division);
    return add_copy(builder, division->nodes[builder->rank], division->inputs);
}

static Graph *graph_of_rank(const Graph *whole, const NodeSharding *plan, int rank, int ranks) {
    Arena *arena = whole->arena;
    Graph *graph = NEW(arena, Graph, arena, .rank = whole->rank + rank, .layers = whole->layers, whole->first_layer,
                       whole->layer_count);
    Builder builder = {graph, rank, ranks, plan, .made = NEW_ARRAY(arena, Made, whole->nodes.count)};
    FOR_EACH (node, whole->nodes) {
        Made *made = &builder.made[node->id];
        builder.origin = node;
        if (plan[node->id].is_whole) make_whole(&builder, node);
        made->parts = NEW_ARRAY(arena, Node *, plan[node->id].divisions.count);
        FOR_EACH (division, plan[node->id].divisions)
            if (division->is_used) made->parts[division_index] = make_part(&builder, node, division);
    }
    if (whole->output) graph->output = builder.made[whole->output->id].whole;
    if (whole->hidden) graph->hidden = builder.made[whole->hidden->id].whole;
    graph_prune(graph);
    return graph;
}

GraphList pass_shard(GraphList graphs, Parallelism parallelism) {
    GraphList result = {0};
    FOR_EACH (graph, graphs) {
        const NodeSharding *plan = sharding_plan(graph, parallelism);
        for (int rank = 0; rank < group_ranks(parallelism); rank++)
            PUSH(graph->arena, result, graph_of_rank(graph, plan, rank, group_ranks(parallelism)));
    }
    return result;
}
