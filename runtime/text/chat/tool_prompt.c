#include "runtime/text/chat/tool_prompt.h"

#include <stdlib.h>

#include "runtime/base/json.h"
#include "runtime/base/numbers.h"
#include "runtime/base/utf8.h"
#include "runtime/text/chat/parts.h"
#include "runtime/text/chat/reply.h"

#define BEFORE_TOOLS "You can call these tools:"
#define BEFORE_EXAMPLE "\n\nTo call one, write its name and its arguments like this:\n"
#define AFTER_EXAMPLE "\n\nIts result comes in the next message. If you need no tool, answer as usual."

// What a template does

// NULL if the template fails on it. The caller frees it.
static char *render_sample(const ChatFormat *format, bool with_tools) {
    static const char sample[] =
        "{\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"x\", \"description\": \"x\", \"parameters\":"
        " {\"type\": \"object\", \"properties\": {}}}}], \"messages\": [{\"role\": \"user\", \"content\": \"x\"},"
        " {\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"type\": \"function\", \"id\": \"123456789\","
        " \"function\": {\"name\": \"SAMPLE_CALL\", \"arguments\": {\"x\": \"x\"}}}]},"
        " {\"role\": \"tool\", \"tool_call_id\": \"123456789\", \"content\": \"SAMPLE_RESULT\"}]}";
    json_t *parsed = json_loads(sample, 0, NULL);
    Conversation conversation = {json_object_get(parsed, "messages"),
                                 .tools = with_tools ? json_object_get(parsed, "tools") : NULL};
    JinjaOutput prompt;
    if (!prompt_render(format, conversation, &prompt, &(Error){0})) free(prompt.text), prompt.text = NULL;
    json_decref(parsed);
    return prompt.text;
}

static void note_sample_call(void *is_found, ReplyPiece piece) {
    *(bool *)is_found |= piece.name && strcmp(piece.name, "SAMPLE_CALL") == 0;
}

static bool finds_sample_call(const ChatFormat *format, ByteView reply) {
    const ToolSet tools = {.allows_several = true, .streams = true};
    ReplyReader *reader = reply_reader_new(format, false, &tools);
    bool is_found = false;
    if (reader)
        reply_reader_push(reader, (const char *)reply.bytes, utf8_scan(reply).valid_size, note_sample_call, &is_found);
    reply_reader_free(reader);
    return is_found;
}

// Where the reply starts is unknown, so each place near the call's name is tried.
bool tool_calls_are_misread(const ChatFormat *format) {
    enum { NEAR = 512 };
    char *sample = render_sample(format, true), *name = sample ? strstr(sample, "SAMPLE_CALL") : NULL;
    bool is_misread = name != NULL;
    size_t after = name ? strnlen(name, NEAR) : 0;
    for (int before = 0; is_misread && before <= min_of(name - sample, NEAR); before++)
        is_misread = !finds_sample_call(format, (ByteView){(const uint8_t *)name - before, before + after});
    free(sample);
    return is_misread;
}

ToolSupport tool_support_of(const ChatFormat *format, bool with_tools) {
    bool is_plain = chat_format_syntax(format)->is_plain;
    if (is_plain && with_tools) return (ToolSupport){0};
    char *sample = render_sample(format, with_tools);
    bool has_call = sample && strstr(sample, "SAMPLE_CALL"), has_result = sample && strstr(sample, "SAMPLE_RESULT");
    bool shows_calls = has_call || chat_format_quotes(format, with_tools, "tool_calls"),
         needs_null = sample && !has_call;
    free(sample);
    return (ToolSupport){chat_format_reads(format, with_tools, "tools")    ? TOOLS_IN_VARIABLE
                         : chat_format_quotes(format, with_tools, "tools") ? TOOLS_IN_SYSTEM_MESSAGE
                                                                           : TOOLS_UNSEEN,
                         shows_calls, shows_calls || (!is_plain && has_result), needs_null};
}

// Writing

typedef struct Writer {
    const ReplySyntax *syntax;
    JinjaTemplate *to_json; // which spells numbers as templates do
    ByteBuffer text;
} Writer;

static void write_text(Writer *writer, const char *text) {
    bytes_append(&writer->text, text, strlen(text));
}

static ByteView view_of(const json_t *string) {
    return (ByteView){(const uint8_t *)json_string_value(string), json_string_length(string)};
}

static void write_string(Writer *writer, const json_t *string) {
    bytes_append(&writer->text, json_string_value(string), json_string_length(string));
}

// Spells the `<` that begins any of the markers as JSON may, so that a client's text cannot end what it lies in.
static void write_without(Writer *writer, ByteView text, const Marker *markers, int count) {
    for (size_t at = 0; at < text.size; at++) {
        bool is_marker = false;
        for (int i = 0; text.bytes[at] == '<' && i < count; i++)
            is_marker |= bytes_start_with(bytes_between(text, at, text.size), markers[i].text);
        if (is_marker) write_text(writer, "\\u003c");
        else bytes_append(&writer->text, text.bytes + at, 1);
    }
}

