#include "runtime/text/build/tokenizer_tables.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/numbers.h"
#include "runtime/text/build/config.h"
#include "runtime/text/build/parts.h"

static bool read_version(TableBuilder *builder, const json_t *part) {
    const char *version = json_string_value(part);
    return part_is_absent(part) || (version && strcmp(version, "1.0") == 0) ||
           FAIL(builder->error, "only \"1.0\" is supported");
}

static const struct {
    const char *key;
    bool (*read)(TableBuilder *builder, const json_t *part);
} parts[] = {
    {"version", read_version},
    {"normalizer", tokenizer_read_normalizer},
    {"pre_tokenizer", tokenizer_read_pre_tokenizer},
    {"model", tokenizer_read_model},                   // the pre-tokenizer says whether its symbols are bytes
    {"added_tokens", tokenizer_read_added_tokens},     // numbered after the model's tokens, and normalized
    {"post_processor", tokenizer_read_post_processor}, // its ids are checked against all tokens
    {"decoder", tokenizer_read_decoder},
};

// "truncation" and "padding" are what the last call before saving asked for. transformers sets them anew for each call.
static bool read_parts(TableBuilder *builder, const json_t *document) {
    const char *keys = "version model normalizer added_tokens pre_tokenizer post_processor decoder truncation padding";
    if (!part_check_keys(document, keys, builder->error)) return false;
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        if (parts[i].read(builder, json_object_get(document, parts[i].key)) && table_builder_check(builder)) continue;
        error_prefix(builder->error, "%s", parts[i].key);
        return false;
    }
    return true;
}

static bool build(TableBuilder *builder, const TokenizerConfig *config, json_t *document) {
    Error *error = builder->error;
    bytes_append(&builder->block, &builder->header, sizeof builder->header);
    return table_builder_check(builder) && config_add_tokens(config, document, builder->stated_ids, error) &&
           config_rewrite_pipeline(config, document, error) &&
           (read_parts(builder, document) || config_locate(config, "tokenizer.json", error)) &&
           config_set_ends(config, builder);
}

static bool compile(const TokenizerConfig *config, json_t *document, void **tables, size_t *size, Error *error) {
    TableBuilder builder = {
        .header.magic = TOKENIZER_MAGIC, .added_ids = json_object(), .stated_ids = json_object(), .error = error};
    bool built = build(&builder, config, document);
    if (built) {
        *tables = table_builder_view(&builder);
        *size = builder.block.size;
    } else {
        free(builder.block.bytes);
    }
    free(builder.spellings.bytes);
    free(builder.spelling_bytes.bytes);
    json_decref(builder.added_ids);
    json_decref(builder.stated_ids);
    return built;
}

bool tokenizer_tables_build(const char *folder, const char *model_type, void **tables, size_t *size, Error *error) {
    *tables = NULL;
    *size = 0;
    json_t *document;
    if (!config_parse_object(folder, "tokenizer.json", &document, error)) return false;
    if (!document) return true;

    TokenizerConfig config;
    bool built = config_open(&config, folder, model_type, error) && compile(&config, document, tables, size, error);
    json_decref(document);
    config_close(&config);
    return built;
}

bool tokenizer_tables_from_json(json_t *document, json_t *settings, void **tables, size_t *size, Error *error) {
    TokenizerConfig config;
    bool built = config_open_keys(&config, settings, error) && compile(&config, document, tables, size, error);
    config_close(&config);
    return built;
}

bool tokenizer_settings_are_known(const char *folder, Error *warning) {
    TokenizerConfig config;
    bool known = config_open(&config, folder, "", warning) && config_is_understood(&config, warning);
    config_close(&config);
    return known;
}
