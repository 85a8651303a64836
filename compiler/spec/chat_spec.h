// The keys about text: `tokenizer`, `pre_tokenizer`, `chat_template` and `replies`.
#pragma once

#include <jansson.h>

#include "compiler/spec/yaml_tree.h"

typedef struct ChatSpec {
    const Yaml *tokenizer_name;   // NULL if the checkpoint's tokenizer applies
    const char *tokenizer_folder; // NULL for that, and for `none`
    const char *pre_tokenizer;    // NULL if a GGUF file's own applies
    const Yaml *template_name;    // NULL if the checkpoint's template applies
    const char *template_path;    // NULL for that, and for `none`
    YamlList replies;             // earlier ones win
} ChatSpec;

void chat_spec_read_tokenizer(Arena *arena, ChatSpec *chat, const Yaml *value, const char *spec_path);
void chat_spec_read_pre_tokenizer(ChatSpec *chat, const Yaml *value);
void chat_spec_read_template(Arena *arena, ChatSpec *chat, const Yaml *value, const char *spec_path);

// Puts them before those that `chat` has.
void chat_spec_read_replies(Arena *arena, ChatSpec *chat, const Yaml *value);

// Puts the family's syntaxes in place of the built-in ones of `chat`.
void chat_spec_rest_on(Arena *arena, ChatSpec *chat, const ChatSpec *family);

// As runtime/text/chat/syntax.h reads them. The caller owns the result.
json_t *chat_spec_replies(Arena *arena, const ChatSpec *chat);
