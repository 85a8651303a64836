// Other ways to address a value, and the operations that only store one.
#include "compiler/ops/definition.h"

static const char *shape_slice(Arena *arena, Node *node) {
    int offset = ATTRIBUTES(Columns, node)->offset;
    REQUIRE(offset + node->width <= width_of(node, 0), "columns %d to %d lie outside a value of width %d", offset,
            offset + node->width, width_of(node, 0));
    return shape_given(arena, node);
}

static const char *load_slice(KernelWriter *writer, const Node *node, Load at) {
    at.column = FORMAT("%d + %s", ATTRIBUTES(Columns, node)->offset, at.column);
    return write_load(writer, node_input(node, 0), at);
}

static bool shard_slice(Arena *arena, Node *node, Part part, Part *inputs) {
    (void)arena;
    Columns *columns = node->attributes;
    inputs[0] = (Part){columns->offset + part.begin, .end = columns->offset + part.end};
    columns->offset = 0;
    return !part.period;
}

static const char *load_pad(KernelWriter *writer, const Node *node, Load at) {
    const Node *inner = node_input(node, 0);
    const char *loaded = FORMAT("load_within(a->%s + %s * %d, %d, %s - %d, n, %s)", writer_value(writer, inner), at.row,
                                inner->width, inner->width, at.column, ATTRIBUTES(Columns, node)->offset,
                                is_from_other_blocks(writer, inner) ? "true" : "false");
    return at.broadcast ? FORMAT("splat(first_lane(%s))", loaded) : loaded;
}

static const char *load_selected(KernelWriter *writer, const Node *node, Load at) {
    at.row = FORMAT("a->%s->outputs[%s].row", writer_step(writer), at.row);
    return write_load(writer, node_input(node, 0), at);
}

const OpDef op_slice = {"slice",
                        .inputs = {INPUT(x, ANY)},
                        ATTRIBUTES_OF(Columns, ATTRIBUTE(Columns, offset)),
                        .shape = shape_slice,
                        .shard = shard_slice,
                        .load = load_slice};

const OpDef op_pad = {"pad", .inputs = {INPUT(x, FLOAT)}, ATTRIBUTES_OF(Columns, ATTRIBUTE(Columns, offset)),
                      .shape = shape_given, .load = load_pad};

const OpDef op_select = {"select", .inputs = {INPUT(x, ANY)}, .shape = shape_same, .shard = shard_by_column,
                         .load = load_selected};

const OpDef op_cast = {"cast", .inputs = {INPUT(x, ANY)}, .shape = shape_same, .shard = shard_by_column,
                       .compute = compute_unchanged};

const OpDef op_output = {"output", .inputs = {INPUT(x, ANY)}, .shape = shape_same, .compute = compute_unchanged};
