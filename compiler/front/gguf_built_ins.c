// The built-in functions that read a GGUF file's metadata, and that rearrange its tensors.
#include <limits.h>

#include "compiler/front/call.h"

static const TensorView *stored_view(Interpreter *interpreter, Argument name, bool is_module) {
    Arena *arena = interpreter->arena;
    const GgufMatch *match = interpreter->gguf_match;
    const char *path = argument_path(arena, name);
    if (match)
        path =
            arena_format(arena, "%s%s", gguf_spec_fill_in(arena, path, match->indices), is_module ? match->suffix : "");
    return interpreter->checkpoint->gguf ? checkpoint_stored(interpreter->checkpoint, path) : view_missing(arena, path);
}

const TensorView *gguf_view_of(Interpreter *interpreter, Argument argument) {
    if (argument.value.kind == VALUE_TENSOR) return argument.value.view;
    if (argument.value.kind != VALUE_STRING && argument.value.kind != VALUE_LIST)
        argument_reject(interpreter->arena, argument, "a tensor or its name");
    return stored_view(interpreter, argument, true);
}

static Value value_of_view(const TensorView *view) {
    return (Value){VALUE_TENSOR, .view = view};
}

Value gguf_pointwise(Interpreter *interpreter, const OpDef *op, const Argument *arguments, Location location) {
    Arena *arena = interpreter->arena;
    bool is_first = arguments[0].value.kind == VALUE_TENSOR;
    const TensorView *view = arguments[!is_first].value.view;
    double number = op_arity(op) == 1 ? 0 : argument_number(arena, arguments[is_first]);
    if (view->kind == VIEW_MISSING) return value_of_view(view);
    float *values = view_floats(arena, location, view);
    for (int64_t i = 0, count = shape_elements(view->shape); i < count; i++)
        values[i] = (float)(is_first ? op_apply(op, values[i], number) : op_apply(op, number, values[i]));
    return value_of_view(view_computed(arena, view, values));
}

// Values

static Value call_key(const Call *call) {
    Checkpoint *checkpoint = call->interpreter->checkpoint;
    const char *key = argument_string(call->arena, call->arguments[0]);
    if (!checkpoint->gguf) return (Value){0};
    checkpoint_mark_read(checkpoint, key);
    return value_of_json(call->arena, json_object_get(checkpoint->gguf->metadata, key), (Origin){key, .gguf_key = key});
}

static Value call_shape(const Call *call) {
    const TensorView *view = stored_view(call->interpreter, call->arguments[0], false);
    if (view->kind == VIEW_MISSING) return (Value){0};
    Value sizes = {VALUE_LIST, .list = {0}};
    for (int i = 0; i < view->shape.rank; i++)
        value_append(call->arena, &sizes, value_of_number((double)view->shape.sizes[i]));
    return sizes;
}

static Value call_type(const Call *call) {
    const TensorView *view = stored_view(call->interpreter, call->arguments[0], false);
    return view->kind == VIEW_MISSING ? (Value){0} : (Value){VALUE_STRING, .text = view->tensor->type};
}

static Value call_floats(const Call *call) {
    const TensorView *view = stored_view(call->interpreter, call->arguments[0], false);
    if (view->kind == VIEW_MISSING) return (Value){0};
    int64_t count = shape_elements(view->shape);
    if (count > MAX_LIST) fatal_at(call->location, "tensor %s is too large for a list", view_name(call->arena, view));
    checkpoint_use(call->interpreter->checkpoint, view);
    const float *values = view_floats(call->arena, call->location, view);
    const char *name = view->tensor->name;
    Value list = {VALUE_LIST, .origin = NEW(call->arena, Origin, name, .gguf_key = name), .list = {0}};
    for (int64_t i = 0; i < count; i++)
        value_append(call->arena, &list, (Value){VALUE_NUMBER, .origin = list.origin, .number = values[i]});
    return list;
}

// Tensors

static const TensorView *view_at(const Call *call, int index) {
    return gguf_view_of(call->interpreter, call->arguments[index]);
}

static int axis_at(const Call *call, int index) {
    return integer_at(call, index, 0, TENSOR_MAX_RANK - 1);
}

static Value call_tensor(const Call *call) {
    return value_of_view(view_at(call, 0));
}

static Value call_part(const Call *call) {
    return value_of_view(view_part(call->arena, call->location, view_at(call, 0), axis_at(call, 3),
                                   integer_at(call, 1, 0, INT_MAX), size_at(call, 2)));
}

static Value call_join(const Call *call) {
    Argument given = call->arguments[0];
    ValueList items = argument_list(call->arena, given);
    if (!items.count) argument_reject(call->arena, given, "a list of tensors");
    ViewList parts = {0};
    FOR_EACH (item, items)
        PUSH(call->arena, parts, gguf_view_of(call->interpreter, (Argument){item, "a part", given.location}));
    return value_of_view(view_join(call->arena, call->location, parts, axis_at(call, 1)));
}

static Value call_swap(const Call *call) {
    Swap swap = {size_at(call, 1), size_at(call, 2), size_at(call, 3), integer_at(call, 4, 0, MAX_WIDTH)};
    return value_of_view(view_swap(call->arena, call->location, view_at(call, 0), axis_at(call, 5), swap));
}

const BuiltIn gguf_built_ins[] = {
    {"gguf_key(name)", .function = call_key},
    {"gguf_shape(name)", .function = call_shape},
    {"gguf_type(name)", .function = call_type},
    {"gguf_floats(name)", .function = call_floats},
    {"gguf_tensor(name)", .function = call_tensor},
    {"gguf_part(tensor, first, count=1, axis=0)", .function = call_part},
    {"gguf_join(tensors, axis=0)", .function = call_join},
    {"gguf_swap(tensor, outer, inner, run=1, first=0, axis=0)", .function = call_swap},
    {0},
};
