// Cuts the graph between layers into pipeline stages, so that the one with the most weights has as few as it can.
//
// Assumes the order of nodes that `stage` leaves, and keeps it. A stage receives all that it or a later one reads of
// earlier ones, so values go only between neighbours. Only stored floats that depend on matrices are sent: a stage
// makes its own views, casts and rope angles, and its own copy of a cache that it shares with earlier layers.
#include "compiler/passes/passes.h"
#include "runtime/base/numbers.h"

// Balancing

// A matrix that a layer reads. Layers that share one have the same.
typedef struct MatrixUse {
    const Node *node;
    uint64_t bytes;
    int counted; // the last count that had it
} MatrixUse;

typedef LIST(MatrixUse *) MatrixUses;

typedef struct Balance {
    int layers;
    MatrixUses *by_layer;
    int counts; // so far
} Balance;

// Over the group, all of whose ranks have an embedding.
static uint64_t matrix_bytes(const Node *node, int ranks) {
    const Weight *weight = node->weight;
    int64_t rows = node->op != &op_linear ? (int64_t)weight->rows * ranks
                                          : (int64_t)node->width / node_choices(node) * max_of(node_members(node), 1);
    return rows * panel_bytes(weight->layout) / PANEL_ROWS;
}

static MatrixUse *use_of(Arena *arena, MatrixUses *bucket, const Node *node, int ranks) {
    FOR_EACH (use, *bucket)
        if (use->node->op == node->op && node_first_row(use->node) == node_first_row(node) &&
            weight_same_rows(use->node->weight, node->weight))
            return use;
    PUSH(arena, *bucket, NEW(arena, MatrixUse, node, .bytes = matrix_bytes(node, ranks)));
    return bucket->items[bucket->count - 1];
}

static Balance weigh_layers(const Graph *graph, const int *layer_of, int ranks) {
    Arena *arena = graph->arena;
    Balance balance = {graph->layers.count, .by_layer = NEW_ARRAY(arena, MatrixUses, graph->layers.count)};
    MatrixUses *buckets = NEW_ARRAY(arena, MatrixUses, graph->nodes.count);
    FOR_EACH (node, graph->nodes)
        if (node->weight)
            PUSH(arena, balance.by_layer[layer_of[node->id]],
                 use_of(arena, &buckets[weight_hash(node->weight) % graph->nodes.count], node, ranks));
    return balance;
}

// Where a stage from layer `first` ends if it takes all that fit, but leaves a layer for each later stage.
static int fill_stage(Balance *balance, int first, int later_stages, uint64_t capacity) {
    uint64_t bytes = 0;
    int end = first, count = ++balance->counts;
    for (; end < balance->layers - later_stages; end++) {
        FOR_EACH (use, balance->by_layer[end])
            if (use->counted != count) use->counted = count, bytes += use->bytes;
        if (bytes > capacity) break;
    }
    return end;
}

// The end of the first of so many stages, under the least capacity with which they hold the layers from `first`.
static int end_of_stage(Balance *balance, int first, int stages) {
    uint64_t low = 0, high = UINT64_C(1) << 56;
    while (low < high) {
        uint64_t middle = (low + high) / 2;
        int end = first;
        for (int later = stages; later-- > 0;) end = fill_stage(balance, end, later, middle);
        if (end == balance->layers) high = middle;
        else low = middle + 1;
    }
    return fill_stage(balance, first, stages - 1, low);
}

// Cutting

// By id. What lies outside the layers goes with the latest one that it reads.
static const int *find_layers(const Graph *graph) {
    int *layer_of = NEW_ARRAY(graph->arena, int, graph->nodes.count);
    FOR_EACH (node, graph->nodes) {
        layer_of[node->id] = node->op == &op_output ? graph->layers.count - 1 : max_of(node->layer, 0);
        FOR_EACH (input, node->inputs)
            if (!node_is_known(input)) layer_of[node->id] = max_of(layer_of[node->id], layer_of[input->id]);
    }
    return layer_of;
}

// By id.
static const bool *find_sendable(const Graph *graph) {
    bool *reads_matrices = NEW_ARRAY(graph->arena, bool, graph->nodes.count);
    bool *sendable = NEW_ARRAY(graph->arena, bool, graph->nodes.count);
    FOR_EACH (node, graph->nodes) {
        reads_matrices[node->id] = node->weight;
        FOR_EACH (input, node->inputs) reads_matrices[node->id] |= reads_matrices[input->id];
        sendable[node->id] =
            reads_matrices[node->id] && node->type == TYPE_FLOAT && !node_is_expression(node) && node->op != &op_cast;
    }
    return sendable;
}

