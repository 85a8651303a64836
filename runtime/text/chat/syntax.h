// The markers with which a model sets off its reasoning and its calls. They are data (docs/chat.md).
#pragma once

#include <jansson.h>

#include "runtime/base/pattern.h"
#include "runtime/text/chat/form.h"

enum { MAX_MARKERS = 32, MAX_MARKER_BYTES = 128, MAX_HEADER_BYTES = 512, PLAIN_MARKERS = 3 };

// Of two markers with the same text, the earlier kind counts.
typedef enum MarkerKind {
    MARKER_REASONING,
    MARKER_CONTENT,
    MARKER_CALL,
    MARKER_CALL_END,
    MARKER_SKIP,
    MARKER_KINDS,
} MarkerKind;

typedef struct Marker {
    MarkerKind kind;
    ByteView text;
} Marker;

typedef struct ReplySyntax {
    Marker markers[MAX_MARKERS + PLAIN_MARKERS];
    int marker_count;
    bool starts_marker[256];
    bool is_in_template; // a marker of reasoning or content is

    bool is_plain; // its entry has no calls, so it has those of the plain form
    CallForm form;
    bool has_bare_calls; // a call may come without a marker, if no content is before it
    Pattern *header;     // from a call's marker to its JSON; NULL if only the form says how to read a call
    int name_group;      // where the header holds the tool's name; 0 if the JSON does
    ByteView header_source;
} ReplySyntax;

// From an entry of a spec's `replies`, with each kind's markers as a list; or from NULL. Borrows the entry's strings.
// Call reply_syntax_free whether or not this succeeds.
bool reply_syntax_read(ReplySyntax *syntax, const json_t *entry, Error *error);
void reply_syntax_free(ReplySyntax *syntax);

// The first entry of whose `when` all occurs in the template. NULL if there is no such entry.
const json_t *reply_syntax_choose(const json_t *entries, ByteView template);

// The same from `*index` on, which it moves past the entry.
const json_t *reply_syntax_next(const json_t *entries, ByteView template, size_t *index);

// Sets `is_in_template`.
void reply_syntax_look_in(ReplySyntax *syntax, ByteView template);

// The key that lists such markers.
const char *reply_syntax_key(MarkerKind kind);

// Whether `text` is all or part of a marker, or is written out in the header or the form.
bool reply_syntax_holds(const ReplySyntax *syntax, ByteView text);
