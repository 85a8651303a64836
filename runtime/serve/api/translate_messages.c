// From a body of Anthropic's /v1/messages to one of /v1/chat/completions.
#include <ctype.h>
#include <stdlib.h>

#include "runtime/base/json.h"
#include "runtime/serve/api/transcript.h"
#include "runtime/serve/api/translation.h"

// Messages

// Claude Code starts its system prompt with "x-anthropic-billing-header: key=value; key=value;". The values change
// between requests, so no prefix could be reused.
static ByteView without_stamp(ByteView text) {
    const ByteView header = BYTES_OF("x-anthropic-billing-header:");
    if (!bytes_start_with(text, header)) return text;
    for (size_t at = header.size;; at++) {
        while (at < text.size && isspace(text.bytes[at])) at++;
        size_t start = at;
        while (at < text.size && isgraph(text.bytes[at]) && text.bytes[at] != ';') at++;
        if (at == text.size || text.bytes[at] != ';' || !memchr(text.bytes + start, '=', at - start))
            return bytes_between(text, start, text.size);
    }
}

static bool add_texts(Transcript *transcript, const json_t *content, const char *field, Refusal *refusal);

// Of a block that may stand wherever text may.
static bool add_text(Transcript *transcript, const json_t *block, const char *field, Refusal *refusal) {
    const json_t *source = field_of(block, "source");
    const json_t *text = has_type(block, "text")                                   ? field_of(block, "text")
                         : has_type(block, "tool_reference")                       ? field_of(block, "tool_name")
                         : has_type(block, "document") && has_type(source, "text") ? field_of(source, "data")
                                                                                   : NULL;
    static const char *const labels[] = {"title", "source", "context"}; // of a document or a search result
    for (size_t i = 0; i < COUNT_OF(labels); i++)
        transcript_add_text(transcript, string_bytes(field_of(block, labels[i])));
    if (has_type(block, "search_result")) return add_texts(transcript, field_of(block, "content"), field, refusal);
    if (!json_is_string(text)) return refuse_part(refusal, field, block);
    bool starts_prompt = strcmp(field, "system") == 0;
    transcript_add_text(transcript, starts_prompt ? without_stamp(string_bytes(text)) : string_bytes(text));
    return true;
}

static bool add_texts(Transcript *transcript, const json_t *content, const char *field, Refusal *refusal) {
    if (content && !json_is_string(content) && !json_is_array(content))
        return REFUSE(refusal, field, "content in '%s' must be a string or a list of blocks", field);
    ByteView text = string_bytes(content);
    transcript_add_text(transcript, strcmp(field, "system") == 0 ? without_stamp(text) : text);
    for (size_t i = 0; i < json_array_size(content); i++)
        if (!add_text(transcript, json_array_get(content, i), field, refusal)) return false;
    return true;
}

// What only Anthropic's servers can have written or can read, and notes on a tool that is listed in any case.
static bool is_passed_over(const json_t *block) {
    const char *type = json_string_value(field_of(block, "type"));
    return type && (strstr(type, "_tool_use") || strstr(type, "_tool_result") || has_type(block, "redacted_thinking") ||
                    (has_type(block, "tool_addition") && has_type(field_of(block, "tool"), "tool_reference")));
}

static bool add_call(Transcript *transcript, const json_t *block, Refusal *refusal) {
    json_t *name = field_of(block, "name"), *input = field_of(block, "input");
    if (!json_is_string(name) || !json_is_object(input))
        return REFUSE(refusal, "messages", "a tool_use block must have a 'name', and an object as its 'input'");
    transcript_add_call(transcript, field_of(block, "id"), json_incref(name), json_as_string(input));
    return true;
}

static bool add_result(Transcript *transcript, const json_t *block, Refusal *refusal) {
    transcript_begin_result(transcript, field_of(block, "tool_use_id"));
    if (json_is_true(field_of(block, "is_error"))) transcript_add_text(transcript, BYTES_OF("Error:"));
    return add_texts(transcript, field_of(block, "content"), "messages", refusal);
}

