// The parts of tokenizer.json that text passes around the model: normalizer, pre-tokenizer and post-processor.
// Each is null, one part, or a Sequence of parts.
#include <stdlib.h>
#include <string.h>

#include "runtime/base/numbers.h"
#include "runtime/text/build/parts.h"
#include "runtime/text/build/regex_dialect.h"

// The index of a JSON string among `names`, or -1.
static int index_of(const json_t *string, const char *const *names, size_t count) {
    for (size_t i = 0; json_is_string(string) && i < count; i++)
        if (strcmp(json_string_value(string), names[i]) == 0) return i;
    return -1;
}

// ---- Steps that are written alike in several parts ----

bool step_read_replace(const json_t *part, Replacement *replacement, Error *error) {
    const json_t *pattern = json_object_get(part, "pattern");
    if (json_object_get(pattern, "Regex")) return FAIL(error, "Replace with a 'Regex' is not supported");
    replacement->target = part_string(json_object_get(pattern, "String"));
    if (json_object_size(pattern) != 1 || !replacement->target.size)
        return FAIL(error, "the 'pattern' of Replace must hold a 'String' that is not empty");
    return part_check_keys(part, "type pattern content", error) &&
           part_read_string(part, "content", &replacement->content, error);
}

// Older files have `add_prefix_space` in place of `prepend_scheme`, and repeat the replacement as `str_rep`.
bool step_read_metaspace(const json_t *part, Metaspace *metaspace, Error *error) {
    static const char *const schemes[] = {
        [PREFIX_ALWAYS] = "always", [PREFIX_FIRST] = "first", [PREFIX_NEVER] = "never"};
    bool add_prefix_space = true;
    metaspace->split = true;
    if (!part_check_keys(part, "type replacement prepend_scheme split add_prefix_space str_rep", error) ||
        !part_read_character(part, "replacement", &metaspace->mark, error) ||
        !part_read_flag(part, "split", &metaspace->split, error) ||
        !part_read_flag(part, "add_prefix_space", &add_prefix_space, error))
        return false;
    const json_t *name = json_object_get(part, "prepend_scheme");
    int scheme = add_prefix_space ? PREFIX_ALWAYS : PREFIX_NEVER;
    if (!part_is_absent(name)) scheme = index_of(name, schemes, COUNT_OF(schemes));
    if (scheme < 0) return FAIL(error, "'prepend_scheme' must be always, first or never");
    metaspace->prefix_scheme = scheme;
    return add_prefix_space || scheme == PREFIX_NEVER ||
           FAIL(error, "'add_prefix_space' is false, but 'prepend_scheme' is '%s'", schemes[scheme]);
}

// `trim_offsets` changes only offsets, which ingot does not compute. The other two matter only before the model.
bool step_check_byte_level(const json_t *part, Error *error) {
    return part_check_keys(part, "type add_prefix_space trim_offsets use_regex", error);
}

// ---- Normalizer ----

typedef struct NormalizerList {
    TableBuilder *builder;
    ByteBuffer steps; // NormalizerStep
} NormalizerList;

static bool read_normalizer_strings(NormalizerKind kind, const json_t *part, Replacement *strings, Error *error) {
    if (kind == NORMALIZER_REPLACE) return step_read_replace(part, strings, error);
    if (kind != NORMALIZER_PREPEND) return part_check_keys(part, "type", error);
    return part_check_keys(part, "type prepend", error) && part_read_string(part, "prepend", &strings->content, error);
}

static bool read_normalizer_step(void *context, const json_t *part) {
    static const char *const types[] = {
        [NORMALIZER_NFC] = "NFC",   [NORMALIZER_NFD] = "NFD",         [NORMALIZER_NFKC] = "NFKC",
        [NORMALIZER_NFKD] = "NFKD", [NORMALIZER_PREPEND] = "Prepend", [NORMALIZER_REPLACE] = "Replace"};
    NormalizerList *list = context;
    TableBuilder *builder = list->builder;
    int kind = index_of(json_object_get(part, "type"), types, COUNT_OF(types));
    if (kind < 0) return part_refuse_type(part, "NFC, NFD, NFKC, NFKD, Prepend and Replace", builder->error);
    Replacement strings = {0};
    if (!read_normalizer_strings(kind, part, &strings, builder->error)) return false;
    NormalizerStep step = {.kind = kind, .target = table_builder_append_bytes(builder, strings.target)};
    step.content = table_builder_append_bytes(builder, strings.content);
    bytes_append(&list->steps, &step, sizeof step);
    return !list->steps.failed || FAIL(builder->error, "out of memory");
}

