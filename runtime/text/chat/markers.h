// What a reply's text is outside of its calls: content, reasoning, or the markers between them.
#pragma once

#include "runtime/text/chat/syntax.h"

// A plain value, which may be copied to try some text.
typedef struct MarkerState {
    bool in_reasoning;
    bool has_content;  // content other than white space has come since the last marker
    bool after_marker; // nothing has come since one that opened reasoning or content; line breaks are dropped
    bool after_call;   // nothing but its end has come since a call; all white space is dropped
    bool tried_bare;   // a call without a marker has been ruled out here
    bool seeks_calls;
    uint8_t markers; // obeyed since the last call, up to 255
    uint8_t blanks;  // bytes of white space dropped since the last marker or call, up to 255
} MarkerState;

// What the first `size` bytes of the unread text are.
typedef struct Stretch {
    enum { STRETCH_UNKNOWN, STRETCH_DROPPED, STRETCH_TEXT, STRETCH_CALL_MARKER } kind;
    size_t size;          // 0 before a bare call
    const Marker *marker; // while it is unknown, one that starts with all of the unread text
} Stretch;

MarkerState markers_start(bool in_reasoning, bool seeks_calls);

// Decides as it would with all of the reply, or not at all. `unread` is not empty.
Stretch markers_read(MarkerState *state, const ReplySyntax *syntax, ByteView unread, bool is_last);

// Tells it of text that began as a call and is content after all, or of a call that has ended.
void markers_pass_text(MarkerState *state, ByteView text);
void markers_pass_call(MarkerState *state);

bool marker_applies(const MarkerState *state, MarkerKind kind);
