// The gated delta rule. Each head keeps a matrix h from keys to values, which each token decays and then corrects:
//     h = h * exp(g),  h = h + beta * (v - h k) k',  y = h q.
// g has one value for each head, or one for each of its key channels. Heads share `key_heads` heads of q and k.
#include "compiler/ops/recurrence.h"

enum { Q, K, V, G, BETA };

typedef struct DeltaRule {
    int key_heads;
} DeltaRule;

typedef struct Sizes {
    int heads, key_heads, key_dim, value_dim;
    int padded_key_dim, padded_value_dim;
    bool channel_decay;
} Sizes;

static Sizes sizes_of(const Node *node) {
    Sizes sizes = {.heads = width_of(node, BETA), .key_heads = ATTRIBUTES(DeltaRule, node)->key_heads};
    sizes.key_dim = width_of(node, K) / sizes.key_heads;
    sizes.value_dim = width_of(node, V) / sizes.heads;
    sizes.padded_key_dim = state_padded(sizes.key_dim);
    sizes.padded_value_dim = state_padded(sizes.value_dim);
    sizes.channel_decay = width_of(node, G) != sizes.heads;
    return sizes;
}

static const char *shape(Arena *arena, Node *node) {
    Sizes sizes = sizes_of(node);
    int k = width_of(node, K), v = width_of(node, V), g = width_of(node, G);
    REQUIRE(width_of(node, Q) == k, "q has width %d but k %d", width_of(node, Q), k);
    REQUIRE(v % sizes.heads == 0, "v has width %d, which does not divide into beta's %d heads", v, sizes.heads);
    REQUIRE(k % sizes.key_heads == 0 && sizes.heads % sizes.key_heads == 0,
            "%d heads and width %d of k do not divide into %d key heads", sizes.heads, k, sizes.key_heads);
    REQUIRE(sizes.key_dim <= MAX_STATE_COLUMNS, "a head of k has at most %d columns, not %d", MAX_STATE_COLUMNS,
            sizes.key_dim);
    REQUIRE(g == sizes.heads || g == sizes.heads * sizes.key_dim,
            "g must have a value for each of %d heads or for each of their %d key channels, but has width %d",
            sizes.heads, sizes.heads * sizes.key_dim, g);
    node->width = v;
    return NULL;
}

static Recurrence recurrence_of(const Node *node) {
    Sizes sizes = sizes_of(node);
    return (Recurrence){sizes.heads, sizes.key_heads, sizes.value_dim, sizes.key_dim,
                        .channel_decay = sizes.channel_decay};
}

static StateNeed state(const Node *node) {
    return recurrence_state(recurrence_of(node));
}

// For each entry of the state: decay, sum with k, add the correction, sum with q. For each column: beta * (v - h k).
static OpCost cost(const Node *node) {
    return (OpCost){.row_flops = (int64_t)node->width * (7 * sizes_of(node).key_dim + 2)};
}

static bool shard(Arena *arena, Node *node, Part part, Part *inputs) {
    (void)arena;
    Sizes sizes = sizes_of(node);
    Part heads, key_heads;
    if (!part_in_units(part, sizes.value_dim, &heads) || !part_groups(heads, sizes.heads / sizes.key_heads, &key_heads))
        return false;
    ATTRIBUTES(DeltaRule, node)->key_heads = part_size(key_heads);
    inputs[Q] = inputs[K] = part_times(key_heads, sizes.key_dim);
    inputs[V] = part;
    inputs[G] = part_times(heads, width_of(node, G) / sizes.heads);
    inputs[BETA] = heads;
    return true;
}

static Sizes add_sizes(const Node *node, KernelSpec *spec) {
    Sizes sizes = sizes_of(node);
    define_int(spec, "heads", sizes.heads);
    define_int(spec, "key_heads", sizes.key_heads);
    define_int(spec, "key_dim", sizes.key_dim);
    define_int(spec, "value_dim", sizes.value_dim);
    define_int(spec, "channel_decay", sizes.channel_decay);
    return sizes;
}

static void lower_cpu(KernelWriter *writer, const Node *node, KernelSpec *spec) {
    (void)writer;
    use_template(spec, "delta_rule.h", "delta_rule", "DeltaRule");
    add_sizes(node, spec);
}

enum { CHUNK = 16 }; // a warp's tokens, and its rows of the state

// Of DeltaRuleChunks::Shared.
static int shared_bytes(Sizes sizes, int warps) {
    int tokens = warps * CHUNK, keys = tile_bytes(tokens, sizes.padded_key_dim), floats = tokens * (CHUNK + 1);
    floats += sizes.channel_decay ? warps * sizes.padded_key_dim : 3 * tokens;
    return (2 + sizes.channel_decay) * keys + tile_bytes(tokens, tokens) + 2 * tile_bytes(tokens, CHUNK) +
           floats * (int)sizeof(float);
}

// A short span goes through the recurrence token by token, and a long one in chunks on tensor cores.
static void lower_cuda(KernelWriter *writer, const Node *node, KernelSpec *spec) {
    bool chunked = writer->kernel->spans == LONG_SPANS;
    Sizes sizes = add_sizes(node, spec);
    int warps = chunked && shared_bytes(sizes, 4) > writer->program->target.shared_bytes ? 2 : 4;
    use_template(spec, "delta_rule.cuh", chunked ? "DeltaRuleChunks<@>::run" : "delta_rule_steps<@>", NULL);
    spec->launch = recurrence_launch(writer, sizes.heads, sizes.padded_value_dim, warps);
    spec->resident_blocks = recurrence_resident_blocks(writer, recurrence_of(node));
    spec->uses_tensor_cores = chunked;
    if (chunked) spec->launch.shared_bytes = shared_bytes(sizes, warps);
}

const OpDef op_delta_rule = {
    "delta_rule",
    "delta_rule(q, k, v, g, beta, key_heads=width(beta))",
    .inputs = {INPUT(q, OPERAND), INPUT(k, OPERAND), INPUT(v, OPERAND), INPUT(g, FLOAT), INPUT(beta, FLOAT)},
    ATTRIBUTES_OF(DeltaRule, ATTRIBUTE(DeltaRule, key_heads)),
    .shape = shape,
    .needs = "the delta rule needs whole heads of q and k",
    .state = state,
    .cost = cost,
    .shard = shard,
    .lower = {lower_cpu, lower_cuda},
    .separates_spans = true,
};
