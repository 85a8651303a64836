// Narrows by a whole subschema. Each keyword that constrains is enforced or refused.
#include "runtime/text/grammar/keywords.h"

#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/text/grammar/members.h"

enum { ANY = (1 << KIND_COUNT) - 1, NUMBERS = 1 << KIND_NUMBER, STRINGS = 1 << KIND_STRING };
enum { ARRAYS = 1 << KIND_ARRAY, OBJECTS = 1 << KIND_OBJECT };

static bool refuse(const Narrowing *n) {
    return REFUSE_VALUE(n, "\"%s\" is not supported", n->keyword);
}

static bool refuse_unless_true(const Narrowing *n) {
    return json_is_true(n->value) ? keep_if(n, true) : refuse(n);
}

// All that constrain, in any draft; to JSON Schema any other key is an annotation. They apply in this order, so
// inherited properties come before a schema's own, and those that branch come last, when least is left to split.
static const struct {
    const char *name;
    Keyword *narrow;
    unsigned kinds;
    bool is_joined; // one call serves it and the keyword before
} keywords[] = {
    {"type", narrow_type, ANY, false},
    {"$ref", narrow_reference, ANY, false},
    {"const", narrow_listed, ANY, false},
    {"enum", narrow_listed, ANY, false},
    {"allOf", narrow_all_of, ANY, false},
    {"minimum", narrow_bound, NUMBERS, false},
    {"maximum", narrow_bound, NUMBERS, false},
    {"exclusiveMinimum", narrow_bound, NUMBERS, false},
    {"exclusiveMaximum", narrow_bound, NUMBERS, false},
    {"multipleOf", narrow_multiples, NUMBERS, false},
    {"minLength", narrow_length, STRINGS, false},
    {"maxLength", narrow_length, STRINGS, false},
    {"pattern", narrow_pattern, STRINGS, false},
    {"format", narrow_format, STRINGS, false},
    {"minItems", narrow_length, ARRAYS, false},
    {"maxItems", narrow_length, ARRAYS, false},
    {"prefixItems", narrow_items, ARRAYS, false},
    {"items", narrow_items, ARRAYS, true},
    {"uniqueItems", narrow_unique_items, ARRAYS, false},
    {"properties", narrow_properties, OBJECTS, false},
    {"patternProperties", narrow_properties, OBJECTS, true},
    {"additionalProperties", narrow_properties, OBJECTS, true},
    {"required", narrow_properties, OBJECTS, true},
    {"propertyNames", narrow_property_names, OBJECTS, false},
    {"minProperties", narrow_length, OBJECTS, false},
    {"maxProperties", narrow_length, OBJECTS, false},
    {"anyOf", narrow_any_of, ANY, false},
    {"oneOf", narrow_one_of, ANY, false},
    {"not", narrow_not, ANY, false},
    {"if", narrow_if, ANY, false},
    {"dependencies", narrow_dependencies, OBJECTS, false},
    {"dependentRequired", narrow_dependencies, OBJECTS, false},
    {"dependentSchemas", narrow_dependencies, OBJECTS, false},
    {"$dynamicRef", refuse, ANY, false},
    {"$recursiveRef", refuse, ANY, false},
    {"extends", refuse, ANY, false},
    {"disallow", refuse, ANY, false},
    {"divisibleBy", refuse, NUMBERS, false},
    {"contains", refuse, ARRAYS, false},
    {"unevaluatedItems", refuse_unless_true, ARRAYS, false},
    {"unevaluatedProperties", refuse_unless_true, OBJECTS, false},
};

enum { TYPE_BIT = 1, REFERENCE_BIT = 2 };
_Static_assert(COUNT_OF(keywords) <= 64, "a set of keywords is one word");

bool keywords_find(Reader *reader, Schema *schema) {
    if (!json_is_boolean(schema->json) && !json_is_object(schema->json))
        return REFUSE(reader, schema, NULL, "expected a schema: an object, true or false");
    for (size_t i = 0, served = 0; i < COUNT_OF(keywords); i++) {
        served &= keywords[i].is_joined;
        if (served || !json_object_get(schema->json, keywords[i].name)) continue;
        schema->keywords |= (uint64_t)1 << i;
        served = true;
    }
    if (reader->ref_stands_alone && schema->keywords & REFERENCE_BIT) schema->keywords &= TYPE_BIT | REFERENCE_BIT;
    return schema_spend(reader, 2 * COUNT_OF(keywords));
}

