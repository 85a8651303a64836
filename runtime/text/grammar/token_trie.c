#include "runtime/text/grammar/token_trie.h"

#include <stdlib.h>

#include "runtime/base/bitset.h"
#include "runtime/base/numbers.h"
#include "runtime/base/utf8.h"
#include "runtime/text/tables.h"

typedef struct Entry {
    ByteView text;
    int32_t token;
    TokenGroup group;
} Entry;

static ByteView text_in(const TokenizerTables *tables, TableArray texts, int32_t token) {
    if (token < 0 || (uint32_t)token >= texts.count || token == tables->end_token) return BYTES_OF("");
    TableArray bytes = ((const TokenText *)tables_at(tables, texts))[token].bytes;
    return bytes.offset && bytes.count <= MAX_TOKEN_BYTES ? tables_bytes(tables, bytes) : BYTES_OF("");
}

ByteView token_trie_text(const TokenTrie *trie, int32_t token) {
    return text_in(trie->tables, trie->tables->decoder.texts, token);
}

static ByteView without_leading_spaces(ByteView text) {
    while (text.size && text.bytes[0] == ' ') text = bytes_between(text, 1, text.size);
    return text;
}

bool token_trie_may_be_first(const TokenTrie *trie, int32_t token) {
    TableArray first_texts = trie->tables->decoder.first_texts;
    if (!first_texts.count) return true;
    ByteView first = without_leading_spaces(text_in(trie->tables, first_texts, token));
    ByteView usual = without_leading_spaces(token_trie_text(trie, token));
    return first.size == usual.size && bytes_start_with(first, usual);
}

static uint16_t plain_length(ByteView text) {
    if (text.size < 2 || utf8_scan(text).status != UTF8_VALID) return NOT_PLAIN;
    uint16_t length = 0;
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = text.bytes[i];
        if (byte < ' ' || byte == '"' || byte == '\\') return NOT_PLAIN;
        length += (byte & 0xc0) != 0x80;
    }
    return length;
}

static size_t common_size(ByteView a, ByteView b) {
    size_t size = 0;
    while (size < a.size && size < b.size && a.bytes[size] == b.bytes[size]) size++;
    return size;
}

static int compare_entries(const void *left, const void *right) {
    const Entry *a = left, *b = right;
    if (a->group != b->group) return (int)a->group - (int)b->group;
    int order = memcmp(a->text.bytes, b->text.bytes, a->text.size < b->text.size ? a->text.size : b->text.size);
    return order ? order : (int)a->text.size - (int)b->text.size;
}

// Takes the sorted entries of one group, and returns where the next group's start.
static const Entry *add_group(TokenTrie *trie, TokenGroup group, const Entry *entry, const Entry *end) {
    uint32_t path[MAX_TOKEN_BYTES], count = trie->starts[group];
    size_t depth = 0;
    for (; entry < end && entry->group == group; entry++) {
        size_t shared = depth ? common_size(entry[-1].text, entry->text) : 0;
        if (shared == entry->text.size) shared--;
        while (depth > shared) trie->nodes[path[--depth]].after = count;
        for (; depth < entry->text.size; depth++) {
            path[depth] = count;
            trie->nodes[count++] = (TrieNode){0, trie->token_count, depth, entry->text.bytes[depth]};
        }
        trie->nodes[count - 1].token = entry->token;
    }
    while (depth) trie->nodes[path[--depth]].after = count;
    trie->starts[group + 1] = count;
    return entry;
}

static bool fill(TokenTrie *trie, Entry *entries) {
    size_t count = 0, size_bytes = 0;
    for (int32_t token = 0; token < trie->token_count; token++) {
        ByteView text = token_trie_text(trie, token);
        trie->plain_lengths[token] = plain_length(text);
        if (!token_trie_may_be_first(trie, token)) trie->never_first[trie->never_first_count++] = token;
        TokenGroup group = trie->plain_lengths[token] == NOT_PLAIN ? TOKENS_NOT_PLAIN : TOKENS_PLAIN;
        if (text.size) entries[count++] = (Entry){text, token, text.size == 1 ? TOKENS_OF_ONE_BYTE : group};
        size_bytes += text.size;
    }
    qsort(entries, count, sizeof *entries, compare_entries);
    trie->nodes = malloc((size_bytes + 1) * sizeof *trie->nodes); // what sharing saves is never touched
    const Entry *entry = entries;
    for (TokenGroup group = 0; trie->nodes && group < TOKEN_GROUP_COUNT; group++)
        entry = add_group(trie, group, entry, entries + count);
    return trie->nodes;
}

TokenTrie *token_trie_new(const Tokenizer *tokenizer, Error *error) {
    static const char first_bytes[] = "{[\"-0123456789tfn";
    const TokenizerTables *tables = tokenizer_tables(tokenizer);
    ByteView strip = tables_bytes(tables, tables->decoder.strip);
    if (tables->decoder.strip_count && strip.size && memchr(first_bytes, strip.bytes[0], sizeof first_bytes - 1))
        return error_set(error, "the tokenizer strips '%c', with which JSON may start", strip.bytes[0]), NULL;

    size_t count = tables->decoder.texts.count;
    TokenTrie *trie = malloc(sizeof *trie);
    Entry *entries = malloc((count + 1) * sizeof *entries);
    if (trie)
        *trie = (TokenTrie){.tokenizer = tokenizer,
                            .tables = tables,
                            .token_count = count,
                            .plain_lengths = malloc((count + 1) * sizeof *trie->plain_lengths),
                            .never_first = malloc((count + 1) * sizeof *trie->never_first)};
    bool filled = trie && entries && trie->plain_lengths && trie->never_first && fill(trie, entries);
    free(entries);
    if (filled) return trie;
    token_trie_free(trie);
    return error_set(error, "out of memory"), NULL;
}

void token_trie_free(TokenTrie *trie) {
    if (!trie) return;
    free(trie->nodes);
    free(trie->plain_lengths);
    free(trie->never_first);
    free(trie);
}

enum { MASK_BLOCK = 64 };

// The compiler vectorizes the comparisons, and a product gathers the low bits of eight bytes in its highest.
static void mask_block(uint8_t *restrict mask, const uint16_t *restrict needs, uint16_t remaining) {
    union {
        uint8_t bytes[MASK_BLOCK];
        uint64_t octets[MASK_BLOCK / 8];
    } fits;
    for (int i = 0; i < MASK_BLOCK; i++) fits.bytes[i] = needs[i] <= remaining;
    for (int i = 0; i < MASK_BLOCK / 8; i++) mask[i] = fits.octets[i] * 0x0102040810204080 >> 56;
}

void token_trie_mask(const TokenTrie *trie, const uint16_t *needs, int32_t remaining, uint8_t *mask, int count) {
    int known = min_of(count, trie->token_count), token = 0;
    uint16_t most = min_of(max_of(remaining, 0), MAX_TOKEN_BYTES);
    for (; token + MASK_BLOCK <= known; token += MASK_BLOCK) mask_block(mask + token / 8, needs + token, most);
    memset(mask + token / 8, 0, bitset_bytes(count - token));
    for (; token < known; token++) bitset_put(mask, token, needs[token] <= most);
}
