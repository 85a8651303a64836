// SentencePiece joins the two neighbours that make the token with the highest score. So each way to cut a token into
// two others is a merge, ranked by that token's score.
#include "compiler/gguf/tokenizer_merges.h"

#include <math.h>
#include <stdlib.h>

#include "compiler/base/diagnostic.h"
#include "compiler/base/text.h"
#include "runtime/base/json.h"

enum { MAX_SCORED_BYTES = 256 }; // cutting a token everywhere takes the square of its length

typedef struct Merge {
    double score;
    int id, left, right;
    int left_length, right_length; // in characters
} Merge;

typedef LIST(Merge) MergeList;

static bool is_run_of_spaces(const char *spelling) {
    while (text_starts_with(spelling, SPACE_MARK)) spelling += strlen(SPACE_MARK);
    return !*spelling;
}

// A file converted without tokenizer.model has one score for all. SentencePiece numbers tokens from the highest score
// down, except for Llama's runs of spaces, which have the lowest.
static double *read_scores(Arena *arena, const TokenizerKeys *keys) {
    static const char key[] = TOKENIZER_KEY("scores");
    const json_t *stated = tokenizer_keys_column(keys, key);
    double *scores = NEW_ARRAY(arena, double, keys->count), least = INFINITY, most = -INFINITY;
    for (int id = 0; stated && id < keys->count; id++) {
        if (!json_to_double(json_array_get(stated, id), &scores[id]) || isnan(scores[id]))
            gguf_refuse_key(keys->gguf, key, "element %d is not a number", id);
        if (tokenizer_keys_type(keys, id) != TOKEN_NORMAL) continue;
        least = fmin(least, scores[id]);
        most = fmax(most, scores[id]);
    }
    if (least < most) return scores;
    note("warning: %s: the tokens have neither merges nor scores that differ, so they merge in the order of their ids; "
         "in a spec, 'tokenizer: FOLDER' gives the original tokenizer",
         keys->gguf->parts[0].path);
    for (int id = 0; id < keys->count; id++)
        if (tokenizer_keys_type(keys, id) == TOKEN_NORMAL)
            scores[id] = is_run_of_spaces(tokenizer_keys_spelling(keys, id)) ? -keys->count : -id;
    return scores;
}

static bool starts_character(char byte) {
    return (byte & 0xc0) != 0x80;
}

static int find_piece(const TokenizerKeys *keys, const json_t *vocabulary, const char *bytes, size_t size) {
    const json_t *found = json_object_getn(vocabulary, bytes, size);
    int id = (int)json_integer_value(found);
    return found && tokenizer_keys_type(keys, id) == TOKEN_NORMAL ? id : -1;
}

static void add_cuts(Arena *arena, MergeList *merges, const TokenizerKeys *keys, const json_t *vocabulary,
                     Merge merge) {
    const char *spelling = tokenizer_keys_spelling(keys, merge.id);
    size_t size = strlen(spelling);
    if (size > MAX_SCORED_BYTES)
        gguf_refuse_key(keys->gguf, TOKENIZER_KEY("tokens"),
                        "token %d has %zu bytes, and without merges the limit is %d", merge.id, size, MAX_SCORED_BYTES);
    for (size_t i = 0; i < size; i++) merge.right_length += starts_character(spelling[i]);
    for (size_t cut = 1; cut < size; cut++) {
        if (!starts_character(spelling[cut])) continue;
        merge.left_length++;
        merge.right_length--;
        merge.left = find_piece(keys, vocabulary, spelling, cut);
        merge.right = merge.left < 0 ? -1 : find_piece(keys, vocabulary, spelling + cut, size - cut);
        if (merge.right >= 0) PUSH(arena, *merges, merge);
    }
}

// Among equal scores SentencePiece takes the leftmost pair. Longer parts first comes closest, as in transformers.
static int compare_merges(const void *first, const void *second) {
    const Merge *a = first, *b = second;
    if (a->score != b->score) return a->score > b->score ? -1 : 1;
    if (a->left_length != b->left_length) return b->left_length - a->left_length;
    return a->right_length != b->right_length ? b->right_length - a->right_length : a->id - b->id;
}

static json_t *derive_merges(Arena *arena, const TokenizerKeys *keys, const json_t *vocabulary) {
    const double *scores = read_scores(arena, keys);
    MergeList merges = {0};
    for (int id = 0; id < keys->count; id++)
        if (tokenizer_keys_type(keys, id) == TOKEN_NORMAL)
            add_cuts(arena, &merges, keys, vocabulary, (Merge){.score = scores[id], .id = id});
    if (merges.count) qsort(merges.items, merges.count, sizeof(Merge), compare_merges);
    json_t *list = json_array();
    FOR_EACH (merge, merges) {
        json_t *left = json_array_get(keys->tokens, merge.left), *right = json_array_get(keys->tokens, merge.right);
        if (json_array_append_new(list, json_pack("[OO]", left, right))) fatal("out of memory");
    }
    return list;
}

json_t *tokenizer_merges(Arena *arena, const TokenizerKeys *keys, const json_t *vocabulary) {
    static const char key[] = TOKENIZER_KEY("merges");
    json_t *stated = json_object_get(keys->gguf->metadata, key);
    if (stated && !json_is_array(stated)) gguf_refuse_key(keys->gguf, key, "expected an array");
    if (!json_array_size(stated) && json_is_true(tokenizer_keys_rule(keys, "scored")))
        return derive_merges(arena, keys, vocabulary);
    if (!stated) gguf_refuse_key(keys->gguf, key, "is missing");
    for (size_t i = 0; i < json_array_size(stated); i++) tokenizer_keys_text(keys, key, stated, i);
    return json_incref(stated);
}
