#include "runtime/text/lora/adapter_text.h"

#include <stdlib.h>

#include "runtime/base/json.h"
#include "runtime/base/numbers.h"
#include "runtime/text/build/config.h"
#include "runtime/text/chat/files.h"
#include "runtime/text/text_stream.h"

#define ADVICE "; save the tokenizer with its tokenizer.json"

json_t *adapter_text_read(const char *folder, Error *error) {
    json_t *templates = chat_files_templates(folder, error);
    json_t *tokens = templates ? chat_files_tokens(folder, error) : NULL;
    json_t *text = tokens ? json_pack("{sO sO}", "templates", templates, "tokens", tokens) : NULL;
    if (tokens && !text) error_set(error, "out of memory");
    json_decref(templates);
    json_decref(tokens);
    return text;
}

// The one token that the text is encoded as, or else the last that stands for it. NO_TOKEN if there is neither.
static int32_t find_token(const Tokenizer *tokenizer, const char *text) {
    ByteView wanted = {(const uint8_t *)text, strlen(text)};
    TokenList tokens = {0};
    bool is_one = tokenizer_encode(tokenizer, text, wanted.size, false, &tokens, &(Error){0}) && tokens.count == 1;
    int32_t id = is_one ? tokens.ids[0] : tokenizer_size(tokenizer) - 1;
    free(tokens.ids);
    for (; !is_one && id != NO_TOKEN; id--) {
        ByteView found = text_of_token(tokenizer, id);
        if (found.size == wanted.size && bytes_start_with(found, wanted)) break;
    }
    return id;
}

bool adapter_text_end_token(const json_t *text, const Tokenizer *tokenizer, int32_t *id, Error *error) {
    const char *token = json_string_value(json_object_get(json_object_get(text, "tokens"), "eos_token"));
    if (!token || !*token) return true;
    *id = find_token(tokenizer, token);
    return *id != NO_TOKEN ||
           FAIL(error, "its 'eos_token', '%s', is not a token of the model's tokenizer" ADVICE, token);
}

// Checking

// A token that was added only for padding is in no prompt.
static bool check_tokens(const TokenizerConfig *config, const Tokenizer *base, Error *error) {
    json_t *document = json_object(), *stated_ids = json_object(), *id;
    const json_t *padding = json_object_get(config->keys, "pad_token");
    if (json_is_object(padding)) padding = json_object_get(padding, "content");
    bool ok = config_add_tokens(config, document, stated_ids, error);
    const char *token;
    json_object_foreach (stated_ids, token, id) {
        if (!ok || !*token || json_is_text(padding, token)) continue;
        int32_t found = find_token(base, token);
        if (found == NO_TOKEN || (json_integer_value(id) != NO_TOKEN && json_integer_value(id) != found))
            ok = FAIL(error, "it has the token '%s', which the model's tokenizer %s" ADVICE, token,
                      found == NO_TOKEN ? "lacks" : "gives another id");
    }
    json_decref(stated_ids);
    json_decref(document);
    return ok;
}

static PrefixScheme prefix_scheme_of(const TokenizerTables *tables) {
    const NormalizerStep *normalizers = tables_at(tables, tables->normalizers);
    const PreTokenizerStep *steps = tables_at(tables, tables->pre_tokenizers);
    for (size_t i = 0; i < tables->normalizers.count; i++)
        if (normalizers[i].kind == NORMALIZER_PREPEND) return PREFIX_ALWAYS;
    for (size_t i = 0; i < tables->pre_tokenizers.count; i++)
        if (steps[i].kind == PRE_TOKENIZER_MARK_SPACES) return steps[i].prefix_scheme;
    return PREFIX_NEVER;
}

static bool check_flags(const TokenizerConfig *config, const TokenizerTables *base, Error *error) {
    unsigned heeds = config->heeds;
    PrefixScheme scheme = prefix_scheme_of(base);
    bool has_marks = !base->model.is_byte_level && scheme != PREFIX_NEVER;
    const struct {
        const char *key;
        bool in_base, matters;
    } flags[] = {
        {"add_bos_token", base->ids_before.count, !base->ids_before.count || heeds & HEEDS_ENDS},
        {"add_eos_token", base->ids_after.count, !base->ids_after.count || heeds & HEEDS_ENDS},
        {"add_prefix_space", scheme != PREFIX_NEVER,
         heeds & (base->model.is_byte_level ? HEEDS_BYTE_PREFIX : HEEDS_MARKS)},
        {"legacy", scheme == PREFIX_ALWAYS,
         has_marks && heeds & (scheme == PREFIX_ALWAYS ? HEEDS_NOT_LEGACY : HEEDS_MARKS)},
    };
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        const json_t *given = json_object_get(config->keys, flags[i].key);
        if (flags[i].matters && json_is_boolean(given) && json_is_true(given) != flags[i].in_base)
            return FAIL(error, TOKENIZER_CONFIG ": '%s' is %s, unlike in the model's tokenizer" ADVICE, flags[i].key,
                        flags[i].in_base ? "false" : "true");
    }
    return true;
}

bool adapter_text_check(const char *folder, const char *model_type, const Tokenizer *base, Error *error) {
    TokenizerConfig config;
    bool ok = config_open(&config, folder, model_type, error) && check_tokens(&config, base, error) &&
              check_flags(&config, tokenizer_tables(base), error);
    config_close(&config);
    return ok;
}
