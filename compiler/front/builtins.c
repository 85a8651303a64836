// The built-in functions that record the common operations, and the definition of all.
#include <math.h>

#include "compiler/front/call.h"
#include "compiler/front/parameters.h"
#include "runtime/base/numbers.h"

enum { MAX_CHAIN = 8 * MAX_LAYERS }; // passes recurse along chains, and a residual stream is one

// Nodes

Node *builtins_record(Interpreter *interpreter, Location location, Node node) {
    node.location = location;
    node.layer = interpreter->layer;
    bool continues = node.op->load || (node.op->compute && !node.op->reduction);
    FOR_EACH (input, node.inputs)
        if (continues) node.chain = max_of(node.chain, input->chain + 1);
    if (node.chain > MAX_CHAIN) fatal_at(location, "more than %d operations follow on each other here", MAX_CHAIN);
    return graph_add(interpreter->graph, node);
}

Value builtins_pointwise(Interpreter *interpreter, const OpDef *op, const Argument *arguments, Location location) {
    Arena *arena = interpreter->arena;
    int arity = op_arity(op);
    const Argument *first = &arguments[0], *last = &arguments[arity - 1];
    if (op == &op_divide && last->value.kind == VALUE_NUMBER) argument_divisor(arena, *last);
    if (first->value.kind == VALUE_NUMBER && last->value.kind == VALUE_NUMBER) {
        double a = argument_number(arena, *first), b = argument_number(arena, *last);
        Argument result = {value_computed(arena, op_apply(op, a, b), first->value, last->value), "the result",
                           location};
        argument_number(arena, result);
        return result.value;
    }
    if (first->value.kind == VALUE_TENSOR || last->value.kind == VALUE_TENSOR)
        return gguf_pointwise(interpreter, op, arguments, location);
    Node *inputs[2] = {0};
    for (int i = 0; i < arity; i++) inputs[i] = node_of(interpreter, arguments[i]);
    return value_of_node(builtins_record(interpreter, location, (Node){op, .inputs = {inputs, arity, 0}}));
}

// Weights

static Node *add(const Call *call, Node *a, Node *b) {
    return record(call, (Node){&op_add, .inputs = INPUTS(a, b)});
}

static Value with_bias(const Call *call, Node *node, const char *module, const Weight *weight, int wanted_index) {
    if (!boolean_at(call, wanted_index)) return value_of_node(node);
    VectorRequest request = {module_path(call->arena, module, "bias"), weight ? weight->rows : node->width,
                             .biased = weight};
    return value_of_node(add(call, node, parameters_vector(call, request, 0)));
}

// Operations

static Value call_operation(const Call *call) {
    const OpDef *op = call->function->op;
    if (op_is_pointwise(op)) return builtins_pointwise(call->interpreter, op, call->arguments, call->location);
    return value_of_node(record(call, bind_arguments(call, op)));
}

static Value call_weight(const Call *call) {
    if (boolean_at(call, 3) && !checkpoint_peek(call->interpreter->checkpoint, module_at(call, 0))) return (Value){0};
    int width = size_at(call, 1),
        rows = is_given(call, 4) ? argument_integer(call->arena, call->arguments[4], 1, MAX_WIDTH / width) : 0;
    VectorRequest request = {module_at(call, 0), .length = width * max_of(rows, 1), .rows = rows};
    return value_of_node(parameters_vector(call, request, finite_at(call, 2)));
}

static Value call_embedding(const Call *call) {
    int vocabulary = size_at(call, 1), width = size_at(call, 2), *known = &call->interpreter->vocabulary;
    if (*known && *known != vocabulary)
        fatal_at(call->location, "this embedding has %d tokens, but an earlier one has %d", vocabulary, *known);
    *known = vocabulary;
    const char *tied_to = is_given(call, 3) ? module_at(call, 3) : NULL;
    WeightRequest request = {.module = module_at(call, 0), tied_to, vocabulary, width, .use = USE_TOKENS};
    const Weight *weight = parameters_matrix(call, request);
    call->interpreter->logits_width = weight->model_rows;
    return value_of_node(
        record(call, (Node){&op_embedding, .width = width, .attributes = &(Embedding){0}, .weight = weight}));
}

static Value call_position_embedding(const Call *call) {
    int positions = size_at(call, 1), width = size_at(call, 2);
    WeightRequest request = {.module = module_at(call, 0), .rows = positions, width, .use = USE_POSITIONS};
    return value_of_node(
        record(call, (Node){&op_embedding, .width = width, .attributes = &(Embedding){.by_position = true},
                            .weight = parameters_matrix(call, request)}));
}

