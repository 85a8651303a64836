// Turns a value into JSON a byte at a time. It may be written as JSON, as Python prints it, or with a syntax's own
// quote around raw strings and nothing around keys.
#pragma once

#include "runtime/text/chat/form.h"
#include "runtime/text/grammar/forecast.h"

// Sets of JSON's types.
enum { IS_NULL = 1, IS_BOOLEAN = 2, IS_NUMBER = 4, IS_STRING = 8, IS_ARRAY = 16, IS_OBJECT = 32, IS_ANYTHING = 63 };

// What one byte adds. It may release a whole closer, each byte of which may need an escape.
typedef struct JsonText {
    size_t size;
    uint8_t bytes[6 * (MAX_PART_BYTES + 1)];
} JsonText;

// Appends a byte of a string, in the one spelling that grammars take.
void json_text_escape(JsonText *json, uint8_t byte);

// The bytes that are held back since they may begin what closes a raw string: its [from, to).
typedef struct CloserMatch {
    uint8_t from, to;
} CloserMatch;

// Whether `byte` completes the closer, whose leading white space is optional. Writes to `text` the bytes that have
// proved to be the string's, and their number to `size`.
bool closer_step(CloserMatch *match, const char *closer, uint8_t byte, uint8_t text[MAX_PART_BYTES + 1], size_t *size);

// Starts zeroed but for `types`.
typedef struct Literal {
    uint64_t objects; // a bit for each open container, the innermost last: whether it is an object
    uint8_t types;    // that the whole value may have
    uint8_t phase, depth;
    uint8_t start; // the first byte of the string or the word that it is in
    uint8_t at;    // how far a word, an opening quote or a number has come
    bool in_key;
    CloserMatch closer;
} Literal;

// False if the byte is no part of the value, which then has either ended before it or is malformed.
bool literal_step(Literal *literal, const CallForm *form, uint8_t byte, JsonText *json);

// Ends a number that could go on. Returns whether the value is then whole.
bool literal_finish(Literal *literal);

bool literal_has_ended(const Literal *literal);

// Whether it is in a string or a key, where most bytes stand for themselves.
bool literal_is_in_text(const Literal *literal);

// Whether it has taken bytes whose JSON depends on those to come.
bool literal_holds_bytes(const Literal *literal);

// Its likeliest next byte, given that of its JSON.
Forecast literal_forecast(const Literal *literal, const CallForm *form, Forecast json);
