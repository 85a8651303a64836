#include "runtime/text/chat/format.h"

#include <stdlib.h>

#include "runtime/base/json.h"
#include "runtime/base/numbers.h"
#include "runtime/base/text_file.h"
#include "runtime/text/chat/control_tokens.h"
#include "runtime/text/chat/parts.h"
#include "runtime/text/chat/prompt.h"
#include "runtime/text/chat/tool_prompt.h"
#include "runtime/text/text_stream.h"

struct ChatFormat {
    json_t *settings;
    JinjaTemplate *template, *tool_template; // either may be NULL
    ReplySyntax syntax;
    TemplateText text;
    ToolSupport tool_support[2]; // without tools, and with
};

const char *const reasoning_keys[] = {"reasoning_content", "reasoning", "thinking", "thought", NULL};

// Opening

static bool has_template(const Image *image) {
    return image_find(image, SECTION_CHAT_TEMPLATE).bytes || image_find(image, SECTION_CHAT_TOOL_TEMPLATE).bytes;
}

static json_t *read_settings(const Image *image, Error *error) {
    Section section;
    if (!image_read(image, SECTION_CHAT, &section, error)) return NULL;
    return json_parse((const char *)section.bytes, section.size, "the section '" SECTION_CHAT "'", error);
}

// NULL if the model's apply.
static const json_t *templates_of(const Adapter *adapter, const json_t *settings) {
    const json_t *templates = adapter ? json_object_get(adapter->text, "templates") : NULL;
    return chat_templates_apply(templates, json_object_get(settings, "replaced")) ? templates : NULL;
}

// A `when` may occur in a template that writes its calls in another way. A form is then known to be the wrong one.
static bool choose_syntax(ChatFormat *format, ByteView source, Error *error) {
    for (size_t index = 0;;) {
        const json_t *entry = reply_syntax_next(json_object_get(format->settings, "replies"), source, &index);
        reply_syntax_free(&format->syntax);
        if (!reply_syntax_read(&format->syntax, entry, error)) return false;
        if (!json_object_get(entry, "when") || !json_object_get(entry, "form") || !tool_calls_are_misread(format))
            return reply_syntax_look_in(&format->syntax, source), true;
    }
}

// Of two templates, the one added last decides the syntax.
static bool add_template(ChatFormat *format, JinjaTemplate **template, ByteView source, const char *name,
                         Error *error) {
    *template = jinja_compile(source, error);
    if (!*template) return error_prefix(error, "%s", name), false;
    return choose_syntax(format, source, error);
}

static bool add_built_in(ChatFormat *format, JinjaTemplate **template, const Image *image, const char *name,
                         Error *error) {
    Section section;
    if (!image_find(image, name).bytes) return true;
    return image_read(image, name, &section, error) &&
           add_template(format, template, (ByteView){section.bytes, section.size}, "the chat template", error);
}

static bool add_file(ChatFormat *format, const char *path, Error *error) {
    TextFile file;
    if (!text_file_open(&file, path, error)) return false;
    bool added = add_template(format, &format->template, file.text, path, error);
    text_file_close(&file);
    return added;
}

static bool add_adapters(ChatFormat *format, JinjaTemplate **template, const json_t *entry, Error *error) {
    const json_t *source = json_object_get(entry, "source");
    ByteView text = {(const uint8_t *)json_string_value(source), json_string_length(source)};
    return !source || add_template(format, template, text, "the adapter's chat template", error);
}

static bool add_templates(ChatFormat *format, const Image *image, const Adapter *adapter, const char *path,
                          Error *error) {
    if (path) return add_file(format, path, error);
    const json_t *own = templates_of(adapter, format->settings);
    if (own)
        return add_adapters(format, &format->template, json_object_get(own, "default"), error) &&
               add_adapters(format, &format->tool_template, json_object_get(own, "tool_use"), error);
    return (has_template(image) || FAIL(error, "this model has no chat template")) &&
           add_built_in(format, &format->template, image, SECTION_CHAT_TEMPLATE, error) &&
           add_built_in(format, &format->tool_template, image, SECTION_CHAT_TOOL_TEMPLATE, error);
}

static bool add_tokens(ChatFormat *format, const Adapter *adapter, Error *error) {
    json_t *tokens = json_object_get(format->settings, "tokens");
    json_t *own = adapter ? json_object_get(adapter->text, "tokens") : NULL;
    return !own || json_object_update(tokens, own) == 0 || FAIL(error, "out of memory");
}

static bool gather_text(ChatFormat *format, Error *error) {
    const JinjaTemplate *templates[] = {format->template, format->tool_template};
    for (size_t i = 0; i < COUNT_OF(templates); i++) {
        ByteView literals = templates[i] ? jinja_literals(templates[i]) : BYTES_OF("");
        bytes_append(&format->text.other, literals.bytes, literals.size);
    }
    return template_text_complete(&format->text, format, json_object_get(format->settings, "tokens")) ||
           FAIL(error, "out of memory");
}

bool chat_format_has_template(const Model *model, const Adapter *adapter) {
    if (has_template(&model->image)) return true;
    json_t *settings = read_settings(&model->image, &(Error){0});
    bool has_own = templates_of(adapter, settings) != NULL;
    json_decref(settings);
    return has_own;
}

ChatFormat *chat_format_open(const Model *model, const Adapter *adapter, const char *template_path, Error *error) {
    ChatFormat *format = calloc(1, sizeof *format);
    if (!format) return error_set(error, "out of memory"), NULL;
    if ((format->settings = read_settings(&model->image, error)) && add_tokens(format, adapter, error) &&
        add_templates(format, &model->image, adapter, template_path, error) && gather_text(format, error)) {
        for (int with_tools = 0; with_tools < 2; with_tools++)
            format->tool_support[with_tools] = tool_support_of(format, with_tools);
        return format;
    }
    chat_format_close(format);
    return NULL;
}

