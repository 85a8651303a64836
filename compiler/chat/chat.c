#include "compiler/chat/chat.h"

#include <stdlib.h>

#include "compiler/base/text.h"
#include "compiler/gguf/tokenizer.h"
#include "runtime/base/text_file.h"
#include "runtime/base/utf8.h"
#include "runtime/text/chat/files.h"
#include "runtime/text/chat/parts.h"
#include "runtime/text/jinja/jinja.h"

#define ADVICE "; in a spec, 'chat_template: FILE' gives another template, and 'chat_template: none' builds without one"
#define ADAPTER_ADVICE "; 'chat_template: none' in a spec builds without it"

static ByteView keep_checked(Arena *arena, ByteView source, const char *name, const char *advice) {
    Error error;
    JinjaTemplate *template = jinja_compile(source, &error);
    if (!template) fatal("%s: %s%s", name, error.message, advice);
    jinja_free(template);
    return (ByteView){arena_copy(arena, source.bytes, source.size), source.size};
}

static ByteView template_in_file(Arena *arena, const char *path, Location named_at) {
    if (!path) return (ByteView){0};
    TextFile file;
    Error error;
    if (!text_file_open(&file, path, &error)) fatal_at(named_at, "%s", error.message);
    ByteView source = keep_checked(arena, file.text, path, ADVICE);
    text_file_close(&file);
    return source;
}

static ByteView bytes_of(const json_t *string) {
    return (ByteView){(const uint8_t *)json_string_value(string), json_string_length(string)};
}

static ByteView template_among(Arena *arena, const json_t *templates, const char *name, const char *advice) {
    const json_t *entry = json_object_get(templates, name);
    if (!entry) return (ByteView){0};
    return keep_checked(arena, bytes_of(json_object_get(entry, "source")),
                        json_string_value(json_object_get(entry, "place")), advice);
}

static bool all_compile(json_t *templates) {
    const char *name;
    json_t *entry;
    json_object_foreach (templates, name, entry) {
        JinjaTemplate *template = jinja_compile(bytes_of(json_object_get(entry, "source")), &(Error){0});
        if (!template) return false;
        jinja_free(template);
    }
    return true;
}

// Leaves them fit for the image, which has no paths of this machine.
static void check_adapter(Arena *arena, const BuiltInAdapter *adapter, const json_t *replaced, bool is_optional) {
    json_t *templates = json_object_get(adapter->text, "templates"), *entry;
    if (!chat_templates_apply(templates, replaced) || (is_optional && !all_compile(templates)))
        json_object_clear(templates);
    const char *name;
    json_object_foreach (templates, name, entry) {
        template_among(arena, templates, name, ADAPTER_ADVICE);
        json_object_del(entry, "place");
    }
}

static json_t *find_templates(Arena *arena, const Checkpoint *checkpoint, Error *error) {
    if (checkpoint->gguf) return gguf_chat_templates(arena, checkpoint->gguf, error);
    return checkpoint->folder ? chat_files_templates(checkpoint->folder, error) : json_object();
}

// A template that the spec replaces may be anything.
static json_t *find_replaced(Arena *arena, const Checkpoint *checkpoint) {
    json_t *templates = find_templates(arena, checkpoint, &(Error){0});
    json_t *source = json_object_get(json_object_get(templates, "default"), "source");
    source = utf8_scan(bytes_of(source)).status == UTF8_VALID ? json_incref(source) : NULL;
    json_decref(templates);
    return source;
}

static void read_templates(Arena *arena, ChatSections *chat, const Checkpoint *checkpoint, const json_t *merged) {
    Error error = {"out of memory"};
    json_t *templates = json_object_get(merged, "templates");
    if (json_object_size(templates)) json_incref(templates);
    else if (!(templates = find_templates(arena, checkpoint, &error))) fatal("%s" ADVICE, error.message);
    chat->template = template_among(arena, templates, "default", ADVICE);
    chat->tool_template = template_among(arena, templates, "tool_use", ADVICE);
    json_decref(templates);
}

static json_t *find_tokens(const ChatSpec *spec, const Checkpoint *checkpoint, Error *error) {
    if (checkpoint->gguf && !spec->tokenizer_name) return gguf_special_tokens(checkpoint->gguf, spec->pre_tokenizer);
    const char *folder = spec->tokenizer_name ? spec->tokenizer_folder : checkpoint->folder;
    return folder ? chat_files_tokens(folder, error) : json_object();
}

static json_t *read_tokens(const ChatSpec *spec, const Checkpoint *checkpoint, const json_t *merged) {
    Error error = {"out of memory"};
    json_t *tokens = find_tokens(spec, checkpoint, &error);
    if (!tokens || (merged && json_object_update(tokens, json_object_get(merged, "tokens"))))
        fatal("%s", error.message);
    return tokens;
}

static const char *summarize(const ChatSections *chat, const json_t *replies) {
    ByteView deciding = chat->tool_template.bytes ? chat->tool_template : chat->template;
    if (!deciding.bytes) return "no template";
    ReplySyntax syntax;
    Error error;
    bool has_calls = reply_syntax_read(&syntax, reply_syntax_choose(replies, deciding), &error) && !syntax.is_plain;
    reply_syntax_free(&syntax);
    return has_calls ? "a template, and a syntax for its tool calls" : "a template";
}

ChatSections chat_gather(Arena *arena, const ChatSpec *spec, const Checkpoint *checkpoint, const Lora *lora) {
    ChatSections chat = {0};
    const json_t *merged = lora->merged ? lora->merged->text : NULL;
    json_t *replies = chat_spec_replies(arena, spec), *tokens = read_tokens(spec, checkpoint, merged);
    json_t *replaced = spec->template_name ? find_replaced(arena, checkpoint) : NULL;
    if (spec->template_name)
        chat.template = template_in_file(arena, spec->template_path, spec->template_name->location);
    else read_templates(arena, &chat, checkpoint, merged);
    FOR_EACH (adapter, lora->adapters)
        check_adapter(arena, adapter, replaced, spec->template_name && !spec->template_path);
    chat.summary = summarize(&chat, replies);

    json_t *settings = json_pack("{so so so*}", "tokens", tokens, "replies", replies, "replaced", replaced);
    char *text = json_dumps(settings, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text) fatal("out of memory");
    chat.settings = arena_copy(arena, text, strlen(text));
    free(text);
    json_decref(settings);
    return chat;
}
