#include "runtime/text/chat/syntax.h"

#include <stdio.h>

static ByteView string_of(const json_t *string) {
    return json_is_string(string) ? (ByteView){(const uint8_t *)json_string_value(string), json_string_length(string)}
                                  : BYTES_OF("");
}

const char *reply_syntax_key(MarkerKind kind) {
    static const char *const keys[MARKER_KINDS] = {"reasoning", "content", "call", "call_end", "skip"};
    return keys[kind];
}

static void add_marker(ReplySyntax *syntax, MarkerKind kind, ByteView text) {
    syntax->markers[syntax->marker_count++] = (Marker){kind, text};
    syntax->starts_marker[text.bytes[0]] = true;
}

static bool read_markers(ReplySyntax *syntax, MarkerKind kind, const json_t *list, Error *error) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        ByteView text = string_of(json_array_get(list, i));
        if (!text.size || text.size > MAX_MARKER_BYTES)
            return FAIL(error, "a marker under '%s' must have from 1 to %d bytes", reply_syntax_key(kind),
                        MAX_MARKER_BYTES);
        if (syntax->marker_count == MAX_MARKERS) return FAIL(error, "a syntax has at most %d markers", MAX_MARKERS);
        add_marker(syntax, kind, text);
    }
    return true;
}

static bool compile_header(ReplySyntax *syntax, Error *error) {
    if (syntax->header_source.size > MAX_HEADER_BYTES)
        return FAIL(error, "a header's pattern has at most %d bytes", MAX_HEADER_BYTES);
    char source[MAX_HEADER_BYTES + 32];
    size_t size = snprintf(source, sizeof source, "\\A(?:%.*s)\\s*(?=[[{])", (int)syntax->header_source.size,
                           (const char *)syntax->header_source.bytes);
    syntax->header = pattern_compile((ByteView){(const uint8_t *)source, size}, error);
    if (!syntax->header) return error_prefix(error, "header"), false;
    int group = pcre2_substring_number_from_name(syntax->header, (PCRE2_SPTR) "name");
    syntax->name_group = group > 0 ? group : 0;
    return true;
}

// Hermes' form, which most models have seen.
static bool add_plain_calls(ReplySyntax *syntax, Error *error) {
    syntax->is_plain = true;
    add_marker(syntax, MARKER_CALL, BYTES_OF("<tool_call>"));
    add_marker(syntax, MARKER_CALL, BYTES_OF("\n<tool_call>"));
    add_marker(syntax, MARKER_CALL_END, BYTES_OF("</tool_call>"));
    json_t *entry = json_pack("{ss}", "form", "\n{\"name\": \"$name\", \"arguments\": $arguments}\n</tool_call>");
    bool ok = entry ? form_read(&syntax->form, entry, error) : FAIL(error, "out of memory");
    json_decref(entry);
    return ok && compile_header(syntax, error);
}

// Where the name is inside the JSON, the header is empty.
static bool read_calls(ReplySyntax *syntax, const json_t *entry, Error *error) {
    const CallForm *form = &syntax->form;
    if (!form_read(&syntax->form, entry, error)) return false;
    if (!form_has_json(form))
        return !syntax->header_source.size || FAIL(error, "a header is for JSON, so it cannot go with 'argument'");
    return (!syntax->header_source.size && !strchr(form->parts[PART_FIRST_CALL], '{')) || compile_header(syntax, error);
}

bool reply_syntax_read(ReplySyntax *syntax, const json_t *entry, Error *error) {
    *syntax = (ReplySyntax){.has_bare_calls = json_is_true(json_object_get(entry, "bare")),
                            .header_source = string_of(json_object_get(entry, "header"))};
    for (MarkerKind kind = 0; kind < MARKER_KINDS; kind++)
        if (!read_markers(syntax, kind, json_object_get(entry, reply_syntax_key(kind)), error)) return false;
    if (syntax->has_bare_calls || json_array_size(json_object_get(entry, reply_syntax_key(MARKER_CALL))))
        return read_calls(syntax, entry, error);
    if (syntax->header_source.size || json_object_get(entry, "form"))
        return FAIL(error, "a header or a form needs 'call' or 'bare'");
    return add_plain_calls(syntax, error);
}

void reply_syntax_free(ReplySyntax *syntax) {
    pattern_free(syntax->header);
}

static bool occurs_in(ByteView whole, ByteView part) {
    return memmem(whole.bytes, whole.size, part.bytes, part.size);
}

static bool all_occur_in(ByteView whole, const json_t *parts) {
    for (size_t i = 0; i < json_array_size(parts); i++)
        if (!occurs_in(whole, string_of(json_array_get(parts, i)))) return false;
    return true;
}

const json_t *reply_syntax_choose(const json_t *entries, ByteView template) {
    return reply_syntax_next(entries, template, &(size_t){0});
}

const json_t *reply_syntax_next(const json_t *entries, ByteView template, size_t *index) {
    const json_t *entry;
    while ((entry = json_array_get(entries, (*index)++)) && !all_occur_in(template, json_object_get(entry, "when")))
        continue;
    return entry;
}

void reply_syntax_look_in(ReplySyntax *syntax, ByteView template) {
    for (const Marker *marker = syntax->markers; marker < syntax->markers + syntax->marker_count; marker++)
        syntax->is_in_template |= marker->kind <= MARKER_CONTENT && occurs_in(template, marker->text);
}

bool reply_syntax_holds(const ReplySyntax *syntax, ByteView text) {
    for (int i = 0; i < syntax->marker_count; i++)
        if (occurs_in(syntax->markers[i].text, text)) return true;
    for (FormPart part = 0; part < PART_COUNT; part++)
        if (memmem(syntax->form.parts[part], strlen(syntax->form.parts[part]), text.bytes, text.size)) return true;
    uint8_t unescaped[MAX_HEADER_BYTES];
    size_t size = 0;
    for (size_t i = 0; i < syntax->header_source.size; i++)
        if (syntax->header_source.bytes[i] != '\\') unescaped[size++] = syntax->header_source.bytes[i];
    return size && occurs_in((ByteView){unescaped, size}, text);
}
