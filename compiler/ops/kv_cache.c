// Values that are kept in a sequence's pages: keys, values, and a latent cache's entries (templates/entries.h). In FP8
// the second input is each column's scale.
#include "compiler/ops/attributes.h"
#include "compiler/ops/definition.h"

static StateNeed state_of_heads(const Node *node) {
    const Cached *cached = node->attributes;
    int scale_bytes = cached->scale_width ? node->width / cached->scale_width * sizeof(float) : 0;
    return (StateNeed){STATE_PAGED, node->width + scale_bytes, .every = 1, .window = cached->window};
}

static StateNeed state_of_entries(const Node *node) {
    const Cached *cached = node->attributes;
    int64_t elements = cached->scale_width ? round_up(node->width, sizeof(float)) + (int)sizeof(float) : node->width;
    return (StateNeed){STATE_PAGED, elements, .every = cached->every, .window = cached->window};
}

// In FP8, the columns that share a scale stay together.
static bool shard(Arena *arena, Node *node, Part part, Part *inputs) {
    return part_in_units(part, max_of(ATTRIBUTES(Cached, node)->scale_width, 1), &(Part){0}) &&
           shard_by_column(arena, node, part, inputs);
}

// The arguments that name the row's page and its position.
static const char *page_and_position(Scope *scope, const Node *node) {
    KernelWriter *writer = scope->writer;
    const char *pages = writer_state(writer, node), *row = FORMAT("a->%s->rows[row]", writer_step(writer));
    const char *page = scope_fetch_int(scope, FORMAT("%s.pages[%d]", row, pool_of(writer->program, node)));
    const char *position = scope_fetch_int(scope, FORMAT("%s.position", row));
    return FORMAT("a->%s + %s * %s, %s", pages, page, writer_page_bytes(writer, node), position);
}

static void store_heads(Scope *scope, const Node *node, const char *value) {
    KernelWriter *writer = scope->writer;
    const char *place = FORMAT("%s, %d", page_and_position(scope, node), node->width);
    int scale_width = ATTRIBUTES(Cached, node)->scale_width;
    if (scale_width) {
        const char *scale = scope_operand(scope, node, 1);
        text_add(&scope->body, "    store_cache_scales(%s, %d, %s, %s, n);\n", place, scale_width, scope->column,
                 scale);
        value = FORMAT("%s / %s", value, scale);
    }
    text_add(&scope->body, "    store_%s(%s, %s, %s, n);\n", node->op->name, place, scope->column, value);
}

static void store_entry(Scope *scope, const Node *node, const char *value) {
    const char *place = page_and_position(scope, node);
    text_add(&scope->body, "    store_entry(%s, %d, %d, %s, %s, %s, n);\n", place, ATTRIBUTES(Cached, node)->every,
             node->width, scope->column, value, scope_operand(scope, node, 1));
}

#define CACHED                                                                                                         \
    .inputs = {INPUT(x, ANY), INPUT(scales, ANY)},                                                                     \
    ATTRIBUTES_OF(Cached, ATTRIBUTE(Cached, window), ATTRIBUTE(Cached, every), ATTRIBUTE(Cached, scale_width)),        \
    .shape = shape_same, .shard = shard, .compute = compute_unchanged

const OpDef op_keys = {"keys", CACHED, .state = state_of_heads, .store = store_heads};
const OpDef op_values = {"values", CACHED, .state = state_of_heads, .store = store_heads};
const OpDef op_entries = {"entries", CACHED, .state = state_of_entries, .store = store_entry};
