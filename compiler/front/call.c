#include "compiler/front/call.h"

#include <math.h>

#include "compiler/front/parameters.h"

Node *node_of(Interpreter *interpreter, Argument argument) {
    Arena *arena = interpreter->arena;
    Value value = argument.value;
    if (value.kind == VALUE_NODE) return value.node;
    if (value.kind != VALUE_LIST) {
        Literal literal = {argument_number(arena, argument)};
        return builtins_record(interpreter, argument.location, (Node){&op_literal, .width = 1, .attributes = &literal});
    }
    float *values = NEW_ARRAY(arena, float, value.list.count);
    FOR_EACH (item, value.list)
        values[item_index] = argument_number(arena, (Argument){item, "an item", argument.location});
    return builtins_record(
        interpreter, argument.location,
        (Node){&op_constant, .width = value.list.count, .attributes = &(Vector){.values = {values, value.list.count}}});
}

Node *record(const Call *call, Node node) {
    return builtins_record(call->interpreter, call->location, node);
}

Node *record_cast(const Call *call, Node *node, ValueType type) {
    return record(call, (Node){&op_cast, .type = type, .inputs = INPUTS(node)});
}

Node *record_literal(const Call *call, double number) {
    return record(call, (Node){&op_literal, .width = 1, .attributes = &(Literal){number}});
}

Node *record_constant(const Call *call, const float *values, int width) {
    return record(call, (Node){&op_constant, .width = width, .attributes = &(Vector){.values = {values, width}}});
}

Node *record_slice(const Call *call, Node *node, int offset, int width) {
    return record(call, (Node){&op_slice, .width = width, .inputs = INPUTS(node), .attributes = &(Columns){offset}});
}

Node *node_at(const Call *call, int index) {
    return node_of(call->interpreter, call->arguments[index]);
}

int integer_at(const Call *call, int index, int least, int most) {
    return argument_integer(call->arena, call->arguments[index], least, most);
}

int size_at(const Call *call, int index) {
    return integer_at(call, index, 1, MAX_WIDTH);
}

double finite_at(const Call *call, int index) {
    double number = argument_number(call->arena, call->arguments[index]);
    if (!isfinite((float)number)) argument_reject(call->arena, call->arguments[index], "a finite number");
    return number;
}

const char *module_at(const Call *call, int index) {
    return module_path(call->arena, call->scope, argument_path(call->arena, call->arguments[index]));
}

bool is_given(const Call *call, int index) {
    return call->arguments[index].value.kind != VALUE_NULL;
}

bool boolean_at(const Call *call, int index) {
    return argument_boolean(call->arena, call->arguments[index]);
}

static bool is_constant(const Node *node, int depth) {
    if (node_is_known(node) || node->op == &op_vector) return true;
    if ((!op_is_pointwise(node->op) && node->op != &op_slice) || !depth) return false;
    FOR_EACH (input, node->inputs)
        if (!is_constant(input, depth - 1)) return false;
    return true;
}

static Node *constant_at(const Call *call, int index) {
    Node *node = node_at(call, index);
    if (node->op == &op_literal || !is_constant(node, 16))
        argument_reject(call->arena, call->arguments[index], "computed from weights alone");
    parameters_fix(call->interpreter, node);
    return node;
}

static Node *bind_input(const Call *call, int index, const InputDef *input) {
    if (input->is_optional && !is_given(call, index)) return record_literal(call, 0);
    switch (input->kind) {
    case INPUT_ANY: return node_at(call, index);
    case INPUT_FLOAT: return record_cast(call, node_at(call, index), TYPE_FLOAT);
    case INPUT_OPERAND: return record_cast(call, node_at(call, index), TYPE_OPERAND);
    case INPUT_CONSTANT: return constant_at(call, index);
    default: return NULL;
    }
}

// An int whose default is null stays 0 then.
static void bind_attribute(const Call *call, int index, const AttributeDef *attribute, void *place) {
    bool may_be_null = strstr(call->function->text, arena_format(call->arena, " %s=null", attribute->name));
    if (attribute->type == ATTRIBUTE_INT && (is_given(call, index) || !may_be_null))
        *(int *)place =
            argument_integer(call->arena, call->arguments[index], 1, attribute->most ? attribute->most : MAX_WIDTH);
    if (attribute->type == ATTRIBUTE_BOOL) *(bool *)place = boolean_at(call, index);
    if (attribute->type == ATTRIBUTE_FLOAT) *(float *)place = (float)finite_at(call, index);
    if (attribute->type == ATTRIBUTE_DOUBLE) *(double *)place = finite_at(call, index);
}

Node bind_inputs(const Call *call, const OpDef *op) {
    Node node = {op, .attributes = arena_alloc(call->arena, op->attribute_bytes)};
    for (const InputDef *input = op->inputs; input < op->inputs + op_arity(op); input++) {
        int index = parameter_named(call->function, input->name);
        PUSH(call->arena, node.inputs, index < 0 ? NULL : bind_input(call, index, input));
    }
    return node;
}

Node bind_arguments(const Call *call, const OpDef *op) {
    Node node = bind_inputs(call, op);
    EACH_ATTRIBUTE (attribute, op) {
        int index = parameter_named(call->function, attribute->name);
        if (index >= 0) bind_attribute(call, index, attribute, (char *)node.attributes + attribute->offset);
    }
    return node;
}

StoredOrder stored_order_at(const Call *call, int index, int rows) {
    StoredOrder order = {.transposed = boolean_at(call, index)};
    if (!is_given(call, index + 1)) return order;
    Argument given = call->arguments[index + 1];
    ValueList sizes = argument_list(call->arena, given);
    if (sizes.count != 2) argument_reject(call->arena, given, "[parts, run]");
    order.parts = argument_integer(call->arena, (Argument){sizes.items[0], "parts", given.location}, 1, rows);
    Argument run = {sizes.items[1], "run", given.location};
    if (run.value.kind != VALUE_LIST) {
        order.period = order.parts * argument_integer(call->arena, run, 1, rows / order.parts);
    } else {
        if (run.value.list.count != order.parts || order.parts > MAX_UNEQUAL_PARTS)
            argument_reject(call->arena, run,
                            arena_format(call->arena, "a run for each of at most %d parts", MAX_UNEQUAL_PARTS));
        FOR_EACH (size, run.value.list)
            order.period += order.runs[size_index] =
                argument_integer(call->arena, (Argument){size, "a run", given.location}, 1, rows);
    }
    if (!order.period || rows % order.period)
        fatal_at(given.location, "%d rows are not %d parts in runs that add up to %d", rows, order.parts, order.period);
    return order;
}
