// Values that need no input.
#include "compiler/ops/definition.h"

static const char *load_literal(KernelWriter *writer, const Node *node, Load at) {
    (void)at;
    return FORMAT("splat(%s)", float_literal(writer->arena, ATTRIBUTES(Literal, node)->value));
}

static const char *load_constant(KernelWriter *writer, const Node *node, Load at) {
    return write_load_from(writer, node, FORMAT("a->%s", writer_value(writer, node)), at);
}

static const char *load_vector(KernelWriter *writer, const Node *node, Load at) {
    const char *own = writer_value(writer, node), *step = writer_step(writer), *site = writer_site(writer, node);
    return write_load_from(
        writer, node, FORMAT("adapted_vector(a->%s, a->%s->rows[%s].adapter, *a->%s)", own, step, at.row, site), at);
}

static const char *load_position(KernelWriter *writer, const Node *node, Load at) {
    (void)node;
    return FORMAT("splat((float)a->%s->rows[%s].position)", writer_step(writer), at.row);
}

static const char *load_token(KernelWriter *writer, const Node *node, Load at) {
    (void)node;
    return FORMAT("splat((float)a->%s->rows[%s].token)", writer_step(writer), at.row);
}

// A filter has a row of values for each tap.
static bool shard_values(Arena *arena, Node *node, Part part, Part *inputs) {
    (void)inputs;
    Vector *vector = node->attributes;
    vector->values = part_of_floats(arena, vector->values, part.period ? part.period : node->width, part);
    vector->first += part.begin;
    return node->op == &op_constant || !part.period;
}

const OpDef op_literal = {"literal", ATTRIBUTES_OF(Literal, ATTRIBUTE(Literal, value)), .shape = shape_given,
                          .load = load_literal};

const OpDef op_constant = {"constant", ATTRIBUTES_OF(Vector, ATTRIBUTE(Vector, values)), .shape = shape_given,
                           .shard = shard_values, .load = load_constant};

const OpDef op_vector = {
    "vector", ATTRIBUTES_OF(Vector, ATTRIBUTE(Vector, values), ATTRIBUTE(Vector, module), ATTRIBUTE(Vector, first)),
    .shape = shape_given, .shard = shard_values, .load = load_vector};

// The token's position in its sequence.
const OpDef op_position = {"position", .shape = shape_given, .load = load_position};

// The token's id, in every column.
const OpDef op_token = {"token", .shape = shape_given, .load = load_token};
