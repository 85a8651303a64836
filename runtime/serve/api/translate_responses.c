// From a body of /v1/responses to one of /v1/chat/completions.
#include <stdlib.h>

#include "runtime/base/json.h"
#include "runtime/serve/api/transcript.h"
#include "runtime/serve/api/translation.h"

#define NO_STATE "this server stores nothing, so send the whole conversation as 'input'"

enum { MAX_NAMESPACE_BYTES = 256 };

// The model knows a tool in a namespace by both names.
static json_t *joined_name(const json_t *space, const json_t *name) {
    if (!json_string_length(space)) return json_incref((json_t *)name);
    return json_sprintf("%s__%s", json_string_value(space), json_string_value(name));
}

// Input

static bool add_parts(Transcript *transcript, const json_t *content, Refusal *refusal) {
    if (!json_is_string(content) && !json_is_array(content))
        return REFUSE(refusal, "input", "a content or an output in 'input' must be a string or a list of parts");
    transcript_add_text(transcript, string_bytes(content));
    for (size_t i = 0; i < json_array_size(content); i++) {
        const json_t *part = json_array_get(content, i);
        bool is_text = has_type(part, "input_text") || has_type(part, "output_text") || has_type(part, "text");
        const json_t *text = is_text                     ? field_of(part, "text")
                             : has_type(part, "refusal") ? field_of(part, "refusal")
                                                         : NULL;
        if (!json_is_string(text)) return refuse_part(refusal, "input", part);
        transcript_add_text(transcript, string_bytes(text));
    }
    return true;
}

static bool add_message(Transcript *transcript, const json_t *item, Refusal *refusal) {
    const json_t *role = field_of(item, "role");
    if (!json_is_text(role, "user") && !json_is_text(role, "assistant") && !json_is_text(role, "system") &&
        !json_is_text(role, "developer"))
        return REFUSE(refusal, "input",
                      "the role of a message in 'input' must be system, developer, user or assistant");
    transcript_begin(transcript, json_string_value(role));
    return add_parts(transcript, field_of(item, "content"), refusal);
}

// A client may have kept only a summary, or only what another server encrypted.
static void add_reasoning(Transcript *transcript, const json_t *item) {
    const json_t *parts = field_of(item, json_array_size(field_of(item, "content")) ? "content" : "summary");
    if (json_array_size(parts)) transcript_begin(transcript, "assistant");
    for (size_t i = 0; i < json_array_size(parts); i++)
        transcript_add_reasoning(transcript, string_bytes(field_of(json_array_get(parts, i), "text")));
}

static bool add_call(Transcript *transcript, const json_t *item, Refusal *refusal) {
    bool is_custom = has_type(item, "custom_tool_call");
    json_t *name = field_of(item, "name"), *text = field_of(item, is_custom ? "input" : "arguments");
    if (!json_is_string(name) || !json_is_string(text))
        return REFUSE(refusal, "input", "a call in 'input' must have a 'name', and a string as its '%s'",
                      is_custom ? "input" : "arguments");
    json_t *wrapped = is_custom ? json_pack("{sO}", "input", text) : NULL;
    transcript_begin(transcript, "assistant");
    transcript_add_call(transcript, field_of(item, "call_id"), joined_name(field_of(item, "namespace"), name),
                        is_custom ? json_as_string(wrapped) : json_incref(text));
    json_decref(wrapped);
    return true;
}

static bool is_of_hosted_tool(const json_t *item) {
    static const char *const types[] = {"web_search_call",       "file_search_call", "code_interpreter_call",
                                        "image_generation_call", "mcp_call",         "mcp_list_tools"};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        if (has_type(item, types[i])) return true;
    return false;
}

static bool add_item(Transcript *transcript, const json_t *item, Refusal *refusal) {
    if (has_type(item, "message") || !field_of(item, "type")) return add_message(transcript, item, refusal);
    if (has_type(item, "reasoning")) return add_reasoning(transcript, item), true;
    if (has_type(item, "function_call") || has_type(item, "custom_tool_call"))
        return add_call(transcript, item, refusal);
    if (has_type(item, "function_call_output") || has_type(item, "custom_tool_call_output")) {
        transcript_begin_result(transcript, field_of(item, "call_id"));
        return add_parts(transcript, field_of(item, "output"), refusal);
    }
    if (has_type(item, "item_reference")) return REFUSE(refusal, "input", "'input' refers to an item, but " NO_STATE);
    return is_of_hosted_tool(item) || refuse_part(refusal, "input", item);
}

