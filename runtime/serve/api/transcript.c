#include "runtime/serve/api/transcript.h"

#include <stdlib.h>

#include "runtime/base/json.h"
#include "runtime/serve/api/json_writer.h"

// Takes `value`.
static void set(Transcript *transcript, const char *key, json_t *value) {
    transcript->failed |= json_object_set_new(transcript->last, key, value) != 0;
}

static void take_text(Transcript *transcript, const char *key, ByteBuffer *text) {
    set(transcript, key, text->failed ? NULL : json_of_bytes(bytes_view(text)));
    text->size = 0;
}

static void end_message(Transcript *transcript) {
    if (!transcript->last) return;
    if (transcript->content.size || transcript->content.failed || !field_of(transcript->last, "tool_calls"))
        take_text(transcript, "content", &transcript->content);
    if (transcript->reasoning.size || transcript->reasoning.failed)
        take_text(transcript, "reasoning_content", &transcript->reasoning);
}

void transcript_begin(Transcript *transcript, const char *role) {
    if (strcmp(role, "assistant") == 0 && json_is_text(field_of(transcript->last, "role"), role)) return;
    end_message(transcript);
    if (!transcript->messages) transcript->messages = json_array();
    transcript->last = json_pack("{ss}", "role", role);
    if (json_array_append_new(transcript->messages, transcript->last) != 0)
        transcript->failed = true, transcript->last = NULL;
}

void transcript_begin_result(Transcript *transcript, const json_t *call_id) {
    transcript_begin(transcript, "tool");
    if (call_id) set(transcript, "tool_call_id", json_incref((json_t *)call_id));
}

static void add_line(ByteBuffer *lines, ByteView text) {
    if (!text.size) return;
    if (lines->size) bytes_append(lines, "\n", 1);
    bytes_append(lines, text.bytes, text.size);
}

void transcript_add_text(Transcript *transcript, ByteView text) {
    add_line(&transcript->content, text);
}

void transcript_add_reasoning(Transcript *transcript, ByteView text) {
    add_line(&transcript->reasoning, text);
}

void transcript_add_call(Transcript *transcript, const json_t *id, json_t *name, json_t *arguments) {
    if (!field_of(transcript->last, "tool_calls")) set(transcript, "tool_calls", json_array());
    json_t *call =
        json_pack("{sO* ss s{so so}}", "id", id, "type", "function", "function", "name", name, "arguments", arguments);
    transcript->failed |= json_array_append_new(field_of(transcript->last, "tool_calls"), call) != 0;
}

json_t *transcript_finish(Transcript *transcript) {
    end_message(transcript);
    free(transcript->content.bytes);
    free(transcript->reasoning.bytes);
    if (transcript->failed) return json_decref(transcript->messages), NULL;
    return transcript->messages ? transcript->messages : json_array();
}