void chat_format_close(ChatFormat *format) {
    if (!format) return;
    reply_syntax_free(&format->syntax);
    jinja_free(format->template);
    jinja_free(format->tool_template);
    json_decref(format->settings);
    free(format->text.turns.bytes);
    free(format->text.other.bytes);
    free(format);
}

const ReplySyntax *chat_format_syntax(const ChatFormat *format) {
    return &format->syntax;
}

// Rendering

static const JinjaTemplate *template_for(const ChatFormat *format, bool with_tools) {
    return with_tools && format->tool_template ? format->tool_template : format->template;
}

static bool quotes(const JinjaTemplate *template, const char *word) {
    ByteView literals = jinja_literals(template);
    for (const char *at = (const char *)literals.bytes, *end = at + literals.size; at < end; at += strlen(at) + 1)
        if (strcmp(at, word) == 0) return true;
    return false;
}

// A template may build a marker from a role: a usual one, or one that it names.
static bool is_known_role(const JinjaTemplate *template, const json_t *role) {
    static const char *const usual[] = {"user", "assistant", "tool", "system", "developer"};
    for (size_t i = 0; i < COUNT_OF(usual); i++)
        if (json_is_text(role, usual[i])) return true;
    const char *word = json_string_value(role);
    return word && strspn(word, "abcdefghijklmnopqrstuvwxyz_") == json_string_length(role) && quotes(template, word);
}

typedef struct Rendering {
    const JinjaTemplate *template;
    bool refuses_non_text;
} Rendering;

static JinjaTraits describe_message(const void *context, const json_t *message, const char *key) {
    const Rendering *rendering = context;
    const json_t *role = json_object_get(message, "role");
    if (strcmp(key, "role") == 0)
        return (JinjaTraits){.origin = is_known_role(rendering->template, role) ? ORIGIN_TEMPLATE : ORIGIN_CLIENT};
    bool is_content = strcmp(key, "content") == 0, is_answer = is_content;
    for (const char *const *name = reasoning_keys; *name; name++) is_answer |= strcmp(key, *name) == 0;
    return (JinjaTraits){is_answer && json_is_text(role, "assistant") ? ORIGIN_ASSISTANT : ORIGIN_CLIENT,
                         is_content && rendering->refuses_non_text};
}

static void add_variable(ByteBuffer *variables, JinjaVariable variable) {
    bytes_append(variables, &variable, sizeof variable);
}

// A variable that gives a special token another text is the client's, like any other.
static void add_named_variables(ByteBuffer *variables, json_t *tokens, json_t *given) {
    const char *name;
    json_t *value;
    json_object_foreach (tokens, name, value)
        if (json_is_string(value)) add_variable(variables, (JinjaVariable){name, value, .origin = ORIGIN_TEMPLATE});
    json_object_foreach (given, name, value)
        if (!json_is_string(value) || !json_equal(value, json_object_get(tokens, name)))
            add_variable(variables, (JinjaVariable){name, .value = value});
}

bool prompt_render(const ChatFormat *format, Conversation conversation, JinjaOutput *prompt, Error *error) {
    *prompt = (JinjaOutput){0};
    bool with_tools = conversation.tools && !json_is_null(conversation.tools);
    if (conversation.adapts_tools)
        return tool_prompt_render(format, format->tool_support[with_tools], conversation, prompt, error);
    Rendering rendering = {template_for(format, with_tools), conversation.refuses_non_text};
    if (!rendering.template) return FAIL(error, "this model's only chat template is for conversations with tools");

    ByteBuffer variables = {0}; // later ones win
    add_variable(&variables, (JinjaVariable){.name = "documents"});
    add_named_variables(&variables, json_object_get(format->settings, "tokens"), (json_t *)conversation.variables);
    add_variable(&variables,
                 (JinjaVariable){"messages", conversation.messages, .describe = describe_message, &rendering});
    add_variable(&variables, (JinjaVariable){"tools", .value = conversation.tools});
    add_variable(&variables,
                 (JinjaVariable){"add_generation_prompt", .value = json_boolean(conversation.add_generation_prompt)});

    bool ok = (!variables.failed || FAIL(error, "out of memory")) &&
              jinja_render(rendering.template, (const JinjaVariable *)variables.bytes,
                           variables.size / sizeof(JinjaVariable), JINJA_LIMITS, prompt, error);
    if (!ok) error_prefix(error, "the chat template");
    free(variables.bytes);
    return ok;
}

bool chat_format_quotes(const ChatFormat *format, bool with_tools, const char *word) {
    const JinjaTemplate *template = template_for(format, with_tools);
    return template && quotes(template, word);
}

bool chat_format_reads(const ChatFormat *format, bool with_tools, const char *variable) {
    const JinjaTemplate *template = template_for(format, with_tools);
    return template && jinja_mentions(template, variable);
}

bool chat_format_can_hold_calls(const ChatFormat *format) {
    return format->syntax.form.exists;
}

bool chat_format_takes_tools(const ChatFormat *format) {
    return format->syntax.form.exists || chat_format_reads(format, true, "tools");
}

// Markers

uint8_t *chat_format_control_tokens(const ChatFormat *format, const Tokenizer *tokenizer) {
    return control_tokens_find(tokenizer, &format->text, &format->syntax);
}

const char *chat_format_marker(const ChatFormat *format, const Tokenizer *tokenizer, int32_t token, size_t *size) {
    ByteView text = control_token_is_hidden(tokenizer, token) ? text_of_token(tokenizer, token) : BYTES_OF("");
    if (!text.size || !reply_syntax_holds(&format->syntax, text)) return NULL;
    *size = text.size;
    return (const char *)text.bytes;
}
