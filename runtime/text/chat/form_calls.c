#include "runtime/text/chat/form_calls.h"

#include <stdlib.h>

#include "runtime/base/utf8.h"
#include "runtime/text/chat/calls.h"

static void forget_call(FormCalls *calls) {
    calls->has_arguments = calls->is_sent = calls->is_forked = calls->is_whole = false;
    calls->json.size = 0;
}

void form_calls_start(FormCalls *calls, const CallForm *form, const ToolSet *tools) {
    calls->form = form, calls->tools = tools;
    calls->scanner = call_scanner_start();
    forget_call(calls);
}

void form_calls_free(FormCalls *calls) {
    free(calls->name.bytes);
    free(calls->json.bytes);
    free(calls->other.bytes);
}

bool form_calls_lack_memory(const FormCalls *calls) {
    return calls->name.failed || calls->json.failed || calls->other.failed;
}

static void gather(void *owner, CallEvent event, ByteView text) {
    FormCalls *calls = owner;
    switch (event) {
    case CALL_NAME:
        if (!text.size) calls->name.size = 0;
        bytes_append(&calls->name, text.bytes, text.size);
        break;
    case CALL_BEGINS: bytes_append(&calls->name, "", 1), calls->has_arguments = true; break;
    case CALL_JSON: bytes_append(&calls->json, text.bytes, text.size); break;
    case CALL_FORKS: calls->is_forked = true, calls->fork = calls->json.size, calls->other.size = 0; break;
    case CALL_OTHER_JSON: bytes_append(&calls->other, text.bytes, text.size); break;
    case CALL_SWITCHES:
        calls->json.size = calls->fork, calls->is_forked = false;
        bytes_append(&calls->json, calls->other.bytes, calls->other.size);
        break;
    case CALL_KEEPS: calls->is_forked = false; break;
    case CALL_VALUE_ENDS: break;
    case CALL_ENDS: calls->is_whole = true; break;
    }
}

// A word after a marker may be no more than a word, so a call is first sent once it has more than its opening brace.
static void pass_on(FormCalls *calls, ReplySink *sink, void *context) {
    ByteBuffer *json = &calls->json;
    size_t size = utf8_scan((ByteView){json->bytes, calls->is_forked ? calls->fork : json->size}).valid_size;
    if (size < (calls->is_sent ? 1 : 2) || form_calls_lack_memory(calls)) return;
    sink(context, (ReplyPiece){REPLY_CALL, (const char *)json->bytes, size,
                               calls->is_sent ? NULL : (const char *)calls->name.bytes});
    memmove(json->bytes, json->bytes + size, json->size -= size);
    calls->fork -= calls->is_forked ? size : 0;
    calls->is_sent = true;
}

FormResult form_calls_read(FormCalls *calls, ByteView text, size_t *scanned, bool is_last, ReplySink *sink,
                           void *context) {
    CallContext scanning = {calls->form, calls->tools, gather, calls};
    bool fits = true, streams = calls->tools->streams;
    while (*scanned < text.size && !calls->is_whole && !call_scanner_has_ended(&calls->scanner) &&
           (fits = call_scanner_step(&calls->scanner, &scanning, text.bytes[*scanned])))
        ++*scanned;
    if (calls->is_whole && !streams && !calls->tools->is_held && !json_is_object_text(bytes_view(&calls->json)))
        return FORM_BROKEN;
    calls->is_forked &= fits && !(is_last && *scanned == text.size); // what is cut off stays a string
    if (streams || calls->is_whole) pass_on(calls, sink, context);
    bool has_called = calls->is_whole;
    if (has_called) forget_call(calls);
    return call_scanner_has_ended(&calls->scanner) ? FORM_ENDED
           : has_called                            ? FORM_CALLED
           : fits && !is_last                      ? FORM_UNFINISHED
                                                   : FORM_BROKEN;
}
