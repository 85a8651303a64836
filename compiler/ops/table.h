// All operations. One with a signature becomes a built-in function by being in the table.
#pragma once

#include "compiler/ir/op.h"

// clang-format off
#define EACH_OPERATION(X) \
    X(literal) X(constant) X(vector) X(position) X(token) \
    X(slice) X(pad) X(select) X(cast) X(output) \
    X(add) X(subtract) X(multiply) X(divide) X(min) X(max) \
    X(floor) X(exp) X(log) X(sqrt) X(sin) X(cos) X(tanh) X(erf) X(sigmoid) X(silu) X(softplus) \
    X(multiply_add) X(add_if) \
    X(all_reduce) X(send) X(receive) \
    X(keys) X(values) X(entries) \
    X(normalize) X(mean) X(largest) \
    X(rope) X(turn) \
    X(mix) \
    X(route) \
    X(balance) \
    X(embedding) X(ngram_embedding) \
    X(linear) \
    X(convolve) \
    X(attend) \
    X(latent) \
    X(index) \
    X(pool) \
    X(delta_rule) \
    X(scan)
// clang-format on

#define DECLARE_OPERATION(name) extern const OpDef op_##name;
EACH_OPERATION(DECLARE_OPERATION)

// Ends with NULL.
extern const OpDef *const operations[];
