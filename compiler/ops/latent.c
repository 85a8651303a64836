// Attention over each token's own list of entries: those of a window and summaries of runs of tokens, or those of
// chosen blocks of tokens. A head's query is its part of q, and then of `tails`. All heads share an entry as their key,
// and its start as their value. With `values`, both caches have heads as wide as q's, which adjacent query heads share.
#include "compiler/ops/attributes.h"
#include "compiler/ops/definition.h"
#include "compiler/ops/streaming_attention.h"

static int heads_of(const Node *node) {
    return ATTRIBUTES(LatentAttention, node)->heads;
}

static bool has_values(const Node *node) {
    return node_optional_width(node, LATENT_VALUES) > 0;
}

// Of one head of an entry.
static int key_width(const Node *node) {
    return has_values(node) ? width_of(node, LATENT_Q) / heads_of(node) : width_of(node, LATENT_ENTRIES);
}

static int kv_heads_of(const Node *node) {
    return width_of(node, LATENT_ENTRIES) / key_width(node);
}

static const char *shape(Arena *arena, Node *node) {
    int heads = heads_of(node), tails = node_optional_width(node, LATENT_TAILS), width = key_width(node);
    int value_width = width_of(node, LATENT_Q) / heads, summary_width = node_optional_width(node, LATENT_SUMMARIES);
    int most = MAX_ENTRY_WIDTH / (1 + has_values(node));
    REQUIRE(width <= most, "%s has at most %d columns, not %d",
            has_values(node) ? "with 'selected', a head" : "an entry", most, width);
    REQUIRE(width_of(node, LATENT_Q) % heads == 0 && tails % heads == 0, "the queries do not divide into %d heads",
            heads);
    REQUIRE(value_width <= width && width <= value_width + tails / heads,
            "heads of %d columns, and tails of %d, do not fit entries of %d", value_width, tails / heads, width);
    REQUIRE(!node_optional_width(node, LATENT_SINKS) || width_of(node, LATENT_SINKS) == heads,
            "there are %d sinks for %d heads", width_of(node, LATENT_SINKS), heads);
    REQUIRE(!summary_width || summary_width == width, "entries have width %d but summaries %d", width, summary_width);
    return shape_same(arena, node);
}

static OpCost cost(const Node *node) {
    int64_t flops = 2 * ((int64_t)heads_of(node) * key_width(node) + node->width);
    int top = node_optional_width(node, LATENT_SELECTED), block = ATTRIBUTES(LatentAttention, node)->block_tokens;
    if (block) return (OpCost){.context_flops = flops, .top_tokens = min_of((int64_t)top * block, INT32_MAX)};
    return (OpCost){.context_flops = flops, .summary_flops = flops, .top_summaries = top};
}

// Entries that all heads share are repeated.
static bool shard(Arena *arena, Node *node, Part part, Part *inputs) {
    (void)arena;
    Part heads, groups;
    if (!part_in_units(part, node->width / heads_of(node), &heads) ||
        !part_groups(heads, heads_of(node) / kv_heads_of(node), &groups))
        return false;
    inputs[LATENT_Q] = part;
    inputs[LATENT_TAILS] = part_times(heads, node_optional_width(node, LATENT_TAILS) / heads_of(node));
    inputs[LATENT_SINKS] = heads;
    inputs[LATENT_ENTRIES] = inputs[LATENT_VALUES] = part_times(groups, key_width(node));
    ATTRIBUTES(LatentAttention, node)->heads = part_size(heads);
    return true;
}

static void add_sizes(const Node *node, KernelSpec *spec) {
    const LatentAttention *attention = node->attributes;
    define_int(spec, "heads", attention->heads);
    define_int(spec, "kv_heads", kv_heads_of(node));
    define_int(spec, "width", key_width(node));
    define_int(spec, "value_width", node->width / attention->heads);
    define_int(spec, "tail_stride", node_optional_width(node, LATENT_TAILS) / attention->heads);
    define_int(spec, "reach.window", node_state(node_input(node, LATENT_ENTRIES)).window);
    define_int(spec, "reach.top", node_optional_width(node, LATENT_SELECTED));
    define_int(spec, "reach.block_tokens", attention->block_tokens);
    define_int(spec, "reach.open_block", attention->sees_open_block);
    define_float(spec, "scale", attention->scale);
}

static void lower_cpu(KernelWriter *writer, const Node *node, KernelSpec *spec) {
    (void)writer;
    use_template(spec, "latent.h", "attend_latent", "Latent");
    add_sizes(node, spec);
}

static void lower_cuda(KernelWriter *writer, const Node *node, KernelSpec *spec) {
    const Program *program = writer->program;
    int items = kv_heads_of(node) * divide_up(heads_of(node) / kv_heads_of(node), 16);
    StreamingShape streaming = {key_width(node), node->width / heads_of(node), .tile_keys = 32,
                                stripes_for(&program->target, items), .is_compute_bound = true};
    use_template(spec, "latent.cuh", "Latent<@>::run", NULL);
    lower_streaming_attention(&program->target, spec, streaming);
    add_sizes(node, spec);
    define_int(spec, "has_sinks", node_optional_width(node, LATENT_SINKS) > 0);
    define_int(spec, "has_values", has_values(node));
}

const OpDef op_latent = {
    "latent",
    .inputs = {INPUT(q, OPERAND), OPTIONAL_INPUT(tails, OPERAND), OPTIONAL_INPUT(sinks, CONSTANT),
               OPTIONAL_INPUT(selected, FLOAT), INPUT(entries, ENTRIES), OPTIONAL_INPUT(summaries, SUMMARIES),
               OPTIONAL_INPUT(values, ENTRIES)},
    ATTRIBUTES_OF(LatentAttention, ATTRIBUTE(LatentAttention, heads), ATTRIBUTE(LatentAttention, scale),
                  ATTRIBUTE(LatentAttention, block_tokens), ATTRIBUTE(LatentAttention, sees_open_block)),
    .shape = shape,
    .needs = "it needs whole heads, and the entries of all the step's tokens",
    .cost = cost,
    .shard = shard,
    .lower = {lower_cpu, lower_cuda},
};
