// What the built-in functions that record operations share: their arguments, by place in the signature, and new nodes.
#pragma once

#include "compiler/front/interpreter.h"
#include "compiler/ir/core.h"
#include "compiler/ops/attributes.h"
#include "compiler/ops/table.h"

// A number becomes a literal, and a list of numbers a constant.
Node *node_of(Interpreter *interpreter, Argument argument);

Node *record(const Call *call, Node node);
Node *record_cast(const Call *call, Node *node, ValueType type);
Node *record_literal(const Call *call, double number);
Node *record_constant(const Call *call, const float *values, int width);
Node *record_slice(const Call *call, Node *node, int offset, int width);

// A node of `op` whose inputs and attributes are the arguments of the same names. The caller sets those that have none,
// and inputs that are cached.
Node bind_arguments(const Call *call, const OpDef *op);

// The same, but its attributes are left zero.
Node bind_inputs(const Call *call, const OpDef *op);

Node *node_at(const Call *call, int index);
int integer_at(const Call *call, int index, int least, int most);
int size_at(const Call *call, int index);
double finite_at(const Call *call, int index);
const char *module_at(const Call *call, int index);
bool boolean_at(const Call *call, int index);
bool is_given(const Call *call, int index);

// What a function makes of numbers that are known only when the model runs: its first parameter, and the one named
// `second` if it has that.
Formula formula_at(const Call *call, int index, const char *second);

// From `transposed`, and after it `interleaved`, which is null or [parts, run]. The run may be a list.
StoredOrder stored_order_at(const Call *call, int index, int rows);
