// Calls that are read through their form: gathers what the scanner finds into the pieces of a reply.
#pragma once

#include "runtime/text/chat/call_scanner.h"
#include "runtime/text/chat/reply.h"

// Starts zeroed, and may be started any number of times.
typedef struct FormCalls {
    const CallForm *form;
    const ToolSet *tools;
    CallScanner scanner;

    // Of the call being read
    bool has_arguments, is_sent; // they have begun; some of them have been passed on
    bool is_forked, is_whole;
    ByteBuffer name;
    ByteBuffer json, other; // not passed on yet
    size_t fork;            // where in `json` the other would go
} FormCalls;

void form_calls_start(FormCalls *calls, const CallForm *form, const ToolSet *tools);
void form_calls_free(FormCalls *calls);

// After FORM_CALLED there is more of the form: another call, or what closes this one.
typedef enum FormResult { FORM_UNFINISHED, FORM_CALLED, FORM_ENDED, FORM_BROKEN } FormResult;

// Goes on through `text` from `*scanned`. Stops after a call, at the form's end, or before a byte that does not fit.
FormResult form_calls_read(FormCalls *calls, ByteView text, size_t *scanned, bool is_last, ReplySink *sink,
                           void *context);

bool form_calls_lack_memory(const FormCalls *calls);
