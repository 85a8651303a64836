// The built-in functions that work on layers, lists and names.
#include <limits.h>

#include "compiler/front/interpreter.h"
#include "runtime/base/numbers.h"

enum { MAX_SCHEDULE_DEPTH = 32, MAX_NOTES = 16 };

static void flatten_schedule(const Call *call, Value schedule, ValueList *layers, int depth) {
    Argument entry = {schedule, "each entry of a schedule", call->arguments[0].location};
    if ((layers->count == MAX_LAYERS && schedule.kind == VALUE_FUNCTION) || depth > MAX_SCHEDULE_DEPTH)
        fatal_at(entry.location, "a schedule has at most %d layers, in lists %d deep", MAX_LAYERS, MAX_SCHEDULE_DEPTH);
    if (schedule.kind == VALUE_FUNCTION) {
        PUSH(call->arena, *layers, schedule);
        return;
    }
    if (schedule.kind != VALUE_LIST) argument_reject(call->arena, entry, "a layer type");
    FOR_EACH (item, schedule.list) flatten_schedule(call, item, layers, depth + 1);
}

// Each layer takes what the one before it returned: one value, or a list of several. A parameter named `layer`
// gets its index.
static Value call_stack(const Call *call) {
    Interpreter *interpreter = call->interpreter;
    ValueList layers = {0};
    flatten_schedule(call, call->arguments[0].value, &layers, 0);
    const char *module = module_path(call->arena, call->scope, argument_path(call->arena, call->arguments[1]));
    Value carried = call->arguments[2].value;
    const Definition *schedule = spec_find(interpreter->checkpoint->spec, "schedule");
    Stack *stack = NEW(call->arena, Stack, arena_format(call->arena, *module ? "%s." : "%s", module), layers,
                       .location = schedule ? schedule->signature->location : call->location);
    PUSH(call->arena, *interpreter->stacks, stack);
    int outer_layer = interpreter->layer;
    FOR_EACH (layer, layers) {
        stack->running = layer_index;
        ValueList values = carried.kind == VALUE_LIST ? carried.list : (ValueList){&carried, 1, 1};
        ArgumentList given = {0};
        FOR_EACH (value, values) PUSH(call->arena, given, {value, NULL, call->arguments[2].location});
        if (parameter_named(layer.function, "layer") >= 0)
            PUSH(call->arena, given, {value_of_number(layer_index), "layer", call->location});
        if (outer_layer < 0) {
            interpreter->layer = interpreter->graph->layers.count;
            PUSH(call->arena, interpreter->graph->layers, layer.function->name);
        }
        const char *scope = module_path(call->arena, module, arena_format(call->arena, "%d", layer_index));
        Location place = schedule_place(stack, layer_index);
        place.caller = arena_copy(call->arena, &call->location, sizeof call->location);
        carried = evaluate_call(interpreter, layer.function, given, place, scope);
    }
    stack->running = -1;
    interpreter->layer = outer_layer;
    return carried;
}

static Value call_range(const Call *call) {
    Value list = {VALUE_LIST, .list = {0}};
    int count = argument_integer(call->arena, call->arguments[0], 0, MAX_LIST);
    for (int i = 0; i < count; i++) value_append(call->arena, &list, value_of_number(i));
    return list;
}

static Value call_choose(const Call *call) {
    const char *what = argument_string(call->arena, call->arguments[0]);
    const char *chosen = argument_string(call->arena, call->arguments[1]);
    const Origin *origin = call->arguments[1].value.origin;
    StringList names = {0};
    FOR_EACH (option, call->rest) {
        if (!option.name) fatal_at(option.location, "each option of choose() needs a name, as in name=value");
        if (text_equal(option.name, chosen)) return option.value;
        PUSH(call->arena, names, option.name);
    }
    fatal_at(argument_place(call->arguments[1]), "unknown %s '%s'%s; the known ones are %s", what, chosen,
             origin ? arena_format(call->arena, " (%s)", origin_describe(call->arena, origin)) : "",
             text_join(call->arena, names, ", "));
}

static Value call_length(const Call *call) {
    return value_of_number(argument_list(call->arena, call->arguments[0]).count);
}

static Value call_characters(const Call *call) {
    const char *text = argument_string(call->arena, call->arguments[0]);
    if (strlen(text) > MAX_LIST) argument_reject(call->arena, call->arguments[0], "a shorter string");
    Value list = {VALUE_LIST, .list = {0}};
    for (size_t size; *text; text += size) {
        for (size = 1; (text[size] & 0xc0) == 0x80;) size++;
        value_append(call->arena, &list,
                     (Value){VALUE_STRING, .origin = call->arguments[0].value.origin,
                             .text = arena_copy(call->arena, text, size)});
    }
    return list;
}

static Value call_ignoring(const Call *call) {
    ValueList modules = argument_list(call->arena, call->arguments[0]);
    FOR_EACH (module, modules) {
        const char *path = argument_path(call->arena, (Argument){module, "a module", call->arguments[0].location});
        path = module_path(call->arena, call->scope, path);
        checkpoint_skip_module(call->interpreter->checkpoint, path);
        lora_skip_module(call->interpreter->lora, path);
    }
    return call->arguments[1].value;
}

static Value call_is_list(const Call *call) {
    return value_of_boolean(call->arguments[0].value.kind == VALUE_LIST);
}

static Value call_context_within(const Call *call) {
    Interpreter *interpreter = call->interpreter;
    int length = argument_integer(call->arena, call->arguments[0], 1, INT_MAX);
    interpreter->default_context = min_of(interpreter->default_context, length);
    return value_of_boolean(interpreter->asked_context <= length);
}

// A string, or a list of strings and numbers.
static const char *message_of(Arena *arena, Argument message) {
    if (message.value.kind != VALUE_LIST) return argument_string(arena, message);
    Text text = text_new(arena);
    FOR_EACH (part, message.value.list) {
        if (part.kind == VALUE_NUMBER) text_add(&text, "%.12g", part.number);
        else text_add(&text, "%s", argument_string(arena, (Argument){part, "a part of a message", message.location}));
    }
    return text.chars;
}

static Value call_note(const Call *call) {
    StringList *notes = &call->interpreter->notes;
    if (notes->count < MAX_NOTES) text_add_once(call->arena, notes, message_of(call->arena, call->arguments[0]));
    return call->arguments[1].value;
}

static Value call_refuse(const Call *call) {
    fatal_at(call->location, "%s", message_of(call->arena, call->arguments[0]));
}

const BuiltIn structure_built_ins[] = {
    {"stack(schedule, module, x)", .function = call_stack},
    {"range(count)", .function = call_range},
    {"length(list)", .function = call_length},
    {"characters(text)", .function = call_characters},
    {"choose(what, chosen)", call_choose, .takes_more = true},
    {"ignoring(modules, x)", .function = call_ignoring},
    {"is_list(value)", .function = call_is_list},
    {"context_within(length)", .function = call_context_within},
    {"note(message, x)", .function = call_note},
    {"refuse(message)", .function = call_refuse},
    {0},
};