static bool translate_input(json_t *body, Renames *renames, Refusal *refusal) {
    const json_t *instructions = field_of(body, "instructions"), *input = field_of(body, "input");
    if (instructions && !json_is_string(instructions))
        return REFUSE(refusal, "instructions", "'instructions' must be a string");
    if (!json_is_string(input) && !json_is_array(input))
        return REFUSE(refusal, "input", "'input' must be a string or a list of items");
    Transcript transcript = {0};
    if (json_string_length(instructions)) transcript_begin(&transcript, "system");
    transcript_add_text(&transcript, string_bytes(instructions));
    if (json_is_string(input)) transcript_begin(&transcript, "user");
    transcript_add_text(&transcript, string_bytes(input));
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(input); i++)
        ok = add_item(&transcript, json_array_get(input, i), refusal);
    json_t *messages = transcript_finish(&transcript);
    if (!ok) return json_decref(messages), false;
    return field_translate(body, (Rename){"input", "messages"}, messages, renames, refusal);
}

// Tools

// A custom tool takes text, which the model gives as the one argument of a function. Its grammar is only shown.
static json_t *custom_tool(const json_t *name, const json_t *tool) {
    json_t *schema = json_pack("{ss s{s{ss sO*}} s[s]}", "type", "object", "properties", "input", "type", "string",
                               "description", field_of(field_of(tool, "format"), "definition"), "required", "input");
    json_t *function = schema ? function_tool(name, tool, schema) : NULL;
    json_decref(schema);
    return function;
}

// Tools of other types run on OpenAI's servers, or have a schema that only their models know.
static bool add_tool(CompletionParams *params, json_t *tools, const json_t *tool, const json_t *space,
                     Refusal *refusal) {
    enum { ENTRY_BYTES = 512 };
    bool is_custom = has_type(tool, "custom");
    if (!is_custom && !has_type(tool, "function") && json_is_string(field_of(tool, "type"))) return true;
    const json_t *given = field_of(tool, "name");
    if (!json_is_string(given) || !json_is_string(field_of(tool, "type")))
        return REFUSE(refusal, "tools", "each of the 'tools' must have a 'type' and a 'name'");
    json_t *name = joined_name(space, given);
    bool ok =
        name && json_array_append_new(tools, is_custom ? custom_tool(name, tool)
                                                       : function_tool(name, tool, field_of(tool, "parameters"))) == 0;
    if (ok && (is_custom || space)) {
        json_t *sent = json_pack("{sO sO* sb}", "name", given, "namespace", space, "is_custom", is_custom);
        ok = json_object_set_new(params->sent_tools, json_string_value(name), sent) == 0;
        params->sent_tools_bytes += ENTRY_BYTES + 2 * json_string_length(name);
    }
    json_decref(name);
    return ok || FAIL(&refusal->error, "out of memory");
}

static bool add_namespace(CompletionParams *params, json_t *tools, const json_t *given, Refusal *refusal) {
    const json_t *name = field_of(given, "name"), *members = field_of(given, "tools");
    if (!json_string_length(name) || json_string_length(name) > MAX_NAMESPACE_BYTES || !json_is_array(members))
        return REFUSE(refusal, "tools", "a namespace must have a name of 1 to %d bytes, and a list of tools",
                      MAX_NAMESPACE_BYTES);
    for (size_t i = 0; i < json_array_size(members); i++)
        if (!add_tool(params, tools, json_array_get(members, i), name, refusal)) return false;
    return true;
}

static bool translate_tools(CompletionParams *params, json_t *body, Refusal *refusal) {
    const json_t *given = field_of(body, "tools");
    if (!json_is_array(given)) return !given || REFUSE(refusal, "tools", "'tools' must be a list");
    json_t *tools = json_array();
    params->sent_tools = json_object();
    for (size_t i = 0; i < json_array_size(given); i++) {
        const json_t *tool = json_array_get(given, i);
        if (!(has_type(tool, "namespace") ? add_namespace(params, tools, tool, refusal)
                                          : add_tool(params, tools, tool, NULL, refusal)))
            return json_decref(tools), false;
    }
    return field_set(body, "tools", tools, refusal);
}

static bool names_tool(const json_t *choice) {
    return (has_type(choice, "function") || has_type(choice, "custom")) && json_is_string(field_of(choice, "name"));
}

static json_t *named_tool(const json_t *choice) {
    json_t *name = joined_name(field_of(choice, "namespace"), field_of(choice, "name"));
    json_t *tool = function_tool(name, NULL, NULL);
    json_decref(name);
    return tool;
}

