#include "runtime/text/chat/literal.h"

#include <ctype.h>

enum { MAX_DEPTH = 64 };

typedef enum Phase {
    // White space may come first in these.
    BEFORE_VALUE,
    BEFORE_FIRST_ITEM,
    BEFORE_FIRST_KEY,
    BEFORE_KEY,
    BEFORE_COLON,
    AFTER_MEMBER,

    IN_WORD,
    IN_NUMBER,
    IN_OPENING_QUOTE,
    ENDED,

    IN_RAW_STRING,
    IN_BARE_KEY,
    IN_STRING,
    AFTER_BACKSLASH,
    AFTER_APOSTROPHE,
} Phase;

static bool put(JsonText *json, uint8_t byte) {
    json->bytes[json->size++] = byte;
    return true;
}

static void put_text(JsonText *json, const char *text) {
    while (*text) put(json, *text++);
}

static bool enter(Literal *literal, Phase phase) {
    literal->phase = phase;
    return true;
}

static bool end_value(Literal *literal) {
    return enter(literal, literal->depth ? AFTER_MEMBER : ENDED);
}

// Strings

void json_text_escape(JsonText *json, uint8_t byte) {
    static const char meanings[] = "\"\\\b\f\n\r\t", letters[] = "\"\\bfnrt";
    const char *meaning = byte <= '"' || byte == '\\' ? memchr(meanings, byte, sizeof meanings - 1) : NULL;
    if (meaning) put(json, '\\'), put(json, letters[meaning - meanings]);
    else if (byte >= ' ') put(json, byte);
    else put_text(json, "\\u00"), put(json, '0' + byte / 16), put(json, "0123456789abcdef"[byte % 16]);
}

bool closer_step(CloserMatch *match, const char *closer, uint8_t byte, uint8_t text[MAX_PART_BYTES + 1], size_t *size) {
    size_t count = match->to - match->from;
    memcpy(text, closer + match->from, count);
    text[count++] = byte;
    for (*size = 0; byte && *size < count; ++*size)
        for (size_t from = 0; from == 0 || is_blank(closer[from - 1]); from++) {
            if (strncmp(closer + from, (const char *)text + *size, count - *size) != 0) continue;
            size_t to = from + count - *size;
            *match = closer[to] ? (CloserMatch){from, to} : (CloserMatch){0};
            return !closer[to];
        }
    *size = count;
    *match = (CloserMatch){0};
    return false;
}

static bool opens_string(const CallForm *form, uint8_t byte) {
    return byte == '"' || byte == '\'' || (byte && byte == (uint8_t)*form->parts[PART_QUOTE]);
}

static bool step_opening_quote(Literal *literal, const CallForm *form, uint8_t byte) {
    const char *rest = form->parts[PART_QUOTE] + literal->at++;
    return byte == (uint8_t)rest[0] && enter(literal, rest[1] ? IN_OPENING_QUOTE : IN_RAW_STRING);
}

static bool open_string(Literal *literal, const CallForm *form, uint8_t byte, JsonText *json) {
    literal->start = byte, literal->at = 0;
    put(json, '"');
    return byte == (uint8_t)*form->parts[PART_QUOTE] ? step_opening_quote(literal, form, byte)
                                                     : enter(literal, IN_STRING);
}

static bool close_string(Literal *literal, JsonText *json) {
    return put(json, '"') && (literal->in_key ? enter(literal, BEFORE_COLON) : end_value(literal));
}

static bool step_raw_string(Literal *literal, const CallForm *form, uint8_t byte, JsonText *json) {
    uint8_t text[MAX_PART_BYTES + 1];
    size_t size;
    bool closes = closer_step(&literal->closer, form->parts[PART_QUOTE], byte, text, &size);
    for (size_t i = 0; i < size; i++) json_text_escape(json, text[i]);
    return !closes || close_string(literal, json);
}