bool tokenizer_read_normalizer(TableBuilder *builder, const json_t *part) {
    NormalizerList list = {.builder = builder};
    bool read = part_read_each(part, "normalizers", read_normalizer_step, &list, builder->error);
    builder->header.normalizers = table_builder_append(
        builder, list.steps.bytes, list.steps.size / sizeof(NormalizerStep), sizeof(NormalizerStep));
    free(list.steps.bytes);
    return read;
}

// ---- Pre-tokenizer ----

typedef struct StepList {
    TableBuilder *builder;
    PreTokenizerStep steps[MAX_PRE_TOKENIZER_STEPS];
    size_t count;
    bool has_byte_level, has_metaspace;
    bool in_alphabet; // a step follows ByteLevel
} StepList;

static bool add_step(StepList *list, PreTokenizerStep step) {
    if (list->count == COUNT_OF(list->steps))
        return FAIL(list->builder->error, "more than %d steps are not supported", MAX_PRE_TOKENIZER_STEPS);
    list->steps[list->count++] = step;
    return true;
}

static bool add_split(StepList *list, RegexWriter *write, ByteView source, SplitBehavior behavior, bool invert) {
    ByteBuffer *block = &list->builder->block;
    size_t start = block->size;
    return write(source, block, list->builder->error) &&
           add_step(list, (PreTokenizerStep){.kind = PRE_TOKENIZER_SPLIT,
                                             .pattern = {start, block->size - start},
                                             .behavior = behavior,
                                             .invert = invert});
}

static bool add_built_in_split(StepList *list, const char *regex, SplitBehavior behavior) {
    return add_split(list, regex_translate, (ByteView){(const uint8_t *)regex, strlen(regex)}, behavior, false);
}

static bool add_marking(StepList *list, ByteView mark, PrefixScheme scheme) {
    return add_step(list, (PreTokenizerStep){.kind = PRE_TOKENIZER_MARK_SPACES,
                                             .mark = table_builder_append_bytes(list->builder, mark),
                                             .prefix_scheme = scheme});
}

