// JSON as text that grows. A long answer takes a tenth of the memory that it would as a tree, and its parts are joined
// without a copy.
#pragma once

#include <event2/buffer.h>
#include <jansson.h>

#include "runtime/base/bytes.h"

// Starts zeroed. Running out of memory is remembered.
typedef struct JsonWriter {
    struct evbuffer *text;
    bool failed;
} JsonWriter;

// Leaves it as new.
void json_writer_free(JsonWriter *writer);

size_t json_writer_size(const JsonWriter *writer);

void json_write_raw(JsonWriter *writer, const char *text);
void json_write_bytes(JsonWriter *writer, ByteView text);

// These take over their value, and NULL counts as a lack of memory. The second puts a comma before all items but the
// first, and the third leaves out the object's braces.
void json_write(JsonWriter *writer, json_t *value);
void json_write_item(JsonWriter *writer, json_t *value);
void json_write_members(JsonWriter *writer, json_t *object);

// Moves all of `part` to the end.
void json_write_part(JsonWriter *writer, JsonWriter *part);

// Writes `before`, and moves the `items` between brackets.
void json_write_list(JsonWriter *writer, const char *before, JsonWriter *items);

// Any bytes as a JSON string, with U+FFFD for those that are no character.
json_t *json_of_bytes(ByteView bytes);
json_t *json_of_text(const char *text);
