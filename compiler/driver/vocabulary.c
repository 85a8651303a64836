// An id that is an ordinary token in both vocabularies must have the same text. Models of one family differ in their
// padding, and rename reserved tokens by the hundred, so ids that are ordinary in neither may differ freely. A few may
// be ordinary in only one.
#include "compiler/driver/vocabulary.h"

#include <ctype.h>
#include <stdlib.h>

#include "compiler/base/text.h"
#include "runtime/base/numbers.h"
#include "runtime/text/tables.h"

enum { FEW_IN = 64 }; // "a few" is one id in so many

typedef struct Token {
    ByteView text;    // empty for an unused id
    bool is_ordinary; // neither special, added nor unused
} Token;

static void mark_added(const TokenizerTables *tables, AddedTokenSet set, Token *tokens, int count) {
    const AddedToken *added = tables_at(tables, set.tokens);
    for (uint32_t i = 0; i < set.tokens.count; i++)
        if (added[i].id < count) tokens[added[i].id] = (Token){tables_bytes(tables, added[i].content), false};
}

// `count` is at least the vocabulary's size.
static const Token *list_tokens(Arena *arena, Vocabulary vocabulary, int count) {
    const TokenizerTables *tables = (const TokenizerTables *)vocabulary.tokenizer.bytes;
    const TokenText *texts = tables_at(tables, tables->decoder.texts);
    Token *tokens = NEW_ARRAY(arena, Token, count);
    for (int id = 0; id < min_of(vocabulary.size, tables->decoder.texts.count); id++)
        tokens[id] = (Token){tables_bytes(tables, texts[id].bytes), texts[id].bytes.offset != 0};
    mark_added(tables, tables->added_raw, tokens, vocabulary.size);
    mark_added(tables, tables->added_normalized, tokens, vocabulary.size);
    return tokens;
}

// A token need not be whole characters.
static const char *describe(Arena *arena, Token token) {
    if (!token.text.size) return "unused";
    Text text = text_new(arena);
    for (const uint8_t *byte = token.text.bytes; byte < token.text.bytes + token.text.size; byte++)
        text_add(&text, isprint(*byte) ? "%c" : "\\x%02x", *byte);
    return arena_format(arena, "'%s'", text.chars);
}

static const char *compare_tokens(Arena *arena, const Token *model, const Token *draft, int count) {
    int first = -1, differing = 0;
    bool has_conflict = false;
    for (int id = 0; id < count; id++) {
        ByteView own = model[id].text, other = draft[id].text;
        bool is_same = own.size == other.size && (!own.size || memcmp(own.bytes, other.bytes, own.size) == 0);
        if (is_same || !(model[id].is_ordinary || draft[id].is_ordinary)) continue;
        if (!differing++) first = id;
        has_conflict |= model[id].is_ordinary && draft[id].is_ordinary;
    }
    if (!has_conflict && differing <= count / FEW_IN) return NULL;
    return arena_format(arena, "token %d is %s in the model and %s in the draft (%d of %d ids differ)", first,
                        describe(arena, model[first]), describe(arena, draft[first]), differing, count);
}

const char *vocabulary_compare(Arena *arena, Vocabulary model, Vocabulary draft) {
    int count = max_of(model.size, draft.size);
    if (model.tokenizer.bytes && draft.tokenizer.bytes)
        return compare_tokens(arena, list_tokens(arena, model, count), list_tokens(arena, draft, count), count);
    if (abs(model.size - draft.size) <= count / FEW_IN) return NULL;
    return arena_format(arena,
                        "the model has %d tokens and the draft %d, and %s tokenizer to show that the rest is padding",
                        model.size, draft.size,
                        model.tokenizer.bytes   ? "the draft has no"
                        : draft.tokenizer.bytes ? "the model has no"
                                                : "neither has a");
}
