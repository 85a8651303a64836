// "type", "enum" and "const", which apply to values of every kind.
#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/text/grammar/keywords.h"

bool narrow_type(const Narrowing *n) {
    enum { INTEGER = KIND_COUNT };
    static const char *const names[] = {
        [KIND_NULL] = "null",     [KIND_TRUE] = "boolean", [KIND_FALSE] = "boolean", [KIND_NUMBER] = "number",
        [KIND_STRING] = "string", [KIND_ARRAY] = "array",  [KIND_OBJECT] = "object", [INTEGER] = "integer"};
    unsigned types = 0;
    size_t count = json_is_array(n->value) ? json_array_size(n->value) : 1;
    for (size_t i = 0; i < count; i++) {
        const char *name = name_of(json_is_array(n->value) ? json_array_get(n->value, i) : n->value);
        unsigned named = 0;
        for (size_t type = 0; name && type < COUNT_OF(names); type++)
            named |= (unsigned)(strcmp(name, names[type]) == 0) << type;
        if (!named) return REFUSE_VALUE(n, "expected null, boolean, integer, number, string, array or object");
        types |= named;
    }
    if (!schema_spend(n->reader, COUNT_OF(names) * count)) return false;
    bool has_kind = types & 1 << n->shape->kind;
    return !has_kind && n->shape->kind == KIND_NUMBER && types & 1 << INTEGER ? narrow_to_integers(n)
                                                                              : keep_if(n, has_kind);
}

// ---- Listed values ----

static Kind kind_of(const json_t *value) {
    switch (json_typeof(value)) {
    case JSON_NULL: return KIND_NULL;
    case JSON_TRUE: return KIND_TRUE;
    case JSON_FALSE: return KIND_FALSE;
    case JSON_STRING: return KIND_STRING;
    case JSON_ARRAY: return KIND_ARRAY;
    case JSON_OBJECT: return KIND_OBJECT;
    default: return KIND_NUMBER;
    }
}

static bool is_enum(const Narrowing *n) {
    return strcmp(n->keyword, "enum") == 0;
}

static size_t listed_count(const Narrowing *n) {
    return is_enum(n) ? json_array_size(n->value) : 1;
}

static const json_t *listed_at(const Narrowing *n, size_t index) {
    return is_enum(n) ? json_array_get(n->value, index) : n->value;
}

// All strings share one shape, so a long enum is one parse.
static const WordSet *listed_words(const Narrowing *n) {
    Memo memo = {MEMO_WORDS, is_enum(n), {n->value}};
    WordSet *words = schema_recall(n->reader, memo);
    if (words) return words;
    words = schema_take(n->reader, 1, sizeof *words);
    if (words) words->items = schema_take(n->reader, listed_count(n), sizeof *words->items);
    if (!words || !words->items) return NULL;
    for (size_t i = 0; i < listed_count(n); i++)
        if (json_is_string(listed_at(n, i)) &&
            !words_add(words, bytes_of_string(listed_at(n, i)), &n->reader->grammar->budget, n->reader->error))
            return NULL;
    words_sort(words);
    return schema_remember(n->reader, memo, words);
}

// The subschema that accepts only this array or object.
static Schema *describe_container(const Narrowing *n, size_t index) {
    const json_t *value = listed_at(n, index);
    json_t *parts = json_is_array(value) ? json_array() : json_object(), *names = json_array(), *part;
    const char *name;
    int failed = !parts || !names;
    for (size_t i = 0; i < json_array_size(value); i++)
        failed |= json_array_append_new(parts, json_pack("{sO}", "const", json_array_get(value, i)));
    json_object_foreach ((json_t *)value, name, part)
        failed |= json_object_set_new(parts, name, json_pack("{sO}", "const", part)) |
                  json_array_append_new(names, json_string(name));
    Place place = {n->keyword, NULL, is_enum(n) ? (int)index : -1};
    Schema *schema = NULL;
    if (failed) error_set(n->reader->error, "out of memory");
    else if (json_is_array(value))
        schema = schema_derive(n->reader, n->schema, place, value, "{sOsbsI}", "prefixItems", parts, "items", false,
                               "minItems", (json_int_t)json_array_size(value));
    else
        schema = schema_derive(n->reader, n->schema, place, value, "{sOsbsO}", "properties", parts,
                               "additionalProperties", false, "required", names);
    json_decref(parts);
    json_decref(names);
    return schema_spend(n->reader, 100 * (json_array_size(value) + json_object_size(value))) ? schema : NULL;
}

// `n->shape` and the value are of one kind, which is not that of strings.
static bool narrow_by_value(const Narrowing *n, size_t index) {
    if (n->shape->kind < KIND_NUMBER) return keep_if(n, true);
    if (n->shape->kind == KIND_NUMBER) return narrow_by_number(n, listed_at(n, index));
    return narrow(n->reader, n->shape, describe_container(n, index), n->is_negated, n->out);
}

static bool remove_value(const Narrowing *n, size_t index, Shapes *shapes) {
    Shapes before = *shapes;
    *shapes = (Shapes){0};
    Narrowing each = *n;
    each.out = shapes;
    bool is_ok = true;
    for (uint32_t i = 0; is_ok && i < before.count; i++) {
        each.shape = before.items[i];
        is_ok = narrow_by_value(&each, index);
    }
    free(before.items);
    return is_ok;
}

bool narrow_listed(const Narrowing *n) {
    if (is_enum(n) && !json_is_array(n->value)) return REFUSE_VALUE(n, "expected an array");
    if (n->shape->kind == KIND_STRING) {
        const WordSet *words = listed_words(n);
        return words && narrow_by_words(n, words);
    }
    Shapes rest = {0};
    size_t count = listed_count(n);
    bool is_ok = schema_spend(n->reader, 2 * count) && (!n->is_negated || shapes_add(n->reader, &rest, n->shape));
    for (size_t i = 0; is_ok && i < count; i++)
        if (kind_of(listed_at(n, i)) == n->shape->kind)
            is_ok = n->is_negated ? remove_value(n, i, &rest) : narrow_by_value(n, i);
    return shapes_move(n->reader, is_ok, &rest, n->out);
}
