// Rotary position embedding: turns 2 * width(cosines) columns of each head, in pairs.
#include "compiler/ops/attributes.h"
#include "compiler/ops/definition.h"

enum { X, COSINES, SINES };

static const char *shape(Arena *arena, Node *node) {
    int head_dim = ATTRIBUTES(Rotation, node)->head_dim, turned = width_of(node, COSINES);
    REQUIRE(head_dim % 2 == 0 && width_of(node, X) % head_dim == 0,
            "rope needs whole heads of an even size, but has width %d and head_dim %d", width_of(node, X), head_dim);
    REQUIRE(turned == width_of(node, SINES), "rope has %d cosines but %d sines", turned, width_of(node, SINES));
    REQUIRE(2 * turned <= head_dim, "%d angles are too many for head_dim %d", turned, head_dim);
    return shape_same(arena, node);
}

static OpCost cost(const Node *node) {
    return (OpCost){.row_flops =
                        6 * (int64_t)(node->width / ATTRIBUTES(Rotation, node)->head_dim) * width_of(node, COSINES)};
}

static bool shard(Arena *arena, Node *node, Part part, Part *inputs) {
    (void)arena;
    inputs[X] = part;
    return part_in_units(part, ATTRIBUTES(Rotation, node)->head_dim, &(Part){0});
}

#define ROTATION                                                                                                       \
    .inputs = {INPUT(x, ANY), INPUT(cosines, ANY), INPUT(sines, ANY)},                                                 \
    ATTRIBUTES_OF(Rotation, ATTRIBUTE(Rotation, head_dim), ATTRIBUTE(Rotation, offset),                                \
                  ATTRIBUTE(Rotation, interleaved)),                                                                   \
    .shape = shape, .cost = cost, .shard = shard

// `rope` pairs column i of a head with column i + width(cosines). A loop can compute such pairs together.

static Access reads_pair(const Node *node, int input) {
    if (input != X) return reads_row(node, input);
    return (Access){ACCESS_PAIR, ATTRIBUTES(Rotation, node)->head_dim, .turned = width_of(node, COSINES)};
}

static const char *rope(Scope *scope, const Node *node) {
    KernelWriter *writer = scope->writer;
    int half = ATTRIBUTES(Rotation, node)->head_dim / 2, turned = width_of(node, COSINES);
    const char *factors[2], *angle = FORMAT("pair %% %d", half);
    for (int i = 0; i < 2; i++) {
        const char *loaded = write_load(writer, node_input(node, COSINES + i), (Load){"row", angle, false});
        if (turned < half) loaded = FORMAT("%s < %d ? %s : splat(%d)", angle, turned, loaded, !i);
        factors[i] = scope_declare(scope, i ? "sine" : "cosine", scope_fetch(scope, loaded));
    }
    const char *own = scope_operand(scope, node, X), *partner = scope_partner(scope, node, X);
    return scope_declare(scope, "rope",
                         FORMAT("%s * %s %c %s * %s", own, factors[0], scope->side ? '+' : '-', partner, factors[1]));
}

const OpDef op_rope = {"rope", ROTATION, .reads = reads_pair, .compute = rope};

// `turn` starts at an offset or pairs adjacent columns, and loads each column's partner.

static Access reads_head(const Node *node, int input) {
    const Rotation *rotation = node->attributes;
    if (input != X) return reads_row(node, input);
    return (Access){ACCESS_GROUP, rotation->head_dim,
                    .run = rotation->interleaved | rotation->head_dim | rotation->offset | width_of(node, COSINES)};
}

static const char *turn(Scope *scope, const Node *node) {
    KernelWriter *writer = scope->writer;
    const Rotation *rotation = node->attributes;
    const Node *x = node_input(node, X);
    int turned = width_of(node, COSINES), distance = rotation->interleaved ? 1 : turned;
    const char *result = scope_variable(scope, "turn", write_load(writer, x, (Load){"row", scope->column, false}));
    const char *place = FORMAT("%s_place", result);
    Load angle = {"row", rotation->interleaved ? FORMAT("%s / 2", place) : FORMAT("%s %% %d", place, turned), false};
    const char *partner =
        write_load(writer, x, (Load){"row", FORMAT("%s - sign * %d", scope->column, distance), false});
    const char *cosine = write_load(writer, node_input(node, COSINES), angle);
    const char *sine = write_load(writer, node_input(node, SINES), angle);
    text_add(&scope->body,
             "    int %s = %s %% %d - %d;\n"
             "    if (%s >= 0 && %s < %d) {\n"
             "        int sign = %s / %d %% 2 ? 1 : -1;\n"
             "        %s = %s * %s + %s * %s * (float)sign;\n"
             "    }\n",
             place, scope->column, rotation->head_dim, rotation->offset, place, place, 2 * turned, place, distance,
             result, result, cosine, partner, sine);
    return result;
}

const OpDef op_turn = {"turn", ROTATION, .reads = reads_head, .needs = "it reads other columns", .compute = turn};
