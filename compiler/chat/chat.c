#include "compiler/chat/chat.h"

#include <stdlib.h>

#include "compiler/base/text.h"
#include "compiler/weights/checkpoint.h"
#include "runtime/chat/syntax.h"
#include "runtime/jinja/jinja.h"

#define TOKENIZER_CONFIG "tokenizer_config.json"
#define ADVICE "; in a spec, 'chat_template: FILE' gives another template, and 'chat_template: none' builds without one"

// NULL if the folder has no such file.
static const char *path_in(Arena *arena, const char *folder, const char *name) {
    const char *path = folder ? arena_format(arena, "%s/%s", folder, name) : NULL;
    return path && file_exists(path) ? path : NULL;
}

static json_t *read_object_in(Arena *arena, const char *folder, const char *name) {
    const char *path = path_in(arena, folder, name);
    return path ? checkpoint_read_object(path) : NULL;
}

// Templates

static ByteView keep_checked(Arena *arena, ByteView source, const char *name) {
    Error error;
    JinjaTemplate *template = jinja_compile(source, &error);
    if (!template) fatal("%s: %s" ADVICE, name, error.message);
    jinja_free(template);
    return (ByteView){arena_copy(arena, source.bytes, source.size), source.size};
}

static ByteView template_in_file(Arena *arena, const char *path, Location named_at) {
    if (!path) return (ByteView){0};
    MappedFile file;
    Error error;
    if (!file_map(&file, path, &error)) fatal_at(named_at, "%s", error.message);
    ByteView source = keep_checked(arena, (ByteView){file.bytes, file.size}, path);
    file_unmap(&file);
    return source;
}

// `templates` is the default one itself, a list of {"name", "template"}, or an object by name.
static const json_t *find_named(const json_t *templates, const char *name) {
    if (json_is_object(templates)) return json_object_get(templates, name);
    if (!json_is_array(templates)) return text_equal(name, "default") ? templates : NULL;
    for (size_t i = json_array_size(templates); i-- > 0;) {
        const json_t *entry = json_array_get(templates, i);
        const char *found = json_string_value(json_object_get(entry, "name"));
        if (found && text_equal(found, name)) return json_object_get(entry, "template");
    }
    return NULL;
}

static ByteView template_in_config(Arena *arena, const json_t *config, const char *folder, const char *name) {
    const json_t *source = find_named(json_object_get(config, "chat_template"), name);
    if (!source || json_is_null(source)) return (ByteView){0};
    const char *place = arena_format(arena, "%s/" TOKENIZER_CONFIG ": the %s chat template", folder, name);
    if (!json_is_string(source)) fatal("%s is not a string" ADVICE, place);
    return keep_checked(arena, (ByteView){(const uint8_t *)json_string_value(source), json_string_length(source)},
                        place);
}

// As in transformers, any file of its own hides all of the configuration's templates.
static void read_templates(Arena *arena, ChatSections *chat, const char *folder, const json_t *config) {
    chat->template = template_in_file(arena, path_in(arena, folder, "chat_template.jinja"), (Location){0});
    chat->tool_template =
        template_in_file(arena, path_in(arena, folder, "additional_chat_templates/tool_use.jinja"), (Location){0});
    if (chat->template.bytes || chat->tool_template.bytes) return;
    chat->template = template_in_config(arena, config, folder, "default");
    chat->tool_template = template_in_config(arena, config, folder, "tool_use");
}

// Special tokens

// A token is a string, or an object with it as "content". Null takes one away.
static void set_token(json_t *tokens, const char *name, json_t *token) {
    if (json_is_null(token)) json_object_del(tokens, name);
    if (json_is_object(token)) token = json_object_get(token, "content");
    if (json_is_string(token) && json_object_set(tokens, name, token)) fatal("out of memory");
}

static void add_tokens(json_t *tokens, json_t *file) {
    const char *name;
    json_t *token, *extra = json_object_get(file, "extra_special_tokens");
    json_object_foreach (file, name, token)
        if (text_ends_with(name, "_token")) set_token(tokens, name, token);
    json_object_foreach (extra, name, token) set_token(tokens, name, token);
}

// transformers reads the map only beside a configuration from before `added_tokens_decoder`, and then prefers it.
static json_t *read_tokens(Arena *arena, const char *folder, json_t *config) {
    json_t *tokens = json_object();
    add_tokens(tokens, config);
    if (json_object_get(config, "added_tokens_decoder")) return tokens;
    json_t *map = read_object_in(arena, folder, "special_tokens_map.json");
    add_tokens(tokens, map);
    json_decref(map);
    return tokens;
}

static const char *summarize(const ChatSections *chat, const json_t *replies) {
    ByteView deciding = chat->tool_template.bytes ? chat->tool_template : chat->template;
    if (!deciding.bytes) return "no template";
    ReplySyntax syntax;
    Error error;
    bool has_calls = reply_syntax_read(&syntax, reply_syntax_choose(replies, deciding), &error) && syntax.header;
    reply_syntax_free(&syntax);
    return has_calls ? "a template, and a syntax for its tool calls" : "a template";
}

ChatSections chat_gather(Arena *arena, const ChatSpec *spec, const char *folder) {
    ChatSections chat = {0};
    json_t *replies = chat_spec_replies(arena, spec), *config = read_object_in(arena, folder, TOKENIZER_CONFIG);
    if (spec->template_name)
        chat.template = template_in_file(arena, spec->template_path, spec->template_name->location);
    else read_templates(arena, &chat, folder, config);
    chat.summary = summarize(&chat, replies);

    json_t *settings = json_pack("{s:o, s:o}", "tokens", read_tokens(arena, folder, config), "replies", replies);
    char *text = json_dumps(settings, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text) fatal("out of memory");
    chat.settings = arena_copy(arena, text, strlen(text));
    free(text);
    json_decref(settings);
    json_decref(config);
    return chat;
}
