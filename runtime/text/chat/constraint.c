// It reads the reply as reply.c does, with the same markers and the same scanner, but from the bytes of tokens and in a
// state that can be copied. The scanner's JSON goes through the recognizer of the tool's grammar.
#include "runtime/text/chat/constraint.h"

#include <stdlib.h>

#include "runtime/base/bitset.h"
#include "runtime/base/numbers.h"
#include "runtime/text/chat/call_scanner.h"
#include "runtime/text/chat/control_tokens.h"
#include "runtime/text/chat/markers.h"
#include "runtime/text/grammar/recognizer.h"
#include "runtime/text/grammar/token_trie.h"
#include "runtime/text/text_stream.h"

// So that a model cannot put off its content or its call for ever.
enum { MAX_MARKERS_IN_A_ROW = 8, MAX_BLANKS_AFTER_MARKER = 2 };

typedef struct Position {
    MarkerState markers;
    ByteView held; // the start of a marker
    bool in_call;
    bool is_bare; // the call has no marker and no name yet, so it may turn out to be content
    bool has_call;
    bool has_moved; // a recognizer has taken some JSON
    bool is_forked;
    CallScanner call;
    Recognizer *recognizer; // NULL outside of arguments
    StateId json, other;    // the second while the JSON is forked
} Position;

struct Constraint {
    ReplyRules rules;
    const ReplySyntax *syntax;
    Position at;
    bool bars_text; // outside of reasoning, calls and the grammar's content

    GrammarState *content; // NULL once there can be none
    bool is_in_content;

    Recognizer **recognizers; // by tool, each made when a call of it is first tried
    TokenList hidden_markers; // which the trie lacks
    Position *path;           // through the trie
};

// Calls

typedef struct Trial {
    Constraint *constraint;
    Position *position;
} Trial;

static void begin_arguments(Constraint *constraint, Position *position) {
    const ToolSet *tools = constraint->rules.tools;
    const Grammar *own = tools->tools[position->call.tool].grammar, *grammar = own ? own : tools->any_object;
    Recognizer **recognizer = &constraint->recognizers[position->call.tool];
    if (!*recognizer && (*recognizer = calloc(1, sizeof **recognizer)) &&
        !recognizer_init(*recognizer, grammar, &(Error){0}))
        recognizer_free(*recognizer), free(*recognizer), *recognizer = NULL;
    position->recognizer = *recognizer;
    position->json = *recognizer ? recognizer_start(*recognizer, grammar) : NO_STATE;
}

static StateId feed(Position *position, StateId state, ByteView json) {
    for (size_t i = 0; i < json.size && state != NO_STATE; i++)
        state = recognizer_step(position->recognizer, state, json.bytes[i]);
    position->has_moved |= state != NO_STATE;
    return state;
}

static void follow(void *owner, CallEvent event, ByteView text) {
    Trial *trial = owner;
    Position *at = trial->position;
    if (at->json == NO_STATE && at->other == NO_STATE) return;
    switch (event) {
    case CALL_NAME: break;
    case CALL_BEGINS: begin_arguments(trial->constraint, at); break;
    case CALL_JSON: at->json = feed(at, at->json, text); break;
    case CALL_FORKS: at->other = at->json, at->is_forked = true; break;
    case CALL_OTHER_JSON: at->other = feed(at, at->other, text); break;
    case CALL_SWITCHES: at->json = at->other, at->other = NO_STATE, at->is_forked = false; break;
    case CALL_KEEPS: at->other = NO_STATE, at->is_forked = false; break;
    case CALL_VALUE_ENDS: // only the next byte shows a number to be out of range
        if (feed(at, at->json, BYTES_OF(",")) == NO_STATE && feed(at, at->json, BYTES_OF("}")) == NO_STATE)
            at->json = NO_STATE;
        break;
    case CALL_ENDS: at->recognizer = NULL, at->has_call = true, markers_pass_call(&at->markers); break;
    }
}