// `n` has all but the keyword.
static bool apply_keyword(Narrowing n, int index) {
    enum { STEPS_PER_KEYWORD = 12 };
    if (!(keywords[index].kinds & 1 << n.shape->kind)) return keep_if(&n, true);
    n.keyword = keywords[index].name;
    n.value = json_object_get(n.schema->json, n.keyword);
    if (schema_spend(n.reader, STEPS_PER_KEYWORD) && keywords[index].narrow(&n)) return true;
    return schema_locate(n.reader, n.schema, n.keyword);
}

// A value must obey each keyword.
static bool narrow_to_accepted(Reader *reader, Shape *shape, Schema *schema, Shapes *out) {
    Shapes shapes = {0};
    bool is_ok = shapes_add(reader, &shapes, shape);
    for (uint64_t rest = schema->keywords; is_ok && rest && shapes.count; rest &= rest - 1) {
        int index = __builtin_ctzll(rest);
        if (!(keywords[index].kinds & 1 << shape->kind)) continue;
        Shapes next = {0};
        for (uint32_t i = 0; is_ok && i < shapes.count; i++)
            is_ok = apply_keyword(
                (Narrowing){.reader = reader, .shape = shapes.items[i], .schema = schema, .out = &next}, index);
        free(shapes.items);
        shapes = next;
    }
    return shapes_move(reader, is_ok, &shapes, out);
}

// A value may break any one keyword.
static bool narrow_to_refused(Reader *reader, Shape *shape, Schema *schema, Shapes *out) {
    Shapes shapes = {0};
    Narrowing n = {.reader = reader, .shape = shape, .schema = schema, .is_negated = true, .out = &shapes};
    uint64_t rest = schema->keywords;
    // These drafts ignore even "type" there. To obey it is harmless, but to break it is not enough.
    if (reader->ref_stands_alone && rest & REFERENCE_BIT) rest = REFERENCE_BIT;
    bool is_ok = true;
    for (; is_ok && rest && !shapes_has(&shapes, shape); rest &= rest - 1)
        is_ok = apply_keyword(n, __builtin_ctzll(rest));
    if (!is_ok || !shapes_has(&shapes, shape)) return shapes_move(reader, is_ok, &shapes, out);
    free(shapes.items);
    return shapes_add(reader, out, shape);
}

bool narrow(Reader *reader, Shape *shape, Schema *schema, bool is_negated, Shapes *out) {
    if (!schema) return false;
    if (!schema->keywords) return json_is_false(schema->json) != is_negated || shapes_add(reader, out, shape);
    if (reader->depth > MAX_SCHEMA_NESTING)
        return REFUSE(reader, schema, NULL, "references and branches nest more than %d deep", MAX_SCHEMA_NESTING);
    reader->depth++;
    bool is_ok = (is_negated ? narrow_to_refused : narrow_to_accepted)(reader, shape, schema, out);
    reader->depth--;
    return is_ok || schema_locate(reader, schema, NULL);
}

// An object can break a schema in many ways, and each of those the next schema in many more. Most of what that makes
// lies within something else that it makes.
static void drop_covered(Reader *reader, Shapes *shapes) {
    for (uint32_t i = shapes->count; i-- && schema_spend(reader, shapes->count);) {
        uint32_t j = 0;
        while (j < shapes->count && (j == i || !members_are_within(reader, shapes->items[i], shapes->items[j]))) j++;
        if (j < shapes->count)
            memmove(&shapes->items[i], &shapes->items[i + 1], (--shapes->count - i) * sizeof *shapes->items);
    }
}

bool narrow_each(Reader *reader, Shapes *shapes, Schema *schema, bool is_negated) {
    Shapes before = *shapes;
    *shapes = (Shapes){0};
    bool is_ok = schema;
    for (uint32_t i = 0; is_ok && i < before.count; i++)
        is_ok = narrow(reader, before.items[i], schema, is_negated, shapes);
    if (is_ok && is_negated && shapes->count > before.count) drop_covered(reader, shapes);
    free(before.items);
    return is_ok;
}
