// Forms products, and with them the order of every packed matrix's rows. All back ends share that order.
//
// pass_matmuls gives each linear node a product of its own. pass_merge assumes that, and shared nodes: it puts the
// linear nodes of one input and layout into one product, and pairs the rows that an epilogue will need together.
#include "compiler/passes/passes.h"

void pass_matmuls(Graph *graph) {
    FOR_EACH (node, graph->nodes) {
        if (node->op != &op_linear) continue;
        node->matmul = NEW(graph->arena, Matmul, .input = node_input(node, 0));
        PUSH(graph->arena, node->matmul->segments, {PAIRING_NONE, {node}, .width = node->width / node_choices(node)});
    }
}

// Where a weight is used. Weights merge only if that is the same, so that one that layers or ranks share is still
// stored once.
typedef struct Uses {
    const Node *first_input;
    int count;
} Uses;

// `linears` has at least all that use the same weight.
static Uses uses_of(NodeList linears, const Node *node) {
    Uses uses = {0};
    FOR_EACH (other, linears) {
        if (node_first_row(other) != node_first_row(node) || !weight_same_rows(other->weight, node->weight)) continue;
        if (!uses.count++) uses.first_input = node_input(other, 0);
    }
    return uses;
}

// Whether two linear nodes of one input take the same parts of it through the same members.
static bool group_alike(const Node *a, const Node *b) {
    return node_chooser(a) == node_chooser(b) &&
           ATTRIBUTES(Linear, a)->input_stride == ATTRIBUTES(Linear, b)->input_stride;
}

// A hash table of all ranks' linear nodes.
typedef struct ByStorage {
    int size;
    NodeList *buckets;
} ByStorage;

static NodeList *bucket_of(ByStorage linears, const Node *node) {
    return &linears.buckets[weight_hash(node->weight) % linears.size];
}

static void merge_matmuls(Graph *graph, ByStorage linears) {
    NodeList *leaders = NEW_ARRAY(graph->arena, NodeList, graph->nodes.count); // by the input's id
    Uses *uses = NEW_ARRAY(graph->arena, Uses, graph->nodes.count);
    FOR_EACH (node, graph->nodes) {
        if (node->op != &op_linear) continue;
        Uses own = uses[node->id] = uses_of(*bucket_of(linears, node), node);
        NodeList *same_input = &leaders[node->matmul->input->id];
        Matmul *alone = node->matmul;
        FOR_EACH (leader, *same_input)
            if (group_alike(leader, node) && weight_can_merge(leader->weight, node->weight) &&
                uses[leader->id].count == own.count && uses[leader->id].first_input == own.first_input)
                node->matmul = leader->matmul;
        if (node->matmul == alone) PUSH(graph->arena, *same_input, node);
        else PUSH(graph->arena, node->matmul->segments, alone->segments.items[0]);
    }
}

static Segment *segment_of(const Node *linear) {
    Segment *segment = linear->matmul->segments.items;
    while (segment->parts[0] != linear && segment->parts[1] != linear) segment++;
    return segment;
}

static void zip(Node *a, Node *b) {
    Segment *first = segment_of(a->id < b->id ? a : b), *second = segment_of(a->id < b->id ? b : a);
    if (a->matmul != b->matmul || first == second || first->pairing != PAIRING_NONE ||
        second->pairing != PAIRING_NONE || a->width != b->width)
        return;
    first->pairing = PAIRING_ZIP;
    first->parts[1] = second->parts[0];
    SegmentList *segments = &a->matmul->segments;
    segments->count--;
    memmove(second, second + 1, (segments->items + segments->count - second) * sizeof *second);
}

static void pair_for_rope(const Node *linear, Access rope) {
    Segment *segment = segment_of(linear);
    if (segment->pairing != PAIRING_NONE || node_members(linear)) return;
    segment->pairing = PAIRING_ROTARY;
    segment->head_dim = rope.columns;
    segment->turned = rope.turned;
}

// Follows each linear node through the operations that can be its epilogue.
static void pair_rows(Graph *graph) {
    Node **sources = NEW_ARRAY(graph->arena, Node *, graph->nodes.count); // the latest linear node behind each node
    FOR_EACH (node, graph->nodes) {
        if (node->op == &op_linear) sources[node->id] = node;
        if (!node_follows_columns(node)) continue;
        Node *source = NULL;
        FOR_EACH (input, node->inputs) {
            Node *other = input->width == node->width ? sources[input->id] : NULL;
            if (source && other) zip(source, other);
            if (other && (!source || other->id > source->id)) source = other;
        }
        if (source && node_access(node, 0).kind == ACCESS_PAIR) pair_for_rope(source, node_access(node, 0));
        sources[node->id] = source;
    }
}

GraphList pass_merge(GraphList graphs, Parallelism parallelism) {
    (void)parallelism;
    Arena *arena = graphs.items[0]->arena;
    ByStorage linears = {0};
    FOR_EACH (graph, graphs) linears.size += graph->nodes.count;
    linears.buckets = NEW_ARRAY(arena, NodeList, linears.size);
    FOR_EACH (graph, graphs)
        FOR_EACH (node, graph->nodes)
            if (node->op == &op_linear) PUSH(arena, *bucket_of(linears, node), node);
    FOR_EACH (graph, graphs) {
        merge_matmuls(graph, linears);
        pair_rows(graph);
    }
    return graphs;
}
