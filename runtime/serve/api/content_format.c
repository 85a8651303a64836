#include "runtime/serve/api/content_format.h"

#include "runtime/base/json.h"
#include "runtime/text/grammar/raw_text.h"

typedef enum Kind { ANY_OBJECT, SCHEMA, REGEX, CHOICES } Kind;

typedef struct ContentFormat {
    const char *field; // NULL if the content is free
    Kind kind;
    const json_t *value;
} ContentFormat;

// A `format` without a value is none.
static bool choose(ContentFormat *chosen, ContentFormat format, Refusal *refusal) {
    if (!format.value || json_is_false(format.value)) return true;
    if (chosen->field)
        return REFUSE(refusal, format.field, "an answer has one format, but '%s' gives one and '%s' another",
                      chosen->field, format.field);
    *chosen = format;
    return true;
}

// llama.cpp has the schema beside the type.
static bool read_response_format(const json_t *given, ContentFormat *chosen, Refusal *refusal) {
    if (!given || has_type(given, "text")) return true;
    const json_t *schema = field_of(field_of(given, "json_schema"), "schema");
    if (!schema) schema = field_of(given, "schema");
    if (!has_type(given, "json_object") && !(has_type(given, "json_schema") && schema))
        return REFUSE(refusal, "response_format",
                      "'response_format' must have the type text, json_object, or json_schema with a schema");
    *chosen = (ContentFormat){"response_format", schema ? SCHEMA : ANY_OBJECT, schema};
    return true;
}

static bool find_format(const json_t *body, ContentFormat *chosen, Refusal *refusal) {
    static const char *const keys[] = {[ANY_OBJECT] = "json_object", "json", "regex", "choice", NULL};
    static const ContentFormat plain[] = {{"guided_json", .kind = SCHEMA},
                                          {"json_schema", .kind = SCHEMA},
                                          {"guided_regex", .kind = REGEX},
                                          {"guided_choice", .kind = CHOICES}};
    const json_t *outputs;
    bool ok = read_response_format(field_of(body, "response_format"), chosen, refusal) &&
              field_object(body, "structured_outputs", &outputs, refusal) && fields_are_among(outputs, keys, refusal);
    for (Kind kind = 0; ok && keys[kind]; kind++)
        ok = choose(chosen, (ContentFormat){"structured_outputs", kind, field_of(outputs, keys[kind])}, refusal);
    for (const ContentFormat *each = plain; ok && each < plain + COUNT_OF(plain); each++)
        ok = choose(chosen, (ContentFormat){each->field, each->kind, field_of(body, each->field)}, refusal);
    return ok;
}

// vLLM takes a schema as text too.
static Grammar *compile_schema(const json_t *given, Error *error) {
    enum { MAX_VALUES = 1 << 16 }; // since the body's own limit has counted it as one string
    ByteView text = string_bytes(given);
    if (!json_is_string(given)) return grammar_from_schema(given, error);
    if (json_estimate_values((const char *)text.bytes, text.size) > MAX_VALUES)
        return error_set(error, "the schema is too large to be sent as a string; send it as an object"), NULL;
    json_t *schema = json_parse((const char *)text.bytes, text.size, "the schema", error);
    Grammar *grammar = schema ? grammar_from_schema(schema, error) : NULL;
    json_decref(schema);
    return grammar;
}

static Grammar *compile(ContentFormat format, Error *error) {
    if (format.kind == SCHEMA) return compile_schema(format.value, error);
    if (format.kind == CHOICES) return grammar_from_choices(format.value, error);
    if (format.kind == REGEX && json_is_string(format.value))
        return grammar_from_regex(string_bytes(format.value), error);
    if (format.kind == REGEX) return error_set(error, "a regular expression must be a string"), NULL;
    json_t *schema = json_pack("{ss}", "type", "object");
    Grammar *grammar = schema ? grammar_from_schema(schema, error) : NULL;
    json_decref(schema);
    return grammar;
}

bool content_format_read(CompletionParams *params, const json_t *body, Request *request, Refusal *refusal) {
    ContentFormat format = {0};
    if (!find_format(body, &format, refusal)) return false;
    if (!format.field) return true;
    request->grammar = params->grammar = compile(format, &refusal->error);
    if (!params->grammar) return refusal_name(refusal, format.field), false;
    request->keeps_first_space = format.kind == REGEX || format.kind == CHOICES;
    return (request->trie = catalog_trie(params->catalog, params->served, &refusal->error)) != NULL;
}
