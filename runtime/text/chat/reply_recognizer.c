#include "runtime/text/chat/reply_recognizer.h"

#include <stdlib.h>

#include "runtime/text/chat/control_tokens.h"
#include "runtime/text/grammar/token_trie.h"
#include "runtime/text/text_stream.h"

bool reply_recognizer_init(ReplyRecognizer *reply, ReplyPosition *start, const ReplyRules *rules) {
    const ToolSet *tools = rules->tools;
    *reply = (ReplyRecognizer){rules->format ? chat_format_syntax(rules->format) : NULL, tools,
                               .bars_text = rules->content || (tools && tools->requires_call)};
    *start =
        (ReplyPosition){markers_start(rules->format && rules->opens_reasoning, tools), .json = 0, .other = NO_STATE};
    return !tools || (reply->recognizers = (Recognizer **)calloc(tools->names.count + 1, sizeof *reply->recognizers));
}

void reply_recognizer_free(ReplyRecognizer *reply) {
    for (int i = 0; reply->recognizers && i < reply->tools->names.count; i++)
        if (reply->recognizers[i]) recognizer_free(reply->recognizers[i]), free(reply->recognizers[i]);
    free((void *)reply->recognizers);
}

ByteView reply_text_of(const ReplyRules *rules, int32_t token) {
    const Tokenizer *tokenizer = rules->trie->tokenizer;
    if (!control_token_is_hidden(tokenizer, token)) return text_of_token(tokenizer, token);
    size_t size = 0;
    const char *marker = rules->format ? chat_format_marker(rules->format, tokenizer, token, &size) : NULL;
    return (ByteView){(const uint8_t *)marker, size};
}

// Calls

typedef struct Trial {
    ReplyRecognizer *reply;
    ReplyPosition *position;
    const Spacing *spacing; // for a forecast
} Trial;

static void begin_arguments(ReplyRecognizer *reply, ReplyPosition *position) {
    const ToolSet *tools = reply->tools;
    const Grammar *own = tools->tools[position->call.tool].grammar, *grammar = own ? own : tools->any_object;
    Recognizer **recognizer = &reply->recognizers[position->call.tool];
    if (!*recognizer && (*recognizer = calloc(1, sizeof **recognizer)) &&
        !recognizer_init(*recognizer, grammar, &(Error){0}))
        recognizer_free(*recognizer), free(*recognizer), *recognizer = NULL;
    position->recognizer = *recognizer;
    position->json = *recognizer ? recognizer_start(*recognizer, grammar) : NO_STATE;
}

static StateId feed(ReplyPosition *position, StateId state, ByteView json) {
    for (size_t i = 0; i < json.size && state != NO_STATE; i++)
        state = recognizer_step(position->recognizer, state, json.bytes[i]);
    position->has_moved |= state != NO_STATE;
    return state;
}

