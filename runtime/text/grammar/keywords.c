// Reads the keywords of one subschema into shapes, or into branches. Each keyword that constrains is read or refused.
#include <math.h>

#include "runtime/base/numbers.h"
#include "runtime/text/grammar/formats.h"
#include "runtime/text/grammar/schema.h"

enum { STEPS_PER_BOUND = 1000 }; // converting it to decimal digits

typedef enum Role {
    ROLE_SHAPE,    // describes values of its types
    ROLE_VALUES,   // lists the values
    ROLE_COMBINER, // refers to other schemas
    ROLE_REFUSED,
} Role;

// All that constrain, in any draft, but for "type". To JSON Schema any other key is an annotation.
static const struct {
    const char *name;
    unsigned types;
    Role role;
} keywords[] = {
    {"$ref", TYPE_ANY, ROLE_COMBINER},
    {"anyOf", TYPE_ANY, ROLE_COMBINER},
    {"oneOf", TYPE_ANY, ROLE_COMBINER},
    {"allOf", TYPE_ANY, ROLE_COMBINER},
    {"const", TYPE_ANY, ROLE_VALUES},
    {"enum", TYPE_ANY, ROLE_VALUES},
    {"minimum", TYPE_NUMBER, ROLE_SHAPE},
    {"maximum", TYPE_NUMBER, ROLE_SHAPE},
    {"exclusiveMinimum", TYPE_NUMBER, ROLE_SHAPE},
    {"exclusiveMaximum", TYPE_NUMBER, ROLE_SHAPE},
    {"minLength", TYPE_STRING, ROLE_SHAPE},
    {"maxLength", TYPE_STRING, ROLE_SHAPE},
    {"pattern", TYPE_STRING, ROLE_SHAPE},
    {"format", TYPE_STRING, ROLE_SHAPE},
    {"items", TYPE_ARRAY, ROLE_SHAPE},
    {"prefixItems", TYPE_ARRAY, ROLE_SHAPE},
    {"minItems", TYPE_ARRAY, ROLE_SHAPE},
    {"maxItems", TYPE_ARRAY, ROLE_SHAPE},
    {"properties", TYPE_OBJECT, ROLE_SHAPE},
    {"required", TYPE_OBJECT, ROLE_SHAPE},
    {"additionalProperties", TYPE_OBJECT, ROLE_SHAPE},
    {"not", TYPE_ANY, ROLE_REFUSED},
    {"if", TYPE_ANY, ROLE_REFUSED},
    {"then", TYPE_ANY, ROLE_REFUSED},
    {"else", TYPE_ANY, ROLE_REFUSED},
    {"$dynamicRef", TYPE_ANY, ROLE_REFUSED},
    {"$recursiveRef", TYPE_ANY, ROLE_REFUSED},
    {"extends", TYPE_ANY, ROLE_REFUSED},
    {"disallow", TYPE_ANY, ROLE_REFUSED},
    {"multipleOf", TYPE_NUMBER, ROLE_REFUSED},
    {"divisibleBy", TYPE_NUMBER, ROLE_REFUSED},
    {"uniqueItems", TYPE_ARRAY, ROLE_REFUSED},
    {"contains", TYPE_ARRAY, ROLE_REFUSED},
    {"minContains", TYPE_ARRAY, ROLE_REFUSED},
    {"maxContains", TYPE_ARRAY, ROLE_REFUSED},
    {"additionalItems", TYPE_ARRAY, ROLE_REFUSED},
    {"unevaluatedItems", TYPE_ARRAY, ROLE_REFUSED},
    {"patternProperties", TYPE_OBJECT, ROLE_REFUSED},
    {"propertyNames", TYPE_OBJECT, ROLE_REFUSED},
    {"minProperties", TYPE_OBJECT, ROLE_REFUSED},
    {"maxProperties", TYPE_OBJECT, ROLE_REFUSED},
    {"dependencies", TYPE_OBJECT, ROLE_REFUSED},
    {"dependentRequired", TYPE_OBJECT, ROLE_REFUSED},
    {"dependentSchemas", TYPE_OBJECT, ROLE_REFUSED},
    {"unevaluatedProperties", TYPE_OBJECT, ROLE_REFUSED},
};

