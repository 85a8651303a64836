#include <stdlib.h>

#include "compiler/ir/core.h"
#include "runtime/base/numbers.h"
#include "templates/layout.h"

enum { MAX_NODES = 1 << 18 };

Node *graph_add(Graph *graph, Node node) {
    if (graph->nodes.count == MAX_NODES) fatal_at(node.location, "the model has more than %d operations", MAX_NODES);
    node.id = MAX_NODES + graph->nodes.count;
    node.inputs.items = arena_copy(graph->arena, node.inputs.items, node.inputs.count * sizeof(Node *));
    if (node.attributes) node.attributes = arena_copy(graph->arena, node.attributes, node.op->attribute_bytes);
    const char *problem = node.op->shape(graph->arena, &node);
    if (problem) fatal_at(node.location, "%s", problem);
    Node *added = arena_copy(graph->arena, &node, sizeof node);
    PUSH(graph->arena, graph->nodes, added);
    return added;
}

Node *graph_derive(Graph *graph, const Node *original, const OpDef *op, int width, void *attributes, NodeList inputs) {
    Node node = *original;
    node.op = op;
    node.width = width;
    node.attributes = attributes;
    node.inputs = inputs;
    if (op != original->op) node.weight = NULL;
    return graph_add(graph, node);
}

void graph_rewrite(Graph *graph, Rewrite *rewrite, void *context) {
    NodeList before = graph->nodes;
    graph->nodes = (NodeList){0};
    FOR_EACH (node, before) {
        FOR_EACH (input, node->inputs) node->inputs.items[input_index] = input->replacement;
        node->replacement = rewrite(graph, node, context);
        if (node->replacement == node) PUSH(graph->arena, graph->nodes, node);
    }
    if (graph->output) graph->output = graph->output->replacement;
    if (graph->hidden) graph->hidden = graph->hidden->replacement;
    graph_prune(graph);
}

Graph *graph_snapshot(Graph *graph) {
    graph_prune(graph);
    Arena *arena = graph->arena;
    Graph *snapshot = NEW(arena, Graph, arena, .layers = graph->layers);
    FOR_EACH (node, graph->nodes) {
        node->origin = node->id;
        Node *copy = arena_copy(arena, node, sizeof *node);
        copy->inputs = (NodeList){NEW_ARRAY(arena, Node *, node->inputs.count), node->inputs.count, 0};
        FOR_EACH (input, node->inputs) copy->inputs.items[input_index] = snapshot->nodes.items[input->id];
        PUSH(arena, snapshot->nodes, copy);
        if (node == graph->output) snapshot->output = copy;
        if (node == graph->hidden) snapshot->hidden = copy;
    }
    return snapshot;
}

void graph_prune(Graph *graph) {
    NodeList *nodes = &graph->nodes;
    FOR_EACH (node, *nodes) node->id = node_index;
    bool *needed = NEW_ARRAY(graph->arena, bool, nodes->count);
    FOR_EACH (node, *nodes) needed[node->id] = node->op == &op_output || node->op->collective;
    for (int i = nodes->count; i-- > 0;)
        FOR_EACH (input, nodes->items[i]->inputs) needed[input->id] |= needed[i];
    int kept = 0;
    FOR_EACH (node, *nodes) {
        if (!needed[node_index]) continue;
        node->id = kept;
        nodes->items[kept++] = node;
    }
    nodes->count = kept;
}

static const char *broken_invariant(Graph *graph, const Node *node) {
    int count = node->inputs.count, arity = op_arity(node->op);
    if (count > arity || (count < arity && !node->op->inputs[count].is_optional))
        return "it has the wrong number of inputs";
    FOR_EACH (input, node->inputs) {
        if (input->id >= node->id || graph->nodes.items[input->id] != input) return "an input does not come before it";
        bool has_rows = !node_is_known(input) && input->type != TYPE_CACHED;
        if (has_rows && input->stage != node->stage && node->op != &op_select) return "an input has other rows";
    }
    Node again = *node;
    const char *problem = node->op->shape(graph->arena, &again);
    return problem || again.width == node->width ? problem : "its width does not follow from its inputs";
}

void graph_verify(Graph *graph, const char *pass) {
    FOR_EACH (node, graph->nodes) {
        const char *problem = node->id == node_index ? broken_invariant(graph, node) : "its id is not its index";
        if (!problem) continue;
        note("internal error: pass '%s' broke %%%d (%s): %s", pass, node->id, node->op->name, problem);
        abort();
    }
}

Access node_access(const Node *node, int input) {
    if (node->op->reads) return node->op->reads(node, input);
    return (Access){.kind = op_has_template(node->op) ? ACCESS_SEQUENCE : ACCESS_ELEMENT};
}

bool node_follows_columns(const Node *node) {
    return node->op->compute && node->inputs.count && node_access(node, 0).kind <= ACCESS_HISTORY;
}

int segment_pairs(const Segment *segment) {
    return paired_pairs(segment->pairing, segment->width);
}

int matmul_pairs(const Matmul *matmul) {
    int pairs = 0;
    FOR_EACH (segment, matmul->segments) pairs += segment_pairs(&segment);
    return pairs;
}

int matmul_shrunk_width(const Matmul *matmul) {
    int ranks = 0, replaced = 0;
    for (int i = 0; i < 2 * matmul->segments.count; i++) {
        const Node *part = matmul->segments.items[i / 2].parts[i % 2];
        if (!part) continue;
        LoraTarget target = part->weight->lora;
        if (target.saved) replaced += part->width;
        for (int j = 0; j < i; j++) { // the parts of one module share their ranks
            const Node *earlier = matmul->segments.items[j / 2].parts[j % 2];
            if (earlier && earlier->weight->lora.module == target.module) target.max_rank = 0;
        }
        ranks += round_up(target.max_rank, RANK_UNIT);
    }
    return ranks + round_up(replaced, RANK_UNIT);
}
