// Finds what a "$ref" points to.
#include <stdlib.h>

#include "runtime/text/grammar/schema.h"

// Undoes the escapes of a URI's fragment, in place. %00 stays, as no key holds it.
static void decode_fragment(char *text) {
    char *out = text;
    for (; *text; text++) {
        int high = *text == '%' ? character_hex_value(text[1]) : -1, low = high < 0 ? -1 : character_hex_value(text[2]);
        if (low < 0 || !(high | low)) *out++ = *text;
        else *out++ = (char)(high << 4 | low), text += 2;
    }
    *out = 0;
}

// Decodes `step` in place.
static const json_t *child_at(const json_t *json, char *step) {
    char *out = step, *end;
    for (const char *c = step; *c; c++) {
        if (*c == '~' && (c[1] == '0' || c[1] == '1')) *out++ = *++c == '0' ? '~' : '/';
        else *out++ = *c;
    }
    *out = 0;
    if (!json_is_array(json)) return json_object_get(json, step);
    unsigned long index = strtoul(step, &end, 10);
    return *step >= '0' && *step <= '9' && !*end ? json_array_get(json, index) : NULL;
}

// Below an "$id" of its own, "#" would no longer mean the root.
static bool starts_document(const Reader *reader, const json_t *json) {
    const char *id = json_string_value(json_object_get(json, "$id"));
    return json != reader->root->json && id && *id != '#';
}

static bool find_target(Reader *reader, const Schema *schema, const char *reference, const json_t **target) {
    size_t size = strlen(reference) + 1;
    char *steps = schema_take(reader, size, 1);
    if (!steps) return false;
    decode_fragment(memcpy(steps, reference, size));
    *target = reader->root->json;
    for (strsep(&steps, "/"); *target && steps;) {
        if (starts_document(reader, *target))
            return REFUSE(reader, schema, "$ref", "a reference into a subschema with its own \"$id\" is not supported");
        *target = child_at(*target, strsep(&steps, "/"));
    }
    return *target || REFUSE(reader, schema, "$ref", "the schema has nothing at %s", reference);
}

static bool check_reference(Reader *reader, const Schema *schema, const char *reference) {
    if (!reference || reference[0] != '#' || (reference[1] && reference[1] != '/'))
        return REFUSE(reader, schema, "$ref",
                      "only a JSON pointer into this schema, such as #/$defs/name, is supported");
    for (const Schema *outer = schema; outer; outer = outer->parent)
        if (starts_document(reader, outer->json))
            return REFUSE(reader, schema, "$ref", "a reference from a subschema with its own \"$id\" is not supported");
    return true;
}

Schema *references_follow(Reader *reader, Schema *schema) {
    if (schema->target) return schema->target;
    const char *reference = name_of(json_object_get(schema->json, "$ref"));
    const json_t *json;
    if (!check_reference(reader, schema, reference) || !find_target(reader, schema, reference, &json)) return NULL;
    return schema->target = schema_at(reader, NULL, (Place){reference, NULL, -1}, json);
}
