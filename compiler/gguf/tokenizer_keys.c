#include "compiler/gguf/tokenizer_keys.h"

#include <stdio.h>

#include "compiler/base/diagnostic.h"
#include "compiler/base/text.h"
#include "runtime/base/include_file.h"
#include "runtime/base/json.h"
#include "runtime/base/utf8.h"
#include "runtime/text/build/table_builder.h"

// docs/tokenizer.md describes its keys.
INCLUDE_FILE(pre_tokenizers, "models/common/pre-tokenizers.json");

static const struct {
    const char *name, *key;
} roles[ROLE_COUNT] = {
    [ROLE_BOS] = {"bos_token", TOKENIZER_KEY("bos_token_id")},
    [ROLE_EOS] = {"eos_token", TOKENIZER_KEY("eos_token_id")},
    [ROLE_UNK] = {"unk_token", TOKENIZER_KEY("unknown_token_id")},
    [ROLE_SEP] = {"sep_token", TOKENIZER_KEY("seperator_token_id")}, // sic
    [ROLE_PAD] = {"pad_token", TOKENIZER_KEY("padding_token_id")},
    [ROLE_MASK] = {"mask_token", TOKENIZER_KEY("mask_token_id")},
};

const char *token_role_name(TokenRole role) {
    return roles[role].name;
}

void gguf_refuse_key(const Gguf *gguf, const char *key, const char *format, ...) {
    char problem[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    fatal("%s: %s: %s", gguf->parts[0].path, key, problem);
}

// ---- Values ----

static bool is_text(const json_t *value) {
    return json_is_string(value) && strlen(json_string_value(value)) == json_string_length(value) &&
           utf8_scan(part_string(value)).status == UTF8_VALID;
}

static const char *read_name(const Gguf *gguf, const char *key) {
    const json_t *value = json_object_get(gguf->metadata, key);
    if (value && !is_text(value)) gguf_refuse_key(gguf, key, "expected a string of UTF-8");
    return value ? json_string_value(value) : "";
}

const char *tokenizer_keys_text(const TokenizerKeys *keys, const char *key, const json_t *array, size_t index) {
    const json_t *value = json_array_get(array, index);
    if (!is_text(value)) gguf_refuse_key(keys->gguf, key, "element %zu is not a string of UTF-8 without U+0000", index);
    return json_string_value(value);
}

const json_t *tokenizer_keys_column(const TokenizerKeys *keys, const char *key) {
    const json_t *column = json_object_get(keys->gguf->metadata, key);
    if (column && !json_is_array(column)) gguf_refuse_key(keys->gguf, key, "expected an array");
    if (column && json_array_size(column) != (size_t)keys->count)
        gguf_refuse_key(keys->gguf, key, "has %zu elements for %d tokens", json_array_size(column), keys->count);
    return column;
}

bool tokenizer_keys_flag(const TokenizerKeys *keys, const char *key, bool usual) {
    const json_t *value = json_object_get(keys->gguf->metadata, key);
    if (value && !json_is_boolean(value)) gguf_refuse_key(keys->gguf, key, "expected true or false");
    return value ? json_is_true(value) : usual;
}

// A file without tokens may still state ids. Some converters write -1 for none, also as an unsigned number.
int tokenizer_keys_id(const TokenizerKeys *keys, const char *key) {
    const json_t *value = json_object_get(keys->gguf->metadata, key);
    json_int_t id = json_integer_value(value), last = keys->count ? keys->count - 1 : MAX_TOKEN_ID;
    if (!value || id == -1 || id == UINT32_MAX) return -1;
    if (!json_is_integer(value) || id < 0 || id > last)
        gguf_refuse_key(keys->gguf, key, "expected a token's id, from 0 to %lld", last);
    return (int)id;
}

// ---- Tokens ----

const char *tokenizer_keys_spelling(const TokenizerKeys *keys, int id) {
    return tokenizer_keys_text(keys, TOKENIZER_KEY("tokens"), keys->tokens, id);
}

// Older converters called it user-defined or unknown.
static bool is_padding(const char *spelling) {
    if (!text_starts_with(spelling, "[PAD")) return false;
    const char *number = spelling + strlen("[PAD");
    size_t digits = strspn(number, "0123456789");
    return digits && text_equal(number + digits, "]");
}

// A role alone is not enough: the converter copies ids such as a stale `bos_token_id: 1` from config.json.
static bool is_marker_with_role(const TokenizerKeys *keys, int id, const char *spelling) {
    for (TokenRole role = 0; role < ROLE_COUNT; role++)
        if (keys->roles[role] == id) return strlen(spelling) > 2 && strchr("<[", *spelling);
    return false;
}

TokenType tokenizer_keys_type(const TokenizerKeys *keys, int id) {
    json_int_t type = keys->types ? json_integer_value(json_array_get(keys->types, id)) : TOKEN_NORMAL;
    if (type < TOKEN_NORMAL || type > TOKEN_BYTE)
        gguf_refuse_key(keys->gguf, TOKENIZER_KEY("token_type"), "element %d is not an integer from %d to %d", id,
                        TOKEN_NORMAL, TOKEN_BYTE);
    const char *spelling = json_string_value(json_array_get(keys->tokens, id));
    if (!spelling) return (TokenType)type; // refused where it is read
    if (!json_string_length(json_array_get(keys->tokens, id))) return TOKEN_UNUSED;
    if ((type == TOKEN_USER_DEFINED || type == TOKEN_UNKNOWN) && is_padding(spelling)) return TOKEN_UNUSED;
    bool is_marker = is_marker_with_role(keys, id, spelling) || tokenizer_rule_lists(keys->turn_markers, spelling);
    return type == TOKEN_NORMAL && is_marker ? TOKEN_CONTROL : (TokenType)type;
}

// ---- Rules ----

static json_t *find_pre_tokenizer(const TokenizerKeys *keys, const char *name) {
    return name ? json_object_get(json_object_get(keys->known, "pre_tokenizers"), name) : NULL;
}

json_t *tokenizer_keys_rule(const TokenizerKeys *keys, const char *name) {
    const json_t *rules = keys->rules;
    while (rules && !json_object_get(rules, name))
        rules = find_pre_tokenizer(keys, json_string_value(json_object_get(rules, "like")));
    return json_object_get(rules, name);
}

bool tokenizer_rule_lists(const json_t *list, const char *text) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_is_text(json_array_get(list, i), text)) return true;
    return false;
}

