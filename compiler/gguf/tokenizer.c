// Restores the tokenizer.json that a GGUF file was converted from. The file has the tokens, and names the rest.
#include "compiler/gguf/tokenizer.h"

#include "compiler/base/diagnostic.h"
#include "compiler/base/text.h"
#include "compiler/gguf/tokenizer_merges.h"
#include "runtime/text/build/tokenizer_tables.h"

#define ADVICE "'tokenizer: FOLDER' gives the original tokenizer, and 'tokenizer: none' builds without one"

typedef struct Converter {
    Arena *arena;
    const TokenizerKeys *keys;
    bool is_sentencepiece, has_space_prefix;
    json_t *vocabulary; // spelling -> id
} Converter;

// These take `value`, which is NULL if memory ran out.
static void put(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value)) fatal("out of memory");
}

static void append(json_t *array, json_t *value) {
    if (json_array_append_new(array, value)) fatal("out of memory");
}

static bool has_rule(const TokenizerKeys *keys, const char *name) {
    return json_is_true(tokenizer_keys_rule(keys, name));
}

// ---- Tokens ----

static json_t *index_tokens(const TokenizerKeys *keys) {
    json_t *vocabulary = json_object();
    for (int id = 0; id < keys->count; id++) {
        if (tokenizer_keys_type(keys, id) == TOKEN_UNUSED) continue;
        const char *spelling = tokenizer_keys_spelling(keys, id);
        const json_t *earlier = json_object_get(vocabulary, spelling);
        if (earlier)
            gguf_refuse_key(keys->gguf, TOKENIZER_KEY("tokens"), "tokens %lld and %d are both '%s'",
                            json_integer_value(earlier), id, spelling);
        put(vocabulary, spelling, json_integer(id));
    }
    return vocabulary;
}

// llama.cpp's converter writes spaces for the marks in a user-defined token. Gemma's runs of marks are such tokens, and
// both spaces and marks give them: so they get their marks back, and are looked for after the normalizer.
static const char *restore_marks(const Converter *converter, int id, const char *spelling) {
    if (!converter->is_sentencepiece || converter->has_space_prefix || !strchr(spelling, ' ')) return NULL;
    const char *marked = text_replace(converter->arena, spelling, " ", SPACE_MARK);
    if (json_object_get(converter->vocabulary, marked)) return NULL;
    json_object_del(converter->vocabulary, spelling);
    put(converter->vocabulary, marked, json_integer(id));
    return marked;
}

// They are in the vocabulary too, which gives them their ids. GGUF has no place for `rstrip`.
static json_t *make_added_tokens(const Converter *converter) {
    const TokenizerKeys *keys = converter->keys;
    const char *architecture = json_string_value(json_object_get(keys->gguf->metadata, "general.architecture"));
    const json_t *stripping = json_object_get(json_object_get(keys->known, "rstrip_by_architecture"), architecture);
    json_t *list = json_array();
    for (int id = 0; id < keys->count; id++) {
        TokenType type = tokenizer_keys_type(keys, id);
        if (!token_type_is_added(type)) continue;
        const char *spelling = tokenizer_keys_spelling(keys, id);
        const char *marked = type == TOKEN_USER_DEFINED ? restore_marks(converter, id, spelling) : NULL;
        append(list,
               json_pack("{ss sb sb sb}", "content", marked ? marked : spelling, "special", type != TOKEN_USER_DEFINED,
                         "normalized", marked != NULL, "rstrip", tokenizer_rule_lists(stripping, spelling)));
    }
    return list;
}

static const char *find_unknown_token(const TokenizerKeys *keys) {
    for (int id = 0; id < keys->count; id++) {
        TokenType type = tokenizer_keys_type(keys, id);
        if (type == TOKEN_UNKNOWN || (id == keys->roles[ROLE_UNK] && type == TOKEN_CONTROL))
            return tokenizer_keys_spelling(keys, id);
    }
    return NULL;
}

