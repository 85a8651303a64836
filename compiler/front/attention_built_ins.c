// The built-in functions that look back over a sequence's pages.
#include <limits.h>

#include "compiler/front/call.h"
#include "compiler/weights/prequantized.h"

// For each column, the scale of its head in an FP8 cache: the checkpoint's, or else one from the head's own values.
static Node *cache_scales(const Call *call, Node *x, int head_dim, const float *stored) {
    if (stored) {
        float *values = NEW_ARRAY(call->arena, float, x->width);
        for (int i = 0; i < x->width; i++) values[i] = stored[i / head_dim];
        return record_constant(call, values, x->width);
    }
    Node *largest =
        record(call, (Node){&op_largest, .inputs = INPUTS(x), .attributes = &(Norm){.groups = x->width / head_dim}});
    largest = record(call, (Node){&op_max, .inputs = INPUTS(largest, record_literal(call, LEAST_DYNAMIC_RANGE))});
    return record(call, (Node){&op_divide, .inputs = INPUTS(largest, record_literal(call, E4M3_LARGEST))});
}

// Layers that attend to the same row in the same window have one cache, with the scales of the first.
static Node *earlier_cache(const Graph *graph, const OpDef *op, const Node *x, Cached how) {
    for (int i = graph->nodes.count - 1; graph->nodes.items[i] != x; i--) {
        Node *node = graph->nodes.items[i];
        if (node->op == op && node_input(node, 0) == x && attributes_equal(op, node->attributes, &how)) return node;
    }
    return NULL;
}

// `letter` is that of the checkpoint's scales: "k" or "v".
static Node *cached(const Call *call, const OpDef *op, const char *letter, Node *x, int head_dim, Cached how) {
    Checkpoint *checkpoint = call->interpreter->checkpoint;
    bool whole_heads = x->width % head_dim == 0; // attention refuses others
    const float *stored =
        whole_heads ? prequantized_cache_scales(checkpoint, call->scope, letter, x->width / head_dim) : NULL;
    bool fp8 = whole_heads && checkpoint->spec->precision.fp8_cache;
    how.scale_width = fp8 ? head_dim : 0;
    Node *earlier = earlier_cache(call->interpreter->graph, op, x, how);
    if (earlier) return earlier;
    Node *scales = fp8 ? cache_scales(call, x, head_dim, stored) : record_literal(call, 1);
    return record(call, (Node){op, .type = TYPE_CACHED, .inputs = INPUTS(x, scales), .attributes = &how});
}

static int window_at(const Call *call, int index) {
    return is_given(call, index) ? argument_integer(call->arena, call->arguments[index], 1, INT_MAX / 2) : 0;
}

static Node *entries_at(const Call *call, int index, int every, int window) {
    Node *x = node_at(call, index);
    return cached(call, &op_entries, "k", x, x->width, (Cached){.every = every, .window = window});
}

static void refuse_with_blocks(const Call *call, const char *parameter) {
    Argument given = call->arguments[parameter_named(call->function, parameter)];
    if (given.value.kind != VALUE_NULL) argument_reject(call->arena, given, "null if blocks are 'selected'");
}

static void choose_blocks(const Call *call, LatentAttention *attention) {
    refuse_with_blocks(call, "window");
    attention->block_tokens = size_at(call, parameter_named(call->function, "every"));
    attention->sees_open_block = boolean_at(call, parameter_named(call->function, "open_block"));
}

// Each token has its own list of keys, so latent attention's kernel reads them.
static Node *attend_to_blocks(const Call *call, Node *k, Node *v, int head_dim) {
    Node latent = bind_inputs(call, &op_latent), **inputs = latent.inputs.items;
    LatentAttention *attention = latent.attributes;
    int q = inputs[LATENT_Q]->width;
    if (k->width != v->width || k->width % head_dim || q % k->width)
        fatal_at(call->location, "q, k and v have widths %d, %d and %d, which are not groups of heads of %d", q,
                 k->width, v->width, head_dim);
    refuse_with_blocks(call, "slopes");
    refuse_with_blocks(call, "score");
    choose_blocks(call, attention);
    attention->heads = q / head_dim,
    attention->scale = (float)finite_at(call, parameter_named(call->function, "scale"));
    inputs[LATENT_TAILS] = inputs[LATENT_SUMMARIES] = record_literal(call, 0);
    inputs[LATENT_ENTRIES] = cached(call, &op_entries, "k", k, k->width, (Cached){.every = 1});
    inputs[LATENT_VALUES] = cached(call, &op_entries, "v", v, v->width, (Cached){.every = 1});
    return record(call, latent);
}

static Value call_attend(const Call *call) {
    enum { Q, K, V, HEAD_DIM, SCALE, WINDOW, SLOPES, SINKS, SCORE, SELECTED };
    if (is_given(call, SELECTED))
        return value_of_node(attend_to_blocks(call, node_at(call, K), node_at(call, V), size_at(call, HEAD_DIM)));
    Node attend = bind_arguments(call, &op_attend);
    if (is_given(call, SCORE)) ATTRIBUTES(Attention, &attend)->score = formula_at(call, SCORE, "distance");
    Cached how = {.window = window_at(call, WINDOW)};
    attend.inputs.items[K] = cached(call, &op_keys, "k", node_at(call, K), size_at(call, HEAD_DIM), how);
    attend.inputs.items[V] = cached(call, &op_values, "v", node_at(call, V), size_at(call, HEAD_DIM), how);
    return value_of_node(record(call, attend));
}

static Value call_attend_latent(const Call *call) {
    enum { Q, ENTRIES, HEADS, SCALE, TAILS, WINDOW, SINKS, SUMMARIES, EVERY, SELECTED };
    Node latent = bind_arguments(call, &op_latent);
    Node **inputs = latent.inputs.items;
    inputs[LATENT_ENTRIES] = entries_at(call, ENTRIES, 1, window_at(call, WINDOW));
    if (is_given(call, SUMMARIES)) inputs[LATENT_SUMMARIES] = entries_at(call, SUMMARIES, size_at(call, EVERY), 0);
    else if (is_given(call, SELECTED)) choose_blocks(call, latent.attributes);
    inputs[LATENT_VALUES] = record_literal(call, 0);
    prequantized_cache_scales(call->interpreter->checkpoint, call->scope, "v", 1); // an entry has the keys' scale
    return value_of_node(record(call, latent));
}

static Value call_best_entries(const Call *call) {
    enum { Q, WEIGHTS, ENTRIES, EVERY, TOP };
    Node index = bind_arguments(call, &op_index);
    index.inputs.items[ENTRIES] = entries_at(call, ENTRIES, size_at(call, EVERY), 0);
    index.width = size_at(call, TOP);
    return value_of_node(record(call, index));
}

const BuiltIn attention_built_ins[] = {
    {"attend(q, k, v, head_dim, scale, window=null, slopes=null, sinks=null, score=null, selected=null, every=1, "
     "open_block=true)",
     .function = call_attend},
    {"attend_latent(q, entries, heads, scale, tails=null, window=null, sinks=null, summaries=null, every=1, "
     "selected=null, open_block=true)",
     .function = call_attend_latent},
    {"best_entries(q, weights, entries, every, top)", .function = call_best_entries},
    {0},
};
