// One answer: which tokens may come next, and what each does.
#include "runtime/text/grammar/grammar.h"

#include <stdlib.h>

#include "runtime/text/grammar/recognizer.h"
#include "runtime/text/grammar/token_trie.h"

struct GrammarState {
    const TokenTrie *trie;
    Recognizer recognizer;
    StateId at;
    bool has_token, must_end;
    StateId tried; // the state that `needs` is for, or NO_STATE
    uint16_t
        *needs; // by token, and one to spare: the characters that a free string must have left for it to be allowed
};

GrammarState *grammar_start(const Grammar *grammar, const TokenTrie *trie, Error *error) {
    GrammarState *state = calloc(1, sizeof *state);
    if (!state) return error_set(error, "out of memory"), NULL;
    state->trie = trie;
    state->tried = NO_STATE;
    state->needs = malloc((trie->token_count + 1) * sizeof *state->needs);
    if (state->needs ? recognizer_init(&state->recognizer, grammar, error) : FAIL(error, "out of memory")) return state;
    grammar_state_free(state);
    return NULL;
}

void grammar_state_free(GrammarState *state) {
    if (!state) return;
    recognizer_free(&state->recognizer);
    free(state->needs);
    free(state);
}

// A token that the recognizer takes needs none.
static void try_group(GrammarState *state, TokenGroup group) {
    const TrieNode *nodes = state->trie->nodes;
    StateId path[MAX_TOKEN_BYTES + 1] = {group == TOKENS_PLAIN ? recognizer_before_quote(&state->recognizer, state->at)
                                                               : state->at};
    for (uint32_t i = state->trie->starts[group], end = state->trie->starts[group + 1]; i < end;) {
        const TrieNode *node = &nodes[i];
        StateId next = recognizer_step(&state->recognizer, path[node->depth], node->byte);
        if (next == NO_STATE) {
            i = node->after;
            continue;
        }
        path[node->depth + 1] = next;
        state->needs[node->token] = 0;
        i++;
    }
}

static void trim(GrammarState *state) {
    if (recognizer_trim(&state->recognizer, &state->at)) state->tried = NO_STATE;
}

static void try_tokens(GrammarState *state, bool in_free_string) {
    const TokenTrie *trie = state->trie;
    Recognizer *recognizer = &state->recognizer;
    memcpy(state->needs, trie->plain_lengths, trie->token_count * sizeof *state->needs);
    try_group(state, TOKENS_OF_ONE_BYTE); // first and without a limit, since these are what rules out dead ends
    recognizer->step_limit = recognizer->stepper.steps + MAX_MASK_STEPS;
    try_group(state, TOKENS_NOT_PLAIN);
    if (!in_free_string) try_group(state, TOKENS_PLAIN);
    recognizer->step_limit = SIZE_MAX;
    for (int32_t i = 0; !state->has_token && i < trie->never_first_count; i++)
        state->needs[trie->never_first[i]] = NOT_PLAIN;
    state->tried = state->at;
}

void grammar_mask(GrammarState *state, uint8_t *mask, int count) {
    const TokenTrie *trie = state->trie;
    trim(state);
    int32_t remaining = state_free_length(state_at(&state->recognizer.states, state->at));
    if (state->tried != state->at)
        try_tokens(state, remaining >= 0); // inside a string, tokens often leave it as it was
    token_trie_mask(trie, state->needs, remaining, mask, count);
}

static bool has_successor(GrammarState *state) {
    trim(state);
    for (int byte = 0; byte < 256; byte++)
        if (recognizer_step(&state->recognizer, state->at, byte) != NO_STATE) return true;
    return false;
}

static StateId state_after(GrammarState *state, int32_t token) {
    ByteView text = token_trie_text(state->trie, token);
    if (!text.size || (!state->has_token && !token_trie_may_be_first(state->trie, token))) return NO_STATE;
    trim(state);
    StateId at = state->at;
    for (size_t i = 0; i < text.size && at != NO_STATE; i++)
        at = recognizer_step(&state->recognizer, at, text.bytes[i]);
    return at;
}

bool grammar_allows(GrammarState *state, int32_t token) {
    return state_after(state, token) != NO_STATE;
}

bool grammar_accept(GrammarState *state, int32_t token) {
    StateId at = state_after(state, token);
    if (at == NO_STATE) return false;
    state->at = at;
    state->has_token = true;
    state->must_end = grammar_may_end(state) && !has_successor(state);
    return true;
}

bool grammar_may_end(const GrammarState *state) {
    return state_is_whole(state_at(&state->recognizer.states, state->at));
}

bool grammar_must_end(const GrammarState *state) {
    return state->must_end;
}
