// What the definition of an operation has at hand. docs/architecture.md walks through adding one.
#pragma once

#include "compiler/ops/parts.h"
#include "compiler/target/kernel_spec.h"
#include "compiler/target/statements.h"
#include "runtime/base/numbers.h"

enum { MAX_HEAD_DIM = 256 }; // kernels keep a head in registers

// In a shape rule: returns the message unless the condition holds.
#define REQUIRE(condition, ...)                                                                                        \
    if (!(condition)) return arena_format(arena, __VA_ARGS__)

static inline int width_of(const Node *node, int input) {
    return node_input(node, input)->width;
}

// Shape rules: the width that the node was recorded with, and that of its first input.

static inline const char *shape_given(Arena *arena, Node *node) {
    REQUIRE(node->width >= 1 && node->width <= MAX_WIDTH, "a width must be from 1 to %d, not %d", MAX_WIDTH,
            node->width);
    return NULL;
}

static inline const char *shape_same(Arena *arena, Node *node) {
    node->width = width_of(node, 0);
    return shape_given(arena, node);
}

static inline Access reads_row(const Node *node, int input) {
    (void)node, (void)input;
    return (Access){.kind = ACCESS_ROW};
}

// The value of an operation that changes only where or how its input is stored.
static inline const char *compute_unchanged(Scope *scope, const Node *node) {
    return scope_operand(scope, node, 0);
}
