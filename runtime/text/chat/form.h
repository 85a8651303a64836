// What follows a call's marker, cut into the fixed texts between its name, its keys and its values. It is read from
// the keys `form`, `list`, `argument`, `separator`, `quote` and `sorted` of a syntax (docs/chat.md).
//
//     FIRST_CALL name [BETWEEN_NAMES name] AFTER_NAME arguments CALL_END TRAILER [NEXT_CALL name ... | LIST_END]
//
// The arguments are a JSON object, or none or more of
//
//     FIRST_KEY|NEXT_KEY key (BEFORE_TEXT TEXT_LEAD text CLOSER AFTER_TEXT | BEFORE_VALUE literal AFTER_VALUE)
#pragma once

#include <jansson.h>

#include "runtime/base/bytes.h"
#include "runtime/base/error.h"

enum { MAX_PART_BYTES = 128 };
enum { ANY_LETTER = 1 }; // in a part: a letter or a digit of an id

typedef enum FormPart {
    PART_FIRST_CALL,
    PART_OTHER_FIRST_CALL, // of the second form, or else the same
    PART_NEXT_CALL,
    PART_BETWEEN_NAMES,
    PART_AFTER_NAME,
    PART_OTHER_AFTER_NAME, // likewise
    PART_CALL_END,         // the first word after the arguments, with which the call is whole
    PART_TRAILER,
    PART_OTHER_END, // the second form's, in place of those two; empty if it is the same
    PART_LIST_END,
    PART_FIRST_KEY,
    PART_NEXT_KEY,
    PART_BEFORE_TEXT,
    PART_TEXT_LEAD, // white space
    PART_CLOSER,
    PART_AFTER_TEXT, // white space
    PART_BEFORE_VALUE,
    PART_AFTER_VALUE,
    PART_QUOTE,
    PART_COUNT,
} FormPart;

typedef struct CallForm {
    bool exists, is_list, repeats_name, sorts_keys;
    bool has_text, has_value; // the ways to write an argument; with neither, the arguments are JSON
    char parts[PART_COUNT][MAX_PART_BYTES + 1];
} CallForm;

static inline bool is_blank(uint8_t byte) {
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

static inline bool form_has_json(const CallForm *form) {
    return !form->has_text && !form->has_value;
}

// From an entry of a spec's `replies` that has calls. One with a `header` and no `form` has none.
bool form_read(CallForm *form, const json_t *entry, Error *error);

// Whether what comes after an argument's literal can start with this byte.
bool form_may_follow_value(const CallForm *form, uint8_t byte);
