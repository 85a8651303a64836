#include "compiler/spec/chat_spec.h"

#include <strings.h>

#include "compiler/base/text.h"
#include "compiler/spec/spec.h"
#include "runtime/text/chat/syntax.h"

static const char *locate_unless_none(Arena *arena, const char *spec_path, const char *name) {
    return strcasecmp(name, "none") == 0 ? NULL : spec_locate(arena, spec_path, name);
}

void chat_spec_read_tokenizer(Arena *arena, ChatSpec *chat, const Yaml *value, const char *spec_path) {
    chat->tokenizer_name = value;
    chat->tokenizer_folder = locate_unless_none(arena, spec_path, yaml_tree_text(value, "tokenizer"));
}

void chat_spec_read_pre_tokenizer(ChatSpec *chat, const Yaml *value) {
    chat->pre_tokenizer = yaml_tree_text(value, "pre_tokenizer");
}

void chat_spec_read_template(Arena *arena, ChatSpec *chat, const Yaml *value, const char *spec_path) {
    chat->template_name = value;
    chat->template_path = locate_unless_none(arena, spec_path, yaml_tree_text(value, "chat_template"));
}

static json_t *read_texts(Arena *arena, Yaml *value, const char *what) {
    json_t *list = json_array();
    YamlList texts = yaml_tree_scalars(arena, value, what);
    FOR_EACH (text, texts) json_array_append_new(list, json_string(text->scalar.text));
    return list;
}

static json_t *read_flag(const Yaml *key) {
    const char *text = yaml_tree_text(key->value, key->scalar.text);
    if (strcasecmp(text, "true") != 0 && strcasecmp(text, "false") != 0)
        fatal_at(key->value->location, "%s must be true or false, not '%s'", key->scalar.text, text);
    return json_boolean(strcasecmp(text, "true") == 0);
}

static json_t *read_part(Arena *arena, const Yaml *key) {
    enum { FLAGS = 2, TEXTS = FLAGS + 4, LISTS = TEXTS + 3, KEYS = LISTS + MARKER_KINDS };
    const char *name = key->scalar.text;
    const char *known[KEYS] = {"bare", "sorted", "header", "list", "separator", "quote", "when", "form", "argument"};
    for (MarkerKind kind = 0; kind < MARKER_KINDS; kind++) known[LISTS + kind] = reply_syntax_key(kind);
    for (int i = 0; i < KEYS; i++) {
        if (!text_equal(name, known[i])) continue;
        if (i < FLAGS) return read_flag(key);
        if (i < TEXTS) return json_string(yaml_tree_text(key->value, name));
        return read_texts(arena, key->value, i < LISTS ? "a text" : "a marker");
    }
    fatal_at(key->location, "unknown key '%s'%s", name, text_suggest(arena, name, (StringList){known, KEYS, 0}));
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
