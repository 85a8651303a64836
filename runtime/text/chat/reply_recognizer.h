// Which bytes a reply may go on with, outside of the content that a grammar holds. It reads the reply as reply.c does,
// with the same markers and the same scanner, but in a position that can be copied. The scanner's JSON goes through the
// recognizer of the tool's grammar.
#pragma once

#include "runtime/text/chat/call_scanner.h"
#include "runtime/text/chat/constraint.h"
#include "runtime/text/chat/markers.h"
#include "runtime/text/grammar/recognizer.h"

typedef struct ReplyRecognizer {
    const ReplySyntax *syntax; // NULL if the reply is all content
    const ToolSet *tools;
    bool bars_text;           // outside of reasoning, calls and the grammar's content
    Recognizer **recognizers; // by tool, each made when a call of it is first tried
} ReplyRecognizer;

typedef struct ReplyPosition {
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
} ReplyPosition;

// False if there is no memory. Needs reply_recognizer_free either way.
bool reply_recognizer_init(ReplyRecognizer *reply, ReplyPosition *start, const ReplyRules *rules);
void reply_recognizer_free(ReplyRecognizer *reply);

// False if the byte cannot come next. The position is of no use after that.
bool reply_step(ReplyRecognizer *reply, ReplyPosition *at, uint8_t byte);

// Whether the call that it is in can be finished.
bool reply_can_go_on(ReplyRecognizer *reply, const ReplyPosition *from);

// As recognizer_trim. Other positions are of no use after that.
void reply_trim(ReplyPosition *at);

// The state of a value that the reply is writing as JSON or nearly so, with white space of its own choice. Or NULL.
const State *reply_json_state(const ReplyPosition *at);

// The likeliest next byte of a call or a marker.
Forecast reply_forecast(ReplyRecognizer *reply, const ReplyPosition *at, const Spacing *spacing);

// A token's text, as the reader will see it.
ByteView reply_text_of(const ReplyRules *rules, int32_t token);
