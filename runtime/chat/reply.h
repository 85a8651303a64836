// Takes a model's reply apart as it arrives: what it says, its reasoning, and its calls of tools.
#pragma once

#include "runtime/chat/format.h"

typedef struct ReplyPiece {
    enum { REPLY_CONTENT, REPLY_REASONING, REPLY_CALL } kind;
    const char *text; // whole characters and not terminated; of a call, its arguments as JSON
    size_t size;
    const char *name; // of a call's tool
} ReplyPiece;

// A piece lasts only for the call. Joined by kind, the pieces do not depend on how the text was cut.
typedef void ReplySink(void *context, ReplyPiece piece);

typedef struct ReplyReader ReplyReader;

// `prompt` is what was rendered, which may have opened the reasoning; it is not kept. Calls are looked for only
// `with_tools`. NULL if there is no memory.
ReplyReader *reply_reader_new(const ChatFormat *format, const char *prompt, size_t size, bool with_tools);
void reply_reader_free(ReplyReader *reader);

// `text` is whole characters. A call that turns out to be malformed becomes content, so nothing is lost. Each returns
// false if there is no memory.
bool reply_reader_push(ReplyReader *reader, const char *text, size_t size, ReplySink *sink, void *context);
bool reply_reader_finish(ReplyReader *reader, ReplySink *sink, void *context);
