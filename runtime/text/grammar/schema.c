#include "runtime/text/grammar/schema.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/base/utf8.h"

void *schema_take(Reader *reader, size_t count, size_t size) {
    return budget_alloc(&reader->grammar->budget, count, size, reader->error);
}

bool schema_spend(Reader *reader, size_t steps) {
    return budget_spend(&reader->grammar->budget, steps, reader->error);
}

void *schema_recall(Reader *reader, Memo memo) {
    enum { STEPS_PER_RECALL = 8 };
    reader->grammar->budget.steps += STEPS_PER_RECALL;
    return (void *)(intptr_t)json_integer_value(json_object_getn(reader->memos, (const char *)&memo, sizeof memo));
}

void *schema_remember(Reader *reader, Memo memo, const void *result) {
    enum { STEPS_PER_MEMO = 100 }; // which also bounds the table, whose memory is not the budget's
    if (!result || !schema_spend(reader, STEPS_PER_MEMO)) return NULL;
    if (json_object_setn_new_nocheck(reader->memos, (const char *)&memo, sizeof memo, json_integer((intptr_t)result)))
        return error_set(reader->error, "out of memory"), NULL;
    return (void *)result;
}

// ---- Subschemas ----

Schema *schema_at(Reader *reader, const Schema *parent, Place place, const json_t *json) {
    Memo memo = {MEMO_SCHEMA, 0, {json}};
    Schema *schema = schema_recall(reader, memo);
    if (schema) return schema;
    schema = schema_take(reader, 1, sizeof *schema);
    if (!schema) return NULL;
    *schema = (Schema){.json = json, .parent = parent, .place = place};
    return keywords_find(reader, schema) ? schema_remember(reader, memo, schema) : NULL;
}

Schema *schema_under(Reader *reader, const Schema *parent, const char *keyword) {
    const json_t *json = json_object_get(parent->json, keyword);
    return schema_at(reader, parent, (Place){keyword, NULL, -1}, json ? json : json_true());
}

Schema *schema_derive(Reader *reader, const Schema *parent, Place place, const void *source, const char *format, ...) {
    Memo memo = {MEMO_DERIVED, 0, {source, format}};
    Schema *schema = schema_recall(reader, memo);
    if (schema) return schema;
    va_list arguments;
    va_start(arguments, format);
    json_t *json = json_vpack_ex(NULL, 0, format, arguments);
    va_end(arguments);
    if (json_array_append_new(reader->derived, json)) return error_set(reader->error, "out of memory"), NULL;
    schema = schema_at(reader, parent, place, json);
    if (schema) schema->is_derived = true;
    return schema_remember(reader, memo, schema);
}

// ---- JSON pointers ----

static void append_step(ByteBuffer *pointer, const char *name) {
    bytes_append(pointer, "/", 1);
    for (; *name; name++) {
        if (*name == '~' || *name == '/') bytes_append(pointer, *name == '~' ? "~0" : "~1", 2);
        else bytes_append(pointer, name, 1);
    }
}

static void append_pointer(ByteBuffer *pointer, const Schema *schema) {
    Place place = schema->place;
    if (!schema->parent) {
        bytes_append(pointer, place.keyword, strlen(place.keyword));
        return;
    }
    append_pointer(pointer, schema->parent);
    char index[16];
    snprintf(index, sizeof index, "%d", place.index);
    if (place.keyword) append_step(pointer, place.keyword);
    if (place.name || place.index >= 0) append_step(pointer, place.name ? place.name : index);
}

bool schema_locate(Reader *reader, const Schema *schema, const char *keyword) {
    enum { MAX_SHOWN = 600 }; // leaves room for the reason
    char *message = reader->error->message;
    if (message[0] == '#' || message[0] == '.') return false;
    for (const Schema *outer = schema; outer->parent; outer = outer->parent)
        if (outer->is_derived) schema = outer, keyword = NULL; // what lies in it is not in the document
    ByteBuffer pointer = {0};
    append_pointer(&pointer, schema);
    if (keyword) append_step(&pointer, keyword);
    size_t start = pointer.size > MAX_SHOWN ? pointer.size - MAX_SHOWN : 0;
    while (start < pointer.size && (pointer.bytes[start] & 0xc0) == 0x80) start++;
    if (!pointer.failed)
        error_prefix(reader->error, "%s%.*s", start ? "..." : "", (int)(pointer.size - start), pointer.bytes + start);
    free(pointer.bytes);
    // A long name in the reason may have been cut inside a character, and the message will be sent as JSON.
    message[utf8_scan((ByteView){(const uint8_t *)message, strlen(message)}).valid_size] = 0;
    return false;
}

// ---- The whole ----

typedef struct Size {
    size_t values, text_bytes;
} Size;

static bool check_size(const json_t *json, int nesting, Size *size, Error *error) {
    size->text_bytes += json_string_length(json);
    if (nesting > MAX_SCHEMA_NESTING) return FAIL(error, "the schema nests more than %d deep", MAX_SCHEMA_NESTING);
    if (++size->values > MAX_SCHEMA_VALUES)
        return FAIL(error, "the schema has more than %d JSON values", MAX_SCHEMA_VALUES);
    if (size->text_bytes > MAX_SCHEMA_TEXT_BYTES)
        return FAIL(error, "the schema has more than %d MiB of text", MAX_SCHEMA_TEXT_BYTES >> 20);
    for (size_t i = 0; i < json_array_size(json); i++)
        if (!check_size(json_array_get(json, i), nesting + 1, size, error)) return false;
    const char *key;
    json_t *value;
    json_object_foreach ((json_t *)json, key, value) {
        size->text_bytes += strlen(key);
        if (!check_size(value, nesting + 1, size, error)) return false;
    }
    return true;
}

static bool is_old_draft(const json_t *schema) {
    const char *dialect = json_string_value(json_object_get(schema, "$schema"));
    return dialect && strstr(dialect, "json-schema.org/draft-0");
}

static bool compile(Reader *reader, const json_t *schema) {
    if (!check_size(schema, 0, &(Size){0}, reader->error)) return false;
    reader->ref_stands_alone = is_old_draft(schema);
    reader->root = schema_at(reader, NULL, (Place){"#", NULL, -1}, schema);
    return reader->root && nodes_start(reader) && finish_grammar(reader);
}

Grammar *grammar_from_schema(const json_t *schema, Error *error) {
    Reader reader = {.grammar = calloc(1, sizeof(Grammar)),
                     .memos = json_object(),
                     .patterns = json_object(),
                     .derived = json_array(),
                     .error = error};
    bool compiled = reader.grammar && reader.memos && reader.patterns && reader.derived ? compile(&reader, schema)
                                                                                        : FAIL(error, "out of memory");
    json_decref(reader.memos);
    json_decref(reader.patterns);
    json_decref(reader.derived);
    if (compiled) return reader.grammar;
    grammar_free(reader.grammar);
    return NULL;
}

void grammar_free(Grammar *grammar) {
    if (grammar) budget_free(&grammar->budget);
    free(grammar);
}

size_t grammar_bytes(const Grammar *grammar) {
    return sizeof *grammar + grammar->budget.size_bytes;
}
