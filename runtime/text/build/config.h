// What a publisher states beside tokenizer.json: in tokenizer_config.json, special_tokens_map.json and
// added_tokens.json. Most of it is written into the parsed tokenizer.json, before the readers of parts.h see that.
#pragma once

#include "runtime/text/build/table_builder.h"

#define TOKENIZER_CONFIG "tokenizer_config.json"

// The keys by which a class of transformers, or its choice for a type of model, overrides tokenizer.json.
enum {
    HEEDS_ENDS = 1,        // add_bos_token and add_eos_token
    HEEDS_MARKS = 2,       // legacy, and add_prefix_space for Prepend and Metaspace
    HEEDS_BYTE_PREFIX = 4, // add_prefix_space for ByteLevel
    HEEDS_NOT_LEGACY = 8,  // legacy, if it is false
    HEEDS_REGEX_FIX = 16,  // fix_mistral_regex
};

typedef struct TokenizerConfig {
    const char *folder; // NULL if there are no files
    json_t *keys;       // of tokenizer_config.json, with special_tokens_map.json's where that counts
    json_t *type;       // its class's entry, with the default tokens; NULL if the class is unknown
    unsigned heeds;
} TokenizerConfig;

// ---- config.c ----

// Each needs config_close even if it fails. `model_type` may be "".
bool config_open(TokenizerConfig *config, const char *folder, const char *model_type, Error *error);
bool config_open_keys(TokenizerConfig *config, json_t *keys, Error *error); // those of no file
void config_close(TokenizerConfig *config);

// Gives NULL, and no error, for a file that is not there. The caller owns the result.
bool config_parse_object(const char *folder, const char *name, json_t **object, Error *error);

// Puts the file's path before the error. Returns false.
bool config_locate(const TokenizerConfig *config, const char *name, Error *error);

// False, with the names, if there are keys or a class whose effect ingot does not know.
bool config_is_understood(const TokenizerConfig *config, Error *warning);

// ---- config_tokens.c ----

// Completes the document's "added_tokens". `stated_ids` gets each new token's id, or -1 if no file gives one.
bool config_add_tokens(const TokenizerConfig *config, json_t *document, json_t *stated_ids, Error *error);

// Whether a key names special tokens.
bool config_names_tokens(const char *key, const json_t *value);
bool config_is_token(const char *key, const json_t *value); // one, such as bos_token

// After the post-processor is read: finds the end token, and applies add_bos_token and add_eos_token.
bool config_set_ends(const TokenizerConfig *config, TableBuilder *builder);

// ---- config_pipeline.c ----

// Rewrites the document's normalizer, pre-tokenizer and decoder.
bool config_rewrite_pipeline(const TokenizerConfig *config, json_t *document, Error *error);