static bool step_call(Constraint *constraint, Position *at, uint8_t byte) {
    CallContext context = {&constraint->syntax->form, constraint->rules.tools, follow, &(Trial){constraint, at}};
    if (!call_scanner_step(&at->call, &context, byte) || (at->json == NO_STATE && at->other == NO_STATE)) return false;
    if (at->is_bare && !at->call.names) markers_pass_text(&at->markers, (ByteView){&byte, 1});
    else at->is_bare = false;
    at->in_call = !call_scanner_has_ended(&at->call);
    return true;
}

// Bytes

static bool step(Constraint *constraint, Position *at, uint8_t byte) {
    if (at->in_call && !at->is_bare) return step_call(constraint, at, byte);
    uint8_t text[MAX_MARKER_BYTES + 1];
    if (at->held.size) memcpy(text, at->held.bytes, at->held.size);
    text[at->held.size] = byte;
    ByteView unread = {text, at->held.size + 1};
    for (at->held.size = 0; unread.size;) {
        Stretch stretch = {.kind = STRETCH_DROPPED, .size = 1};
        if (!at->in_call) stretch = markers_read(&at->markers, constraint->syntax, unread, false);
        else if (!step_call(constraint, at, *unread.bytes)) {
            if (!at->is_bare || constraint->bars_text) return false;
            at->in_call = false, stretch.size = 0;
        }
        if (stretch.kind == STRETCH_UNKNOWN)
            return at->held = bytes_between(stretch.marker->text, 0, unread.size), true;
        if (stretch.kind == STRETCH_TEXT && constraint->bars_text && !at->markers.in_reasoning) return false;
        if (stretch.kind == STRETCH_CALL_MARKER)
            at->in_call = true, at->is_bare = !stretch.size, at->call = call_scanner_start();
        unread = bytes_between(unread, stretch.size, unread.size);
    }
    return true;
}

// Only as a string does the raw text fit the grammar, but if it ended here it might be read as another value.
static bool must_become_string(const Position *at) {
    return at->is_forked && at->other == NO_STATE;
}

// Where the JSON so far does not show that a call can be finished, some next bytes must. A letter is the likeliest to.
static bool can_go_on(Constraint *constraint, const Position *from) {
    if (!call_scanner_holds_bytes(&from->call) && !must_become_string(from)) return true;
    for (int i = 0; i < 256; i++) {
        Position next = *from;
        next.has_moved = false;
        if (step_call(constraint, &next, (uint8_t)(i + 'a')) &&
            (next.has_moved ? !must_become_string(&next) : can_go_on(constraint, &next)))
            return true;
    }
    return false;
}

// A model whose template has no markers of reasoning must not slip into one by chance, so there it takes all of one.
static bool may_begin_marker(const Constraint *constraint, const Position *at) {
    const ReplySyntax *syntax = constraint->syntax;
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
    const Position *at = &constraint->at;
    return at->markers.in_reasoning || (!constraint->bars_text && (!at->in_call || at->is_bare));
}

static bool may_begin_content(const Constraint *constraint) {
    return constraint->content && !constraint->at.markers.in_reasoning && !constraint->at.held.size;
}

// As the reader will see it.
static ByteView text_of(const Constraint *constraint, int32_t token) {
    const ReplyRules *rules = &constraint->rules;
    if (!control_token_is_hidden(rules->trie->tokenizer, token)) return text_of_token(rules->trie->tokenizer, token);
    size_t size = 0;
    const char *marker = chat_format_marker(rules->format, rules->trie->tokenizer, token, &size);
    return (ByteView){(const uint8_t *)marker, size};
}

// Trimming keeps one state. Of two, the string is given up, since the other text is far along as a container.
static void trim(Position *at) {
    if (!at->recognizer) return;
    if (at->other == NO_STATE) recognizer_trim(at->recognizer, &at->json);
    else if (recognizer_trim(at->recognizer, &at->other)) at->json = NO_STATE;
}