static Value call_linear(const Call *call) {
    Node *x = record_cast(call, node_at(call, 0), TYPE_OPERAND);
    int rows = size_at(call, 2);
    bool is_head = call->interpreter->layer < 0 && rows == call->interpreter->vocabulary;
    if (is_head) call->interpreter->head_input = node_at(call, 0);
    const char *module = module_at(call, 1), *tied_to = is_given(call, 4) ? module_at(call, 4) : NULL;
    WeightRequest request = {.module = module,
                             tied_to,
                             rows,
                             x->width,
                             stored_order_at(call, 5, rows),
                             is_head ? USE_HEAD : USE_LAYER,
                             .is_sensitive = boolean_at(call, 7)};
    const Weight *weight = parameters_matrix(call, request);
    Node *product = record(call, (Node){&op_linear, .width = weight->model_rows, .inputs = INPUTS(x),
                                        .attributes = &(Linear){0}, .weight = weight});
    const float *merged = lora_merged_bias(call->interpreter->lora, weight);
    if (merged) product = add(call, product, record_constant(call, merged, product->width));
    return with_bias(call, product, module, weight, 3);
}

static Value call_rope(const Call *call) {
    Node rope = bind_arguments(call, &op_rope);
    Rotation *rotation = rope.attributes;
    if (boolean_at(call, 5)) rotation->offset = max_of(rotation->head_dim - 2 * node_input(&rope, 1)->width, 0);
    if (rotation->offset || rotation->interleaved) rope.op = &op_turn;
    return value_of_node(record(call, rope));
}

// A dilated filter is a longer one with zeros between its taps.
static Node *dilated(const Call *call, Node *filter, int taps, int dilation) {
    int width = filter->width, count = ((taps - 1) * dilation + 1) * width;
    Floats *values = &ATTRIBUTES(Vector, filter)->values;
    float *spread = NEW_ARRAY(call->arena, float, count);
    for (int i = 0; i < values->count; i++) spread[i / width * dilation * width + i % width] = values->items[i];
    *values = (Floats){spread, count};
    return filter;
}

static Value call_causal_conv(const Call *call) {
    Node *x = record_cast(call, node_at(call, 0), TYPE_FLOAT);
    const char *module = module_at(call, 1);
    int taps = size_at(call, 2), dilation = integer_at(call, 4, 1, MAX_TAPS);
    int reach = (taps - 1) * dilation + 1;
    if (reach > MAX_TAPS) fatal_at(call->location, "a convolution spans at most %d tokens, not %d", MAX_TAPS, reach);
    Node *filter =
        parameters_vector(call, (VectorRequest){module_path(call->arena, module, "weight"), x->width, .taps = taps}, 0);
    Node *sums = record(call, (Node){&op_convolve, .inputs = INPUTS(x, dilated(call, filter, taps, dilation)),
                                     .attributes = &(Convolution){reach}});
    return with_bias(call, sums, module, NULL, 3);
}

static Value call_split(const Call *call) {
    Node *x = node_at(call, 0);
    ValueList sizes = argument_list(call->arena, call->arguments[1]);
    Value parts = {VALUE_LIST, .list = {0}};
    int offset = 0;
    FOR_EACH (size, sizes) {
        int width =
            argument_integer(call->arena, (Argument){size, "a width", call->arguments[1].location}, 1, MAX_WIDTH);
        Node *part = record_slice(call, x, offset, width);
        value_append(call->arena, &parts, value_of_node(part));
        offset += width;
    }
    if (offset != x->width) fatal_at(call->location, "the widths add up to %d, but the value has %d", offset, x->width);
    return parts;
}

static Value call_width(const Call *call) {
    return value_of_number(node_at(call, 0)->width);
}

static Value call_concat(const Call *call) {
    ValueList values = argument_list(call->arena, call->arguments[0]);
    NodeList parts = {0};
    int width = 0, offset = 0;
    FOR_EACH (value, values) {
        Node *part = node_of(call->interpreter, (Argument){value, "a part", call->arguments[0].location});
        PUSH(call->arena, parts, record_cast(call, part, TYPE_FLOAT));
        width = min_of(width + part->width, MAX_WIDTH + 1);
    }
    Node *sum = NULL;
    FOR_EACH (part, parts) {
        Node *padded =
            record(call, (Node){&op_pad, .width = width, .inputs = INPUTS(part), .attributes = &(Columns){offset}});
        sum = sum ? add(call, sum, padded) : padded;
        offset += part->width;
    }
    if (parts.count < 2) argument_reject(call->arena, call->arguments[0], "a list of two values or more");
    return value_of_node(sum);
}

