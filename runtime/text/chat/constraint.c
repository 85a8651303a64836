// Tries tokens on the recognizer of the reply's markers and calls, and on the grammar of its content.
#include "runtime/text/chat/constraint.h"

#include <stdlib.h>

#include "runtime/base/bitset.h"
#include "runtime/base/numbers.h"
#include "runtime/text/chat/control_tokens.h"
#include "runtime/text/chat/reply_recognizer.h"
#include "runtime/text/grammar/token_trie.h"

// So that a model cannot put off its content or its call for ever.
enum { MAX_MARKERS_IN_A_ROW = 8, MAX_BLANKS_AFTER_MARKER = 2 };

struct Constraint {
    ReplyRules rules;
    ReplyRecognizer reply;
    ReplyPosition at;

    GrammarState *content; // NULL once there can be none
    bool is_in_content;

    TokenList hidden_markers; // which the trie lacks
    ReplyPosition *path;      // through the trie
};

// A model whose template has no markers of reasoning must not slip into one by chance, so there it takes all of one.
static bool may_begin_marker(const Constraint *constraint, const ReplyPosition *at) {
    const ReplySyntax *syntax = constraint->reply.syntax;
    if (syntax->has_bare_calls && constraint->rules.tools &&
        strncmp(syntax->form.parts[PART_FIRST_CALL], (const char *)at->held.bytes, at->held.size) == 0)
        return true;
    for (const Marker *marker = syntax->markers; marker < syntax->markers + syntax->marker_count; marker++) {
        if (!marker_applies(&at->markers, marker->kind) || !bytes_start_with(marker->text, at->held)) continue;
        if (marker->kind == MARKER_CALL) return true;
        if (at->markers.markers < MAX_MARKERS_IN_A_ROW && (syntax->is_in_template || marker->kind == MARKER_CALL_END))
            return true;
    }
    return false;
}

// Tokens

static bool is_free(const Constraint *constraint) {
    const ReplyPosition *at = &constraint->at;
    return at->markers.in_reasoning || (!constraint->reply.bars_text && (!at->in_call || at->is_bare));
}

static bool may_begin_content(const Constraint *constraint) {
    return constraint->content && !constraint->at.markers.in_reasoning && !constraint->at.held.size;
}

// Whether the token is allowed as anything but the grammar's content, and where it then leads.
static bool try_token(Constraint *constraint, int32_t token, ReplyPosition *next) {
    if (constraint->is_in_content) return false;
    reply_trim(&constraint->at);
    *next = constraint->at;
    ByteView text = reply_text_of(&constraint->rules, token);
    if (!text.size) return is_free(constraint);
    for (size_t i = 0; i < text.size; i++)
        if (!reply_step(&constraint->reply, next, text.bytes[i])) return false;
    if (next->in_call) return reply_can_go_on(&constraint->reply, next);
    if (!constraint->reply.bars_text) return true;

    const MarkerState *before = &constraint->at.markers, *after = &next->markers;
    if (after->markers > MAX_MARKERS_IN_A_ROW && after->markers > before->markers && !before->in_reasoning)
        return false;
    if (after->in_reasoning) return true;
    if (after->blanks > MAX_BLANKS_AFTER_MARKER) return false;
    return !next->held.size || (may_begin_marker(constraint, next) &&
                                !(may_begin_content(constraint) && grammar_allows(constraint->content, token)));
}

bool constraint_allows(Constraint *constraint, int32_t token) {
    ReplyPosition next;
    return try_token(constraint, token, &next) ||
           (may_begin_content(constraint) && grammar_allows(constraint->content, token));
}

// A bare call and the content may start alike, and then both take the token.
void constraint_accept(Constraint *constraint, int32_t token) {
    ReplyPosition next;
    if (!try_token(constraint, token, &next)) {
        constraint->is_in_content |= may_begin_content(constraint) && grammar_accept(constraint->content, token);
        return;
    }
    bool may_be_content =
        next.in_call ? next.is_bare && may_begin_content(constraint) && grammar_accept(constraint->content, token)
                     : !next.has_call;
    if (!may_be_content) grammar_state_free(constraint->content), constraint->content = NULL;
    constraint->at = next;
}

// Masks

