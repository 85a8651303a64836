// Functions of one column. An input of width 1 is broadcast. Each back end has an op_NAME for those without a symbol.
#include <math.h>

#include "compiler/ops/definition.h"

static const char *shape_broadcast(Arena *arena, Node *node) {
    int a = width_of(node, 0), b = width_of(node, 1);
    REQUIRE(a == b || a == 1 || b == 1, "cannot combine a value of width %d with one of width %d", a, b);
    node->width = max_of(a, b);
    return NULL;
}

static OpCost cost(const Node *node) {
    return (OpCost){.row_flops = node->width};
}

static const char *compute(Scope *scope, const Node *node) {
    const char *a = scope_operand(scope, node, 0), *b = node->op->binary ? scope_operand(scope, node, 1) : NULL;
    return scope_declare(scope, node->op->name, write_pointwise(scope->writer->arena, node->op, a, b));
}

// Like the kernels' functions, these pass on a NaN in their first input.
// clang-format off
static double add(double a, double b) { return a + b; }
static double subtract(double a, double b) { return a - b; }
static double multiply(double a, double b) { return a * b; }
static double divide(double a, double b) { return a / b; }
static double min(double a, double b) { return b < a ? b : a; }
static double max(double a, double b) { return b > a ? b : a; }
static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double silu(double x) { return x * sigmoid(x); }
static double softplus(double x) { return x > 20 ? x : log1p(exp(x)); }

static const double zero = 0, one = 1;

#define UNARY(f) const OpDef op_##f = {#f, #f "(x)", .inputs = {INPUT(x, ANY)}, .shape = shape_same, .cost = cost, \
                                       .shard = shard_by_column, .unary = (f), .compute = compute}
#define BINARY(f, ...) const OpDef op_##f = {#f, .inputs = {INPUT(a, ANY), INPUT(b, ANY)}, .shape = shape_broadcast, .cost = cost, \
                                             .shard = shard_by_column, .binary = (f), .compute = compute, __VA_ARGS__}
// clang-format on

BINARY(add, .symbol = "+", .identity = &zero, .linearity = LINEAR_IN_BOTH);
BINARY(subtract, .symbol = "-", .identity = &zero);
BINARY(multiply, .symbol = "*", .identity = &one, .linearity = LINEAR_IN_EITHER);
BINARY(divide, .symbol = "/", .identity = &one, .linearity = LINEAR_IN_FIRST);
BINARY(min, .signature = "min(a, b)");
BINARY(max, .signature = "max(a, b)");
UNARY(floor);
UNARY(exp);
UNARY(log);
UNARY(sqrt);
UNARY(sin);
UNARY(cos);
UNARY(tanh);
UNARY(erf);
UNARY(sigmoid);
UNARY(silu);
UNARY(softplus);

// Two that add something to c, and have its width. As one operation each can join the loop that makes c, which a term
// of its own could not.

static const char *shape_of_addend(Arena *arena, Node *node) {
    node->width = width_of(node, 2);
    return shape_given(arena, node);
}

// a * b + c
static const char *compute_multiply_add(Scope *scope, const Node *node) {
    const char *a = scope_operand(scope, node, 0), *b = scope_operand(scope, node, 1),
               *c = scope_operand(scope, node, 2);
    return scope_declare(scope, "add", arena_format(scope->writer->arena, "%s * %s + %s", a, b, c));
}

const OpDef op_multiply_add = {
    "multiply_add",
    .inputs = {INPUT(a, ANY), INPUT(b, ANY), INPUT(c, ANY)},
    .shape = shape_of_addend,
    .cost = cost,
    .compute = compute_multiply_add,
};

// a + c if the flag is not 0, and otherwise c, even where a is infinite.
static const char *compute_add_if(Scope *scope, const Node *node) {
    const char *a = scope_operand(scope, node, 0), *flag = scope_operand(scope, node, 1),
               *c = scope_operand(scope, node, 2);
    return scope_declare(scope, "add",
                         arena_format(scope->writer->arena, "first_lane(%s) != 0 ? %s + %s : %s", flag, a, c, c));
}

const OpDef op_add_if = {
    "add_if",
    .inputs = {INPUT(a, ANY), INPUT(flag, ANY), INPUT(c, ANY)},
    .shape = shape_of_addend,
    .cost = cost,
    .compute = compute_add_if,
};
