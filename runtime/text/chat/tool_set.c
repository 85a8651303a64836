#include "runtime/text/chat/tool_set.h"

#include <stdlib.h>
#include <strings.h>

#include "runtime/base/json.h"
#include "runtime/base/numbers.h"
#include "runtime/text/chat/literal.h"
#include "runtime/text/chat/parts.h"
#include "runtime/text/grammar/shape.h"

// No more schemas are compiled once the grammars have taken this much. One that is refused counts as the costliest.
enum { MAX_GRAMMARS_BYTES = 64 << 20, MAX_GRAMMARS_STEPS = 8 * MAX_COMPILE_STEPS };
enum { MAX_VISITS = 256 }; // of subschemas, to find one value's types or one tool's parameters

// Only references lead to a subschema twice, so past this many steps in finding types they are no longer followed.
enum { MAX_TYPE_STEPS = 4 << 20 };

static const char *const combiners[] = {"allOf", "anyOf", "oneOf"};

// Types. These only decide how a raw text is read, so whatever is in doubt allows more of them.

typedef struct Walk {
    const json_t *root;
    size_t *steps;
    int visits;
} Walk;

// NULL unless "$ref" is a path of plain keys from the root.
static const json_t *follow(const Walk *walk, const json_t *schema) {
    const char *path = json_string_value(json_object_get(schema, "$ref"));
    if (!path || (*walk->steps += strlen(path)) > MAX_TYPE_STEPS) return NULL;
    const json_t *found = *path++ == '#' ? walk->root : NULL;
    for (size_t size; found && *path; path += size + 1)
        found = json_object_getn(found, path + 1, size = strcspn(path + 1, "/"));
    return found;
}

