// Each step looks at the start of the unread text, and either decides as it would with all of the reply, or waits. So
// cuts change nothing. Only a marker or a header, both short, is ever looked at twice, which keeps the time linear.
#include "runtime/text/chat/reply.h"

#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/base/utf8.h"
#include "runtime/text/chat/calls.h"
#include "runtime/text/chat/parts.h"

enum { MAX_PREAMBLE_MARKERS = 8 }; // so that a model cannot put off its content for ever

typedef enum Place { IN_CONTENT, IN_REASONING, IN_HEADER, IN_JSON } Place;

struct ReplyReader {
    const ReplySyntax *syntax;
    const ToolSet *tools;
    pcre2_match_data *match; // NULL if calls are not looked for
    ByteBuffer held;

    Place place;
    bool has_content;  // content other than white space has come since the last marker
    bool after_marker; // nothing has come since one that changed the place; line breaks are dropped
    bool after_call;   // nothing but its end has come since a call; all white space is dropped
    bool tried_bare;   // a call without a marker has been ruled out here
    bool has_call;
    size_t markers; // obeyed so far
    size_t blanks;  // bytes of white space dropped since the last marker

    // The call being read, which stays unread until it proves to be one.
    size_t marker_size, json_start;
    char name[MAX_HEADER_BYTES + 1];
    JsonScan scan;
};

// One call of push or finish.
typedef struct Pass {
    ReplyReader *reader;
    ByteView unread;
    bool is_last;
    ReplySink *sink;
    void *context;
} Pass;