typedef enum Source { NOT_NEEDED, COMPUTED, RECEIVED } Source;

typedef struct Cut {
    const Graph *whole;
    const int *layer_of;
    const bool *sendable;
    int ranks; // of a group
} Cut;

// By id, for the stage that starts at layer `first`. `next` is the following stage's, or NULL.
static const Source *find_sources(const Cut *cut, int first, const Source *next) {
    NodeList nodes = cut->whole->nodes;
    Source *sources = NEW_ARRAY(cut->whole->arena, Source, nodes.count);
    for (int id = nodes.count; id-- > 0;) {
        if (!sources[id] && !(next ? next[id] == RECEIVED : nodes.items[id]->op == &op_output)) continue;
        sources[id] = cut->sendable[id] && cut->layer_of[id] < first ? RECEIVED : COMPUTED;
        if (sources[id] == COMPUTED)
            FOR_EACH (input, nodes.items[id]->inputs) sources[input->id] = COMPUTED;
    }
    return sources;
}

static Node *add_transfer(Graph *graph, const Node *value, const OpDef *op, int distance, NodeList inputs, int layer) {
    Node *node = graph_derive(graph, value, op, value->width, &(Peer){distance}, inputs);
    node->layer = layer;
    return node;
}

static Node *add_copy(Graph *graph, const Node *node, Node *const *copies) {
    NodeList inputs = {0};
    FOR_EACH (input, node->inputs) PUSH(graph->arena, inputs, copies[input->id]);
    return graph_derive(graph, node, node->op, node->width, node->attributes, inputs);
}

// The body and the head each receive first and send last.
static Graph *cut_stage(const Cut *cut, int first, int end, const Source *sources, const Source *next) {
    const Graph *whole = cut->whole;
    Graph *graph = NEW(whole->arena, Graph, whole->arena, .layers = whole->layers, first, end - first);
    Node **copies = NEW_ARRAY(whole->arena, Node *, whole->nodes.count);
    for (Stage stage = 0; stage < STAGE_COUNT; stage++) {
        FOR_EACH (node, whole->nodes)
            if (node->stage == stage && sources[node->id] == RECEIVED)
                copies[node->id] = add_transfer(graph, node, &op_receive, cut->ranks, (NodeList){0}, first);
        FOR_EACH (node, whole->nodes)
            if (node->stage == stage && sources[node->id] == COMPUTED) copies[node->id] = add_copy(graph, node, copies);
        FOR_EACH (node, whole->nodes)
            if (node->stage == stage && next && next[node->id] == RECEIVED)
                add_transfer(graph, node, &op_send, -cut->ranks, INPUTS(copies[node->id]), end - 1);
    }
    graph->output = copies[whole->output->id];
    graph->hidden = whole->hidden ? copies[whole->hidden->id] : NULL;
    graph_prune(graph);
    if (!graph->nodes.count)
        fatal("the logits do not depend on the first %d layers, which leaves a pipeline stage with no work", end);
    return graph;
}

GraphList pass_pipeline(GraphList graphs, Parallelism parallelism) {
    const Graph *whole = graphs.items[0];
    int stages = parallelism.pipeline, starts[MAX_RANKS + 1] = {0};
    if (stages > whole->layers.count)
        fatal("a pipeline of %d stages needs as many layers, but the model has %d", stages, whole->layers.count);
    Cut cut = {whole, find_layers(whole), find_sendable(whole), group_ranks(parallelism)};
    Balance balance = weigh_layers(whole, cut.layer_of, cut.ranks);
    for (int i = 0; i < stages; i++) starts[i + 1] = end_of_stage(&balance, starts[i], stages - i);

    GraphList result = {0};
    const Source *next = NULL;
    for (int i = stages; i-- > 0;) {
        const Source *sources = find_sources(&cut, starts[i], next);
        Graph *graph = cut_stage(&cut, starts[i], starts[i + 1], sources, next);
        graph->rank = result.count * cut.ranks;
        PUSH(whole->arena, result, graph);
        next = sources;
    }
    return result;
}
