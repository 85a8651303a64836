// Checked access to a GGUF file's keys under tokenizer.ggml, with the rules that the file only names.
#pragma once

#include "compiler/gguf/file.h"

#define TOKENIZER_KEY(name) "tokenizer.ggml." name
#define TEMPLATE_KEY "tokenizer.chat_template"
#define SPACE_MARK "\u2581"

// Numbered as in the file.
typedef enum TokenType {
    TOKEN_NORMAL = 1,
    TOKEN_UNKNOWN,
    TOKEN_CONTROL,
    TOKEN_USER_DEFINED,
    TOKEN_UNUSED,
    TOKEN_BYTE,
} TokenType;

typedef enum TokenRole { ROLE_BOS, ROLE_EOS, ROLE_UNK, ROLE_SEP, ROLE_PAD, ROLE_MASK, ROLE_COUNT } TokenRole;

typedef struct TokenizerKeys {
    const Gguf *gguf;
    const char *model, *pre_tokenizer; // "" for one that is not named
    json_t *known;                     // models/common/pre-tokenizers.json
    json_t *rules;                     // its entry for this tokenizer, or NULL
    json_t *turn_markers;              // the known starts and ends of a turn that the template spells
    const json_t *tokens, *types;      // arrays, or NULL
    int count;
    int roles[ROLE_COUNT]; // ids, or -1
} TokenizerKeys;

TokenizerKeys tokenizer_keys_open(const Gguf *gguf, const char *pre_tokenizer);
void tokenizer_keys_close(TokenizerKeys *keys);

// A key of the rules, or of those that they are "like". NULL if none has it.
json_t *tokenizer_keys_rule(const TokenizerKeys *keys, const char *name);

// Fatal, with the file's path and the key before the message.
_Noreturn void gguf_refuse_key(const Gguf *gguf, const char *key, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

// Each of these takes a whole key, and gives NULL, `usual` or -1 if the file lacks it.
const json_t *tokenizer_keys_column(const TokenizerKeys *keys, const char *key); // an entry for each token
bool tokenizer_keys_flag(const TokenizerKeys *keys, const char *key, bool usual);
int tokenizer_keys_id(const TokenizerKeys *keys, const char *key);

// An element of the array under `key`, which must be UTF-8 without U+0000.
const char *tokenizer_keys_text(const TokenizerKeys *keys, const char *key, const json_t *array, size_t index);

const char *tokenizer_keys_spelling(const TokenizerKeys *keys, int id);

// Padding is unused, and a marker of a turn or with a role is a control token, whatever the file calls them.
TokenType tokenizer_keys_type(const TokenizerKeys *keys, int id);

// Whether such a token is found in text before the text is split.
static inline bool token_type_is_added(TokenType type) {
    return type == TOKEN_UNKNOWN || type == TOKEN_CONTROL || type == TOKEN_USER_DEFINED;
}

// As tokenizer_config.json has it, such as "bos_token".
const char *token_role_name(TokenRole role);

// Whether an array of the rules holds this string.
bool tokenizer_rule_lists(const json_t *list, const char *text);