static unsigned type_named(const json_t *name) {
    static const char *const names[] = {"null", "boolean", "number", "string", "array", "object"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (json_is_text(name, names[i])) return 1U << i;
    return json_is_text(name, "integer") ? IS_NUMBER : IS_ANYTHING;
}

static unsigned type_of_constant(const json_t *value) {
    static const uint8_t types[] = {
        [JSON_OBJECT] = IS_OBJECT, [JSON_ARRAY] = IS_ARRAY,  [JSON_STRING] = IS_STRING, [JSON_INTEGER] = IS_NUMBER,
        [JSON_REAL] = IS_NUMBER,   [JSON_TRUE] = IS_BOOLEAN, [JSON_FALSE] = IS_BOOLEAN, [JSON_NULL] = IS_NULL};
    return value ? types[json_typeof(value)] : IS_ANYTHING;
}

static const json_t *list_in(const Walk *walk, const json_t *schema, const char *keyword) {
    const json_t *list = json_object_get(schema, keyword);
    *walk->steps += 1 + json_array_size(list);
    return list;
}

static unsigned union_of(const json_t *list, unsigned (*type_of)(const json_t *)) {
    unsigned types = json_is_array(list) ? 0 : type_of(list);
    for (size_t i = 0; i < json_array_size(list); i++) types |= type_of(json_array_get(list, i));
    return types;
}

static unsigned types_of(Walk *walk, const json_t *schema) {
    if (!json_is_object(schema) || walk->visits++ >= MAX_VISITS) return IS_ANYTHING;
    unsigned types = union_of(list_in(walk, schema, "type"), type_named) &
                     union_of(list_in(walk, schema, "enum"), type_of_constant) &
                     type_of_constant(json_object_get(schema, "const")) & types_of(walk, follow(walk, schema));
    for (size_t i = 0; i < COUNT_OF(combiners); i++) {
        const json_t *branches = list_in(walk, schema, combiners[i]);
        unsigned all = IS_ANYTHING, any = branches ? 0 : IS_ANYTHING;
        for (size_t j = 0; j < json_array_size(branches); j++) {
            unsigned branch = types_of(walk, json_array_get(branches, j));
            all &= branch, any |= branch;
        }
        types &= i == 0 ? all : any;
    }
    return json_is_true(json_object_get(schema, "nullable")) ? types | IS_NULL : types;
}

// Adds to `found` the types of each property, in any branch. False if memory runs out.
static bool gather_parameters(Walk *walk, const json_t *schema, json_t *found) {
    if (!json_is_object(schema) || walk->visits++ >= MAX_VISITS) return true;
    bool ok = gather_parameters(walk, follow(walk, schema), found);
    const char *key;
    json_t *property;
    json_object_foreach (json_object_get(schema, "properties"), key, property) {
        json_int_t types = json_integer_value(json_object_get(found, key));
        types |= types_of(&(Walk){walk->root, walk->steps, 0}, property);
        *walk->steps += strlen(key);
        ok &= json_object_set_new(found, key, json_integer(types)) == 0;
    }
    for (size_t i = 0; i < COUNT_OF(combiners); i++) {
        const json_t *branches = list_in(walk, schema, combiners[i]);
        for (size_t j = 0; j < json_array_size(branches); j++)
            ok &= gather_parameters(walk, json_array_get(branches, j), found);
    }
    return ok;
}

static bool read_types(ToolSet *set, Tool *tool, const json_t *schema) {
    json_t *found = json_object();
    bool ok = found && gather_parameters(&(Walk){schema, &set->type_steps, 0}, schema, found) &&
              names_of_keys(&tool->parameters, found) && (tool->types = malloc(tool->parameters.count + 1));
    for (int i = 0; ok && i < tool->parameters.count; i++) {
        tool->types[i] = json_integer_value(json_object_get(found, tool->parameters.items[i]));
        set->bytes += strlen(tool->parameters.items[i]) + 2 * sizeof(char *);
    }
    tool->other_types =
        json_object_get(schema, "patternProperties")
            ? IS_ANYTHING
            : types_of(&(Walk){schema, &set->type_steps, 0}, json_object_get(schema, "additionalProperties"));
    json_decref(found);
    return ok;
}

unsigned tool_types(const Tool *tool, NameRange key) {
    int index = names_ending(&tool->parameters, key);
    return index < 0 ? tool->other_types : tool->types[index];
}

// Grammars

static int compare_ignoring_case(const void *a, const void *b) {
    return strcasecmp(*(char *const *)a, *(char *const *)b);
}

// A grammar takes properties in their declared order, so it must be the one in which the model writes them.
static bool sort_properties(json_t *schema) {
    bool ok = true;
    const char *key;
    json_t *value, *properties = json_object_get(schema, "properties");
    for (size_t i = 0; i < json_array_size(schema); i++) ok &= sort_properties(json_array_get(schema, i));
    json_object_foreach (schema, key, value) ok &= sort_properties(value);
    if (!ok || !json_is_object(properties)) return ok;
    Names names;
    json_t *sorted = json_object();
    if ((ok = names_of_keys(&names, properties)))
        qsort((void *)names.items, names.count, sizeof *names.items, compare_ignoring_case);
    for (int i = 0; ok && i < names.count; i++)
        ok = json_object_set(sorted, names.items[i], json_object_get(properties, names.items[i])) == 0;
    names_free(&names);
    return json_object_set_new(schema, "properties", sorted) == 0 && ok;
}

// Whether a schema lists its parameters, and leaves others possible only by not mentioning them.
static bool lists_all_parameters(const json_t *schema) {
    static const char *const keys[] = {
        "additionalProperties", "patternProperties", "minProperties", "$ref", "allOf", "anyOf", "oneOf"};
    const json_t *properties = json_object_get(schema, "properties"), *required = json_object_get(schema, "required");
    bool lists = properties != NULL;
    for (size_t i = 0; i < COUNT_OF(keys); i++) lists &= !json_object_get(schema, keys[i]);
    for (size_t i = 0; i < json_array_size(required); i++)
        lists &= json_object_get(properties, json_string_value(json_array_get(required, i))) != NULL;
    return lists;
}

static Grammar *compile(ToolSet *set, const CallForm *form, const json_t *given, Error *error) {
    if (given && !(json_is_object(given) && types_of(&(Walk){given, &set->type_steps, 0}, given) & IS_OBJECT))
        return error_set(error, "it must be the schema of an object"), NULL;
    if (set->bytes > MAX_GRAMMARS_BYTES || set->steps > MAX_GRAMMARS_STEPS)
        return error_set(error, "the schemas before it have taken the %d MiB or the %d steps that all may take",
                         MAX_GRAMMARS_BYTES >> 20, MAX_GRAMMARS_STEPS),
               NULL;
    json_t *schema = given ? json_deep_copy(given) : json_pack("{ss s{}}", "type", "object", "properties");
    bool ok = schema &&
              (json_object_get(schema, "type") || json_object_set_new(schema, "type", json_string("object")) == 0) &&
              (!form->sorts_keys || sort_properties(schema)) &&
              (!lists_all_parameters(schema) || json_object_set(schema, "additionalProperties", json_false()) == 0);
    Grammar *grammar = ok || FAIL(error, "out of memory") ? grammar_from_schema(schema, error) : NULL;
    set->steps += grammar ? grammar->budget.steps : MAX_COMPILE_STEPS;
    set->bytes += grammar ? grammar_bytes(grammar) : 0;
    json_decref(schema);
    return grammar;
}

static bool is_strict(const json_t *function) {
    return json_is_true(json_object_get(function, "strict"));
}

static bool read_tool(ToolSet *set, int index, const CallForm *form, const json_t *function, Error *error) {
    Tool *tool = &set->tools[index];
    const json_t *schema = json_object_get(function, "parameters");
    if (json_is_null(schema)) schema = NULL;
    if (!form_has_json(form) && !read_types(set, tool, schema)) return FAIL(error, "out of memory");
    if (is_strict(function) || set->holds_all)
        tool->grammar = compile(set, form, schema, is_strict(function) ? error : &(Error){0});
    set->bytes += sizeof *tool + strlen(set->names.items[index]);
    if (tool->grammar || !is_strict(function)) return true;
    return error_prefix(error, "the parameters of the strict tool '%.100s'", set->names.items[index]), false;
}

bool tool_set_fill(ToolSet *set, const ChatFormat *format, const json_t *functions, Error *error) {
    const CallForm *form = &chat_format_syntax(format)->form;
    if (set->is_held && !form->exists)
        return FAIL(error, "calls cannot be forced or held to schemas, since this model's syntax has a 'header' and no "
                           "'form' in its spec");
    if (!names_of_keys(&set->names, functions) || !(set->tools = calloc(set->names.count + 1, sizeof *set->tools)))
        return FAIL(error, "out of memory");
    for (int strict = 1; strict >= 0; strict--) // those first, while the limits are far
        for (int i = 0; i < set->names.count; i++) {
            const json_t *function = json_object_get(functions, set->names.items[i]);
            if (is_strict(function) == strict && !read_tool(set, i, form, function, error)) return false;
        }
    if (!set->is_held) return true;
    json_t *schema = json_pack("{ss}", "type", "object");
    set->any_object = schema || FAIL(error, "out of memory") ? grammar_from_schema(schema, error) : NULL;
    json_decref(schema);
    return set->any_object;
}

void tool_set_free(ToolSet *set) {
    for (int i = 0; set->tools && i < set->names.count; i++) {
        names_free(&set->tools[i].parameters);
        free(set->tools[i].types);
        if (set->tools[i].grammar) grammar_free(set->tools[i].grammar);
    }
    if (set->any_object) grammar_free(set->any_object);
    names_free(&set->names);
    free(set->tools);
}
