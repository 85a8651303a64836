// Top-k routing (templates/route.h). The result is the chosen experts, and then their weights.
#include "compiler/ops/definition.h"
#include "templates/routing.h"

enum { SCORES, BIAS, TABLE, GAINS };

static const char *shape(Arena *arena, Node *node) {
    const Routing *routing = node->attributes;
    REQUIRE(!node_optional_width(node, BIAS) || width_of(node, BIAS) == routing->experts,
            "there are %d biases for %d experts", width_of(node, BIAS), routing->experts);
    REQUIRE(!node_optional_width(node, GAINS) || width_of(node, GAINS) == routing->experts,
            "there are %d gains for %d experts", width_of(node, GAINS), routing->experts);
    node->width = 2 * routing->top;
    return NULL;
}

static OpCost cost(const Node *node) {
    const Routing *routing = node->attributes;
    return (OpCost){(int64_t)routing->experts * routing->top,
                    .table_bytes = routing->table_tokens ? sizeof(float) * routing->top : 0};
}

static int workspace_floats(const Node *node) {
    return routing_workspace_floats(*ATTRIBUTES(Routing, node));
}

static const char *pointer_or_null(KernelWriter *writer, const Node *node, int input) {
    return node_optional_width(node, input) ? FORMAT("a->%s", writer_value(writer, node_input(node, input))) : "0";
}

static const char *transform(KernelWriter *writer, const Node *node) {
    const Routing *routing = node->attributes;
    const char *bias = pointer_or_null(writer, node, BIAS), *table = pointer_or_null(writer, node, TABLE);
    const char *gains = pointer_or_null(writer, node, GAINS);
    const char *token = routing->table_tokens
                            ? FORMAT("token_at(a->%s, %d, row)->token", writer_step(writer), node->stage == STAGE_HEAD)
                            : "0";
    return FORMAT("    const Routing routing = {%d, %d, %d, %d, %d, %d, %s, %s, %s};\n"
                  "    route(routing, workspace, %s, %s, %s, %s);\n",
                  routing->experts, routing->top, routing->groups, routing->kept_groups, routing->group_top,
                  routing->table_tokens, routing->softmax ? "true" : "false", routing->renormalize ? "true" : "false",
                  float_literal(writer->arena, routing->scale), bias, gains, table, token);
}

const OpDef op_route = {
    "route",
    .inputs = {INPUT(scores, ANY), OPTIONAL_INPUT(bias, CONSTANT), OPTIONAL_INPUT(table, TABLE),
               OPTIONAL_INPUT(gains, CONSTANT)},
    ATTRIBUTES_OF(Routing, ATTRIBUTE(Routing, experts), ATTRIBUTE(Routing, top), ATTRIBUTE(Routing, groups),
                  ATTRIBUTE(Routing, kept_groups), ATTRIBUTE(Routing, group_top), ATTRIBUTE(Routing, table_tokens),
                  ATTRIBUTE(Routing, softmax), ATTRIBUTE(Routing, renormalize), ATTRIBUTE(Routing, scale)),
    .shape = shape,
    .reads = reads_row,
    .needs = "routing needs the scores of all experts at once",
    .cost = cost,
    .transform = transform,
    .workspace_floats = workspace_floats,
};
