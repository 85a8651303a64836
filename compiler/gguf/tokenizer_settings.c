// What a GGUF file keeps of tokenizer_config.json and generation_config.json.
#include "compiler/base/diagnostic.h"
#include "compiler/base/text.h"
#include "compiler/gguf/tokenizer.h"
#include "compiler/gguf/tokenizer_keys.h"
#include "runtime/base/numbers.h"

// ---- Special tokens ----

json_t *gguf_special_tokens(const Gguf *gguf, const char *pre_tokenizer) {
    TokenizerKeys keys = tokenizer_keys_open(gguf, pre_tokenizer);
    json_t *tokens = json_object();
    for (TokenRole role = 0; role < ROLE_COUNT && keys.count; role++) {
        int id = keys.roles[role];
        if (id < 0 || !token_type_is_added(tokenizer_keys_type(&keys, id))) continue;
        if (json_object_set_new(tokens, token_role_name(role), json_string(tokenizer_keys_spelling(&keys, id))))
            fatal("out of memory");
    }
    tokenizer_keys_close(&keys);
    return tokens;
}

// ---- Templates ----

static const struct {
    const char *name, *key;
} templates[] = {{"default", TEMPLATE_KEY}, {"tool_use", TEMPLATE_KEY ".tool_use"}};

json_t *gguf_chat_templates(Arena *arena, const Gguf *gguf, Error *error) {
    json_t *found = json_object();
    for (size_t i = 0; i < COUNT_OF(templates); i++) {
        json_t *source = json_object_get(gguf->metadata, templates[i].key);
        if (!source) continue;
        const char *place = arena_format(arena, "%s: %s", gguf->parts[0].path, templates[i].key);
        if (!json_is_string(source)) return json_decref(found), error_set(error, "%s is not a string", place), NULL;
        json_t *template = json_pack("{sO so}", "source", source, "place", json_string_nocheck(place));
        if (json_object_set_new(found, templates[i].name, template)) fatal("out of memory");
    }
    return found;
}

// A file without a template may be given any.
static bool template_may_write(const Gguf *gguf, const char *token) {
    bool has_template = false;
    for (size_t i = 0; i < COUNT_OF(templates); i++) {
        const char *source = json_string_value(json_object_get(gguf->metadata, templates[i].key));
        if (source && strstr(source, token)) return true;
        has_template |= source != NULL;
    }
    return !has_template;
}

// ---- End tokens ----

static int find_added_token(const TokenizerKeys *keys, const json_t *spelling) {
    for (int id = 0; spelling && id < keys->count; id++)
        if (json_equal(json_array_get(keys->tokens, id), spelling) &&
            token_type_is_added(tokenizer_keys_type(keys, id)))
            return id;
    return -1;
}

static void add_end(json_t *ends, int id) {
    for (size_t i = 0; i < json_array_size(ends); i++)
        if (json_integer_value(json_array_get(ends, i)) == id) return;
    if (id >= 0 && json_array_append_new(ends, json_integer(id))) fatal("out of memory");
}

// The converter keeps one id of generation_config.json's list, so the others are known by their spelling.
static json_t *find_ends(const TokenizerKeys *keys) {
    json_t *ends = json_array(), *spelling;
    add_end(ends, keys->roles[ROLE_EOS]);
    add_end(ends, tokenizer_keys_id(keys, TOKENIZER_KEY("eot_token_id")));
    add_end(ends, tokenizer_keys_id(keys, TOKENIZER_KEY("eom_token_id")));
    size_t i;
    json_array_foreach (tokenizer_keys_rule(keys, "ends"), i, spelling) add_end(ends, find_added_token(keys, spelling));
    const json_t *successors = json_object_get(keys->known, "superseded_turn_ends");
    json_array_foreach (json_object_get(keys->known, "turn_ends"), i, spelling) {
        const char *token = json_string_value(spelling);
        if (template_may_write(keys->gguf, token) && find_added_token(keys, json_object_get(successors, token)) < 0)
            add_end(ends, find_added_token(keys, spelling));
    }
    return ends;
}

// ---- Sampling ----

static const struct {
    const char *key, *setting;
} settings[] = {
    {"general.sampling.temp", "temperature"},
    {"general.sampling.top_k", "top_k"},
    {"general.sampling.top_p", "top_p"},
    {"general.sampling.min_p", "min_p"},
    {"general.sampling.penalty_repeat", "repetition_penalty"},
    {TOKENIZER_KEY("suppress_tokens"), "suppress_tokens"},
};

// Any other key of sampling keeps its name, and so gets a warning, unless it is 0.
static const char *setting_for(const char *key, const json_t *value) {
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        if (text_equal(key, settings[i].key)) return settings[i].setting;
    bool is_off = json_is_number(value) && json_number_value(value) == 0;
    return text_starts_with(key, "general.sampling.") && !is_off ? key : NULL;
}

json_t *gguf_generation_config(const Gguf *gguf, const char *pre_tokenizer) {
    TokenizerKeys keys = tokenizer_keys_open(gguf, pre_tokenizer);
    json_t *config = json_pack("{so}", "eos_token_id", find_ends(&keys)), *value;
    tokenizer_keys_close(&keys);
    if (!config) fatal("out of memory");
    const char *key;
    json_object_foreach (gguf->metadata, key, value) {
        const char *setting = setting_for(key, value);
        if (setting && json_object_set_new_nocheck(config, setting, gguf_unrounded(value))) fatal("out of memory");
    }
    return config;
}