// Each result of a tool is a message of its own, and the user's other blocks around them make others.
static bool add_blocks(Transcript *transcript, const char *role, const json_t *blocks, Refusal *refusal) {
    bool ok = true, has_begun = false, is_assistant = strcmp(role, "assistant") == 0;
    for (size_t i = 0; ok && i < json_array_size(blocks); i++) {
        const json_t *block = json_array_get(blocks, i);
        if (is_passed_over(block)) continue;
        bool is_result = !is_assistant && has_type(block, "tool_result");
        if (!is_result && !has_begun) transcript_begin(transcript, role);
        has_begun = !is_result;
        if (is_result) ok = add_result(transcript, block, refusal);
        else if (is_assistant && has_type(block, "tool_use")) ok = add_call(transcript, block, refusal);
        else if (is_assistant && has_type(block, "thinking"))
            transcript_add_reasoning(transcript, string_bytes(field_of(block, "thinking")));
        else ok = add_text(transcript, block, "messages", refusal);
    }
    return ok;
}

static bool add_message(Transcript *transcript, const json_t *message, size_t index, Refusal *refusal) {
    const json_t *role = field_of(message, "role"), *content = field_of(message, "content");
    if (!json_is_text(role, "user") && !json_is_text(role, "assistant") && !json_is_text(role, "system"))
        return REFUSE(refusal, "messages", "the role of message %zu must be user, assistant or system", index);
    if (json_is_array(content)) return add_blocks(transcript, json_string_value(role), content, refusal);
    transcript_begin(transcript, json_string_value(role));
    return add_texts(transcript, content, "messages", refusal);
}

// A last message that is the assistant's text is to be continued.
static bool translate_conversation(json_t *body, Refusal *refusal) {
    const json_t *system = field_of(body, "system"), *given = field_of(body, "messages");
    if (!json_array_size(given))
        return REFUSE(refusal, "messages", "'messages' must be a list of at least one message");
    Transcript transcript = {0};
    if (json_string_length(system) || json_array_size(system)) transcript_begin(&transcript, "system");
    bool ok = add_texts(&transcript, system, "system", refusal);
    for (size_t i = 0; ok && i < json_array_size(given); i++)
        ok = add_message(&transcript, json_array_get(given, i), i, refusal);
    const json_t *last = transcript.last;
    bool continues = json_is_text(field_of(last, "role"), "assistant") && !field_of(last, "tool_calls");
    json_t *messages = transcript_finish(&transcript);
    if (!ok) return json_decref(messages), false;
    return field_set(body, "messages", messages, refusal) &&
           field_set(body, "continue_final_message", json_boolean(continues), refusal);
}

// Tools

// Templates have no place for a tool's examples but its description. False if there is no memory.
static bool describe_examples(json_t *tool) {
    const json_t *examples = field_of(tool, "input_examples");
    if (!json_array_size(examples)) return true;
    const char *description = json_string_value(field_of(tool, "description"));
    char *text = json_dumps(examples, 0);
    json_t *whole = text ? json_sprintf("%s\nExamples of input: %s", description ? description : "", text) : NULL;
    free(text);
    return json_object_set_new(tool, "description", whole) == 0;
}

// One with a type of its own runs on Anthropic's servers, or has a schema that only their models know.
static bool translate_tools(json_t *body, Refusal *refusal) {
    const json_t *given = field_of(body, "tools");
    if (!json_is_array(given)) return !given || REFUSE(refusal, "tools", "'tools' must be a list");
    json_t *tools = json_array();
    for (size_t i = 0; tools && i < json_array_size(given); i++) {
        json_t *tool = json_array_get(given, i);
        if (field_of(tool, "type") && !has_type(tool, "custom")) continue;
        if (!json_is_string(field_of(tool, "name")))
            return json_decref(tools), REFUSE(refusal, "tools", "tool %zu must have a name", i);
        if (!describe_examples(tool) ||
            json_array_append_new(tools, function_tool(field_of(tool, "name"), tool, field_of(tool, "input_schema"))))
            json_decref(tools), tools = NULL;
    }
    return field_set(body, "tools", tools, refusal);
}

