// Forms products, and with them the order of every packed matrix's rows. All back ends share that order.
//
// pass_products gives each linear node a product of its own. pass_merge assumes that, and shared nodes: it puts the
// linear nodes of one input and layout into one product, and pairs the rows that an epilogue will need together.
#include "compiler/passes/passes.h"

void pass_products(Graph *graph) {
    FOR_EACH (node, graph->nodes) {
        if (node->op != OP_LINEAR) continue;
        node->product = NEW(graph->arena, Product, .input = node_input(node, 0));
        PUSH(graph->arena, node->product->segments, {PAIRING_NONE, {node}, .width = node->width / node_choices(node)});
    }
}

// Where a weight is used. Weights merge only if that is the same, so that one that layers share is still stored once.
typedef struct Uses {
    const Node *first_input;
    int count;
} Uses;

static Uses uses_of(NodeList linears, const Node *node) {
    Uses uses = {0};
    FOR_EACH (other, linears) {
        if (other->with.offset != node->with.offset || !weight_same_rows(other->with.weight, node->with.weight))
            continue;
        if (!uses.count++) uses.first_input = node_input(other, 0);
    }
    return uses;
}

// Whether two linear nodes of one input take the same parts of it through the same members.
static bool group_alike(const Node *a, const Node *b) {
    return node_chooser(a) == node_chooser(b) && a->with.head_dim == b->with.head_dim;
}

static void merge_products(Graph *graph) {
    NodeList linears = {0}, *leaders = NEW_ARRAY(graph->arena, NodeList, graph->nodes.count); // by the input's id
    FOR_EACH (node, graph->nodes)
        if (node->op == OP_LINEAR) PUSH(graph->arena, linears, node);
    Uses *uses = NEW_ARRAY(graph->arena, Uses, graph->nodes.count);
    FOR_EACH (node, linears) {
        Uses own = uses[node->id] = uses_of(linears, node);
        NodeList *same_input = &leaders[node->product->input->id];
        Product *alone = node->product;
        FOR_EACH (leader, *same_input)
            if (group_alike(leader, node) && weight_can_merge(leader->with.weight, node->with.weight) &&
                uses[leader->id].count == own.count && uses[leader->id].first_input == own.first_input)
                node->product = leader->product;
        if (node->product == alone) PUSH(graph->arena, *same_input, node);
        else PUSH(graph->arena, node->product->segments, alone->segments.items[0]);
    }
}

static Segment *segment_of(const Node *linear) {
    Segment *segment = linear->product->segments.items;
    while (segment->parts[0] != linear && segment->parts[1] != linear) segment++;
    return segment;
}

static void zip(Node *a, Node *b) {
    Segment *first = segment_of(a->id < b->id ? a : b), *second = segment_of(a->id < b->id ? b : a);
    if (a->product != b->product || first == second || first->pairing != PAIRING_NONE ||
        second->pairing != PAIRING_NONE || a->width != b->width)
        return;
    first->pairing = PAIRING_ZIP;
    first->parts[1] = second->parts[0];
    SegmentList *segments = &a->product->segments;
    segments->count--;
    memmove(second, second + 1, (segments->items + segments->count - second) * sizeof *second);
}

static void pair_for_rope(const Node *linear, const Node *rope) {
    Segment *segment = segment_of(linear);
    if (segment->pairing != PAIRING_NONE || node_members(linear)) return;
    segment->pairing = PAIRING_ROTARY;
    segment->head_dim = rope->with.head_dim;
    segment->turned = node_input(rope, 1)->width;
}

// Follows each linear node through the operations that can be its epilogue.
static void pair_rows(Graph *graph) {
    Node **sources = NEW_ARRAY(graph->arena, Node *, graph->nodes.count); // the latest linear node behind each node
    FOR_EACH (node, graph->nodes) {
        Role role = node_info(node)->role;
        if (node->op == OP_LINEAR) sources[node->id] = node;
        if (role != ROLE_POINTWISE && role != ROLE_FOLLOWER) continue;
        Node *source = NULL;
        FOR_EACH (input, node->inputs) {
            Node *other = input->width == node->width ? sources[input->id] : NULL;
            if (source && other) zip(source, other);
            if (other && (!source || other->id > source->id)) source = other;
        }
        if (source && node->op == OP_ROPE) pair_for_rope(source, node);
        sources[node->id] = source;
    }
}

void pass_merge(Graph *graph) {
    merge_products(graph);
    pair_rows(graph);
}
