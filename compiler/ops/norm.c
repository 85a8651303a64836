// Reductions over equal groups of a row's columns.
#include "compiler/ops/attributes.h"
#include "compiler/ops/definition.h"

static const char *shape(Arena *arena, Node *node) {
    const Norm *norm = node->attributes;
    REQUIRE(width_of(node, 0) % norm->groups == 0, "width %d does not divide into %d groups", width_of(node, 0),
            norm->groups);
    REQUIRE(norm->eps >= 0, "eps must not be negative, but is %g", norm->eps);
    return shape_same(arena, node);
}

static Access reads_group(const Node *node, int input) {
    (void)input;
    return (Access){ACCESS_GROUP, .columns = node->width / ATTRIBUTES(Norm, node)->groups};
}

static bool shard_groups(Arena *arena, Node *node, Part part, Part *inputs) {
    (void)arena;
    Norm *norm = node->attributes;
    Part groups;
    if (!part_in_units(part, node->width / norm->groups, &groups)) return false;
    norm->groups = part_size(groups);
    inputs[0] = part;
    return true;
}

// A group, less its mean if `centered`, over sqrt(its mean square + eps).

static Reduction find_moments(const Node *node) {
    const Norm *norm = node->attributes;
    return (Reduction){norm->centered ? REDUCE_CENTERED : REDUCE_RMS, norm->groups, norm->eps};
}

static const char *normalize(Scope *scope, const Node *node) {
    const char *form = ATTRIBUTES(Norm, node)->centered ? "(%s - norm.mean) * norm.scale" : "%s * norm.scale";
    return scope_declare(scope, "normalize", arena_format(scope->writer->arena, form, scope_operand(scope, node, 0)));
}

static OpCost cost_of_normalize(const Node *node) {
    return (OpCost){.row_flops = (int64_t)node->width * (ATTRIBUTES(Norm, node)->centered ? 5 : 3)};
}

const OpDef op_normalize = {
    "normalize",
    "normalize(x, eps, groups=1, centered=false)",
    .inputs = {INPUT(x, ANY)},
    ATTRIBUTES_OF(Norm, ATTRIBUTE(Norm, eps), ATTRIBUTE(Norm, groups), ATTRIBUTE(Norm, centered)),
    .shape = shape,
    .reads = reads_group,
    .needs = "a norm needs all columns of a group at once",
    .cost = cost_of_normalize,
    .shard = shard_groups,
    .compute = normalize,
    .reduction = find_moments,
};

// For each column, the mean of its group.

static Reduction find_mean(const Node *node) {
    return (Reduction){REDUCE_CENTERED, .groups = ATTRIBUTES(Norm, node)->groups};
}

static const char *mean(Scope *scope, const Node *node) {
    return scope_declare(scope, node->op->name, "splat(norm.mean)");
}

static OpCost one_flop_a_column(const Node *node) {
    return (OpCost){.row_flops = node->width};
}

const OpDef op_mean = {
    "mean",
    "group_mean(x, groups=1)",
    .inputs = {INPUT(x, ANY)},
    ATTRIBUTES_OF(Norm, ATTRIBUTE(Norm, groups)),
    .shape = shape,
    .reads = reads_group,
    .needs = "a mean needs all columns of a group at once",
    .cost = one_flop_a_column,
    .shard = shard_groups,
    .compute = mean,
    .reduction = find_mean,
};

// For each column, the greatest magnitude in its group.

static Reduction find_largest(const Node *node) {
    return (Reduction){REDUCE_LARGEST, .groups = ATTRIBUTES(Norm, node)->groups};
}

static const char *largest(Scope *scope, const Node *node) {
    return scope_declare(scope, node->op->name, "splat(norm.scale)");
}

const OpDef op_largest = {
    "largest",
    .inputs = {INPUT(x, ANY)},
    ATTRIBUTES_OF(Norm, ATTRIBUTE(Norm, groups)),
    .shape = shape,
    .reads = reads_group,
    .needs = "the greatest magnitude needs all columns of a group at once",
    .cost = one_flop_a_column,
    .shard = shard_groups,
    .compute = largest,
    .reduction = find_largest,
};
