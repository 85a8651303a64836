// Moves slices towards their source, through everything that works column by column, until they become ranges of a
// weight's rows. Each part of a projection such as Mamba2's is then a linear node with an epilogue of its own.
//
// Assumes folded constants. A value that something uses whole stays whole, and its slices stay views.
#include "compiler/passes/passes.h"

typedef struct Slice {
    int offset;
    Node *node;
} Slice;

typedef struct Splitting {
    bool used_whole;
    LIST(Slice) parts; // made so far
} Splitting;

typedef struct Pass {
    int count;
    Splitting *nodes; // by id
} Pass;

static bool works_by_column(const Node *node) {
    return op_is_pointwise(node->op) || node->op == &op_cast ||
           (node->inputs.count && node_access(node, 0).kind == ACCESS_HISTORY);
}

static bool can_split(const Pass *pass, const Node *node) {
    return node->id < pass->count && !pass->nodes[node->id].used_whole &&
           (works_by_column(node) || (node->op == &op_linear && !node_members(node)));
}

static Node *part_of(Graph *graph, Pass *pass, Node *node, int offset, int width) {
    if (width == node->width) return node;
    if (node->op == &op_constant) return fold_slice(graph, node, offset, width);
    if (node->op == &op_slice)
        return part_of(graph, pass, node_input(node, 0), ATTRIBUTES(Columns, node)->offset + offset, width);
    if (!can_split(pass, node)) return graph_derive(graph, node, &op_slice, width, &(Columns){offset}, INPUTS(node));

    Splitting *splitting = &pass->nodes[node->id];
    FOR_EACH (part, splitting->parts)
        if (part.offset == offset && part.node->width == width) return part.node;
    NodeList inputs = {0};
    FOR_EACH (input, node->inputs) {
        bool whole = node->op == &op_linear || input->width == 1;
        PUSH(graph->arena, inputs, whole ? input : part_of(graph, pass, input, offset, width));
    }
    Node *part = graph_derive(graph, node, node->op, width, node->attributes, inputs);
    if (node->op == &op_linear) ATTRIBUTES(Linear, part)->offset += offset;
    PUSH(graph->arena, splitting->parts, {offset, part});
    return part;
}

// A slice that only feeds other slices waits for them, and they then cut straight through it.
static Node *split(Graph *graph, Node *node, void *context) {
    Pass *pass = context;
    if (node->op != &op_slice || !pass->nodes[node->id].used_whole) return node;
    Node *part = part_of(graph, pass, node_input(node, 0), ATTRIBUTES(Columns, node)->offset, node->width);
    if (node->name) part->name = node->name;
    return part;
}

void pass_split(Graph *graph) {
    Pass pass = {graph->nodes.count, NEW_ARRAY(graph->arena, Splitting, graph->nodes.count)};
    FOR_EACH (node, graph->nodes) pass.nodes[node->id].used_whole = node->op == &op_output;
    for (int i = graph->nodes.count; i-- > 0;) {
        const Node *node = graph->nodes.items[i];
        if (node->op == &op_slice) continue;
        bool splits = works_by_column(node) && can_split(&pass, node);
        FOR_EACH (input, node->inputs) pass.nodes[input->id].used_whole |= !splits || input->width == 1;
    }
    graph_rewrite(graph, split, &pass);
}