static void allow_group(Constraint *constraint, TokenGroup group, uint8_t *mask, int count) {
    const TokenTrie *trie = constraint->rules.trie;
    ReplyPosition *path = constraint->path;
    path[0] = constraint->at;
    for (uint32_t i = trie->starts[group], end = trie->starts[group + 1]; i < end;) {
        const TrieNode *node = &trie->nodes[i];
        path[node->depth + 1] = path[node->depth];
        bool fits = reply_step(&constraint->reply, &path[node->depth + 1], node->byte);
        if (fits && node->token < count) bitset_put(mask, node->token, true);
        i = fits ? i + 1 : node->after;
    }
}

// How many characters of any plain token will do, or -1 if they must be tried. The few that close the text stay in.
static int32_t free_length(const ReplyPosition *at) {
    if (!at->recognizer || !call_scanner_is_in_text(&at->call)) return -1;
    int32_t length = state_free_length(state_at(&at->recognizer->states, at->json == NO_STATE ? at->other : at->json));
    return length >= MAX_TOKEN_BYTES ? MAX_TOKEN_BYTES : call_scanner_holds_bytes(&at->call) ? -1 : length;
}

void constraint_mask(Constraint *constraint, uint8_t *mask, int count) {
    const TokenTrie *trie = constraint->rules.trie;
    Recognizer *recognizer = constraint->at.recognizer;
    if (is_free(constraint)) {
        bitset_fill(mask, count);
        return;
    }
    reply_trim(&constraint->at);
    int32_t length = free_length(&constraint->at);
    if (may_begin_content(constraint)) grammar_mask(constraint->content, mask, count);
    else token_trie_mask(trie, trie->plain_lengths, length, mask, count);
    if (constraint->is_in_content) return;

    int known = min_of(count, trie->token_count);
    allow_group(constraint, TOKENS_OF_ONE_BYTE, mask, known);
    if (recognizer) recognizer->step_limit = recognizer->stepper.steps + MAX_MASK_STEPS;
    allow_group(constraint, TOKENS_NOT_PLAIN, mask, known);
    if (length < 0) allow_group(constraint, TOKENS_PLAIN, mask, known);
    if (recognizer) recognizer->step_limit = SIZE_MAX;
    for (size_t i = 0; i < constraint->hidden_markers.count; i++) {
        int32_t token = constraint->hidden_markers.ids[i];
        if (token < count && constraint_allows(constraint, token)) bitset_put(mask, token, true);
    }
}

// Ends

bool constraint_may_end(const Constraint *constraint) {
    const ReplyPosition *at = &constraint->at;
    if (may_begin_content(constraint)) return grammar_may_end(constraint->content);
    return constraint->reply.bars_text ? at->has_call && !at->in_call && !at->held.size : is_free(constraint);
}

bool constraint_must_end(const Constraint *constraint) {
    return constraint->is_in_content && grammar_must_end(constraint->content);
}

bool constraint_is_in_content(const Constraint *constraint) {
    return constraint->is_in_content;
}

bool constraint_is_in_marker(const Constraint *constraint) {
    return constraint->at.held.size && !is_free(constraint);
}

// Opening

static bool prepare_for_markers(Constraint *constraint) {
    constraint->path = malloc((MAX_TOKEN_BYTES + 1) * sizeof *constraint->path);
    return constraint->path && control_tokens_of_syntax(constraint->rules.trie->tokenizer, constraint->reply.syntax,
                                                        &constraint->hidden_markers);
}

Constraint *constraint_new(ReplyRules rules, Error *error) {
    Constraint *constraint = malloc(sizeof *constraint);
    if (!constraint) return error_set(error, "out of memory"), NULL;
    bool requires_call = rules.tools && rules.tools->requires_call;
    *constraint = (Constraint){rules, .is_in_content = !rules.format};
    bool has_memory = reply_recognizer_init(&constraint->reply, &constraint->at, &rules) &&
                      (!rules.format || prepare_for_markers(constraint));
    if ((has_memory || FAIL(error, "out of memory")) &&
        (!rules.content || requires_call || (constraint->content = grammar_start(rules.content, rules.trie, error))))
        return constraint;
    constraint_free(constraint);
    return NULL;
}

void constraint_free(Constraint *constraint) {
    if (!constraint) return;
    reply_recognizer_free(&constraint->reply);
    grammar_state_free(constraint->content);
    free(constraint->hidden_markers.ids);
    free(constraint->path);
    free(constraint);
}