static json_t *make_model(const Converter *converter) {
    const TokenizerKeys *keys = converter->keys;
    bool has_fallback = converter->is_sentencepiece;
    return json_pack("{ss sO so sb sb sb ss?}", "type", "BPE", "vocab", converter->vocabulary, "merges",
                     tokenizer_merges(converter->arena, keys, converter->vocabulary), "ignore_merges",
                     has_rule(keys, "ignore_merges"), "byte_fallback", has_fallback, "fuse_unk", has_fallback,
                     "unk_token", has_fallback ? find_unknown_token(keys) : NULL);
}

// ---- Steps ----

static json_t *make_replace(const char *target, const char *content) {
    return json_pack("{ss s{ss} ss}", "type", "Replace", "pattern", "String", target, "content", content);
}

static void put_sentencepiece_steps(json_t *document, bool has_space_prefix) {
    json_t *normalizers = json_array();
    json_t *decoders =
        json_pack("[o {ss} {ss}]", make_replace(SPACE_MARK, " "), "type", "ByteFallback", "type", "Fuse");
    if (has_space_prefix) {
        append(normalizers, json_pack("{ss ss}", "type", "Prepend", "prepend", SPACE_MARK));
        append(decoders, json_pack("{ss ss si si}", "type", "Strip", "content", " ", "start", 1, "stop", 0));
    }
    append(normalizers, make_replace(" ", SPACE_MARK));
    put(document, "normalizer", json_pack("{ss so}", "type", "Sequence", "normalizers", normalizers));
    put(document, "decoder", json_pack("{ss so}", "type", "Sequence", "decoders", decoders));
}

// A rule is a whole step, or a regular expression whose matches are split off.
static void append_splits(json_t *steps, const json_t *splits) {
    for (size_t i = 0; i < json_array_size(splits); i++) {
        json_t *split = json_array_get(splits, i);
        if (json_is_object(split)) append(steps, json_incref(split));
        else
            append(steps,
                   json_pack("{ss s{sO} ss}", "type", "Split", "pattern", "Regex", split, "behavior", "Isolated"));
    }
}

static void put_byte_level_steps(json_t *document, const TokenizerKeys *keys) {
    json_t *steps = json_array(), *normalizer = tokenizer_keys_rule(keys, "normalizer");
    append_splits(steps, tokenizer_keys_rule(keys, "splits"));
    append(steps, json_pack("{ss sb sb}", "type", "ByteLevel", "add_prefix_space", false, "use_regex", false));
    append_splits(steps, tokenizer_keys_rule(keys, "byte_splits"));
    if (normalizer) put(document, "normalizer", json_pack("{sO}", "type", normalizer));
    put(document, "pre_tokenizer", json_pack("{ss so}", "type", "Sequence", "pretokenizers", steps));
    put(document, "decoder", json_pack("{ss}", "type", "ByteLevel"));
}

// The ids, one or none, that the flag under `key` puts around a text.
static json_t *make_added_ids(const TokenizerKeys *keys, TokenRole role, const char *key, bool usual) {
    int id = keys->roles[role];
    if (!tokenizer_keys_flag(keys, key, usual && id >= 0)) return json_array();
    if (id < 0) gguf_refuse_key(keys->gguf, key, "is true, but there is no %s_id", token_role_name(role));
    return json_pack("[i]", id);
}

static json_t *make_post_processor(const TokenizerKeys *keys) {
    json_t *before = make_added_ids(keys, ROLE_BOS, TOKENIZER_KEY("add_bos_token"), has_rule(keys, "add_bos_token"));
    json_t *after = make_added_ids(keys, ROLE_EOS, TOKENIZER_KEY("add_eos_token"), false);
    json_t *single = json_pack("[{s{ss}} {s{ss}} {s{ss}}]", "SpecialToken", "id", "before", "Sequence", "id", "A",
                               "SpecialToken", "id", "after");
    return json_pack("{ss so s{s{so} s{so}}}", "type", "TemplateProcessing", "single", single, "special_tokens",
                     "before", "ids", before, "after", "ids", after);
}

// ---- The whole ----

