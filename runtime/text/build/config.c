// Reads tokenizer_config.json, and accounts for each of its keys: applied, refused, harmless or unknown.
#include "runtime/text/build/config.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/file.h"
#include "runtime/base/include_file.h"
#include "runtime/base/json.h"
#include "runtime/base/numbers.h"

// Classes go by name without "Fast", as in transformers 4, with which most models were trained. "" is for a file that
// names none. A model's type may heed more keys than its class, or ignore some.
INCLUDE_FILE(tokenizer_classes, "models/common/tokenizer-classes.json");

static const char *const applied_flags[] = {"add_bos_token", "add_eos_token", "add_prefix_space", "legacy",
                                            "fix_mistral_regex"};

static const struct {
    const char *key, *effect;
} refused_flags[] = {
    {"split_special_tokens", "reads special tokens as text"},
    {"clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output", "removes spaces from decoded text"},
};

static const char other_known_keys[] =
    "tokenizer_class added_tokens_decoder "
    // Chat, which has its own reader.
    "chat_template use_default_system_prompt response_schema response_template "
    // For calls that cut, pad or give more than ids.
    "model_max_length max_len max_length truncation truncation_side truncation_strategy stride padding padding_side "
    "pad_to_multiple_of pad_token_type_id model_input_names return_tensors return_token_type_ids trim_offsets "
    "add_special_tokens suffix_first "
    // Read only by tokenizers that use no tokenizer.json, or no BPE.
    "clean_up_tokenization_spaces spaces_between_special_tokens sp_model_kwargs errors do_lower_case keep_accents "
    "strip_accents tokenize_chinese_chars vocab_size remove_space pretokenize_regex "
    // How the tokenizer was once loaded.
    "name_or_path _name_or_path _from_auto _commit_hash revision cache_dir is_local local_files_only token "
    "use_auth_token trust_remote_code use_fast fast from_slow backend files_loaded vocab_file merges_file "
    "tokenizer_file "
    "special_tokens_map_file processor_class device_map torch_dtype verbose";

// ---- Reading ----

bool config_parse_object(const char *folder, const char *name, json_t **object, Error *error) {
    char path[PATH_MAX];
    *object = NULL;
    if (!folder) return true;
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= PATH_MAX)
        return FAIL(error, "the path of %s is too long", name);
    if (!file_exists(path)) return true;
    json_t *parsed = json_parse_file(path, error);
    if (!parsed) return false;
    if (!json_is_object(parsed)) return json_decref(parsed), FAIL(error, "%s: expected an object", path);
    *object = parsed;
    return true;
}

bool config_locate(const TokenizerConfig *config, const char *name, Error *error) {
    if (config->folder) error_prefix(error, "%s/%s", config->folder, name);
    return false;
}

static unsigned listed_keys(const json_t *entry, const char *list) {
    static const char *const names[] = {"ends", "marks", "byte_prefix", "not_legacy",
                                        "regex_fix"}; // as HEEDS_ has them
    const char *words = json_string_value(json_object_get(entry, list));
    unsigned keys = 0;
    for (size_t i = 0; words && i < COUNT_OF(names); i++) keys |= (unsigned)part_is_listed(names[i], words) << i;
    return keys;
}

static bool find_class(TokenizerConfig *config, const char *model_type, Error *error) {
    const json_t *given = json_object_get(config->keys, "tokenizer_class");
    const char *name = json_is_string(given) ? json_string_value(given) : "";
    size_t length = strlen(name), ending = strlen("Fast");
    if (length > ending && strcmp(name + length - ending, "Fast") == 0) length -= ending;
    json_t *tables = json_parse(tokenizer_classes, INCLUDED_SIZE(tokenizer_classes), "the tokenizer classes", error);
    if (!tables) return false;
    config->type = json_incref(json_object_getn(json_object_get(tables, "classes"), name, length));
    const json_t *model = json_object_get(json_object_get(tables, "model_types"), model_type);
    config->heeds = HEEDS_NOT_LEGACY | listed_keys(config->type, "heeds") | listed_keys(model, "heeds");
    config->heeds &= ~listed_keys(model, "ignores");
    json_decref(tables);
    return true;
}

// transformers reads the map only beside a file from before `added_tokens_decoder`. The map's tokens then take the
// place of that file's, and its lists go after that file's.
static bool merge_map(TokenizerConfig *config, Error *error) {
    if (json_object_get(config->keys, "added_tokens_decoder")) return true;
    json_t *map, *value;
    if (!config_parse_object(config->folder, "special_tokens_map.json", &map, error)) return false;
    bool merged = true;
    const char *key;
    json_object_foreach (map, key, value) {
        json_t *own = json_object_get(config->keys, key);
        if (json_is_array(own) && json_is_array(value)) merged &= json_array_extend(own, value) == 0;
        else merged &= json_object_set(config->keys, key, value) == 0;
    }
    json_decref(map);
    return merged || FAIL(error, "out of memory");
}

static bool check_flags(const json_t *keys, Error *error) {
    for (size_t i = 0; i < COUNT_OF(applied_flags); i++)
        if (!part_read_flag(keys, applied_flags[i], &(bool){false}, error)) return false;
    for (size_t i = 0; i < COUNT_OF(refused_flags); i++) {
        bool is_set = false;
        if (!part_read_flag(keys, refused_flags[i].key, &is_set, error)) return false;
        if (is_set)
            return FAIL(error, "'%s', which %s, is not supported", refused_flags[i].key, refused_flags[i].effect);
    }
    return true;
}

bool config_open(TokenizerConfig *config, const char *folder, const char *model_type, Error *error) {
    *config = (TokenizerConfig){.folder = folder};
    if (!config_parse_object(folder, TOKENIZER_CONFIG, &config->keys, error)) return false;
    if (!config->keys) config->keys = json_object();
    if (!config->keys) return FAIL(error, "out of memory");
    return find_class(config, model_type, error) && merge_map(config, error) &&
           (check_flags(config->keys, error) || config_locate(config, TOKENIZER_CONFIG, error));
}

bool config_open_keys(TokenizerConfig *config, json_t *keys, Error *error) {
    *config = (TokenizerConfig){.keys = json_incref(keys)};
    return find_class(config, "", error) && check_flags(keys, error);
}

void config_close(TokenizerConfig *config) {
    json_decref(config->keys);
    json_decref(config->type);
}

// ---- Unknown keys ----

static bool is_understood(const TokenizerConfig *config, const char *key, const json_t *value) {
    if (strcmp(key, "tokenizer_class") == 0) return config->type != NULL;
    if (strcmp(key, "auto_map") == 0) return !json_is_array(value) && !json_object_get(value, "AutoTokenizer");
    for (size_t i = 0; i < COUNT_OF(applied_flags); i++)
        if (strcmp(key, applied_flags[i]) == 0) return true;
    for (size_t i = 0; i < COUNT_OF(refused_flags); i++)
        if (strcmp(key, refused_flags[i].key) == 0) return true;
    return json_is_null(value) || config_names_tokens(key, value) || part_is_listed(key, other_known_keys);
}

bool config_is_understood(const TokenizerConfig *config, Error *warning) {
    char names[512] = "";
    const char *key;
    json_t *value;
    json_object_foreach (config->keys, key, value) {
        size_t length = strlen(names);
        if (!is_understood(config, key, value))
            snprintf(names + length, sizeof names - length, "%s'%s'", length ? ", " : "", key);
    }
    if (!*names) return true;
    error_set(warning, "ingot does not know the effect of %s here, and tokenizes without it", names);
    return config_locate(config, TOKENIZER_CONFIG, warning);
}