static bool translate_tool_choice(json_t *body, Refusal *refusal) {
    const json_t *given = field_of(body, "tool_choice"), *name = field_of(given, "name");
    bool is_serial = false;
    if (!given) return true;
    if (!has_type(given, "auto") && !has_type(given, "none") && !has_type(given, "any") &&
        !(has_type(given, "tool") && json_is_string(name)))
        return REFUSE(refusal, "tool_choice", "'tool_choice' must have the type auto, any, none, or tool with a name");
    return field_boolean(given, "disable_parallel_tool_use", &is_serial, refusal) &&
           field_set(body, "parallel_tool_calls", json_boolean(!is_serial), refusal) &&
           field_set(body, "tool_choice",
                     has_type(given, "tool")  ? function_tool(name, NULL, NULL)
                     : has_type(given, "any") ? json_string("required")
                                              : json_incref(field_of(given, "type")),
                     refusal);
}

// The rest

static bool translate_output(json_t *body, Renames *renames, Refusal *refusal) {
    static const char *const known[] = {"effort", "format", NULL};
    const json_t *config, *thinking;
    if (!field_object(body, "output_config", &config, refusal) || !fields_are_among(config, known, refusal) ||
        !field_object(body, "thinking", &thinking, refusal) ||
        !set_reasoning(body, json_boolean(thinking && !has_type(thinking, "disabled")), config, refusal))
        return false;
    json_t *format = field_of(config, "format");
    return format ? field_translate(body, (Rename){"output_config.format", "response_format"}, json_incref(format),
                                    renames, refusal)
                  : field_rename(body, (Rename){"output_format", "response_format"}, renames, refusal);
}

static bool translate_user(json_t *body, Renames *renames, Refusal *refusal) {
    json_t *id = field_of(field_of(body, "metadata"), "user_id");
    return !id || field_translate(body, (Rename){"metadata.user_id", "user"}, json_incref(id), renames, refusal);
}

// In Anthropic's words, from which Claude Code learns how much of its conversation to compact.
static void explain_length(const CompletionParams *params, Refusal *refusal) {
    if (!refusal->code || strcmp(refusal->code, "context_length_exceeded") != 0) return;
    size_t count = params->requests->prompt.count, context = params->catalog->model->context;
    if (count > context) error_prefix(&refusal->error, "prompt is too long: %zu tokens > %zu maximum", count, context);
    else error_prefix(&refusal->error, "prompt is too long");
}

// `context_management` lets a server shorten a conversation. This one keeps it whole, or refuses it.
bool translate_messages(CompletionParams *params, json_t *body, Refusal *refusal) {
    static const char *const known[] = {GENERATION_FIELDS,
                                        "messages",
                                        "system",
                                        "max_tokens",
                                        "stop_sequences",
                                        "tools",
                                        "tool_choice",
                                        "thinking",
                                        "output_config",
                                        "output_format",
                                        "chat_template_kwargs",
                                        "metadata",
                                        "cache_control",
                                        "context_management",
                                        "inference_geo",
                                        "speed",
                                        NULL};
    params->may_draw_nothing = true;
    bool ok = fields_are_among(body, known, refusal) && translate_conversation(body, refusal) &&
              translate_tools(body, refusal) && translate_tool_choice(body, refusal) &&
              translate_output(body, &params->renames, refusal) && translate_user(body, &params->renames, refusal) &&
              field_rename(body, (Rename){"stop_sequences", "stop"}, &params->renames, refusal) &&
              params_read_chat(params, body, refusal);
    if (!ok) explain_length(params, refusal);
    return ok;
}