static bool translate_tool_choice(json_t *body, Refusal *refusal) {
    const json_t *given = field_of(body, "tool_choice"), *allowed = field_of(given, "tools");
    if (!json_is_object(given)) return true;
    if (names_tool(given)) return field_set(body, "tool_choice", named_tool(given), refusal);
    if (!has_type(given, "allowed_tools"))
        return REFUSE(refusal, "tool_choice", "'tool_choice' can name only a function or a custom tool");
    json_t *tools = json_array();
    for (size_t i = 0; tools && i < json_array_size(allowed); i++)
        if (names_tool(json_array_get(allowed, i)) &&
            json_array_append_new(tools, named_tool(json_array_get(allowed, i))))
            json_decref(tools), tools = NULL;
    return field_set(body, "tool_choice",
                     json_pack("{ss s{sO* so}}", "type", "allowed_tools", "allowed_tools", "mode",
                               field_of(given, "mode"), "tools", tools),
                     refusal);
}

// The rest

static bool translate_output(json_t *body, Renames *renames, Refusal *refusal) {
    const json_t *text, *reasoning;
    if (!field_object(body, "text", &text, refusal) || !field_object(body, "reasoning", &reasoning, refusal))
        return false;
    const json_t *verbosity = field_of(text, "verbosity"), *effort = field_of(reasoning, "effort");
    json_t *format = field_of(text, "format");
    if (verbosity && !json_is_text(verbosity, "medium")) return refuse_field(refusal, "text.verbosity");
    if (field_of(reasoning, "mode") && !json_is_text(field_of(reasoning, "mode"), "standard"))
        return refuse_field(refusal, "reasoning.mode");
    return set_reasoning(body, effort ? json_boolean(!json_is_text(effort, "none")) : NULL, reasoning, refusal) &&
           (!format ||
            field_translate(body, (Rename){"text.format", "response_format"}, json_incref(format), renames, refusal));
}

static bool check_fields(const json_t *body, Refusal *refusal) {
    static const char *const known[] = {GENERATION_FIELDS,
                                        "input",
                                        "instructions",
                                        "max_output_tokens",
                                        "tools",
                                        "tool_choice",
                                        "parallel_tool_calls",
                                        "max_tool_calls",
                                        "text",
                                        "reasoning",
                                        "include",
                                        "top_logprobs",
                                        "truncation",
                                        "chat_template_kwargs",
                                        NULL};
    static const char *const stateful[] = {"previous_response_id", "conversation", "prompt"};
    const json_t *included = field_of(body, "include");
    for (size_t i = 0; i < COUNT_OF(stateful); i++)
        if (field_of(body, stateful[i]))
            return REFUSE(refusal, stateful[i], "'%s' is not supported: " NO_STATE, stateful[i]);
    bool wants_logprobs = json_number_value(field_of(body, "top_logprobs")) != 0;
    for (size_t i = 0; i < json_array_size(included); i++)
        wants_logprobs |= json_is_text(json_array_get(included, i), "message.output_text.logprobs");
    if (wants_logprobs)
        return REFUSE(refusal, field_of(body, "top_logprobs") ? "top_logprobs" : "include",
                      "log-probabilities come only from /v1/chat/completions and /v1/completions");
    return fields_are_among(body, known, refusal);
}

static bool keep_repeated(CompletionParams *params, const json_t *body, Refusal *refusal) {
    static const char *const keys[] = {"instructions", "tools",       "tool_choice", "parallel_tool_calls", "text",
                                       "reasoning",    "temperature", "top_p",       "max_output_tokens"};
    json_t *members =
        json_pack("{s[] ss sb sb}", "tools", "tool_choice", "auto", "parallel_tool_calls", true, "store", false);
    for (size_t i = 0; members && i < COUNT_OF(keys); i++)
        if (field_of(body, keys[i]) && json_object_set(members, keys[i], field_of(body, keys[i])) != 0)
            json_decref(members), members = NULL;
    params->repeated = json_dumps(members, JSON_COMPACT | JSON_EMBED);
    json_decref(members);
    return params->repeated || FAIL(&refusal->error, "out of memory");
}

bool translate_responses(CompletionParams *params, json_t *body, Refusal *refusal) {
    return check_fields(body, refusal) && keep_repeated(params, body, refusal) &&
           translate_input(body, &params->renames, refusal) && translate_tools(params, body, refusal) &&
           translate_tool_choice(body, refusal) && translate_output(body, &params->renames, refusal) &&
           field_rename(body, (Rename){"max_output_tokens", "max_tokens"}, &params->renames, refusal) &&
           params_read_chat(params, body, refusal);
}
