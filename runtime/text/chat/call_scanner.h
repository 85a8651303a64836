// Follows calls through their form a byte at a time, and turns their arguments into JSON. The reader of replies passes
// that JSON on, and the constraint puts it to the tool's grammar. So what is held to a schema is what the client gets.
#pragma once

#include "runtime/text/chat/literal.h"
#include "runtime/text/chat/tool_set.h"

// A raw text such as `null` may be a string or another value. Until that is known the JSON forks: CALL_JSON goes on
// with the string, and CALL_OTHER_JSON with the value.
typedef enum CallEvent {
    CALL_NAME,   // a byte of it, or none before the first
    CALL_BEGINS, // the arguments come next
    CALL_JSON,
    CALL_FORKS,
    CALL_OTHER_JSON,
    CALL_KEEPS,    // the fork ends, and it was the string
    CALL_SWITCHES, // or it was the other
    CALL_VALUE_ENDS,
    CALL_ENDS,
} CallEvent;

typedef struct CallContext {
    const CallForm *form;
    const ToolSet *tools;
    void (*sink)(void *owner, CallEvent event, ByteView text);
    void *owner;
} CallContext;

// A plain value, which may be copied to try a byte.
typedef struct CallScanner {
    Literal literal;
    NameRange range; // of the name or the key
    int32_t tool;    // once it is named; -1 if the set lacks it
    uint8_t phase;
    uint8_t parts[2], at[2]; // the fixed texts that it may be in, and where
    uint8_t blanks;          // in a row, in those
    uint8_t names;           // that have ended, in this call
    uint8_t reading;         // of a raw text
    bool may_be_string;      // by its schema
    uint8_t lead;            // how much of PART_TEXT_LEAD it has passed
    CloserMatch closer;
} CallScanner;

// After a call's marker.
CallScanner call_scanner_start(void);

// False if the byte does not fit the form. The scanner is of no use after that.
bool call_scanner_step(CallScanner *scanner, const CallContext *context, uint8_t byte);

// Whether the call, or the list of calls, has ended.
bool call_scanner_has_ended(const CallScanner *scanner);

// As the same functions of a literal.
bool call_scanner_is_in_text(const CallScanner *scanner);
bool call_scanner_holds_bytes(const CallScanner *scanner);

// The likeliest next byte of a held call. `next_json` gives that of the JSON that the sink has had. The forecast may
// pass the end of a name or of a fixed text, so the scanner is of no use after it.
Forecast call_scanner_forecast(CallScanner *scanner, const CallContext *context, Forecast next_json(void *owner));