static Node *vector_at(const Call *call, int index) {
    Node *x = node_at(call, index);
    if (x->op != &op_constant && x->op != &op_vector)
        argument_reject(call->arena, call->arguments[index], "a weight or a list of numbers");
    return x;
}

static Value call_tile(const Call *call) {
    Node *x = vector_at(call, 0);
    int width = x->width * argument_integer(call->arena, call->arguments[1], 1, MAX_WIDTH / x->width);
    float *values = NEW_ARRAY(call->arena, float, width);
    for (int i = 0; i < width; i++) values[i] = ATTRIBUTES(Vector, x)->values.items[i % x->width];
    Vector tiled = {{values, width}, .module = ATTRIBUTES(Vector, x)->module};
    return value_of_node(record(call, (Node){x->op, .width = width, .attributes = &tiled, .name = x->name}));
}

static Value call_repeat(const Call *call) {
    Node *x = vector_at(call, 0);
    parameters_fix(call->interpreter, x);
    int times = integer_at(call, 1, 1, MAX_WIDTH / x->width);
    float *values = NEW_ARRAY(call->arena, float, x->width *times);
    for (int i = 0; i < x->width * times; i++) values[i] = ATTRIBUTES(Vector, x)->values.items[i / times];
    return value_of_node(record_constant(call, values, x->width * times));
}

static Value call_has_tensor(const Call *call) {
    return value_of_boolean(checkpoint_peek(call->interpreter->checkpoint, module_at(call, 0)) != NULL);
}

static const BuiltIn operation_built_ins[] = {
    {"weight(name, width, typical=1, optional=false, rows=null)", .function = call_weight},
    {"embedding(module, vocabulary, width, tied_to=null)", .function = call_embedding},
    {"position_embedding(module, positions, width)", .function = call_position_embedding},
    {"linear(x, module, width, bias=false, tied_to=null, transposed=false, interleaved=null, sensitive=false)",
     .function = call_linear},
    {"rope(x, cosines, sines, head_dim, interleaved=false, last=false)", .function = call_rope},
    {"causal_conv(x, module, taps, bias=false, dilation=1)", .function = call_causal_conv},
    {"split(x, widths)", .function = call_split},
    {"concat(values)", .function = call_concat},
    {"tile(x, times)", .function = call_tile},
    {"repeat(x, times)", .function = call_repeat},
    {"has_tensor(name)", .function = call_has_tensor},
    {"width(x)", .function = call_width},
    {0},
};

static void define(Interpreter *interpreter, const char *name, Value value) {
    PUSH(interpreter->arena, interpreter->globals, {.name = name, .value = value});
}

static void define_function(Interpreter *interpreter, const char *signature, Function function) {
    Arena *arena = interpreter->arena;
    function.signature =
        syntax_parse_signature(arena, NEW(arena, Snippet, .text = signature, .length = strlen(signature)));
    function.text = signature;
    function.name = function.signature->operands.items[0]->text;
    define(interpreter, function.name,
           (Value){VALUE_FUNCTION, .function = arena_copy(arena, &function, sizeof function)});
}

static void define_built_ins(Interpreter *interpreter, const BuiltIn *list) {
    for (; list->signature; list++)
        define_function(interpreter, list->signature,
                        (Function){.built_in = list->function, .takes_more = list->takes_more});
}

void builtins_define(Interpreter *interpreter) {
    define_built_ins(interpreter, operation_built_ins);
    define_built_ins(interpreter, structure_built_ins);
    define_built_ins(interpreter, attention_built_ins);
    define_built_ins(interpreter, expert_built_ins);
    define_built_ins(interpreter, ngram_built_ins);
    define_built_ins(interpreter, gguf_built_ins);
    for (const OpDef *const *op = operations; *op; op++)
        if ((*op)->signature)
            define_function(interpreter, (*op)->signature, (Function){.built_in = call_operation, .op = *op});
    define(interpreter, "null", (Value){0});
    define(interpreter, "true", value_of_boolean(true));
    define(interpreter, "false", value_of_boolean(false));
    define(interpreter, "pi", value_of_number(M_PI));
    define(interpreter, "inf", value_of_number(INFINITY));
    define(interpreter, "position",
           value_of_node(builtins_record(interpreter, (Location){0}, (Node){&op_position, .width = 1})));
}
