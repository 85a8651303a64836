#include "compiler/spec/chat_spec.h"

#include <strings.h>

#include "compiler/base/text.h"
#include "compiler/spec/spec.h"
#include "runtime/text/chat/syntax.h"

void chat_spec_read_template(Arena *arena, ChatSpec *chat, const Yaml *value, const char *spec_path) {
    const char *name = yaml_tree_text(value, "chat_template");
    chat->template_name = value;
    chat->template_path = strcasecmp(name, "none") == 0 ? NULL : spec_locate(arena, spec_path, name);
}

static json_t *read_markers(Arena *arena, Yaml *value) {
    json_t *markers = json_array();
    YamlList texts = yaml_tree_scalars(arena, value, "a marker");
    FOR_EACH (text, texts) json_array_append_new(markers, json_string(text->scalar.text));
    return markers;
}

static json_t *read_flag(const Yaml *key) {
    const char *text = yaml_tree_text(key->value, key->scalar.text);
    if (strcasecmp(text, "true") != 0 && strcasecmp(text, "false") != 0)
        fatal_at(key->value->location, "%s must be true or false, not '%s'", key->scalar.text, text);
    return json_boolean(strcasecmp(text, "true") == 0);
}

static json_t *read_part(Arena *arena, const Yaml *key) {
    const char *name = key->scalar.text, *known[3 + MARKER_KINDS] = {"when", "header", "bare"};
    if (text_equal(name, "when") || text_equal(name, "header")) return json_string(yaml_tree_text(key->value, name));
    if (text_equal(name, "bare")) return read_flag(key);
    for (MarkerKind kind = 0; kind < MARKER_KINDS; kind++) {
        known[3 + kind] = reply_syntax_key(kind);
        if (text_equal(name, reply_syntax_key(kind))) return read_markers(arena, key->value);
    }
    fatal_at(key->location, "unknown key '%s'%s", name,
             text_suggest(arena, name, (StringList){known, 3 + MARKER_KINDS, 0}));
}

static json_t *read_syntax(Arena *arena, const Yaml *mapping) {
    json_t *entry = json_object();
    YamlList keys = yaml_tree_keys(mapping, "a syntax of replies");
    FOR_EACH (key, keys)
        if (json_object_set_new(entry, key->scalar.text, read_part(arena, key))) fatal("out of memory");
    ReplySyntax syntax;
    Error error;
    if (!reply_syntax_read(&syntax, entry, &error)) fatal_at(mapping->location, "%s", error.message);
    reply_syntax_free(&syntax);
    return entry;
}

void chat_spec_read_replies(Arena *arena, ChatSpec *chat, const Yaml *value) {
    YamlList replies = {0};
    if (value->kind != YAML_TREE_SEQUENCE) PUSH(arena, replies, (Yaml *)value);
    else
        FOR_EACH (item, value->items) PUSH(arena, replies, item);
    FOR_EACH (item, chat->replies) PUSH(arena, replies, item);
    chat->replies = replies;
}

void chat_spec_rest_on(Arena *arena, ChatSpec *chat, const ChatSpec *family) {
    YamlList replies = {0};
    FOR_EACH (item, chat->replies)
        if (!item->location.file->built_in) PUSH(arena, replies, item);
    FOR_EACH (item, family->replies) PUSH(arena, replies, item);
    chat->replies = replies;
}

json_t *chat_spec_replies(Arena *arena, const ChatSpec *chat) {
    json_t *entries = json_array();
    FOR_EACH (item, chat->replies) {
        json_t *entry = read_syntax(arena, item);
        if (!json_object_size(entry)) json_decref(entry); // a key with nothing after it
        else if (json_array_append_new(entries, entry)) fatal("out of memory");
    }
    return entries;
}
