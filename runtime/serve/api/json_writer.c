#include "runtime/serve/api/json_writer.h"

#include <stdlib.h>

#include "runtime/base/utf8.h"

void json_writer_free(JsonWriter *writer) {
    if (writer->text) evbuffer_free(writer->text);
    *writer = (JsonWriter){0};
}

size_t json_writer_size(const JsonWriter *writer) {
    return writer->text ? evbuffer_get_length(writer->text) : 0;
}

static bool is_ready(JsonWriter *writer) {
    if (!writer->text && !(writer->text = evbuffer_new())) writer->failed = true;
    return !writer->failed;
}

static int add(const char *text, size_t size, void *context) {
    JsonWriter *writer = context;
    writer->failed = !is_ready(writer) || evbuffer_add(writer->text, text, size) != 0;
    return -writer->failed;
}

void json_write_raw(JsonWriter *writer, const char *text) {
    add(text, strlen(text), writer);
}

void json_write_bytes(JsonWriter *writer, ByteView text) {
    add((const char *)text.bytes, text.size, writer);
}

// Log-probabilities are floats, which nine digits keep.
static void dump(JsonWriter *writer, json_t *value, size_t flags) {
    flags |= JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(9);
    if (!value || json_dump_callback(value, add, writer, flags) != 0) writer->failed = true;
    json_decref(value);
}

void json_write(JsonWriter *writer, json_t *value) {
    dump(writer, value, 0);
}

void json_write_item(JsonWriter *writer, json_t *value) {
    if (json_writer_size(writer)) json_write_raw(writer, ",");
    dump(writer, value, 0);
}

void json_write_members(JsonWriter *writer, json_t *object) {
    dump(writer, object, JSON_EMBED);
}

void json_write_part(JsonWriter *writer, JsonWriter *part) {
    if (part->failed || !is_ready(writer) || (part->text && evbuffer_add_buffer(writer->text, part->text) != 0))
        writer->failed = true;
    json_writer_free(part);
}

void json_write_list(JsonWriter *writer, const char *before, JsonWriter *items) {
    json_write_raw(writer, before);
    json_write_raw(writer, "[");
    json_write_part(writer, items);
    json_write_raw(writer, "]");
}

json_t *json_of_bytes(ByteView bytes) {
    ByteBuffer clean = {0};
    while (bytes.size) {
        Utf8Scan scan = utf8_scan(bytes);
        bytes_append(&clean, bytes.bytes, scan.valid_size);
        if (scan.status == UTF8_VALID) break;
        bytes_append(&clean, "\xef\xbf\xbd", 3);
        bytes = bytes_between(bytes, scan.valid_size + scan.bad_size, bytes.size);
    }
    json_t *text = clean.failed ? NULL : json_stringn(clean.size ? (const char *)clean.bytes : "", clean.size);
    free(clean.bytes);
    return text;
}

json_t *json_of_text(const char *text) {
    return json_of_bytes((ByteView){(const uint8_t *)text, strlen(text)});
}
