// Calls that are JSON after a header: finding its end as it arrives, and reading it.
#pragma once

#include "runtime/base/bytes.h"
#include "runtime/text/chat/reply.h"

// Starts zeroed, at an opening bracket.
typedef struct JsonScan {
    size_t size; // how much it has passed
    size_t depth;
    bool in_string, escaped;
} JsonScan;

typedef enum ScanResult { SCAN_UNFINISHED, SCAN_CLOSED, SCAN_BROKEN } ScanResult;

// With a `name`, the JSON is that tool's arguments. Otherwise it is an object with a name and arguments, or a list of
// such.
typedef struct JsonCalls {
    // The owner sets these, and zeroes the rest.
    const ToolSet *tools;
    const char *name;
    bool needs_arguments; // as where there is no marker: {"name": "Ada"} is then an answer, not a call

    JsonScan scan;
    size_t passed; // how much of the JSON has been passed on as calls

    // In a stream: the object being read, and what is known of its arguments
    size_t object_start;
    enum { ARGUMENTS_AHEAD, ARGUMENTS_STREAMING, ARGUMENTS_STREAMED, ARGUMENTS_WAIT } arguments;
} JsonCalls;

// Goes on through `json`, which has only grown since the last time. Stops after the closing bracket, or before a
// character that JSON cannot have there. Unless the tools stream, the sink gets all the calls at the end, or none if
// any is malformed.
ScanResult json_calls_read(JsonCalls *calls, ByteView json, ReplySink *sink, void *context);

bool json_is_object_text(ByteView text);
