// The "model" of tokenizer.json: a BPE vocabulary and its merges.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/numbers.h"
#include "runtime/base/utf8.h"
#include "runtime/text/bpe.h"
#include "runtime/text/build/parts.h"
#include "runtime/text/byte_alphabet.h"

// An empty hash table, which `key_count` keys fill to three fifths.
static TableArray append_hash_table(TableBuilder *builder, size_t key_count, const void *free_slot, size_t slot_size) {
    TableArray table = table_builder_append(builder, free_slot, 1, slot_size);
    for (; table.count <= key_count * 5 / 3; table.count++) bytes_append(&builder->block, free_slot, slot_size);
    return table;
}

static void *slots_of(TableBuilder *builder, TableArray table) {
    return builder->block.bytes + table.offset;
}

// ---- Vocabulary ----

static ByteView view_of(const char *string) {
    return (ByteView){(const uint8_t *)string, strlen(string)};
}

static bool belongs_in_words(const BpeModel *model, ByteView spelling) {
    return model->ignore_merges || (!model->is_byte_level && spelling.size > 1 && utf8_is_one_character(spelling));
}

// Enters a token in the tables through which text finds it.
static bool index_token(TableBuilder *builder, ByteView spelling, int32_t id, ByteBuffer *scratch) {
    BpeModel *model = &builder->header.model;
    ByteView bytes = spelling;
    if (model->is_byte_level) {
        scratch->size = 0;
        bool in_alphabet = byte_alphabet_decode(spelling, scratch);
        if (scratch->failed) return FAIL(builder->error, "out of memory");
        if (!in_alphabet) return true; // no word is spelled like it
        bytes = bytes_view(scratch);
    }
    if (bytes.size == 1) model->byte_tokens[bytes.bytes[0]] = id;
    if (!bytes.size || !belongs_in_words(model, spelling)) return true;
    WordSlot slot = {table_builder_append_bytes(builder, bytes), id};
    if (!table_builder_check(builder)) return false;
    WordSlot *words = slots_of(builder, model->words);
    words[bpe_word_slot(table_builder_view(builder), bytes)] = slot;
    return true;
}

static bool read_token(TableBuilder *builder, const char *spelling, const json_t *number, ByteBuffer *scratch) {
    json_int_t id = json_integer_value(number);
    if (!json_is_integer(number) || id < 0 || id > MAX_TOKEN_ID)
        return FAIL(builder->error, "the id of '%s' must be an integer from 0 to %d", spelling, MAX_TOKEN_ID);
    if (table_builder_has_id(builder, id))
        return FAIL(builder->error, "'%s' has the id of another token, %d", spelling, (int)id);
    return table_builder_spell(builder, id, view_of(spelling), false) &&
           index_token(builder, view_of(spelling), id, scratch);
}

static bool read_vocabulary(TableBuilder *builder, json_t *vocabulary) {
    if (!json_object_size(vocabulary)) return FAIL(builder->error, "'vocab' must be an object that holds tokens");
    builder->vocabulary = vocabulary;
    BpeModel *model = &builder->header.model;
    for (size_t i = 0; i < COUNT_OF(model->byte_tokens); i++) model->byte_tokens[i] = NO_TOKEN;
    const char *spelling;
    json_t *id;
    size_t word_count = 0;
    json_object_foreach (vocabulary, spelling, id) {
        word_count += belongs_in_words(model, view_of(spelling));
    }
    model->words = append_hash_table(builder, word_count, &(WordSlot){.id = NO_TOKEN}, sizeof(WordSlot));
    ByteBuffer scratch = {0};
    bool read = true;
    json_object_foreach (vocabulary, spelling, id) {
        read = read && read_token(builder, spelling, id, &scratch);
    }
    free(scratch.bytes);
    return read;
}

// ---- Merges ----

// A merge is written ["left", "right"], or in older files "left right".
static bool split_merge(const json_t *merge, ByteView *left, ByteView *right) {
    if (json_is_array(merge)) {
        *left = part_string(json_array_get(merge, 0));
        *right = part_string(json_array_get(merge, 1));
        return json_array_size(merge) == 2 && left->bytes && right->bytes;
    }
    ByteView line = part_string(merge);
    const uint8_t *space = line.bytes ? memchr(line.bytes, ' ', line.size) : NULL;
    if (!space) return false;
    *left = bytes_between(line, 0, space - line.bytes);
    *right = bytes_between(line, left->size + 1, line.size);
    return !memchr(right->bytes, ' ', right->size);
}

// Looks up the token spelled `first` followed by `second`.
static bool find_joined(TableBuilder *builder, ByteBuffer *scratch, ByteView first, ByteView second, int32_t *id) {
    scratch->size = 0;
    bytes_append(scratch, first.bytes, first.size);
    bytes_append(scratch, second.bytes, second.size);
    bytes_append(scratch, "", 1);
    if (scratch->failed) return FAIL(builder->error, "out of memory");
    const char *spelling = (const char *)scratch->bytes;
    const json_t *number =
        strlen(spelling) + 1 == scratch->size ? json_object_get(builder->vocabulary, spelling) : NULL;
    *id = json_integer_value(number);
    return number || FAIL(builder->error, "'%s' is not in the vocabulary", spelling);
}

