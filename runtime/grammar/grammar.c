// One answer: which tokens may come next, and what each does.
#include "runtime/grammar/grammar.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/grammar/matcher.h"
#include "runtime/grammar/token_trie.h"

// What one mask may spend on tokens of several bytes, so that no schema stalls the other answers in a batch. Those
// that are not reached by then are ruled out. Ordinary schemas take a hundredth of it.
enum { MAX_MASK_STEPS = 2000000 };

struct GrammarState {
    const TokenTrie *trie;
    Matcher matcher;
    StateId at;
    bool has_token, must_end;
    uint16_t *needs; // by token, and one to spare: the room in a free string that it needs to be allowed
};

GrammarState *grammar_start(const Grammar *grammar, const TokenTrie *trie, Error *error) {
    GrammarState *state = calloc(1, sizeof *state);
    if (!state) return error_set(error, "out of memory"), NULL;
    state->trie = trie;
    state->needs = malloc((trie->token_count + 1) * sizeof *state->needs);
    if (state->needs ? matcher_init(&state->matcher, grammar, error) : FAIL(error, "out of memory")) return state;
    grammar_state_free(state);
    return NULL;
}

void grammar_state_free(GrammarState *state) {
    if (!state) return;
    matcher_free(&state->matcher);
    free(state->needs);
    free(state);
}

// A token that the matcher takes needs no room.
static void try_group(GrammarState *state, TokenGroup group) {
    const TrieNode *nodes = state->trie->nodes;
    StateId path[MAX_TOKEN_BYTES + 1] = {state->at};
    for (uint32_t i = state->trie->starts[group], end = state->trie->starts[group + 1]; i < end;) {
        const TrieNode *node = &nodes[i];
        StateId next = matcher_step(&state->matcher, path[node->depth], node->byte);
        if (next == NO_STATE) {
            i = node->after;
            continue;
        }
        path[node->depth + 1] = next;
        state->needs[node->token] = 0;
        i++;
    }
}

// Blocks of a fixed size, and a store that is not conditional, are what the compiler vectorizes at -O2.
static void rule_out(float *restrict logits, const uint16_t *restrict needs, int count, int room) {
    enum { BLOCK = 16 };
    for (; count >= BLOCK; count -= BLOCK, logits += BLOCK, needs += BLOCK)
        for (int i = 0; i < BLOCK; i++) {
            float logit = logits[i];
            logits[i] = needs[i] > room ? -INFINITY : logit;
        }
    for (int i = 0; i < count; i++)
        if (needs[i] > room) logits[i] = -INFINITY;
}

void grammar_mask(GrammarState *state, float *logits, int count) {
    const TokenTrie *trie = state->trie;
    Matcher *matcher = &state->matcher;
    state->at = matcher_trim(matcher, state->at);
    int32_t room = state_free_room(state_at(&matcher->states, state->at));
    memcpy(state->needs, trie->plain_lengths, trie->token_count * sizeof *state->needs);

    try_group(state, TOKENS_OF_ONE_BYTE); // first and without a limit, since these are what rules out dead ends
    matcher->step_limit = matcher->stepper.steps + MAX_MASK_STEPS;
    try_group(state, TOKENS_NOT_PLAIN);
    if (room < 0) try_group(state, TOKENS_PLAIN);
    matcher->step_limit = SIZE_MAX;
    for (int32_t i = 0; !state->has_token && i < trie->never_first_count; i++)
        state->needs[trie->never_first[i]] = NOT_PLAIN;

    int known = count < trie->token_count ? count : trie->token_count;
    rule_out(logits, state->needs, known, room < 0 ? 0 : room > MAX_TOKEN_BYTES ? MAX_TOKEN_BYTES : room);
    for (int i = known; i < count; i++) logits[i] = -INFINITY;
}

static bool has_successor(GrammarState *state) {
    state->at = matcher_trim(&state->matcher, state->at);
    for (int byte = 0; byte < 256; byte++)
        if (matcher_step(&state->matcher, state->at, byte) != NO_STATE) return true;
    return false;
}

bool grammar_accept(GrammarState *state, int32_t token) {
    ByteView text = token_trie_text(state->trie, token);
    if (!text.size || (!state->has_token && !token_trie_may_be_first(state->trie, token))) return false;
    StateId at = state->at = matcher_trim(&state->matcher, state->at);
    for (size_t i = 0; i < text.size && at != NO_STATE; i++) at = matcher_step(&state->matcher, at, text.bytes[i]);
    if (at == NO_STATE) return false;
    state->at = at;
    state->has_token = true;
    state->must_end = grammar_may_end(state) && !has_successor(state);
    return true;
}

bool grammar_may_end(const GrammarState *state) {
    return state_is_whole(state_at(&state->matcher.states, state->at));
}

bool grammar_must_end(const GrammarState *state) {
    return state->must_end;
}
