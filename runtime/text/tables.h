// The layout of a compiled tokenizer: what runtime/text/build writes and runtime/text reads in place.
//
// The tables are one block that starts with a TokenizerTables and holds no pointers. Every field is a 32-bit integer
// or an array of bytes, so there is no padding. Tokens are stored as the bytes they stand for, and not in the
// printable alphabet in which a byte-level tokenizer.json spells them.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "runtime/base/bytes.h"

enum { TOKENIZER_MAGIC = 0x316b6f74 }; // "tok1"
enum { NO_TOKEN = -1 };

// An array elsewhere in the block. The offset is in bytes from the block's start; the count is in elements.
typedef struct TableArray {
    uint32_t offset, count;
} TableArray;

// ---- Added tokens ----

enum { ADDED_SINGLE_WORD = 1, ADDED_STRIP_LEFT = 2, ADDED_STRIP_RIGHT = 4, ADDED_SPECIAL = 8 };

typedef struct AddedToken {
    TableArray content; // bytes, at least one
    int32_t id;
    uint32_t flags;
} AddedToken;

typedef struct AddedTokenSet {
    TableArray tokens;          // AddedToken, sorted by content
    uint8_t is_first_byte[256]; // whether any of them starts with this byte
} AddedTokenSet;

// ---- Normalizers and pre-tokenizers ----

typedef enum NormalizerKind {
    NORMALIZER_NFC,
    NORMALIZER_NFD,
    NORMALIZER_NFKC,
    NORMALIZER_NFKD,
    NORMALIZER_PREPEND,
    NORMALIZER_REPLACE,
} NormalizerKind;

typedef struct NormalizerStep {
    uint32_t kind;
    TableArray target;  // bytes, at least one: what is replaced
    TableArray content; // bytes: what is prepended, or takes the target's place
} NormalizerStep;

typedef enum PreTokenizerKind {
    PRE_TOKENIZER_SPLIT,
    PRE_TOKENIZER_MARK_SPACES, // writes each space as a mark, and may put one before a piece that starts with none
    PRE_TOKENIZER_TO_ALPHABET, // these two surround the splits that follow a ByteLevel, which see its alphabet
    PRE_TOKENIZER_FROM_ALPHABET,
} PreTokenizerKind;

// Which pieces get a mark before them.
typedef enum PrefixScheme { PREFIX_ALWAYS, PREFIX_FIRST, PREFIX_NEVER } PrefixScheme;

// What becomes of a pattern's matches.
typedef enum SplitBehavior {
    SPLIT_ISOLATED,
    SPLIT_REMOVED,
    SPLIT_CONTIGUOUS,
    SPLIT_MERGED_WITH_PREVIOUS,
    SPLIT_MERGED_WITH_NEXT,
} SplitBehavior;

typedef struct PreTokenizerStep {
    uint32_t kind;
    // For splitting.
    TableArray pattern; // bytes, in PCRE2's syntax
    uint32_t behavior;
    uint32_t invert; // what lies between the matches counts as the matches
    // For marking spaces.
    TableArray mark; // bytes: one character
    uint32_t prefix_scheme;
} PreTokenizerStep;

enum { MAX_PRE_TOKENIZER_STEPS = 32 };

// ---- The BPE model ----
// Both hash tables probe linearly and have at least one free slot, whose `id` is NO_TOKEN.

typedef struct MergeSlot {
    int32_t left, right, id;
    uint32_t rank; // the lowest merges first
} MergeSlot;

typedef struct WordSlot {
    TableArray bytes;
    int32_t id;
} WordSlot;

// Merging starts from symbols: the bytes of a word, or its characters.
typedef struct BpeModel {
    uint32_t is_byte_level;
    int32_t byte_tokens[256];     // the symbols of one byte; NO_TOKEN for those that the vocabulary lacks
    int32_t fallback_tokens[256]; // spell a symbol that the vocabulary lacks, unless one of them is NO_TOKEN
    int32_t unknown_token;        // stands for a symbol that cannot be spelled; with NO_TOKEN the symbol is dropped
    uint32_t fuse_unknown;        // one unknown token for a run of such symbols
    uint32_t ignore_merges;       // a word that is a token is taken without merging
    TableArray merges;            // MergeSlot
    TableArray words;             // WordSlot: the symbols of several bytes, and with `ignore_merges` all tokens
} BpeModel;

// ---- The decoder ----

typedef struct TokenText {
    TableArray bytes;     // the offset is zero for special tokens and unused ids, which the decoder does not see
    uint32_t is_fallback; // one byte, which is judged together with the fallback bytes next to it
} TokenText;

typedef struct Decoder {
    TableArray texts;       // TokenText, by id
    TableArray first_texts; // the same for the first token of a text; empty if that is like any other
    TableArray strip;       // bytes: a character that is removed from the start of a text
    uint32_t strip_count;   // at most this many times
} Decoder;

// ---- The whole, in the order in which text passes through it ----

typedef struct TokenizerTables {
    uint32_t magic;
    uint32_t size_bytes;
    AddedTokenSet added_raw;        // looked for before normalizing
    TableArray normalizers;         // NormalizerStep
    AddedTokenSet added_normalized; // looked for after
    TableArray word_character;      // bytes: the pattern for ADDED_SINGLE_WORD; empty if no token has that flag
    TableArray pre_tokenizers;      // PreTokenizerStep
    BpeModel model;
    TableArray ids_before, ids_after; // int32_t: what the post-processor puts around a text
    Decoder decoder;
    int32_t end_token;
} TokenizerTables;

static inline const void *tables_at(const TokenizerTables *tables, TableArray array) {
    return (const uint8_t *)tables + array.offset;
}

static inline ByteView tables_bytes(const TokenizerTables *tables, TableArray array) {
    return (ByteView){tables_at(tables, array), array.count};
}
