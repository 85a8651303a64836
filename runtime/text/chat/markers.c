#include "runtime/text/chat/markers.h"

#include <ctype.h>

static void count(uint8_t *counter) {
    *counter += *counter < UINT8_MAX;
}

MarkerState markers_start(bool in_reasoning, bool seeks_calls) {
    return (MarkerState){in_reasoning, .after_marker = in_reasoning, .seeks_calls = seeks_calls};
}

// Once a model has begun to answer, a marker of reasoning is something that it talks about.
bool marker_applies(const MarkerState *state, MarkerKind kind) {
    switch (kind) {
    case MARKER_REASONING: return !state->in_reasoning && !state->has_content;
    case MARKER_CONTENT: return !state->has_content;
    case MARKER_CALL: return !state->in_reasoning && state->seeks_calls;
    case MARKER_CALL_END: return state->after_call;
    default: return true;
    }
}

void markers_pass_text(MarkerState *state, ByteView text) {
    for (size_t i = 0; i < text.size && !state->in_reasoning && !state->has_content; i++)
        state->has_content = !isspace(text.bytes[i]);
    if (text.size) state->after_marker = state->after_call = false;
}

void markers_pass_call(MarkerState *state) {
    *state = (MarkerState){.after_call = true, .seeks_calls = true};
}

static Stretch obey(MarkerState *state, const Marker *marker) {
    if (marker->kind == MARKER_CALL)
        return state->tried_bare = true, (Stretch){STRETCH_CALL_MARKER, marker->text.size, NULL};
    if (marker->kind == MARKER_REASONING || marker->kind == MARKER_CONTENT) {
        state->in_reasoning = marker->kind == MARKER_REASONING;
        state->after_marker = true;
        state->after_call = false;
    }
    state->has_content = state->tried_bare = false;
    count(&state->markers), state->blanks = 0;
    return (Stretch){STRETCH_DROPPED, marker->text.size, NULL};
}

Stretch markers_read(MarkerState *state, const ReplySyntax *syntax, ByteView unread, bool is_last) {
    uint8_t first = *unread.bytes;
    if ((state->after_marker && first == '\n') || (state->after_call && isspace(first)))
        return count(&state->blanks), (Stretch){STRETCH_DROPPED, 1, NULL};

    const Marker *longest = NULL, *end = syntax->markers + (syntax->starts_marker[first] ? syntax->marker_count : 0);
    for (const Marker *marker = syntax->markers; marker < end; marker++) {
        if (!marker_applies(state, marker->kind)) continue;
        if (bytes_start_with(unread, marker->text)) {
            if (!longest || marker->text.size > longest->text.size) longest = marker;
        } else if (!is_last && bytes_start_with(marker->text, unread)) return (Stretch){STRETCH_UNKNOWN, 0, marker};
    }
    if (longest) return obey(state, longest);
    if (syntax->has_bare_calls && !state->tried_bare && !state->has_content && marker_applies(state, MARKER_CALL))
        return state->tried_bare = true, (Stretch){STRETCH_CALL_MARKER, 0, NULL};

    size_t size = 1;
    while (size < unread.size && !syntax->starts_marker[unread.bytes[size]]) size++;
    markers_pass_text(state, bytes_between(unread, 0, size));
    return (Stretch){STRETCH_TEXT, size, NULL};
}