static const struct {
    const char *name;
    unsigned types;
} type_names[] = {
    {"null", 1 << KIND_NULL}, {"boolean", 1 << KIND_TRUE | 1 << KIND_FALSE},
    {"integer", TYPE_NUMBER}, {"number", TYPE_NUMBER | TYPE_FRACTIONS},
    {"string", TYPE_STRING},  {"array", TYPE_ARRAY},
    {"object", TYPE_OBJECT},
};

static const json_t *get(const Node *node, const char *keyword) {
    return node->is_constant ? NULL : json_object_get(node->json, keyword);
}

// NULL unless it is a string without NUL.
static const char *name_of(const json_t *json) {
    const char *name = json_string_value(json);
    return name && strlen(name) == json_string_length(json) ? name : NULL;
}

static ByteView bytes_of_name(const char *name) {
    return (ByteView){(const uint8_t *)name, strlen(name)};
}

static ByteView bytes_of_string(const json_t *json) {
    return (ByteView){(const uint8_t *)json_string_value(json), json_string_length(json)};
}

// ---- Which keywords a subschema has ----

// Generators write these, though they say nothing.
static bool is_vacuous(const char *keyword, const json_t *value) {
    if (strcmp(keyword, "uniqueItems") == 0) return json_is_false(value);
    const char *type = name_of(json_object_get(value, "type"));
    return strcmp(keyword, "propertyNames") == 0 && json_object_size(value) == 1 && type && strcmp(type, "string") == 0;
}

// The first that has `role`, applies to one of `types`, and is not `other`.
static const char *find_keyword(const Node *node, Role role, unsigned types, const char *other) {
    for (size_t i = 0; i < COUNT_OF(keywords); i++) {
        if (keywords[i].role != role || !(keywords[i].types & types) || keywords[i].name == other) continue;
        const json_t *value = get(node, keywords[i].name);
        if (value && !is_vacuous(keywords[i].name, value)) return keywords[i].name;
    }
    return NULL;
}

static bool refuse_beside(Reader *reader, const Node *node, Role role, unsigned types, const char *keyword) {
    const char *other = find_keyword(node, role, types, keyword);
    return !other || REFUSE(reader, node, other, "\"%s\" is not supported beside \"%s\"", other, keyword);
}

static bool read_types(Reader *reader, Node *node) {
    const json_t *type = get(node, "type");
    if (!type) return true;
    node->types = 0;
    for (size_t i = 0; i < (json_is_array(type) ? json_array_size(type) : 1); i++) {
        const char *name = name_of(json_is_array(type) ? json_array_get(type, i) : type);
        size_t known = 0;
        while (name && known < COUNT_OF(type_names) && strcmp(name, type_names[known].name) != 0) known++;
        if (!name || known == COUNT_OF(type_names))
            return REFUSE(reader, node, "type", "expected null, boolean, integer, number, string, array or object");
        node->types |= type_names[known].types;
    }
    return schema_spend(reader, COUNT_OF(type_names) * json_array_size(type));
}

// ---- Shapes ----

// The node's union has room for it.
static bool add_shape(Reader *reader, Node *node, const Shape *draft) {
    Shape *shape = schema_take(reader, 1, sizeof *shape);
    if (!shape) return false;
    *shape = *draft;
    shape->id = reader->grammar->shape_count++;
    shape->nesting = shape->kind < KIND_ARRAY ? 0 : ENDLESS;
    shape->next = reader->grammar->shapes;
    reader->grammar->shapes = node->any_of.shapes[node->any_of.count++] = shape;
    return true;
}

static bool read_length(Reader *reader, const Node *node, const char *keyword, uint32_t *length) {
    const json_t *json = get(node, keyword);
    if (!json) return true;
    double value = json_number_value(json);
    if (!json_is_number(json) || value < 0 || value != floor(value))
        return REFUSE(reader, node, keyword, "expected an integer that is not negative");
    *length = value < UNBOUNDED ? (uint32_t)value : UNBOUNDED;
    return true;
}

static bool read_lengths(Reader *reader, const Node *node, const char *min, const char *max, Shape *shape) {
    shape->max_length = UNBOUNDED;
    if (!read_length(reader, node, min, &shape->min_length) || !read_length(reader, node, max, &shape->max_length))
        return false;
    return shape->min_length < UNBOUNDED || REFUSE(reader, node, min, "expected less than %d", UNBOUNDED);
}