// A model that has no rules of its own takes its pre-tokenizer's.
static json_t *find_rules(const TokenizerKeys *keys) {
    json_t *rules = json_object_get(json_object_get(keys->known, "models"), keys->model);
    return rules && !json_object_size(rules) ? find_pre_tokenizer(keys, keys->pre_tokenizer) : rules;
}

static int find_role(const TokenizerKeys *keys, TokenRole role) {
    if (json_object_get(keys->gguf->metadata, roles[role].key)) return tokenizer_keys_id(keys, roles[role].key);
    const char *usual = json_string_value(tokenizer_keys_rule(keys, roles[role].name));
    for (int id = 0; usual && id < keys->count; id++)
        if (json_is_text(json_array_get(keys->tokens, id), usual)) return id;
    return -1;
}

static void add_turn_markers(const TokenizerKeys *keys, const char *list) {
    const char *template = json_string_value(json_object_get(keys->gguf->metadata, TEMPLATE_KEY));
    json_t *marker;
    size_t i;
    json_array_foreach (json_object_get(keys->known, list), i, marker)
        if (template && strstr(template, json_string_value(marker)) && json_array_append(keys->turn_markers, marker))
            fatal("out of memory");
}

TokenizerKeys tokenizer_keys_open(const Gguf *gguf, const char *pre_tokenizer) {
    Error error;
    TokenizerKeys keys = {
        .gguf = gguf,
        .model = read_name(gguf, TOKENIZER_KEY("model")),
        .pre_tokenizer = pre_tokenizer ? pre_tokenizer : read_name(gguf, TOKENIZER_KEY("pre")),
        .known = json_parse(pre_tokenizers, INCLUDED_SIZE(pre_tokenizers), "the pre-tokenizers", &error),
        .turn_markers = json_array(),
        .tokens = json_object_get(gguf->metadata, TOKENIZER_KEY("tokens")),
    };
    if (!keys.known) fatal("%s", error.message);
    if (keys.tokens && (!json_is_array(keys.tokens) || json_array_size(keys.tokens) > MAX_TOKEN_ID))
        gguf_refuse_key(gguf, TOKENIZER_KEY("tokens"), "expected an array of at most %d strings", MAX_TOKEN_ID);
    keys.rules = find_rules(&keys);
    add_turn_markers(&keys, "turn_starts");
    add_turn_markers(&keys, "turn_ends");
    keys.count = (int)json_array_size(keys.tokens);
    keys.types = keys.count ? tokenizer_keys_column(&keys, TOKENIZER_KEY("token_type")) : NULL;
    for (TokenRole role = 0; role < ROLE_COUNT; role++) keys.roles[role] = find_role(&keys, role);
    return keys;
}

void tokenizer_keys_close(TokenizerKeys *keys) {
    json_decref(keys->known);
    json_decref(keys->turn_markers);
}
