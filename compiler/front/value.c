#include "compiler/front/value.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "runtime/base/count.h"
#include "runtime/base/json.h"

Value value_of_json(Arena *arena, const json_t *json, Origin origin) {
    Value value = {0};
    double number;
    if (json_to_double(json, &number)) value = value_of_number(number);
    else if (json_is_boolean(json)) value = value_of_boolean(json_is_true(json));
    else if (json_is_string(json)) value = (Value){VALUE_STRING, .text = json_string_value(json)};
    else if (json_is_object(json)) value = (Value){VALUE_OBJECT, .object = json};
    else if (json_is_array(json)) value = (Value){VALUE_LIST, .list = {0}};
    value.origin = arena_copy(arena, &origin, sizeof origin);
    for (size_t i = 0; i < json_array_size(json); i++) {
        origin.key = arena_format(arena, "%.200s[%zu]", value.origin->key, i);
        value_append(arena, &value, value_of_json(arena, json_array_get(json, i), origin));
    }
    return value;
}

void value_append(Arena *arena, Value *list, Value item) {
    PUSH(arena, list->list, item);
    list->size += 1 + item.size;
}

Value value_computed(Arena *arena, double number, Value a, Value b) {
    const Origin *first = a.origin ? a.origin : b.origin;
    if (!first) return value_of_number(number);
    const Origin *other = b.origin && !text_equal(b.origin->key, first->key) ? b.origin : first->other;
    return (Value){VALUE_NUMBER,
                   .origin = NEW(arena, Origin, first->key, first->override, true, other, first->gguf_key),
                   .number = number};
}

const char *origin_describe(Arena *arena, const Origin *origin) {
    if (origin->gguf_key && !origin->override) return arena_format(arena, "'%s' in the GGUF file", origin->gguf_key);
    return arena_format(arena, "'%s' in %s", origin->key, origin->override ? "the spec's config" : "config.json");
}

json_t *json_of_number(double number) {
    if (isinf(number)) return json_pack("{ss}", "__float__", number > 0 ? "Infinity" : "-Infinity");
    return fabs(number) < 0x1p53 && number == floor(number) ? json_integer((json_int_t)number) : json_real(number);
}

static json_t *json_of_scalar(const Yaml *yaml) {
    const char *text = yaml->scalar.text;
    if (!*text || text_equal(text, "~") || strcasecmp(text, "null") == 0)
        return yaml->quoted ? json_string(text) : json_null();
    double count;
    if (count_parse(text, &count)) return json_integer((json_int_t)count);
    if (strcasecmp(text, "true") == 0) return json_true();
    if (strcasecmp(text, "false") == 0) return json_false();
    bool infinite = strcasecmp(text + (*text == '-' || *text == '+'), ".inf") == 0;
    char *end;
    double number = strtod(!infinite ? text : *text == '-' ? "-inf" : "inf", &end);
    return *end || isnan(number) ? json_string(text) : json_of_number(number);
}

json_t *json_of_yaml(const Yaml *yaml) {
    if (yaml->kind == YAML_TREE_SCALAR) return json_of_scalar(yaml);
    json_t *json = yaml->kind == YAML_TREE_SEQUENCE ? json_array() : json_object();
    FOR_EACH (item, yaml->items) {
        if (yaml->kind == YAML_TREE_SEQUENCE) json_array_append_new(json, json_of_yaml(item));
        else json_object_set_new(json, item->scalar.text, json_of_yaml(item->value));
    }
    return json;
}

bool value_equal(Value a, Value b) {
    if (a.kind != b.kind) return false;
    switch (a.kind) {
    case VALUE_NULL: return true;
    case VALUE_BOOLEAN: return a.truth == b.truth;
    case VALUE_NUMBER: return a.number == b.number;
    case VALUE_STRING: return text_equal(a.text, b.text);
    case VALUE_OBJECT: return json_equal(a.object, b.object);
    case VALUE_FUNCTION: return a.function == b.function;
    case VALUE_TENSOR: return a.view == b.view;
    case VALUE_NODE: return a.node == b.node;
    case VALUE_LIST: break;
    }
    if (a.list.count != b.list.count) return false;
    FOR_EACH (item, a.list)
        if (!value_equal(item, b.list.items[item_index])) return false;
    return true;
}

