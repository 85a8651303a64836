// The statements inside generated functions, which have `a`, `row`, `n`, and `column` or `pair`. They are the same text
// for both back ends: a `vec` is `n` adjacent columns on the CPU, and one float on CUDA.
//
// A GPU's thread cannot load before an earlier store or barrier, so there the loads are a function of their own, the
// *fetch*. A template calls that early, for many columns, and hands each result to the rest as `fetched`.
#pragma once

#include "compiler/target/kernel_writer.h"

// Where to read a value.
struct Load {
    const char *row, *column;
    bool broadcast; // that one column in all lanes, and not `n` columns from it
};

// An expression for a value that lies in memory or needs none.
const char *write_load(KernelWriter *writer, const Node *node, Load at);

// The same for the row of a value that begins at `start`.
const char *write_load_from(KernelWriter *writer, const Node *node, const char *start, Load at);

// Whether other blocks of the same kernel have written a value, so that the first-level cache must be passed by.
bool is_from_other_blocks(const KernelWriter *writer, const Node *node);

// The function being written: the nodes of one segment of one loop.
struct Scope {
    KernelWriter *writer;
    Text body;
    int side;           // under rope everything is computed for both columns of a pair, 0 and 1
    const char *column; // of this side

    const Loop *loop;
    const char **values[2];        // by side and place in loop->nodes: what holds the node's value
    StringList expressions, names; // declared so far
    StringList *fetched;           // the fetch's results, or NULL if these statements load for themselves
    bool fetch_computes;           // `values` are the fetch's own
};

// An expression for a value that needs nothing but memory, which moves to the fetch if there is one.
const char *scope_fetch(Scope *scope, const char *expression);
const char *scope_fetch_int(Scope *scope, const char *expression);

// An input's value in this column, and in the other of its pair.
const char *scope_operand(Scope *scope, const Node *node, int input);
const char *scope_partner(Scope *scope, const Node *node, int input);

// Each returns a name for the value of an expression. The first may return an earlier one, so only the second's can be
// assigned to.
const char *scope_declare(Scope *scope, const char *stem, const char *expression);
const char *scope_variable(Scope *scope, const char *stem, const char *expression);

// A pointwise operation on two expressions, of which it may ignore the second.
const char *write_pointwise(Arena *arena, const OpDef *op, const char *a, const char *b);

// Appends a formula's statements to `body`, and returns the name of its result.
const char *write_formula(Text *body, Formula formula, const char *const *parameters);

typedef struct Statements {
    const char *body;
    const char *fetch; // on a GPU
    int fetched;       // how many values that returns
} Statements;

// Computes the nodes of segment `index`, and stores those that other loops read. Then returns `result`, unless that is
// NULL.
Statements write_segment(KernelWriter *writer, const Loop *loop, int index, const Node *result);

// Returns a value that lies in memory or needs none.
Statements write_return_of(KernelWriter *writer, const Node *node);