static bool is_space(uint8_t byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static void drop(Pass *pass, size_t size) {
    pass->unread = bytes_between(pass->unread, size, pass->unread.size);
}

static void emit(Pass *pass, size_t size) {
    ReplyReader *reader = pass->reader;
    bool reasons = reader->place == IN_REASONING;
    if (!size) return;
    for (size_t i = 0; i < size && !reasons && !reader->has_content; i++)
        reader->has_content = !is_space(pass->unread.bytes[i]);
    reader->after_marker = reader->after_call = false;
    pass->sink(pass->context,
               (ReplyPiece){reasons ? REPLY_REASONING : REPLY_CONTENT, (const char *)pass->unread.bytes, size, NULL});
    drop(pass, size);
}

// Calls. These steps, like the others, return false to wait for more text.

static bool start_call(ReplyReader *reader, size_t marker_size) {
    reader->place = IN_HEADER;
    reader->marker_size = marker_size;
    reader->tried_bare = true;
    return true;
}

// The first `size` bytes are content after all.
static bool abandon_call(Pass *pass, size_t size) {
    pass->reader->place = IN_CONTENT;
    emit(pass, size);
    return true;
}

static bool read_header(Pass *pass) {
    ReplyReader *reader = pass->reader;
    const ReplySyntax *syntax = reader->syntax;
    ByteView rest = bytes_between(pass->unread, reader->marker_size, pass->unread.size);
    size_t size = utf8_scan(bytes_between(rest, 0, min_of(rest.size, MAX_HEADER_BYTES))).valid_size;
    uint32_t options = PCRE2_PARTIAL_HARD | PCRE2_NO_UTF_CHECK;
    int result =
        size ? pcre2_match(syntax->header, rest.bytes, size, 0, options, reader->match, NULL) : PCRE2_ERROR_PARTIAL;
    if (result == PCRE2_ERROR_PARTIAL && size == rest.size && !pass->is_last) return false;
    if (result < 0) return abandon_call(pass, reader->marker_size);

    size_t end = pcre2_get_ovector_pointer(reader->match)[1], name_size = sizeof reader->name;
    if (end == size || (rest.bytes[end] != '{' && rest.bytes[end] != '[')) // a pattern can end a match anywhere
        return abandon_call(pass, reader->marker_size);
    if (!syntax->name_group ||
        pcre2_substring_copy_bynumber(reader->match, syntax->name_group, (PCRE2_UCHAR *)reader->name, &name_size))
        *reader->name = 0;
    reader->json_start = reader->marker_size + end;
    reader->scan = (JsonScan){0};
    reader->place = IN_JSON;
    return true;
}

static void take_call(void *context, ReplyPiece piece) {
    Pass *pass = context;
    if (pass->reader->tools->allows_several || !pass->reader->has_call) pass->sink(pass->context, piece);
    pass->reader->has_call = true;
}

static bool read_json(Pass *pass) {
    ReplyReader *reader = pass->reader;
    ScanResult result =
        json_scan_more(&reader->scan, bytes_between(pass->unread, reader->json_start, pass->unread.size));
    if (result == SCAN_UNFINISHED && !pass->is_last) return false;
    size_t end = reader->json_start + reader->scan.size;
    bool is_bare = !reader->marker_size; // and then {"name": "Ada"} is an answer, not a call
    if (result != SCAN_CLOSED || !calls_deliver(bytes_between(pass->unread, reader->json_start, end),
                                                *reader->name ? reader->name : NULL, is_bare, take_call, pass))
        return abandon_call(pass, end);
    drop(pass, end);
    reader->place = IN_CONTENT;
    reader->after_call = true;
    reader->has_content = reader->tried_bare = false;
    return true;
}

// Text

// Once a model has begun to answer, a marker of reasoning is something that it talks about.
static bool applies(const ReplyReader *reader, MarkerKind kind) {
    switch (kind) {
    case MARKER_REASONING: return reader->place == IN_CONTENT && !reader->has_content;
    case MARKER_CONTENT: return !reader->has_content;
    case MARKER_CALL: return reader->place == IN_CONTENT && reader->match;
    case MARKER_CALL_END: return reader->after_call;
    default: return true;
    }
}

// The longest marker that starts the unread text, or NULL. False if more text could change that.
static bool find_marker(const Pass *pass, const Marker **found) {
    const ReplySyntax *syntax = pass->reader->syntax;
    *found = NULL;
    for (const Marker *marker = syntax->markers; marker < syntax->markers + syntax->marker_count; marker++) {
        if (!applies(pass->reader, marker->kind)) continue;
        if (bytes_start_with(pass->unread, marker->text)) {
            if (!*found || marker->text.size > (*found)->text.size) *found = marker;
        } else if (!pass->is_last && bytes_start_with(marker->text, pass->unread)) return false;
    }
    return true;
}

static bool obey(Pass *pass, const Marker *marker) {
    ReplyReader *reader = pass->reader;
    if (marker->kind == MARKER_CALL) return start_call(reader, marker->text.size);
    if (marker->kind == MARKER_REASONING || marker->kind == MARKER_CONTENT) {
        reader->place = marker->kind == MARKER_REASONING ? IN_REASONING : IN_CONTENT;
        reader->after_marker = true;
        reader->after_call = false;
    }
    reader->has_content = reader->tried_bare = false;
    reader->markers++, reader->blanks = 0;
    drop(pass, marker->text.size);
    return true;
}

static bool read_text(Pass *pass) {
    ReplyReader *reader = pass->reader;
    const ReplySyntax *syntax = reader->syntax;
    uint8_t first = *pass->unread.bytes;
    if ((reader->after_marker && first == '\n') || (reader->after_call && is_space(first)))
        return reader->blanks++, drop(pass, 1), true;

    const Marker *marker;
    if (!find_marker(pass, &marker)) return false;
    if (marker) return obey(pass, marker);
    if (syntax->has_bare_calls && !reader->tried_bare && !reader->has_content && applies(reader, MARKER_CALL))
        return start_call(reader, 0);

    size_t size = 1;
    while (size < pass->unread.size && !syntax->starts_marker[pass->unread.bytes[size]]) size++;
    emit(pass, size);
    return true;
}

static void read_all(Pass *pass) {
    for (bool goes_on = true; goes_on && pass->unread.size;)
        goes_on = pass->reader->place == IN_JSON     ? read_json(pass)
                  : pass->reader->place == IN_HEADER ? read_header(pass)
                                                     : read_text(pass);
}

static bool read_on(ReplyReader *reader, bool is_last, ReplySink *sink, void *context) {
    if (reader->held.failed) return false;
    Pass pass = {reader, bytes_view(&reader->held), is_last, sink, context};
    read_all(&pass);
    if (pass.unread.size < reader->held.size) memmove(reader->held.bytes, pass.unread.bytes, pass.unread.size);
    reader->held.size = pass.unread.size;
    return true;
}

bool reply_reader_push(ReplyReader *reader, const char *text, size_t size, ReplySink *sink, void *context) {
    bytes_append(&reader->held, text, size);
    return read_on(reader, false, sink, context);
}

bool reply_reader_finish(ReplyReader *reader, ReplySink *sink, void *context) {
    return read_on(reader, true, sink, context);
}

// Before the content

ReplyPlace reply_reader_place(const ReplyReader *reader) {
    return reader->place == IN_REASONING ? REPLY_IN_REASONING
           : reader->held.size           ? REPLY_IN_MARKER
                                         : REPLY_BEFORE_CONTENT;
}

static void note_content(void *has_content, ReplyPiece piece) {
    *(bool *)has_content |= piece.kind == REPLY_CONTENT;
}

// Reads it with a copy of the reader.
bool reply_reader_is_preamble(const ReplyReader *reader, ByteView text) {
    enum { MAX_BLANKS = 2, MAX_TEXT_BYTES = 1024 };
    uint8_t joined[MAX_MARKER_BYTES + MAX_TEXT_BYTES];
    if (text.size > MAX_TEXT_BYTES || reader->held.size > MAX_MARKER_BYTES) return false;
    if (reader->held.size) memcpy(joined, reader->held.bytes, reader->held.size);
    if (text.size) memcpy(joined + reader->held.size, text.bytes, text.size);
    ReplyReader trial = *reader;
    bool has_content = false;
    read_all(&(Pass){&trial, {joined, reader->held.size + text.size}, false, note_content, &has_content});
    return trial.place == IN_REASONING ? !has_content : !has_content && text.size && trial.blanks <= MAX_BLANKS;
}

bool reply_reader_may_begin_marker(const ReplyReader *reader, ByteView text) {
    const ReplySyntax *syntax = reader->syntax;
    if (reader->markers >= MAX_PREAMBLE_MARKERS) return false;
    if (!text.size) return false;
    bool may = *text.bytes == '\n' ? reader->after_marker : syntax->is_in_template && !strchr("[{\"", *text.bytes);
    for (int i = 0; !may && i < syntax->marker_count; i++) may = bytes_start_with(text, syntax->markers[i].text);
    return may;
}

// Opening

bool reply_opens_reasoning(const ChatFormat *format, const char *prompt, size_t size) {
    const ReplySyntax *syntax = chat_format_syntax(format);
    while (size && is_space(prompt[size - 1])) size--;
    for (const Marker *marker = syntax->markers; marker < syntax->markers + syntax->marker_count; marker++) {
        ByteView text = marker->text;
        if (marker->kind == MARKER_REASONING && text.size <= size &&
            memcmp(prompt + size - text.size, text.bytes, text.size) == 0)
            return true;
    }
    return false;
}

ReplyReader *reply_reader_new(const ChatFormat *format, bool in_reasoning, const ToolSet *tools) {
    ReplyReader *reader = malloc(sizeof *reader);
    if (!reader) return NULL;
    const ReplySyntax *syntax = chat_format_syntax(format);
    *reader =
        (ReplyReader){syntax, tools, .place = in_reasoning ? IN_REASONING : IN_CONTENT, .after_marker = in_reasoning};
    if (!tools || !syntax->header) return reader;
    reader->match = pcre2_match_data_create_from_pattern(syntax->header, NULL);
    if (reader->match) return reader;
    free(reader);
    return NULL;
}

void reply_reader_free(ReplyReader *reader) {
    if (!reader) return;
    pcre2_match_data_free(reader->match);
    free(reader->held.bytes);
    free(reader);
}