static bool read_range(Reader *reader, const Node *node, NumberRange *range) {
    static const char *const bounds[] = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"};
    *range = number_range_all(!(node->types & TYPE_FRACTIONS));
    for (size_t i = 0; i < COUNT_OF(bounds); i++) {
        const json_t *bound = get(node, bounds[i]);
        if (!bound) continue;
        if (!json_is_number(bound)) return REFUSE(reader, node, bounds[i], "expected a number");
        if (!schema_spend(reader, STEPS_PER_BOUND)) return false;
        *range = number_range_intersect(*range, number_range_beyond(bound, i % 2, i / 2));
    }
    return true;
}

// `listed` is the one value in the range that "enum" or "const" gives, or NULL.
static bool add_number(Reader *reader, Node *node, NumberRange range, const json_t *listed) {
    if (number_range_is_empty(&range)) return true;
    if (!number_range_is_writable(&range))
        return REFUSE(reader, node, NULL, "the number needs more than %d digits before the point or %d after it",
                      MAX_DIGITS_BEFORE_POINT, MAX_FRACTION_DIGITS);
    char *spelling = listed ? schema_take(reader, SPELLING_SIZE, 1) : NULL;
    if (listed && !spelling) return false;
    if (listed) number_spell(listed, range.is_integer, spelling);
    return add_shape(reader, node, &(Shape){.kind = KIND_NUMBER, .range = range, .spelling = spelling});
}

static bool read_string(Reader *reader, const Node *node, Shape *shape) {
    if (!read_lengths(reader, node, "minLength", "maxLength", shape)) return false;
    const json_t *pattern = get(node, "pattern"), *format = get(node, "format");
    if (!pattern && !format) return true;
    const char *keyword = format ? "format" : "pattern", *name = name_of(format);
    if (pattern && format) return REFUSE(reader, node, keyword, "\"format\" is not supported beside \"pattern\"");
    if (format ? !name : !json_is_string(pattern)) return REFUSE(reader, node, keyword, "expected a string");
    const char *known = format ? format_pattern(name) : NULL;
    if (format && !known) return REFUSE(reader, node, keyword, "the format \"%s\" is not supported", name);
    shape->pattern = automaton_new(known ? bytes_of_name(known) : bytes_of_string(pattern), false, shape->min_length,
                                   shape->max_length, &reader->grammar->budget, reader->error);
    if (!shape->pattern) return schema_locate(reader, node, keyword);
    return !format || automaton_can_finish(shape->pattern, 0, 0) ||
           REFUSE(reader, node, keyword, "the format \"%s\" is not supported at these lengths", name);
}

static bool add_member(Reader *reader, const Node *node, Place place, const json_t *json, Shape *shape) {
    Node *child = schema_add_node(reader, node, place, json);
    if (!child) return false;
    child->is_constant = node->is_constant;
    shape->members[shape->member_count++] = (Member){.value = &child->any_of, .is_required = node->is_constant};
    return true;
}

static bool read_rest(Reader *reader, const Node *node, const char *keyword, Shape *shape) {
    const json_t *json = get(node, keyword);
    Node *rest = node->is_constant ? reader->nothing : reader->anything;
    if (json) rest = schema_add_node(reader, node, (Place){keyword, NULL, -1}, json);
    if (rest) shape->rest = &rest->any_of;
    return rest;
}

static bool read_array(Reader *reader, const Node *node, Shape *shape) {
    const char *keyword = node->is_constant ? NULL : "prefixItems";
    const json_t *first = keyword ? get(node, keyword) : node->json;
    if (first && !json_is_array(first)) return REFUSE(reader, node, keyword, "expected an array");
    shape->members = schema_take(reader, json_array_size(first), sizeof *shape->members);
    if (!shape->members) return false;
    for (size_t i = 0; i < json_array_size(first); i++)
        if (!add_member(reader, node, (Place){keyword, NULL, i}, json_array_get(first, i), shape)) return false;
    if (node->is_constant) shape->min_length = shape->member_count;
    return read_lengths(reader, node, "minItems", "maxItems", shape) && read_rest(reader, node, "items", shape);
}

