// Weighted sums of a value's equal parts: part j of the result is the sum of weights[i][j] * part i.
#include "compiler/ops/definition.h"

enum { X, WEIGHTS };

typedef struct Mix {
    int parts; // of x; if the spec gives none, one for each weight
} Mix;

static int parts_of(const Node *node) {
    int parts = ATTRIBUTES(Mix, node)->parts;
    return parts ? parts : width_of(node, WEIGHTS);
}

static const char *shape(Arena *arena, Node *node) {
    int parts = parts_of(node), width = width_of(node, X), weights = width_of(node, WEIGHTS);
    REQUIRE(width % parts == 0, "width %d does not divide into %d parts", width, parts);
    REQUIRE(weights % parts == 0, "%d weights are not the same number for each of %d parts", weights, parts);
    node->width = min_of((int64_t)width / parts * (weights / parts), MAX_WIDTH + 1);
    return shape_given(arena, node);
}

static Access reads(const Node *node, int input) {
    int width = width_of(node, X) / parts_of(node);
    return input == X ? (Access){ACCESS_PARTS, width, .run = width} : reads_row(node, input);
}

static OpCost cost(const Node *node) {
    return (OpCost){.row_flops = 2 * (int64_t)node->width * parts_of(node)};
}

static const char *compute(Scope *scope, const Node *node) {
    KernelWriter *writer = scope->writer;
    int parts = parts_of(node), width = width_of(node, X) / parts, results = node->width / width;
    const char *within = results > 1 ? FORMAT("%s %% %d", scope->column, width) : scope->column;
    const char *which = results > 1 ? FORMAT("part * %d + %s / %d", results, scope->column, width) : "part";
    const char *sum = scope_variable(scope, "mix", "splat(0)");
    const char *values =
        write_load(writer, node_input(node, X), (Load){"row", FORMAT("part * %d + %s", width, within), false});
    const char *weight = write_load(writer, node_input(node, WEIGHTS), (Load){"row", which, true});
    text_add(&scope->body, "    for (int part = 0; part < %d; part++)\n        %s = multiply_add(%s, %s, %s);\n", parts,
             sum, values, weight, sum);
    return sum;
}

const OpDef op_mix = {
    "mix",
    "mix(x, weights, parts=null)",
    .inputs = {INPUT(x, ANY), INPUT(weights, ANY)},
    ATTRIBUTES_OF(Mix, ATTRIBUTE(Mix, parts)),
    .shape = shape,
    .reads = reads,
    .needs = "it reads other columns",
    .cost = cost,
    .linearity = LINEAR_IN_FIRST,
    .compute = compute,
};