static bool read_merge(TableBuilder *builder, const json_t *merge, uint32_t rank, ByteBuffer *scratch) {
    const char *line = json_string_value(merge);
    if (line && strncmp(line, "#version", strlen("#version")) == 0) return true; // the heading of a merges.txt
    ByteView left, right, nothing = {0};
    if (!split_merge(merge, &left, &right)) return FAIL(builder->error, "expected two tokens");
    MergeSlot slot = {.rank = rank};
    if (!find_joined(builder, scratch, left, nothing, &slot.left) ||
        !find_joined(builder, scratch, right, nothing, &slot.right) ||
        !find_joined(builder, scratch, left, right, &slot.id))
        return false;
    MergeSlot *merges = slots_of(builder, builder->header.model.merges);
    merges[bpe_merge_slot(table_builder_view(builder), slot.left, slot.right)] = slot; // a repeated pair's last rank
    return true;
}

static bool read_merges(TableBuilder *builder, const json_t *merges) {
    builder->header.model.merges =
        append_hash_table(builder, json_array_size(merges), &(MergeSlot){.id = NO_TOKEN}, sizeof(MergeSlot));
    ByteBuffer scratch = {0};
    bool read = table_builder_check(builder);
    for (size_t i = 0; read && i < json_array_size(merges); i++) {
        read = read_merge(builder, json_array_get(merges, i), i, &scratch);
        if (!read) error_prefix(builder->error, "merges[%zu]", i);
    }
    free(scratch.bytes);
    return read;
}

// ---- Options ----

static bool is_switched_off(const json_t *value) {
    return part_is_absent(value) || json_is_false(value) || (json_is_string(value) && !json_string_length(value)) ||
           (json_is_number(value) && json_number_value(value) == 0);
}

static bool check_options(const json_t *model, Error *error) {
    // Older files give no type, and only BPE has merges.
    bool is_bpe =
        json_object_get(model, "type") ? part_has_type(model, "BPE") : json_object_get(model, "merges") != NULL;
    if (!is_bpe) return part_refuse_type(model, "BPE", error);
    static const char *const unsupported[] = {"dropout", "continuing_subword_prefix", "end_of_word_suffix"};
    for (size_t i = 0; i < COUNT_OF(unsupported); i++)
        if (!is_switched_off(json_object_get(model, unsupported[i])))
            return FAIL(error, "'%s' is not supported", unsupported[i]);
    return part_check_keys(model,
                           "type vocab merges ignore_merges unk_token fuse_unk "
                           "dropout continuing_subword_prefix end_of_word_suffix byte_fallback",
                           error);
}

static bool read_byte_fallback(TableBuilder *builder, const json_t *part) {
    BpeModel *model = &builder->header.model;
    bool enabled = false;
    if (!part_read_flag(part, "byte_fallback", &enabled, builder->error)) return false;
    if (enabled && model->is_byte_level)
        return FAIL(builder->error, "'byte_fallback' is not supported with a ByteLevel pre-tokenizer");
    for (unsigned byte = 0; byte < COUNT_OF(model->fallback_tokens); byte++) {
        char spelling[sizeof "<0xFF>"];
        snprintf(spelling, sizeof spelling, "<0x%02X>", byte);
        const json_t *id = enabled ? json_object_get(builder->vocabulary, spelling) : NULL;
        model->fallback_tokens[byte] = id ? json_integer_value(id) : NO_TOKEN;
    }
    return true;
}

// An unknown token that the vocabulary lacks matters only if some byte of valid UTF-8 would need it.
static bool read_unknown_token(TableBuilder *builder, const json_t *name) {
    BpeModel *model = &builder->header.model;
    model->unknown_token = table_builder_find_token(builder, name);
    if (part_is_absent(name) || model->unknown_token != NO_TOKEN) return true;
    if (!json_is_string(name)) return FAIL(builder->error, "'unk_token' must be a string");
    for (int byte = 0; byte < 0xf5; byte++) {
        bool is_spelled = model->byte_tokens[byte] != NO_TOKEN || model->fallback_tokens[byte] != NO_TOKEN;
        if (!is_spelled && byte != 0xc0 && byte != 0xc1)
            return FAIL(builder->error, "the unk_token '%s' is not in the vocabulary", json_string_value(name));
    }
    return true;
}

bool tokenizer_read_model(TableBuilder *builder, const json_t *part) {
    Error *error = builder->error;
    bool ignore_merges = false, fuse_unknown = false;
    const json_t *merges;
    if (!check_options(part, error) || !part_read_flag(part, "ignore_merges", &ignore_merges, error) ||
        !part_read_flag(part, "fuse_unk", &fuse_unknown, error) || !part_read_array(part, "merges", &merges, error))
        return false;
    builder->header.model.ignore_merges = ignore_merges;
    builder->header.model.fuse_unknown = fuse_unknown;
    return read_vocabulary(builder, json_object_get(part, "vocab")) && read_merges(builder, merges) &&
           read_byte_fallback(builder, part) && read_unknown_token(builder, json_object_get(part, "unk_token"));
}
