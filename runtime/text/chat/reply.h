// Takes a model's reply apart as it arrives: what it says, its reasoning, and its calls of tools.
#pragma once

#include "runtime/base/bytes.h"
#include "runtime/text/chat/format.h"
#include "runtime/text/chat/tool_set.h"

// A piece of a call that has a name begins the call, and one without goes on with its arguments. No piece is empty.
typedef struct ReplyPiece {
    enum { REPLY_CONTENT, REPLY_REASONING, REPLY_CALL } kind;
    const char *text; // whole characters and not terminated; of a call, its arguments as JSON
    size_t size;
    const char *name; // of a call's tool; may be NULL
} ReplyPiece;

// A piece lasts only for the call. Joined by kind, the pieces do not depend on how the text was cut.
typedef void ReplySink(void *context, ReplyPiece piece);

typedef struct ReplyReader ReplyReader;

// Whether a rendered prompt ends with the marker that opens the reasoning.
bool reply_opens_reasoning(const ChatFormat *format, const char *prompt, size_t size);

// Calls are looked for only with `tools`, which it borrows. NULL if there is no memory.
ReplyReader *reply_reader_new(const ChatFormat *format, bool in_reasoning, const ToolSet *tools);
void reply_reader_free(ReplyReader *reader);

// `text` is whole characters. A call that turns out to be malformed becomes content, so nothing is lost. Each returns
// false if there is no memory.
bool reply_reader_push(ReplyReader *reader, const char *text, size_t size, ReplySink *sink, void *context);
bool reply_reader_finish(ReplyReader *reader, ReplySink *sink, void *context);

// For holding content to a schema while the reasoning stays free. The reader has no tools, and no content yet.

typedef enum ReplyPlace { REPLY_IN_REASONING, REPLY_IN_MARKER, REPLY_BEFORE_CONTENT } ReplyPlace;
ReplyPlace reply_reader_place(const ReplyReader *reader);

// Whether `text` would add nothing but reasoning, markers, and a line break or two after one.
bool reply_reader_is_preamble(const ReplyReader *reader, ByteView text);

// Whether a marker may begin with `text`. A model whose template has no markers must not slip into one by chance, so
// there it takes all of one; as it does where `text` could open JSON too.
bool reply_reader_may_begin_marker(const ReplyReader *reader, ByteView text);