// A name that is required but not declared follows the declared ones. `indices` maps names to members.
static bool read_members(Reader *reader, const Node *node, const json_t *declared, json_t *indices, Shape *shape) {
    Budget *budget = &reader->grammar->budget;
    const char *name;
    json_t *json;
    json_object_foreach ((json_t *)declared, name, json) {
        if (json_object_set_new(indices, name, json_integer(shape->member_count)))
            return FAIL(reader->error, "out of memory");
        if (!add_member(reader, node, (Place){node->is_constant ? NULL : "properties", name, -1}, json, shape) ||
            !words_add(&shape->words, bytes_of_name(name), budget, reader->error))
            return false;
    }
    const json_t *required = get(node, "required");
    for (size_t i = 0; i < json_array_size(required); i++) {
        name = name_of(json_array_get(required, i));
        if (!name) return REFUSE(reader, node, "required", "expected an array of names");
        if (!json_object_get(indices, name)) {
            if (json_object_set_new(indices, name, json_integer(shape->member_count)))
                return FAIL(reader->error, "out of memory");
            shape->members[shape->member_count++].value = shape->rest;
            if (!words_add(&shape->words, bytes_of_name(name), budget, reader->error)) return false;
        }
        shape->members[json_integer_value(json_object_get(indices, name))].is_required = true;
    }
    words_sort(&shape->words);
    return true;
}

static bool read_object(Reader *reader, const Node *node, Shape *shape) {
    const json_t *declared = node->is_constant ? node->json : get(node, "properties");
    const json_t *required = get(node, "required");
    if (declared && !json_is_object(declared)) return REFUSE(reader, node, "properties", "expected an object");
    if (required && !json_is_array(required)) return REFUSE(reader, node, "required", "expected an array of names");
    size_t most = json_object_size(declared) + json_array_size(required);
    shape->members = schema_take(reader, most, sizeof *shape->members);
    shape->words.items = schema_take(reader, most, sizeof *shape->words.items);
    if (!shape->members || !shape->words.items || !read_rest(reader, node, "additionalProperties", shape)) return false;
    json_t *indices = json_object();
    bool read = indices ? read_members(reader, node, declared, indices, shape) : FAIL(reader->error, "out of memory");
    json_decref(indices);
    return read;
}

// Leaves out a scalar that nothing can satisfy.
static bool read_shape(Reader *reader, Node *node, Kind kind) {
    Shape shape = {.kind = kind};
    if (kind == KIND_NUMBER)
        return read_range(reader, node, &shape.range) && add_number(reader, node, shape.range, NULL);
    if (kind == KIND_STRING && !read_string(reader, node, &shape)) return false;
    if (kind == KIND_ARRAY && !read_array(reader, node, &shape)) return false;
    if (kind == KIND_OBJECT && !read_object(reader, node, &shape)) return false;
    if (shape.min_length > shape.max_length) return true;
    return (shape.pattern && !automaton_can_finish(shape.pattern, 0, 0)) || add_shape(reader, node, &shape);
}

// ---- Constants ----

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

// Adds `value` to the words of `strings` if it passes the node's other keywords.
static bool add_word(Reader *reader, const Node *node, const json_t *value, Shape *strings) {
    WordSet *words = &strings->words;
    if (!words_add(words, bytes_of_string(value), &reader->grammar->budget, reader->error)) return false;
    const Word *word = &words->items[words->count - 1];
    uint32_t state = 0;
    for (uint32_t i = 0; strings->pattern && i < word->length; i++)
        state = automaton_step(strings->pattern, state, word->characters[i]);
    bool matches = !strings->pattern || automaton_accepts(strings->pattern, state);
    // A format's pattern is narrower than the format, so the value may well be valid.
    if (!matches && get(node, "format")) return REFUSE(reader, node, "format", "a listed value lacks this format");
    if (!matches || word->length < strings->min_length || word->length > strings->max_length) words->count--;
    return true;
}

// All strings share one shape, so a long enum is one parse.
static bool add_value(Reader *reader, Node *node, Place place, const json_t *value, Shape *scalars) {
    Kind kind = kind_of(value);
    if (!(node->types & 1 << kind)) return true;
    if (kind == KIND_STRING) return add_word(reader, node, value, scalars);
    if (kind == KIND_NUMBER) {
        if (!schema_spend(reader, 2 * STEPS_PER_BOUND)) return false;
        NumberRange range =
            number_range_intersect(number_range_beyond(value, false, false), number_range_beyond(value, true, false));
        range.is_integer = json_is_integer(value);
        return add_number(reader, node, number_range_intersect(range, scalars->range), value);
    }
    if (kind < KIND_NUMBER || node->is_constant) return read_shape(reader, node, kind);
    Node *branch = node->branches[node->branch_count++] = schema_add_node(reader, node, place, value);
    if (!branch) return false;
    branch->is_constant = true;
    return refuse_beside(reader, node, ROLE_SHAPE, 1 << kind, place.keyword);
}

