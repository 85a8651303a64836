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

// `text` is whole characters. A call that turns out to be malformed becomes content, as far as it has not been
// streamed, so nothing is lost. Each returns false if there is no memory.
bool reply_reader_push(ReplyReader *reader, const char *text, size_t size, ReplySink *sink, void *context);
bool reply_reader_finish(ReplyReader *reader, ReplySink *sink, void *context);

// Whether it has read the one call that its tools allow. It then reads no more.
bool reply_reader_has_ended(const ReplyReader *reader);
