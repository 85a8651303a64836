// Each step looks at the start of the unread text, and either decides as it would with all of the reply, or waits. So
// cuts change nothing. Only a marker, a header or a name, all short, is ever looked at twice, so the time is linear.
//
// A call is read through its form if that is what sampling holds it to, or if its syntax has no header. Otherwise it
// is a header and JSON, which a model may write in more ways.
#include "runtime/text/chat/reply.h"

#include <ctype.h>
#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/base/utf8.h"
#include "runtime/text/chat/calls.h"
#include "runtime/text/chat/form_calls.h"
#include "runtime/text/chat/markers.h"
#include "runtime/text/chat/parts.h"

typedef enum Place { IN_TEXT, IN_HEADER, IN_JSON, IN_FORM, AT_END } Place;

struct ReplyReader {
    const ReplySyntax *syntax;
    const ToolSet *tools;
    ByteBuffer held;
    Place place;
    MarkerState markers;

    // The call being read, which stays unread until it proves to be one.
    bool is_bare;
    size_t marker_size, json_start;
    pcre2_match_data *match; // NULL if calls are not read by their header
    char name[MAX_HEADER_BYTES + 1];
    JsonCalls json;
    FormCalls form;
    size_t scanned; // by the form's scanner
};

// One call of push or finish.
typedef struct Pass {
    ReplyReader *reader;
    ByteView unread;
    bool is_last;
    ReplySink *sink;
    void *context;
} Pass;

static void drop(Pass *pass, size_t size) {
    pass->unread = bytes_between(pass->unread, size, pass->unread.size);
}

static void emit(Pass *pass, size_t size) {
    int kind = pass->reader->markers.in_reasoning ? REPLY_REASONING : REPLY_CONTENT;
    if (size) pass->sink(pass->context, (ReplyPiece){kind, (const char *)pass->unread.bytes, size, NULL});
    drop(pass, size);
}

// These steps, like the others, return false to wait for more text.

// The first `size` bytes are content after all.
static bool abandon_call(Pass *pass, size_t size) {
    pass->reader->place = IN_TEXT;
    markers_pass_text(&pass->reader->markers, bytes_between(pass->unread, 0, size));
    emit(pass, size);
    return true;
}

// The first `size` bytes have been passed on as calls.
static bool end_calls(Pass *pass, size_t size, Place next) {
    pass->reader->place = pass->reader->tools->allows_several ? next : AT_END;
    markers_pass_call(&pass->reader->markers);
    drop(pass, size);
    return true;
}

// A header and JSON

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
    bool is_named = syntax->name_group && !pcre2_substring_copy_bynumber(reader->match, syntax->name_group,
                                                                         (PCRE2_UCHAR *)reader->name, &name_size);
    reader->json_start = reader->marker_size + end;
    reader->json =
        (JsonCalls){reader->tools, is_named && *reader->name ? reader->name : NULL, .needs_arguments = reader->is_bare};
    reader->place = IN_JSON;
    return true;
}

static bool read_json(Pass *pass) {
    ReplyReader *reader = pass->reader;
    JsonCalls *calls = &reader->json;
    ScanResult result = json_calls_read(calls, bytes_between(pass->unread, reader->json_start, pass->unread.size),
                                        pass->sink, pass->context);
    if (result == SCAN_UNFINISHED && !pass->is_last) return false;
    if (calls->passed) return end_calls(pass, reader->json_start + calls->passed, IN_TEXT);
    return abandon_call(pass, reader->json_start + calls->scan.size);
}

// A form

// What came before the misfit is content, unless it has been passed on. Another marker may lie in what a marker began.
static bool break_off(Pass *pass) {
    ReplyReader *reader = pass->reader;
    size_t size = utf8_scan(bytes_between(pass->unread, 0, reader->scanned)).valid_size;
    if (reader->form.is_sent) return end_calls(pass, size, IN_TEXT);
    return abandon_call(pass, reader->form.has_arguments || reader->is_bare ? size : reader->marker_size);
}

static bool read_form(Pass *pass) {
    ReplyReader *reader = pass->reader;
    FormResult result =
        form_calls_read(&reader->form, pass->unread, &reader->scanned, pass->is_last, pass->sink, pass->context);
    if (result == FORM_UNFINISHED) return false;
    if (result == FORM_BROKEN) return break_off(pass);
    size_t size = reader->scanned;
    reader->scanned = reader->marker_size = 0, reader->is_bare = false;
    return end_calls(pass, size, result == FORM_ENDED ? IN_TEXT : IN_FORM);
}

// Text

static bool read_text(Pass *pass) {
    ReplyReader *reader = pass->reader;
    Stretch stretch = markers_read(&reader->markers, reader->syntax, pass->unread, pass->is_last);
    if (stretch.kind == STRETCH_TEXT) emit(pass, stretch.size);
    if (stretch.kind == STRETCH_DROPPED) drop(pass, stretch.size);
    if (stretch.kind == STRETCH_CALL_MARKER) {
        reader->place = reader->match ? IN_HEADER : IN_FORM;
        reader->scanned = reader->marker_size = stretch.size;
        reader->is_bare = !stretch.size;
        if (!reader->match) form_calls_start(&reader->form, &reader->syntax->form, reader->tools);
    }
    return stretch.kind != STRETCH_UNKNOWN;
}

static bool read_on(ReplyReader *reader, bool is_last, ReplySink *sink, void *context) {
    static bool (*const steps[])(Pass *) = {
        [IN_TEXT] = read_text, [IN_HEADER] = read_header, [IN_JSON] = read_json, [IN_FORM] = read_form};
    if (reader->held.failed) return false;
    Pass pass = {reader, bytes_view(&reader->held), is_last, sink, context};
    while (pass.unread.size && reader->place != AT_END && steps[reader->place](&pass)) continue;
    if (pass.unread.size < reader->held.size) memmove(reader->held.bytes, pass.unread.bytes, pass.unread.size);
    reader->held.size = pass.unread.size;
    return !form_calls_lack_memory(&reader->form);
}

bool reply_reader_push(ReplyReader *reader, const char *text, size_t size, ReplySink *sink, void *context) {
    bytes_append(&reader->held, text, size);
    return read_on(reader, false, sink, context);
}

bool reply_reader_finish(ReplyReader *reader, ReplySink *sink, void *context) {
    return read_on(reader, true, sink, context);
}

bool reply_reader_has_ended(const ReplyReader *reader) {
    return reader->place == AT_END;
}

// Opening

bool reply_opens_reasoning(const ChatFormat *format, const char *prompt, size_t size) {
    const ReplySyntax *syntax = chat_format_syntax(format);
    while (size && isspace((uint8_t)prompt[size - 1])) size--;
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
    *reader = (ReplyReader){syntax, tools, .markers = markers_start(in_reasoning, tools)};
    if (!tools || tools->is_held || !syntax->header) return reader;
    reader->match = pcre2_match_data_create_from_pattern(syntax->header, NULL);
    if (reader->match) return reader;
    free(reader);
    return NULL;
}

void reply_reader_free(ReplyReader *reader) {
    if (!reader) return;
    pcre2_match_data_free(reader->match);
    form_calls_free(&reader->form);
    free(reader->held.bytes);
    free(reader);
}
