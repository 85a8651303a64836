// Finds what only the logits need, and computes it for their rows alone. In a prefill that is one row in place of
// hundreds for the output head, and for the last layer from its output projection on. Last layers that
// keep no state of their own, since they share earlier keys and values, lie wholly in the head.
//
// Guarantees that the head stage reads the body stage only through `select` and caches, and that the nodes come in this
// order: those that depend on positions and token ids alone (so that any later kernel can read them), the rest of the
// body, the head.
#include "compiler/passes/passes.h"

// To read an earlier layer's cache takes no more rows than there are results. With the layer's own, the queries would
// leave the matmul that makes its keys.
static bool can_read_in_head(const Node *node, const Node *cache) {
    return node->op->runs_in_head && cache->layer != node->layer;
}

// What updates or reads state needs every row, and so does all that leads to it.
static void mark_needed_for_state(Graph *graph) {
    FOR_EACH (node, graph->nodes) {
        bool stateful = node->op->state;
        FOR_EACH (input, node->inputs) stateful |= input->type == TYPE_CACHED && !can_read_in_head(node, input);
        node->stage = stateful || !node->inputs.count ? STAGE_BODY : STAGE_HEAD;
    }
    for (int i = graph->nodes.count; i-- > 0;)
        FOR_EACH (input, graph->nodes.items[i]->inputs)
            if (graph->nodes.items[i]->stage == STAGE_BODY) input->stage = STAGE_BODY;
}

// A kernel of the body keeps the work that it can take on at no cost: its epilogue, and its product's other parts.
static bool rides_along(const Node *node) {
    if (!op_is_pointwise(node->op) && !node_is_expression(node) && node->op != &op_linear) return false;
    FOR_EACH (input, node->inputs)
        if (input->stage == STAGE_HEAD) return false;
    return true;
}

// A node's rows that need logits. Its readers share them, so that their products can merge.
typedef struct Selection {
    Node *view, *dense;
} Selection;

static Node *derive_in_head(Graph *graph, Node *origin, const OpDef *op, Node *input) {
    Node *node = graph_derive(graph, origin, op, origin->width, NULL, INPUTS(input));
    node->stage = STAGE_HEAD;
    return node;
}

static Node *select_inputs(Graph *graph, Node *node, void *context) {
    Selection *selections = context; // by id
    if (node->stage == STAGE_BODY) return node;
    FOR_EACH (input, node->inputs) {
        if (input->stage == STAGE_HEAD || input->type == TYPE_CACHED || node_is_known(input)) continue;
        Selection *own = &selections[input->id];
        bool dense = input->op == &op_cast && op_has_template(node->op); // which reads a dense buffer
        if (!own->view) own->view = derive_in_head(graph, input, &op_select, input);
        if (dense && !own->dense) own->dense = derive_in_head(graph, input, &op_cast, own->view);
        node->inputs.items[input_index] = dense ? own->dense : own->view;
    }
    return node;
}

static void reorder(Graph *graph) {
    enum { POSITIONAL, BODY, HEAD, RANKS };
    int *ranks = NEW_ARRAY(graph->arena, int, graph->nodes.count);
    FOR_EACH (node, graph->nodes) {
        int *rank = &ranks[node->id];
        *rank = node->stage == STAGE_HEAD ? HEAD : node->weight ? BODY : POSITIONAL;
        FOR_EACH (input, node->inputs)
            if (ranks[input->id] > *rank) *rank = ranks[input->id];
        if (*rank == POSITIONAL && !node_is_known(node)) node->layer = -1;
    }
    NodeList ordered = {0};
    for (int rank = 0; rank < RANKS; rank++)
        FOR_EACH (node, graph->nodes)
            if (ranks[node->id] == rank) PUSH(graph->arena, ordered, node);
    graph->nodes = ordered;
    graph_prune(graph);
}

void pass_stage(Graph *graph) {
    mark_needed_for_state(graph);
    FOR_EACH (node, graph->nodes)
        if (rides_along(node)) node->stage = STAGE_BODY;
    graph_rewrite(graph, select_inputs, NEW_ARRAY(graph->arena, Selection, graph->nodes.count));
    reorder(graph);
}
