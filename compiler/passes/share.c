// Computes equal nodes once: the input that several projections cast, or the rope angles that every layer asks for.
//
// Guarantees that no two nodes have the same operation, attributes and inputs.
#include <xxhash.h>

#include "compiler/passes/passes.h"
#include "runtime/base/numbers.h"

enum { BUCKETS = 1 << 14 };

static size_t constant_bytes(const Node *node) {
    return node->op == OP_CONSTANT ? sizeof(float) * node->width * max_of(node->with.taps, 1) : 0;
}

static bool same_weight(const Weight *a, const Weight *b) {
    return a == b || (a && b && text_equal(a->module, b->module) && weight_same_rows(a, b));
}

static bool same_node(const Node *a, const Node *b) {
    const Attributes *x = &a->with, *y = &b->with;
    if (a->op != b->op || a->type != b->type || a->width != b->width || x->number != y->number ||
        x->offset != y->offset || x->head_dim != y->head_dim || x->groups != y->groups || x->taps != y->taps ||
        x->window != y->window || x->module != y->module || x->centered != y->centered ||
        x->by_position != y->by_position || x->replaceable != y->replaceable || x->every != y->every ||
        x->count != y->count || x->interleaved != y->interleaved || x->overlapping != y->overlapping ||
        x->routing != y->routing || !same_weight(x->weight, y->weight) || a->inputs.count != b->inputs.count ||
        (a->op == OP_LINEAR && x->values != y->values))
        return false;
    FOR_EACH (input, a->inputs)
        if (input != node_input(b, input_index)) return false;
    return a->op != OP_CONSTANT || memcmp(x->values, y->values, constant_bytes(a)) == 0;
}

static Node *share(Graph *graph, Node *node, void *context) {
    uint64_t hash = XXH3_64bits_withSeed(node->with.values, constant_bytes(node), node->op);
    FOR_EACH (input, node->inputs) hash = hash * 31 + input->id;
    NodeList *bucket = (NodeList *)context + hash % BUCKETS;
    FOR_EACH (earlier, *bucket)
        if (same_node(earlier, node)) return earlier;
    PUSH(graph->arena, *bucket, node);
    return node;
}

void pass_share(Graph *graph) {
    graph_rewrite(graph, share, NEW_ARRAY(graph->arena, NodeList, BUCKETS));
}