// `values` is the array of an enum, or else the one value.
static bool read_values(Reader *reader, Node *node, const char *keyword, const json_t *values, bool is_enum) {
    if (is_enum && !json_is_array(values)) return REFUSE(reader, node, keyword, "expected an array");
    size_t count = is_enum ? json_array_size(values) : 1;
    Shape scalars = {.kind = KIND_STRING, .words.items = schema_take(reader, count, sizeof(Word))};
    node->any_of.shapes = schema_take(reader, count, sizeof *node->any_of.shapes);
    node->branches = schema_take(reader, count, sizeof *node->branches);
    if (!scalars.words.items || !node->any_of.shapes || !node->branches) return false;
    if (node->types & TYPE_NUMBER && !read_range(reader, node, &scalars.range)) return false;
    if (node->types & TYPE_STRING && !read_string(reader, node, &scalars)) return false;
    for (size_t i = 0; i < count; i++) {
        Place place = {keyword, NULL, is_enum ? (int)i : -1};
        if (!add_value(reader, node, place, is_enum ? json_array_get(values, i) : values, &scalars)) return false;
        if (node->any_of.count > MAX_PARSES) return REFUSE(reader, node, keyword, TOO_MANY_ALTERNATIVES, MAX_PARSES);
    }
    words_sort(&scalars.words);
    Shape strings = {.kind = KIND_STRING, .max_length = UNBOUNDED, .words = scalars.words};
    return !strings.words.count || add_shape(reader, node, &strings);
}

// Older versions of pydantic write a literal as both.
static bool read_listed(Reader *reader, Node *node) {
    const json_t *constant = get(node, "const"), *list = get(node, "enum");
    if (!constant) return read_values(reader, node, "enum", list, true);
    bool is_listed = !list;
    for (size_t i = 0; i < json_array_size(list); i++) is_listed |= json_equal(json_array_get(list, i), constant);
    if (!is_listed) return REFUSE(reader, node, "const", "the value is not in the \"enum\" beside it");
    return read_values(reader, node, "const", constant, false);
}

// ---- Branches ----

static bool read_branches(Reader *reader, Node *node) {
    const char *keyword = node->combiner;
    for (Role role = ROLE_SHAPE; role <= ROLE_COMBINER; role++)
        if (!refuse_beside(reader, node, role, node->types, keyword)) return false;
    const json_t *json = get(node, keyword);
    bool is_reference = strcmp(keyword, "$ref") == 0;
    node->branch_count = is_reference ? 1 : json_array_size(json);
    if (!node->branch_count) return REFUSE(reader, node, keyword, "expected an array of at least one schema");
    if (node->branch_count > 1 && strcmp(keyword, "allOf") == 0)
        return REFUSE(reader, node, keyword, "\"allOf\" is supported with one schema only");
    node->branches = schema_take(reader, node->branch_count, sizeof *node->branches);
    for (uint32_t i = 0; node->branches && i < node->branch_count; i++) {
        node->branches[i] = is_reference
                                ? schema_follow(reader, node, name_of(json))
                                : schema_add_node(reader, node, (Place){keyword, NULL, i}, json_array_get(json, i));
        if (!node->branches[i]) return false;
    }
    return node->branches;
}

bool keywords_read(Reader *reader, Node *node) {
    if (node->is_constant) return read_values(reader, node, NULL, node->json, false);
    if (json_is_false(node->json)) return true;
    if (!json_is_true(node->json) && !json_is_object(node->json))
        return REFUSE(reader, node, NULL, "expected a schema: an object, true or false");
    if (!read_types(reader, node)) return false;
    const char *refused = find_keyword(node, ROLE_REFUSED, node->types, NULL);
    if (refused) return REFUSE(reader, node, refused, "\"%s\" is not supported", refused);
    node->combiner = find_keyword(node, ROLE_COMBINER, node->types, NULL);
    if (node->combiner) return read_branches(reader, node);
    if (find_keyword(node, ROLE_VALUES, node->types, NULL)) return read_listed(reader, node);

    node->any_of.shapes = schema_take(reader, KIND_OBJECT + 1, sizeof *node->any_of.shapes);
    for (Kind kind = KIND_NULL; node->any_of.shapes && kind <= KIND_OBJECT; kind++)
        if (node->types & 1 << kind && !read_shape(reader, node, kind)) return false;
    return node->any_of.shapes;
}