bool value_is_truthy(Value value) {
    switch (value.kind) {
    case VALUE_NULL: return false;
    case VALUE_BOOLEAN: return value.truth;
    case VALUE_NUMBER: return value.number != 0;
    case VALUE_STRING: return *value.text;
    case VALUE_LIST: return value.list.count;
    case VALUE_OBJECT: return json_object_size(value.object);
    default: return true;
    }
}

static const char *describe(Arena *arena, Value value) {
    switch (value.kind) {
    case VALUE_NULL: return value.origin ? "missing or null" : "null";
    case VALUE_BOOLEAN: return value.truth ? "true" : "false";
    case VALUE_NUMBER: return arena_format(arena, "%.12g", value.number);
    case VALUE_STRING: return arena_format(arena, "the string '%s'", value.text);
    case VALUE_LIST: return arena_format(arena, "a list of %d", value.list.count);
    case VALUE_OBJECT: return "a mapping";
    case VALUE_FUNCTION: return "a function";
    case VALUE_TENSOR: return "a tensor of a GGUF file";
    default: return arena_format(arena, "a value of width %d", value.node->width);
    }
}

Location argument_place(Argument argument) {
    const Origin *origin = argument.value.origin;
    return origin && origin->override && !origin->computed ? origin->override->location : argument.location;
}

void argument_reject(Arena *arena, Argument argument, const char *expected) {
    const Origin *origin = argument.value.origin;
    const char *subject = argument.name, *found = describe(arena, argument.value);
    if (origin && origin->computed)
        fatal_at(argument.location, "%s must be %s, but is %s, which follows from %s%s%s", subject, expected, found,
                 origin_describe(arena, origin), origin->other ? " and " : "",
                 origin->other ? origin_describe(arena, origin->other) : "");
    if (origin && *origin->key) subject = origin_describe(arena, origin);
    fatal_at(argument_place(argument), "%s must be %s, but is %s", subject, expected, found);
}

bool argument_boolean(Arena *arena, Argument argument) {
    Value value = argument.value;
    if (value.kind != VALUE_NULL && value.kind != VALUE_BOOLEAN && (value.kind != VALUE_NUMBER || isnan(value.number)))
        argument_reject(arena, argument, "true or false");
    return value_is_truthy(value);
}

double argument_number(Arena *arena, Argument argument) {
    if (argument.value.kind != VALUE_NUMBER || isnan(argument.value.number))
        argument_reject(arena, argument, "a number");
    return argument.value.number;
}

int argument_integer(Arena *arena, Argument argument, int least, int most) {
    double number = argument.value.kind == VALUE_NUMBER ? argument.value.number : NAN;
    if (!(number >= least && number <= most && number == floor(number)))
        argument_reject(arena, argument, arena_format(arena, "a whole number from %d to %d", least, most));
    return (int)number;
}

double argument_divisor(Arena *arena, Argument argument) {
    if (argument_number(arena, argument) == 0) argument_reject(arena, argument, "a number to divide by");
    return argument.value.number;
}

const char *argument_string(Arena *arena, Argument argument) {
    if (argument.value.kind != VALUE_STRING) argument_reject(arena, argument, "a string");
    return argument.value.text;
}

const char *argument_path(Arena *arena, Argument argument) {
    if (argument.value.kind != VALUE_LIST) return argument_string(arena, argument);
    StringList parts = {0};
    FOR_EACH (item, argument.value.list) {
        Argument part = {item, "a part of a path", argument.location};
        PUSH(arena, parts,
             item.kind == VALUE_NUMBER ? arena_format(arena, "%d", argument_integer(arena, part, 0, MAX_WIDTH))
                                       : argument_string(arena, part));
    }
    return text_join(arena, parts, ".");
}

ValueList argument_list(Arena *arena, Argument argument) {
    if (argument.value.kind != VALUE_LIST) argument_reject(arena, argument, "a list");
    return argument.value.list;
}