static StringList known_names(Arena *arena, const TokenizerKeys *keys, const char *kind) {
    StringList names = {0};
    const char *name;
    json_t *rules;
    json_object_foreach (json_object_get(keys->known, kind), name, rules) PUSH(arena, names, name);
    return names;
}

static _Noreturn void refuse_override(Arena *arena, const TokenizerKeys *keys) {
    fatal("pre_tokenizer: '%s' is no pre-tokenizer that ingot knows%s", keys->pre_tokenizer,
          text_suggest(arena, keys->pre_tokenizer, known_names(arena, keys, "pre_tokenizers")));
}

static _Noreturn void refuse_tokenizer(Arena *arena, const TokenizerKeys *keys, bool is_overridden) {
    const Gguf *gguf = keys->gguf;
    if (!*keys->model) gguf_refuse_key(gguf, TOKENIZER_KEY("model"), "is missing; in a spec, " ADVICE);
    if (!json_object_get(json_object_get(keys->known, "models"), keys->model))
        gguf_refuse_key(
            gguf, TOKENIZER_KEY("model"), "the tokenizer '%.64s' is not supported; ingot has %s; in a spec, " ADVICE,
            text_only(arena, keys->model, "-."), text_join(arena, known_names(arena, keys, "models"), ", "));
    if (is_overridden) refuse_override(arena, keys);
    const char *name = text_only(arena, keys->pre_tokenizer, "-.");
    const char *problem = !*name || text_equal(name, "default")
                              ? "the file names no pre-tokenizer"
                              : arena_format(arena, "the pre-tokenizer '%.64s' is not supported", name);
    gguf_refuse_key(gguf, TOKENIZER_KEY("pre"), "%s; in a spec, 'pre_tokenizer: NAME' names a known one, " ADVICE,
                    problem);
}

static json_t *make_document(Arena *arena, const TokenizerKeys *keys) {
    if (!keys->count) gguf_refuse_key(keys->gguf, TOKENIZER_KEY("tokens"), "is missing or empty");
    Converter converter = {
        .arena = arena,
        .keys = keys,
        .is_sentencepiece = has_rule(keys, "sentencepiece"),
        .has_space_prefix =
            tokenizer_keys_flag(keys, TOKENIZER_KEY("add_space_prefix"), has_rule(keys, "add_space_prefix")),
        .vocabulary = index_tokens(keys),
    };
    json_t *document = json_object();
    put(document, "added_tokens", make_added_tokens(&converter));
    put(document, "model", make_model(&converter));
    put(document, "post_processor", make_post_processor(keys));
    if (converter.is_sentencepiece) put_sentencepiece_steps(document, converter.has_space_prefix);
    else put_byte_level_steps(document, keys);
    json_decref(converter.vocabulary);
    return document;
}

static bool has_tokenizer(const TokenizerKeys *keys) {
    if (!*keys->model) return keys->tokens != NULL;
    return !text_equal(keys->model, "none") && !text_equal(keys->model, "no_vocab");
}

void *gguf_tokenizer_tables(const Gguf *gguf, const char *pre_tokenizer, size_t *size) {
    TokenizerKeys keys = tokenizer_keys_open(gguf, pre_tokenizer);
    void *tables = NULL;
    *size = 0;
    if (has_tokenizer(&keys)) {
        Arena arena = {0};
        if (!keys.rules) refuse_tokenizer(&arena, &keys, pre_tokenizer != NULL);
        if (pre_tokenizer && !text_equal(keys.model, "gpt2"))
            gguf_refuse_key(gguf, TOKENIZER_KEY("model"), "'%s' takes no pre_tokenizer", keys.model);
        json_t *document = make_document(&arena, &keys), *settings = gguf_special_tokens(gguf, pre_tokenizer);
        arena_free(&arena);
        Error error;
        if (!tokenizer_tables_from_json(document, settings, &tables, size, &error))
            gguf_refuse_key(gguf, "the tokenizer", "%s", error.message);
        json_decref(document);
        json_decref(settings);
    }
    tokenizer_keys_close(&keys);
    return tables;
}