// Whether the token is allowed as anything but the grammar's content, and where it then leads.
static bool try_token(Constraint *constraint, int32_t token, Position *next) {
    if (constraint->is_in_content) return false;
    trim(&constraint->at);
    *next = constraint->at;
    ByteView text = text_of(constraint, token);
    if (!text.size) return is_free(constraint);
    for (size_t i = 0; i < text.size; i++)
        if (!step(constraint, next, text.bytes[i])) return false;
    if (next->in_call) return can_go_on(constraint, next);
    if (!constraint->bars_text) return true;

    const MarkerState *before = &constraint->at.markers, *after = &next->markers;
    if (after->markers > MAX_MARKERS_IN_A_ROW && after->markers > before->markers && !before->in_reasoning)
        return false;
    if (after->in_reasoning) return true;
    if (after->blanks > MAX_BLANKS_AFTER_MARKER) return false;
    return !next->held.size || (may_begin_marker(constraint, next) &&
                                !(may_begin_content(constraint) && grammar_allows(constraint->content, token)));
}

bool constraint_allows(Constraint *constraint, int32_t token) {
    Position next;
    return try_token(constraint, token, &next) ||
           (may_begin_content(constraint) && grammar_allows(constraint->content, token));
}

// A bare call and the content may start alike, and then both take the token.
void constraint_accept(Constraint *constraint, int32_t token) {
    Position next;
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
    Position *path = constraint->path;
    path[0] = constraint->at;
    for (uint32_t i = trie->starts[group], end = trie->starts[group + 1]; i < end;) {
        const TrieNode *node = &trie->nodes[i];
        path[node->depth + 1] = path[node->depth];
        bool fits = step(constraint, &path[node->depth + 1], node->byte);
        if (fits && node->token < count) bitset_put(mask, node->token, true);
        i = fits ? i + 1 : node->after;
    }
}

// How many characters of any plain token will do, or -1 if they must be tried. The few that close the text stay in.
static int32_t free_length(const Position *at) {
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
    trim(&constraint->at);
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
    const Position *at = &constraint->at;
    if (may_begin_content(constraint)) return grammar_may_end(constraint->content);
    return constraint->bars_text ? at->has_call && !at->in_call && !at->held.size : is_free(constraint);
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
    const ReplyRules *rules = &constraint->rules;
    constraint->syntax = chat_format_syntax(rules->format);
    constraint->at = (Position){markers_start(rules->opens_reasoning, rules->tools), .json = 0, .other = NO_STATE};
    constraint->path = malloc((MAX_TOKEN_BYTES + 1) * sizeof *constraint->path);
    if (rules->tools)
        constraint->recognizers = (Recognizer **)calloc(rules->tools->names.count + 1, sizeof *constraint->recognizers);
    return constraint->path && (constraint->recognizers || !rules->tools) &&
           control_tokens_of_syntax(rules->trie->tokenizer, constraint->syntax, &constraint->hidden_markers);
}

Constraint *constraint_new(ReplyRules rules, Error *error) {
    Constraint *constraint = malloc(sizeof *constraint);
    if (!constraint) return error_set(error, "out of memory"), NULL;
    bool requires_call = rules.tools && rules.tools->requires_call;
    *constraint = (Constraint){rules, .bars_text = requires_call || rules.content, .is_in_content = !rules.format};
    if ((!rules.format || prepare_for_markers(constraint) || FAIL(error, "out of memory")) &&
        (!rules.content || requires_call || (constraint->content = grammar_start(rules.content, rules.trie, error))))
        return constraint;
    constraint_free(constraint);
    return NULL;
}

void constraint_free(Constraint *constraint) {
    if (!constraint) return;
    for (int i = 0; constraint->recognizers && i < constraint->rules.tools->names.count; i++)
        if (constraint->recognizers[i]) recognizer_free(constraint->recognizers[i]), free(constraint->recognizers[i]);
    grammar_state_free(constraint->content);
    free((void *)constraint->recognizers);
    free(constraint->hidden_markers.ids);
    free(constraint->path);
    free(constraint);
}
