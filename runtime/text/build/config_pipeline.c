// The keys of tokenizer_config.json that change the steps of tokenizer.json: legacy, add_prefix_space and
// fix_mistral_regex. Steps that are malformed are left for their readers to refuse.
#include <string.h>

#include "runtime/text/build/config.h"
#include "runtime/text/build/parts.h"

#define MARK "\u2581"

// The steps that these keys are about. Each is NULL if the document lacks it.
typedef struct Steps {
    json_t *prepend, *replace; // of a mark, and of each space with a mark
    json_t *first_pre_tokenizer, *metaspace, *byte_level;
    bool has_other_normalizer;
} Steps;

static bool is_text(const json_t *string, const char *text) {
    return json_is_string(string) && strcmp(json_string_value(string), text) == 0;
}

static bool note_normalizer(void *context, const json_t *part) {
    Steps *steps = context;
    if (!steps->prepend && part_has_type(part, "Prepend") && is_text(json_object_get(part, "prepend"), MARK))
        steps->prepend = (json_t *)part;
    else if (part_has_type(part, "Replace") && is_text(json_object_get(part, "content"), MARK) &&
             is_text(json_object_get(json_object_get(part, "pattern"), "String"), " "))
        steps->replace = (json_t *)part;
    else steps->has_other_normalizer = true;
    return true;
}

static bool note_pre_tokenizer(void *context, const json_t *part) {
    Steps *steps = context;
    if (!steps->first_pre_tokenizer) steps->first_pre_tokenizer = (json_t *)part;
    if (part_has_type(part, "Metaspace")) steps->metaspace = (json_t *)part;
    if (part_has_type(part, "ByteLevel")) steps->byte_level = (json_t *)part;
    return true;
}

// Takes `value`, which is NULL if memory ran out.
static bool set(json_t *object, const char *key, json_t *value, Error *error) {
    return json_object_set_new(object, key, value) == 0 || FAIL(error, "out of memory");
}

// ---- Byte-level ----

// Any class overrides a ByteLevel that stands alone.
static bool rewrite_byte_prefix(const TokenizerConfig *config, const json_t *document, const Steps *steps,
                                Error *error) {
    const json_t *flag = json_object_get(config->keys, "add_prefix_space");
    bool is_alone = steps->byte_level == json_object_get(document, "pre_tokenizer");
    if (part_is_absent(flag) || !(is_alone || config->heeds & HEEDS_BYTE_PREFIX)) return true;
    return set(steps->byte_level, "add_prefix_space", json_boolean(json_is_true(flag)), error);
}

// Mistral's larger vocabulary was first published with another tokenizer's pattern. transformers advises the key for
// other models too, where it does nothing.
static bool rewrite_pattern(const TokenizerConfig *config, const json_t *document, const Steps *steps, Error *error) {
    enum { LEAST_VOCABULARY = 100001 };
    static const char pattern[] =
        "[^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]*[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]+|"
        "[^\\r\\n\\p{L}\\p{N}]?[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]+[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]*|"
        "\\p{N}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+";
    if (!(config->heeds & HEEDS_REGEX_FIX) || !json_is_true(json_object_get(config->keys, "fix_mistral_regex")) ||
        json_object_size(json_object_get(json_object_get(document, "model"), "vocab")) < LEAST_VOCABULARY)
        return true;
    if (!part_has_type(steps->first_pre_tokenizer, "Split"))
        return FAIL(error, "'fix_mistral_regex' is supported only for a pre-tokenizer that starts with Split");
    return set(steps->first_pre_tokenizer, "pattern", json_pack("{ss}", "Regex", pattern), error);
}

// ---- SentencePiece-style ----

// `legacy` puts a mark before the text after each added token, and not only before the first.
static PrefixScheme stated_scheme(const TokenizerConfig *config, PrefixScheme written) {
    const json_t *prefix = json_object_get(config->keys, "add_prefix_space");
    const json_t *legacy = json_object_get(config->keys, "legacy");
    bool heeds = config->heeds & HEEDS_MARKS;
    if (heeds && json_is_boolean(prefix) ? json_is_false(prefix) : written == PREFIX_NEVER) return PREFIX_NEVER;
    if (json_is_false(legacy) && config->heeds & HEEDS_NOT_LEGACY) return PREFIX_FIRST;
    return (heeds && json_is_true(legacy)) || written == PREFIX_NEVER ? PREFIX_ALWAYS : written;
}

// It takes away the space that the pre-tokenizer puts before a text.
static json_t *make_decoder(bool has_prefix) {
    json_t *strip = json_pack("{ss ss si si}", "type", "Strip", "content", " ", "start", 1, "stop", 0);
    json_t *decoder =
        json_pack("{ss s[{ss s{ss} ss} {ss} {ss} O*]}", "type", "Sequence", "decoders", "type", "Replace", "pattern",
                  "String", MARK, "content", " ", "type", "ByteFallback", "type", "Fuse", has_prefix ? strip : NULL);
    if (!strip) return json_decref(decoder), NULL;
    json_decref(strip);
    return decoder;
}

// Where the files disagree, one Metaspace takes the place of the steps that wrote marks.
static bool rewrite_marks(const TokenizerConfig *config, json_t *document, const Steps *steps, Error *error) {
    static const char *const names[] = {[PREFIX_ALWAYS] = "always", [PREFIX_FIRST] = "first", [PREFIX_NEVER] = "never"};
    Metaspace metaspace = {.mark = BYTES_OF(MARK), .prefix_scheme = PREFIX_NEVER};
    if (steps->metaspace ? !step_read_metaspace(steps->metaspace, &metaspace, error) : !steps->replace) return true;
    PrefixScheme written = steps->prepend ? PREFIX_ALWAYS : metaspace.prefix_scheme;
    PrefixScheme stated = stated_scheme(config, written);
    if (stated == written) return true;

    bool adds_or_drops = stated == PREFIX_NEVER || written == PREFIX_NEVER;
    json_t *pre_tokenizer = json_object_get(document, "pre_tokenizer");
    if (steps->has_other_normalizer || (!part_is_absent(pre_tokenizer) && pre_tokenizer != steps->metaspace))
        return FAIL(error, "'%s' contradicts tokenizer.json, whose steps do more than to mark spaces",
                    adds_or_drops ? "add_prefix_space" : "legacy");
    json_t *step = json_pack("{ss ss% ss sb}", "type", "Metaspace", "replacement", metaspace.mark.bytes,
                             metaspace.mark.size, "prepend_scheme", names[stated], "split", metaspace.split);
    return set(document, "pre_tokenizer", step, error) && set(document, "normalizer", json_null(), error) &&
           (!adds_or_drops || set(document, "decoder", make_decoder(stated != PREFIX_NEVER), error));
}

bool config_rewrite_pipeline(const TokenizerConfig *config, json_t *document, Error *error) {
    Steps steps = {0};
    if (!part_read_each(json_object_get(document, "normalizer"), "normalizers", note_normalizer, &steps, error) ||
        !part_read_each(json_object_get(document, "pre_tokenizer"), "pretokenizers", note_pre_tokenizer, &steps, error))
        return true;
    bool rewritten = steps.byte_level ? rewrite_byte_prefix(config, document, &steps, error) &&
                                            rewrite_pattern(config, document, &steps, error)
                                      : rewrite_marks(config, document, &steps, error);
    return rewritten || config_locate(config, TOKENIZER_CONFIG, error);
}