static bool read_behavior(const json_t *part, SplitBehavior *behavior, Error *error) {
    static const char *const behaviors[] = {[SPLIT_ISOLATED] = "Isolated",
                                            [SPLIT_REMOVED] = "Removed",
                                            [SPLIT_CONTIGUOUS] = "Contiguous",
                                            [SPLIT_MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
                                            [SPLIT_MERGED_WITH_NEXT] = "MergedWithNext"};
    int index = index_of(json_object_get(part, "behavior"), behaviors, COUNT_OF(behaviors));
    if (index < 0)
        return FAIL(error, "'behavior' must be Isolated, Removed, Contiguous, MergedWithPrevious or MergedWithNext");
    *behavior = index;
    return true;
}

static bool read_split(StepList *list, const json_t *part) {
    Error *error = list->builder->error;
    bool invert = false;
    SplitBehavior behavior = SPLIT_ISOLATED;
    if (!part_check_keys(part, "type pattern behavior invert", error) ||
        !part_read_flag(part, "invert", &invert, error) || !read_behavior(part, &behavior, error))
        return false;
    const json_t *pattern = json_object_get(part, "pattern");
    const json_t *regex = json_object_get(pattern, "Regex"),
                 *source = regex ? regex : json_object_get(pattern, "String");
    if (json_object_size(pattern) != 1 || !json_is_string(source))
        return FAIL(error, "'pattern' must hold either a 'Regex' or a 'String'");
    return add_split(list, regex ? regex_translate : regex_quote, part_string(source), behavior, invert);
}

static bool read_digits(StepList *list, const json_t *part) {
    Error *error = list->builder->error;
    bool individual = false;
    return part_check_keys(part, "type individual_digits", error) &&
           part_read_flag(part, "individual_digits", &individual, error) &&
           add_built_in_split(list, "\\p{N}", individual ? SPLIT_ISOLATED : SPLIT_CONTIGUOUS);
}

// ASCII's symbols count as punctuation. The library has the rest from Unicode 8, so later additions are taken out.
static bool read_punctuation(StepList *list, const json_t *part) {
    static const char punctuation[] =
        "[\\p{P}$+<=>^`|~\\x{166d}\\x{111c9}](?<![\\x{61d}\\x{9fd}\\x{a76}\\x{c77}\\x{c84}\\x{1b4e}-\\x{1b4f}"
        "\\x{1b7d}-\\x{1b7f}\\x{2e43}-\\x{2e4f}\\x{2e52}-\\x{2e5d}\\x{10d6e}\\x{10ead}\\x{10f55}-\\x{10f59}"
        "\\x{10f86}-\\x{10f89}\\x{113d4}-\\x{113d5}\\x{113d7}-\\x{113d8}\\x{1144b}-\\x{1144f}"
        "\\x{1145a}-\\x{1145b}\\x{1145d}\\x{11660}-\\x{1166c}\\x{116b9}\\x{1183b}\\x{11944}-\\x{11946}"
        "\\x{119e2}\\x{11a3f}-\\x{11a46}\\x{11a9a}-\\x{11a9c}\\x{11a9e}-\\x{11aa2}\\x{11b00}-\\x{11b09}"
        "\\x{11be1}\\x{11c41}-\\x{11c45}\\x{11c70}-\\x{11c71}\\x{11ef7}-\\x{11ef8}\\x{11f43}-\\x{11f4f}"
        "\\x{11fff}\\x{12ff1}-\\x{12ff2}\\x{16d6d}-\\x{16d6f}\\x{16e97}-\\x{16e9a}\\x{16fe2}\\x{1e5ff}"
        "\\x{1e95e}-\\x{1e95f}])";
    Error *error = list->builder->error;
    SplitBehavior behavior = SPLIT_ISOLATED;
    return part_check_keys(part, "type behavior", error) &&
           (!json_object_get(part, "behavior") || read_behavior(part, &behavior, error)) &&
           add_built_in_split(list, punctuation, behavior);
}

// Its last act, spelling bytes in the vocabulary's alphabet, needs no step unless another follows: the tables hold the
// bytes themselves.
static bool read_byte_level(StepList *list, const json_t *part) {
    static const char words[] = "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";
    Error *error = list->builder->error;
    bool add_prefix_space = true, use_regex = true;
    if (!step_check_byte_level(part, error) || !part_read_flag(part, "use_regex", &use_regex, error) ||
        !part_read_flag(part, "add_prefix_space", &add_prefix_space, error))
        return false;
    list->has_byte_level = true;
    if (add_prefix_space && !add_marking(list, BYTES_OF(" "), PREFIX_ALWAYS)) return false;
    return !use_regex || add_built_in_split(list, words, SPLIT_ISOLATED);
}

// To the library a piece is the first if it stems from the first character of the text as given. ingot does not trace
// pieces through a step that rewrites them.
static bool read_metaspace(StepList *list, const json_t *part) {
    Error *error = list->builder->error;
    Metaspace metaspace;
    if (!step_read_metaspace(part, &metaspace, error)) return false;
    if (metaspace.prefix_scheme == PREFIX_FIRST && (list->builder->header.normalizers.count || list->has_metaspace))
        return FAIL(error, "'prepend_scheme' first is not supported after a normalizer or another Metaspace");
    list->has_metaspace = true;
    return add_marking(list, metaspace.mark, metaspace.prefix_scheme) &&
           (!metaspace.split || add_split(list, regex_quote, metaspace.mark, SPLIT_MERGED_WITH_NEXT, false));
}

static bool read_pre_tokenizer_step(void *context, const json_t *part) {
    StepList *list = context;
    if (list->has_byte_level && (part_has_type(part, "ByteLevel") || part_has_type(part, "Metaspace")))
        return FAIL(list->builder->error, "a step after ByteLevel must be Digits, Punctuation or Split");
    if (list->has_byte_level && !list->in_alphabet) {
        list->in_alphabet = true;
        if (!add_step(list, (PreTokenizerStep){.kind = PRE_TOKENIZER_TO_ALPHABET})) return false;
    }
    if (part_has_type(part, "Split")) return read_split(list, part);
    if (part_has_type(part, "Digits")) return read_digits(list, part);
    if (part_has_type(part, "Punctuation")) return read_punctuation(list, part);
    if (part_has_type(part, "ByteLevel")) return read_byte_level(list, part);
    if (part_has_type(part, "Metaspace")) return read_metaspace(list, part);
    return part_refuse_type(part, "ByteLevel, Digits, Metaspace, Punctuation and Split", list->builder->error);
}

bool tokenizer_read_pre_tokenizer(TableBuilder *builder, const json_t *part) {
    StepList list = {.builder = builder};
    if (!part_read_each(part, "pretokenizers", read_pre_tokenizer_step, &list, builder->error)) return false;
    if (list.in_alphabet && !add_step(&list, (PreTokenizerStep){.kind = PRE_TOKENIZER_FROM_ALPHABET})) return false;
    builder->header.pre_tokenizers = table_builder_append(builder, list.steps, list.count, sizeof *list.steps);
    builder->header.model.is_byte_level = list.has_byte_level;
    return true;
}

// ---- Post-processor ----

static bool append_special_token(TableBuilder *builder, const json_t *specials, const json_t *item, TableArray *list) {
    const char *name = json_string_value(json_object_get(json_object_get(item, "SpecialToken"), "id"));
    if (!name) return FAIL(builder->error, "an element of 'single' must be a Sequence or a SpecialToken with an 'id'");
    const json_t *ids = json_object_get(json_object_get(specials, name), "ids");
    if (!json_is_array(ids)) return FAIL(builder->error, "'special_tokens' gives no ids for '%s'", name);
    json_int_t id_count = table_builder_id_count(builder);
    for (size_t i = 0; i < json_array_size(ids); i++, list->count++) {
        const json_t *number = json_array_get(ids, i);
        json_int_t id = json_integer_value(number);
        if (!json_is_integer(number) || id < 0 || id >= id_count)
            return FAIL(builder->error, "the ids of '%s' must be integers from 0 to %lld", name, id_count - 1);
        bytes_append(&builder->block, &(int32_t){id}, sizeof(int32_t));
    }
    return true;
}

// The template for a pair of texts and the type ids have no bearing on the ids of one text.
static bool read_template(TableBuilder *builder, const json_t *part) {
    TokenizerTables *header = &builder->header;
    if (header->ids_before.offset) return FAIL(builder->error, "a second TemplateProcessing is not supported");
    const json_t *items;
    if (!part_check_keys(part, "type single pair special_tokens", builder->error) ||
        !part_read_array(part, "single", &items, builder->error))
        return false;
    TableArray *list = &header->ids_before;
    *list = table_builder_append(builder, NULL, 0, sizeof(int32_t));
    for (size_t i = 0; i < json_array_size(items); i++) {
        const json_t *item = json_array_get(items, i), *sequence = json_object_get(item, "Sequence");
        if (!sequence) {
            if (!append_special_token(builder, json_object_get(part, "special_tokens"), item, list)) return false;
            continue;
        }
        const char *name = json_string_value(json_object_get(sequence, "id"));
        if (list == &header->ids_after || !name || strcmp(name, "A") != 0)
            return FAIL(builder->error, "'single' must hold Sequence A once, and no other");
        list = &header->ids_after;
        *list = table_builder_append(builder, NULL, 0, sizeof(int32_t));
    }
    return list == &header->ids_after || FAIL(builder->error, "'single' must hold Sequence A");
}

static bool read_processor(void *context, const json_t *part) {
    TableBuilder *builder = context;
    if (part_has_type(part, "TemplateProcessing")) return read_template(builder, part);
    if (part_has_type(part, "ByteLevel")) return step_check_byte_level(part, builder->error);
    return part_refuse_type(part, "ByteLevel and TemplateProcessing", builder->error);
}

bool tokenizer_read_post_processor(TableBuilder *builder, const json_t *part) {
    return part_read_each(part, "processors", read_processor, builder, builder->error);
}