static void follow(void *owner, CallEvent event, ByteView text) {
    Trial *trial = owner;
    ReplyPosition *at = trial->position;
    if (at->json == NO_STATE && at->other == NO_STATE) return;
    switch (event) {
    case CALL_NAME: break;
    case CALL_BEGINS: begin_arguments(trial->reply, at); break;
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

static bool step_call(ReplyRecognizer *reply, ReplyPosition *at, uint8_t byte) {
    CallContext context = {&reply->syntax->form, reply->tools, follow, &(Trial){reply, at, NULL}};
    if (!call_scanner_step(&at->call, &context, byte) || (at->json == NO_STATE && at->other == NO_STATE)) return false;
    if (at->is_bare && !at->call.names) markers_pass_text(&at->markers, (ByteView){&byte, 1});
    else at->is_bare = false;
    at->in_call = !call_scanner_has_ended(&at->call);
    return true;
}

// Bytes

bool reply_step(ReplyRecognizer *reply, ReplyPosition *at, uint8_t byte) {
    if (at->in_call && !at->is_bare) return step_call(reply, at, byte);
    uint8_t text[MAX_MARKER_BYTES + 1];
    if (at->held.size) memcpy(text, at->held.bytes, at->held.size);
    text[at->held.size] = byte;
    ByteView unread = {text, at->held.size + 1};
    for (at->held.size = 0; unread.size;) {
        Stretch stretch = {.kind = STRETCH_DROPPED, .size = 1};
        if (!at->in_call) stretch = markers_read(&at->markers, reply->syntax, unread, false);
        else if (!step_call(reply, at, *unread.bytes)) {
            if (!at->is_bare || reply->bars_text) return false;
            at->in_call = false, stretch.size = 0;
        }
        if (stretch.kind == STRETCH_UNKNOWN)
            return at->held = bytes_between(stretch.marker->text, 0, unread.size), true;
        if (stretch.kind == STRETCH_TEXT && reply->bars_text && !at->markers.in_reasoning) return false;
        if (stretch.kind == STRETCH_CALL_MARKER)
            at->in_call = true, at->is_bare = !stretch.size, at->call = call_scanner_start();
        unread = bytes_between(unread, stretch.size, unread.size);
    }
    return true;
}

// Only as a string does the raw text fit the grammar, but if it ended here it might be read as another value.
static bool must_become_string(const ReplyPosition *at) {
    return at->is_forked && at->other == NO_STATE;
}

// Where the JSON so far does not show that a call can be finished, some next bytes must. A letter is the likeliest to.
bool reply_can_go_on(ReplyRecognizer *reply, const ReplyPosition *from) {
    if (!call_scanner_holds_bytes(&from->call) && !must_become_string(from)) return true;
    for (int i = 0; i < 256; i++) {
        ReplyPosition next = *from;
        next.has_moved = false;
        if (step_call(reply, &next, (uint8_t)(i + 'a')) &&
            (next.has_moved ? !must_become_string(&next) : reply_can_go_on(reply, &next)))
            return true;
    }
    return false;
}

// Trimming keeps one state. Of two, the string is given up, since the other text is far along as a container.
void reply_trim(ReplyPosition *at) {
    if (!at->recognizer) return;
    if (at->other == NO_STATE) recognizer_trim(at->recognizer, &at->json);
    else if (recognizer_trim(at->recognizer, &at->other)) at->json = NO_STATE;
}

// Forecasts

// Of two, the string is the likelier until the other has begun a container.
static StateId likelier_json(const ReplyPosition *at) {
    return at->json == NO_STATE || (at->other != NO_STATE && at->call.literal.depth) ? at->other : at->json;
}

const State *reply_json_state(const ReplyPosition *at) {
    return at->recognizer && at->call.literal.depth ? state_at(&at->recognizer->states, likelier_json(at)) : NULL;
}

static Forecast next_json(void *owner) {
    const Trial *trial = owner;
    const ReplyPosition *at = trial->position;
    if (!at->recognizer || likelier_json(at) == NO_STATE) return (Forecast){0};
    return forecast_json(&at->recognizer->states, likelier_json(at), reply_json_state(at) ? trial->spacing : NULL);
}

// Where text is free, it takes a few bytes to tell a marker from it.
static Forecast in_marker(const ReplyRecognizer *reply, const ReplyPosition *at) {
    enum { TELLING_BYTES = 3 };
    const ReplySyntax *syntax = reply->syntax;
    bool is_told = at->held.size >= TELLING_BYTES;
    bool needs_call = reply->tools && reply->tools->requires_call && !at->has_call;
    bool has_other_starts = syntax->is_in_template || syntax->has_bare_calls; // such as reasoning
    Forecast next = {0};
    for (const Marker *marker = syntax->markers; marker < syntax->markers + syntax->marker_count; marker++) {
        if (marker->text.size <= at->held.size || !marker_applies(&at->markers, marker->kind) ||
            (at->held.size && !bytes_start_with(marker->text, at->held)))
            continue;
        uint8_t byte = marker->text.bytes[at->held.size];
        if (needs_call && marker->kind == MARKER_CALL)
            return (Forecast){byte, at->held.size || !has_other_starts ? 1 : 0.5f};
        if (is_told) next = !next.chance || next.byte == byte ? (Forecast){byte, 0.98f} : (Forecast){next.byte, 0.5f};
    }
    return next;
}

Forecast reply_forecast(ReplyRecognizer *reply, const ReplyPosition *at, const Spacing *spacing) {
    if (!at->in_call) return in_marker(reply, at);
    ReplyPosition ahead = *at;
    CallContext context = {&reply->syntax->form, reply->tools, follow, &(Trial){reply, &ahead, spacing}};
    return call_scanner_forecast(&ahead.call, &context, next_json);
}
