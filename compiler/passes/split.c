// Moves slices towards their source, through everything that works column by column, until they become ranges of a
// weight's rows. Each part of a projection such as Mamba2's is then a linear node with an epilogue of its own.
//
// Assumes folded constants. A value that something uses whole stays whole, and its slices stay views.
#include "compiler/passes/passes.h"

typedef struct Part {
    int offset;
    Node *node;
} Part;

typedef struct Splitting {
    bool used_whole;
    LIST(Part) parts; // made so far
} Splitting;

typedef struct Pass {
    int count;
    Splitting *nodes; // by id
} Pass;

static bool works_by_column(const Node *node) {
    return node_info(node)->role == ROLE_POINTWISE || node->op == OP_CAST || node->op == OP_CONVOLVE;
}

static bool can_split(const Pass *pass, const Node *node) {
    return node->id < pass->count && !pass->nodes[node->id].used_whole &&
           (works_by_column(node) || (node->op == OP_LINEAR && !node_members(node)));
}

static Node *part_of(Graph *graph, Pass *pass, Node *node, int offset, int width) {
    if (width == node->width) return node;
    if (node->op == OP_CONSTANT) return fold_slice(graph, node, offset, width);
    if (node->op == OP_SLICE) return part_of(graph, pass, node_input(node, 0), node->with.offset + offset, width);
    if (!can_split(pass, node))
        return graph_derive(graph, node, OP_SLICE, width, (Attributes){.offset = offset}, INPUTS(node));

    Splitting *splitting = &pass->nodes[node->id];
    FOR_EACH (part, splitting->parts)
        if (part.offset == offset && part.node->width == width) return part.node;
    Attributes with = node->with;
    NodeList inputs = {0};
    if (node->op == OP_LINEAR) with.offset += offset;
    FOR_EACH (input, node->inputs) {
        bool whole = node->op == OP_LINEAR || input->width == 1;
        PUSH(graph->arena, inputs, whole ? input : part_of(graph, pass, input, offset, width));
    }
    Node *part = graph_derive(graph, node, node->op, width, with, inputs);
    PUSH(graph->arena, splitting->parts, {offset, part});
    return part;
}

// A slice that only feeds other slices waits for them, and they then cut straight through it.
static Node *split(Graph *graph, Node *node, void *context) {
    Pass *pass = context;
    if (node->op != OP_SLICE || !pass->nodes[node->id].used_whole) return node;
    Node *part = part_of(graph, pass, node_input(node, 0), node->with.offset, node->width);
    if (node->name) part->name = node->name;
    return part;
}

void pass_split(Graph *graph) {
    Pass pass = {graph->nodes.count, NEW_ARRAY(graph->arena, Splitting, graph->nodes.count)};
    FOR_EACH (node, graph->nodes) pass.nodes[node->id].used_whole = node->op == OP_OUTPUT;
    for (int i = graph->nodes.count; i-- > 0;) {
        const Node *node = graph->nodes.items[i];
        if (node->op == OP_SLICE) continue;
        bool splits = works_by_column(node) && can_split(&pass, node);
        FOR_EACH (input, node->inputs) pass.nodes[input->id].used_whole |= !splits || input->width == 1;
    }
    graph_rewrite(graph, split, &pass);
}