static void write_data(Writer *writer, ByteView text) {
    write_without(writer, text, writer->syntax->markers, writer->syntax->marker_count);
}

static void write_json(Writer *writer, const json_t *value) {
    JinjaOutput json = {0};
    writer->text.failed |=
        !jinja_render(writer->to_json, &(JinjaVariable){"value", .value = value}, 1, JINJA_LIMITS, &json, &(Error){0});
    write_data(writer, (ByteView){(const uint8_t *)json.text, json.size});
    free(json.text);
}

static void write_parts(Writer *writer, FormPart first, FormPart last) {
    for (FormPart part = first; part <= last; part++)
        for (const char *text = writer->syntax->form.parts[part]; *text; text++)
            bytes_append(&writer->text, *text == ANY_LETTER ? "0" : text, 1);
}

static void write_part(Writer *writer, FormPart part) {
    write_parts(writer, part, part);
}

static void write_value(Writer *writer, const json_t *value) {
    const CallForm *form = &writer->syntax->form;
    bool is_text = form->has_text && (json_is_string(value) || !form->has_value);
    write_parts(writer, is_text ? PART_BEFORE_TEXT : PART_BEFORE_VALUE, is_text ? PART_TEXT_LEAD : PART_BEFORE_VALUE);
    if (!json_is_string(value) || (!is_text && !*form->parts[PART_QUOTE])) write_json(writer, value);
    else if (is_text) write_data(writer, view_of(value));
    else write_part(writer, PART_QUOTE), write_data(writer, view_of(value)), write_part(writer, PART_QUOTE);
    write_parts(writer, is_text ? PART_CLOSER : PART_AFTER_VALUE, is_text ? PART_AFTER_TEXT : PART_AFTER_VALUE);
}

static void write_arguments(Writer *writer, json_t *arguments) {
    if (!json_is_object(arguments)) write_data(writer, view_of(arguments));
    else if (form_has_json(&writer->syntax->form)) write_json(writer, arguments);
    else {
        FormPart head = PART_FIRST_KEY;
        const char *key;
        json_t *value;
        json_object_foreach (arguments, key, value) {
            write_part(writer, head), write_data(writer, (ByteView){(const uint8_t *)key, strlen(key)});
            write_value(writer, value), head = PART_NEXT_KEY;
        }
    }
}

static void write_marker(Writer *writer) {
    const ReplySyntax *syntax = writer->syntax;
    const Marker *marker = syntax->markers, *end = marker + syntax->marker_count;
    while (marker < end && marker->kind != MARKER_CALL) marker++;
    if (marker < end && !syntax->has_bare_calls) bytes_append(&writer->text, marker->text.bytes, marker->text.size);
}

static void write_calls(Writer *writer, const json_t *calls) {
    const CallForm *form = &writer->syntax->form;
    for (size_t i = 0; i < json_array_size(calls); i++) {
        const json_t *function = json_object_get(json_array_get(calls, i), "function");
        ByteView name = view_of(json_object_get(function, "name"));
        if (i && !form->is_list) write_text(writer, "\n");
        if (i && form->is_list) write_part(writer, PART_NEXT_CALL);
        else write_marker(writer), write_part(writer, PART_FIRST_CALL);
        write_data(writer, name);
        if (form->repeats_name) write_part(writer, PART_BETWEEN_NAMES), write_data(writer, name);
        write_part(writer, PART_AFTER_NAME);
        write_arguments(writer, json_object_get(function, "arguments"));
        write_parts(writer, PART_CALL_END, PART_TRAILER);
    }
    write_part(writer, PART_LIST_END);
}

static void write_instructions(Writer *writer, const json_t *tools) {
    write_text(writer, BEFORE_TOOLS);
    for (size_t i = 0; i < json_array_size(tools); i++)
        write_text(writer, "\n"), write_json(writer, json_object_get(json_array_get(tools, i), "function"));
    json_t *example = json_pack("[{s{ss s{ss}}}]", "function", "name", "NAME", "arguments", "KEY", "VALUE");
    write_text(writer, BEFORE_EXAMPLE), write_calls(writer, example), write_text(writer, AFTER_EXAMPLE);
    json_decref(example);
}

// Messages

static bool has_role(const json_t *message, const char *role) {
    return json_is_text(json_object_get(message, "role"), role);
}

static bool has_calls(const json_t *messages) {
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (json_object_get(json_array_get(messages, i), "tool_calls")) return true;
    return false;
}

static void write_content(Writer *writer, const json_t *message) {
    const json_t *content = json_object_get(message, "content");
    write_string(writer, content);
    for (size_t i = 0; i < json_array_size(content); i++)
        write_text(writer, i ? "\n" : ""), write_string(writer, json_object_get(json_array_get(content, i), "text"));
}

static void separate(Writer *writer, const char *separator) {
    if (writer->text.size) write_text(writer, separator);
}

// Takes `message`, and gives it what has been written under `key`.
static json_t *with_text(Writer *writer, json_t *message, const char *key) {
    ByteBuffer *text = &writer->text;
    text->failed |=
        json_object_set_new(message, key, json_stringn_nocheck(text->size ? (char *)text->bytes : "", text->size)) != 0;
    text->size = 0;
    return message;
}