// Templates put apostrophes around an argument without escaping those inside, so only what follows shows its end.
static bool step_string(Literal *literal, uint8_t byte, JsonText *json) {
    if (byte == '\\') return enter(literal, AFTER_BACKSLASH);
    if (byte != literal->start) return json_text_escape(json, byte), enter(literal, IN_STRING);
    return byte == '\'' && !literal->depth ? enter(literal, AFTER_APOSTROPHE) : close_string(literal, json);
}

// As in Python, a backslash that begins no escape stands for itself.
static bool step_escape(Literal *literal, uint8_t byte, JsonText *json) {
    if (byte == '\'' || byte == '/') put(json, byte);
    else if (byte == 'x') put_text(json, "\\u00");
    else if (byte && strchr("\"\\bfnrtu", byte)) put(json, '\\'), put(json, byte);
    else put_text(json, "\\\\"), json_text_escape(json, byte);
    return enter(literal, IN_STRING);
}

static bool step_bare_key(Literal *literal, uint8_t byte, JsonText *json) {
    if (byte == ':') return put_text(json, "\":"), enter(literal, BEFORE_VALUE);
    return json_text_escape(json, byte), enter(literal, IN_BARE_KEY);
}

static bool begin_key(Literal *literal, const CallForm *form, uint8_t byte, JsonText *json) {
    literal->in_key = true;
    if (opens_string(form, byte)) return open_string(literal, form, byte, json);
    return *form->parts[PART_QUOTE] && put(json, '"') && step_bare_key(literal, byte, json);
}

// Other scalars

