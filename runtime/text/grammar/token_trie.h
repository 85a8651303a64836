// A vocabulary as tries, so that tokens with the same start are tried, or ruled out, together.
#pragma once

#include "runtime/base/bytes.h"
#include "runtime/text/grammar/grammar.h"

enum { MAX_TOKEN_BYTES = 1024 }; // longer tokens are never allowed
enum { NOT_PLAIN = UINT16_MAX };

// Most of a vocabulary is plain: whole characters that a JSON string holds without escapes. Inside a free string those
// need no trying.
typedef enum TokenGroup { TOKENS_OF_ONE_BYTE, TOKENS_NOT_PLAIN, TOKENS_PLAIN, TOKEN_GROUP_COUNT } TokenGroup;

// Nodes lie in preorder. A second token with the same bytes has a sibling node to itself.
typedef struct TrieNode {
    uint32_t after; // the first node that is not below this one
    int32_t token;  // that ends here; if none does, the count of tokens
    uint16_t depth; // how many bytes come before this one
    uint8_t byte;
} TrieNode;

struct TokenTrie {
    const Tokenizer *tokenizer;           // borrowed
    const struct TokenizerTables *tables; // the tokenizer's
    int32_t token_count;
    TrieNode *nodes;
    uint32_t starts[TOKEN_GROUP_COUNT + 1]; // where the nodes of each group start, and where the last ones end
    uint16_t *plain_lengths;                // by token: its characters if it is in TOKENS_PLAIN, or NOT_PLAIN
    int32_t *never_first;                   // the tokens that token_trie_may_be_first refuses
    int32_t never_first_count;
};

// Empty for a token that is never allowed.
ByteView token_trie_text(const TokenTrie *trie, int32_t token);

// A decoder may drop spaces from the first token of a text, and whether an answer starts a text is the caller's
// business. That is harmless before the value, so only tokens that lose a space elsewhere cannot be first.
bool token_trie_may_be_first(const TokenTrie *trie, int32_t token);

// Writes the bitset of those of `count` tokens that the trie has, and that need no more characters than `remaining`.
void token_trie_mask(const TokenTrie *trie, const uint16_t *needs, int32_t remaining, uint8_t *mask, int count);
