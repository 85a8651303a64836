// Builds the `messages` of /v1/chat/completions from another API's conversation, a part at a time.
#pragma once

#include "runtime/base/bytes.h"
#include "runtime/serve/api/fields.h"

// Starts zeroed. Running out of memory is remembered.
typedef struct Transcript {
    json_t *messages, *last; // the second is borrowed from the first
    ByteBuffer content, reasoning;
    bool failed;
} Transcript;

// An assistant's parts that follow each other make one message.
void transcript_begin(Transcript *transcript, const char *role);
void transcript_begin_result(Transcript *transcript, const json_t *call_id);

// Each adds to the last message. Texts are joined with line breaks. A call takes over `name` and `arguments`.
void transcript_add_text(Transcript *transcript, ByteView text);
void transcript_add_reasoning(Transcript *transcript, ByteView text);
void transcript_add_call(Transcript *transcript, const json_t *id, json_t *name, json_t *arguments);

// Returns the messages, or NULL if there is no memory, and frees the rest.
json_t *transcript_finish(Transcript *transcript);