static const char *word_of(uint8_t start) {
    static const char *const words[] = {"true", "True", "false", "False", "null", "None"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (start == (uint8_t)*words[i]) return words[i];
    return NULL;
}

static bool step_word(Literal *literal, uint8_t byte) {
    const char *rest = word_of(literal->start) + literal->at++;
    return byte == (uint8_t)rest[0] && (rest[1] ? enter(literal, IN_WORD) : end_value(literal));
}

// A number may end in the places from ZERO on.
enum { NOWHERE, START, MINUS, POINT, LETTER_E, SIGN, ZERO, WHOLE, FRACTION, EXPONENT, NUMBER_PLACES };

static bool step_number(Literal *literal, uint8_t byte, JsonText *json) {
    static const uint8_t moves[NUMBER_PLACES][6] = {
        // After 0, another digit, a point, an e, a minus, a plus
        [START] = {ZERO, WHOLE, NOWHERE, NOWHERE, MINUS},
        [MINUS] = {ZERO, WHOLE},
        [ZERO] = {NOWHERE, NOWHERE, POINT, LETTER_E},
        [WHOLE] = {WHOLE, WHOLE, POINT, LETTER_E},
        [POINT] = {FRACTION, FRACTION},
        [FRACTION] = {FRACTION, FRACTION, NOWHERE, LETTER_E},
        [LETTER_E] = {EXPONENT, EXPONENT, NOWHERE, NOWHERE, SIGN, SIGN},
        [SIGN] = {EXPONENT, EXPONENT},
        [EXPONENT] = {EXPONENT, EXPONENT},
    };
    static const char classes[] = "01.e-+";
    const char *class = memchr(classes, byte > '0' && byte <= '9' ? '1' : byte == 'E' ? 'e' : byte, sizeof classes - 1);
    uint8_t next = class ? moves[literal->at][class - classes] : NOWHERE;
    if (next == NOWHERE) return false;
    literal->at = next;
    return put(json, byte) && enter(literal, IN_NUMBER);
}

// Values

static bool close_container(Literal *literal, uint8_t byte, JsonText *json) {
    if (byte != (literal->objects & 1 ? '}' : ']')) return false;
    literal->objects >>= 1, literal->depth--;
    return put(json, byte) && end_value(literal);
}

static unsigned type_of(const CallForm *form, uint8_t first) {
    if (opens_string(form, first)) return IS_STRING;
    if (first == '[' || first == '{') return first == '[' ? IS_ARRAY : IS_OBJECT;
    return !word_of(first) ? IS_NUMBER : tolower(first) == 'n' ? IS_NULL : IS_BOOLEAN;
}

static bool begin_value(Literal *literal, const CallForm *form, uint8_t byte, JsonText *json) {
    unsigned type = type_of(form, byte);
    if (!literal->depth && !(literal->types & type)) return false;
    literal->start = byte, literal->at = type == IS_NUMBER ? START : 0, literal->in_key = false;
    if (type == IS_STRING) return open_string(literal, form, byte, json);
    if (type == IS_NUMBER) return step_number(literal, byte, json);
    if (type < IS_NUMBER) return put_text(json, word_of(tolower(byte))), step_word(literal, byte);
    if (literal->depth == MAX_DEPTH) return false;
    literal->objects = literal->objects << 1 | (type == IS_OBJECT), literal->depth++;
    return put(json, byte) && enter(literal, type == IS_OBJECT ? BEFORE_FIRST_KEY : BEFORE_FIRST_ITEM);
}

bool literal_step(Literal *literal, const CallForm *form, uint8_t byte, JsonText *json) {
    if (literal->phase <= AFTER_MEMBER && is_blank(byte)) return put(json, byte);
    switch ((Phase)literal->phase) {
    case BEFORE_VALUE: return begin_value(literal, form, byte, json);
    case BEFORE_FIRST_ITEM: return close_container(literal, byte, json) || begin_value(literal, form, byte, json);
    case BEFORE_FIRST_KEY: return close_container(literal, byte, json) || begin_key(literal, form, byte, json);
    case BEFORE_KEY: return begin_key(literal, form, byte, json);
    case BEFORE_COLON: return byte == ':' && put(json, byte) && enter(literal, BEFORE_VALUE);
    case AFTER_MEMBER:
        if (byte != ',') return close_container(literal, byte, json);
        return put(json, byte) && enter(literal, literal->objects & 1 ? BEFORE_KEY : BEFORE_VALUE);
    case IN_WORD: return step_word(literal, byte);
    case IN_NUMBER:
        return step_number(literal, byte, json) ||
               (literal->at >= ZERO && end_value(literal) && literal_step(literal, form, byte, json));
    case IN_OPENING_QUOTE: return step_opening_quote(literal, form, byte);
    case IN_RAW_STRING: return step_raw_string(literal, form, byte, json);
    case IN_BARE_KEY: return step_bare_key(literal, byte, json);
    case IN_STRING: return step_string(literal, byte, json);
    case AFTER_BACKSLASH: return step_escape(literal, byte, json);
    case AFTER_APOSTROPHE:
        if (form_may_follow_value(form, byte)) return close_string(literal, json), false;
        return put(json, '\'') && step_string(literal, byte, json);
    default: return false;
    }
}

bool literal_finish(Literal *literal) {
    if (literal->phase == IN_NUMBER && literal->at >= ZERO) end_value(literal);
    return literal_has_ended(literal);
}

bool literal_has_ended(const Literal *literal) {
    return literal->phase == ENDED;
}

bool literal_is_in_text(const Literal *literal) {
    return literal->phase >= IN_RAW_STRING;
}

bool literal_holds_bytes(const Literal *literal) {
    return literal->phase >= AFTER_BACKSLASH || literal->closer.to;
}

Forecast literal_forecast(const Literal *literal, const CallForm *form, Forecast json) {
    const char *quote = form->parts[PART_QUOTE];
    if (literal->phase == IN_WORD) return (Forecast){word_of(literal->start)[literal->at], 1};
    if (literal->phase == IN_OPENING_QUOTE) return (Forecast){quote[literal->at], 1};
    if (literal->closer.to) return (Forecast){quote[literal->closer.to], 1};
    if (literal->phase == AFTER_BACKSLASH || literal->phase == AFTER_APOSTROPHE) return (Forecast){0};
    if (json.byte != '"') return json;
    if (literal->phase == IN_BARE_KEY) return (Forecast){':', json.chance};
    if (literal_is_in_text(literal)) return (Forecast){literal->start, json.chance};
    if (!*quote) return json;
    return literal->phase <= BEFORE_FIRST_ITEM ? (Forecast){*quote, json.chance} : (Forecast){0};
}