static json_t *message_of(Writer *writer, const char *role) {
    return with_text(writer, json_pack("{ss}", "role", role), "content");
}

static void write_result(Writer *writer, const json_t *message) {
    const Marker end = {.text = BYTES_OF("</tool_response>")};
    Writer result = {0};
    write_content(&result, message);
    write_text(writer, "<tool_response>\n"), write_without(writer, bytes_view(&result.text), &end, 1);
    write_text(writer, "\n</tool_response>");
    writer->text.failed |= result.text.failed;
    free(result.text.bytes);
}

// Results, and a user's message right after them, become one message, since many templates want roles to alternate.
static json_t *gather_results(Writer *writer, const json_t *messages, size_t *index) {
    const json_t *message;
    for (; has_role(message = json_array_get(messages, *index), "tool"); ++*index)
        separate(writer, "\n"), write_result(writer, message);
    if (has_role(message, "user")) separate(writer, "\n\n"), write_content(writer, message), ++*index;
    return message_of(writer, "user");
}

static bool shows_calls_of(ToolSupport support, const json_t *message) {
    return support.shows_calls && (!support.needs_null || json_is_null(json_object_get(message, "content")));
}

static json_t *rewrite_history(Writer *writer, ToolSupport support, const json_t *given) {
    json_t *messages = json_array();
    for (size_t i = 0; i < json_array_size(given);) {
        json_t *message = json_array_get(given, i), *calls = json_object_get(message, "tool_calls");
        if (has_role(message, "tool") && !support.shows_results) message = gather_results(writer, given, &i);
        else if (i++, json_array_size(calls) && !shows_calls_of(support, message)) {
            write_content(writer, message), separate(writer, "\n"), write_calls(writer, calls);
            json_object_del(message = with_text(writer, json_copy(message), "content"), "tool_calls");
        } else json_incref(message);
        writer->text.failed |= json_array_append_new(messages, message) != 0;
    }
    return messages;
}

// Puts the tools into the first message if that is the system's, and otherwise into a new one before it.
static void add_to_system(Writer *writer, ToolSupport support, json_t *messages, const json_t *tools) {
    json_t *first = json_array_get(messages, 0);
    if (has_role(first, "system")) write_content(writer, first), json_array_remove(messages, 0);
    if (support.tools == TOOLS_UNSEEN) separate(writer, "\n\n"), write_instructions(writer, tools);
    json_t *system = message_of(writer, "system");
    if (support.tools == TOOLS_IN_SYSTEM_MESSAGE) {
        for (size_t i = 0; i < json_array_size(tools); i++)
            write_text(writer, i ? ", " : "["),
                write_json(writer, json_object_get(json_array_get(tools, i), "function"));
        write_text(writer, "]"), with_text(writer, system, "tools");
    }
    writer->text.failed |= json_array_insert_new(messages, 0, system) != 0;
}

// For a template that has no place for a system's message.
static void merge_system_into_user(Writer *writer, json_t *messages) {
    write_content(writer, json_array_get(messages, 0)), json_array_remove(messages, 0);
    if (has_role(json_array_get(messages, 0), "user"))
        separate(writer, "\n\n"), write_content(writer, json_array_get(messages, 0)), json_array_remove(messages, 0);
    writer->text.failed |= json_array_insert_new(messages, 0, message_of(writer, "user")) != 0;
}

static bool render(const ChatFormat *format, const Writer *writer, Conversation conversation, JinjaOutput *prompt,
                   Error *error) {
    *prompt = (JinjaOutput){0};
    return (!writer->text.failed || FAIL(error, "out of memory")) && prompt_render(format, conversation, prompt, error);
}

bool tool_prompt_render(const ChatFormat *format, ToolSupport support, Conversation conversation, JinjaOutput *prompt,
                        Error *error) {
    Writer writer = {.syntax = chat_format_syntax(format)};
    conversation.adapts_tools = false;
    if (!writer.syntax->form.exists || !(conversation.tools || has_calls(conversation.messages)))
        return prompt_render(format, conversation, prompt, error);
    if (!(writer.to_json = jinja_compile(BYTES_OF("{{ value | tojson }}"), error))) return false;
    json_t *messages = rewrite_history(&writer, support, conversation.messages);
    bool instructs = conversation.tools && support.tools == TOOLS_UNSEEN;
    if (conversation.tools && support.tools != TOOLS_IN_VARIABLE)
        add_to_system(&writer, support, messages, conversation.tools), conversation.tools = NULL;
    conversation.messages = messages;
    bool ok = render(format, &writer, conversation, prompt, error);
    if (instructs && !prompt->is_exhausted &&
        !(ok && memmem(prompt->text, prompt->size, BEFORE_TOOLS, strlen(BEFORE_TOOLS)))) {
        free(prompt->text);
        merge_system_into_user(&writer, messages);
        ok = render(format, &writer, conversation, prompt, error);
    }
    json_decref(messages);
    jinja_free(writer.to_json);
    free(writer.text.bytes);
    return ok;
}
