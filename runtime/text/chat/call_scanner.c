// JSON is given out as soon as the text implies it, as `}` is at the `</` of a closing tag. A grammar can thus refuse
// the byte that takes the wrong way, and no model is led into a call that it cannot finish.
#include "runtime/text/chat/call_scanner.h"

#include <ctype.h>

#include "runtime/base/numbers.h"

enum { MAX_NAME_BYTES = 256, MAX_BLANKS = 64, MAX_HELD_BLANKS = 4 };
enum { NO_PART = PART_COUNT, PAST_LEAD = UINT8_MAX };

typedef enum Phase { IN_PART, IN_NAME, IN_KEY, IN_TEXT, IN_LITERAL, ENDED } Phase;
typedef enum Reading { AS_STRING, AS_EITHER, AS_VALUE } Reading;

static void tell(const CallContext *context, CallEvent event) {
    context->sink(context->owner, event, BYTES_OF(""));
}

static void write_fixed(const CallContext *context, ByteView json) {
    context->sink(context->owner, CALL_JSON, json);
}

static void write_json(const CallContext *context, CallEvent event, const JsonText *json) {
    if (json->size) context->sink(context->owner, event, (ByteView){json->bytes, json->size});
}

static void write_escaped(const CallContext *context, uint8_t byte) {
    JsonText json;
    json.size = 0;
    json_text_escape(&json, byte);
    write_json(context, CALL_JSON, &json);
}

static const Tool *tool_of(const CallScanner *scanner, const CallContext *context) {
    static const Tool unknown = {.other_types = IS_ANYTHING};
    return scanner->tool < 0 ? &unknown : &context->tools->tools[scanner->tool];
}

// Fixed texts. White space in them stands for any, or none.

static void leave_part(CallScanner *scanner, const CallContext *context, FormPart part);

// Once the other is ruled out.
static void settle_on(const CallContext *context, FormPart part) {
    if (part == PART_FIRST_KEY || (part == PART_BEFORE_TEXT && context->form->has_value))
        write_fixed(context, BYTES_OF("\""));
    if (part == PART_NEXT_KEY) write_fixed(context, BYTES_OF(",\""));
    if (part == PART_CALL_END && !form_has_json(context->form)) write_fixed(context, BYTES_OF("}"));
}

static void expect_either(CallScanner *scanner, int first, int second) {
    scanner->phase = IN_PART;
    scanner->parts[0] = first, scanner->parts[1] = second;
    scanner->at[0] = scanner->at[1] = 0;
}

static void expect(CallScanner *scanner, const CallContext *context, FormPart part) {
    expect_either(scanner, part, NO_PART);
    if (!*context->form->parts[part]) leave_part(scanner, context, part);
}

typedef enum Fit { FITS_NOT, FITS_BEFORE, FITS, FITS_LAST } Fit; // FITS_BEFORE: the part could end before the byte

static Fit fit(CallScanner *scanner, const CallContext *context, int which, uint8_t byte) {
    if (scanner->parts[which] == NO_PART) return FITS_NOT;
    const uint8_t *text = (const uint8_t *)context->form->parts[scanner->parts[which]];
    uint8_t *at = &scanner->at[which];
    if (is_blank(byte)) return is_blank(text[*at]) || (!*at && !context->tools->is_held) ? FITS : FITS_NOT;
    while (is_blank(text[*at])) ++*at;
    if (!text[*at]) return FITS_BEFORE;
    if (text[*at] == ANY_LETTER ? !isalnum(byte) : text[*at] != byte) return FITS_NOT;
    return text[++*at] ? FITS : FITS_LAST;
}

static bool step_part(CallScanner *scanner, const CallContext *context, uint8_t byte) {
    scanner->blanks = is_blank(byte) ? scanner->blanks + 1 : 0;
    if (scanner->blanks > (context->tools->is_held ? MAX_HELD_BLANKS : MAX_BLANKS)) return false;
    Fit fits[2] = {fit(scanner, context, 0, byte), fit(scanner, context, 1, byte)};
    int best = fits[1] > fits[0];
    if (fits[best] == FITS_NOT) return false;
    if (fits[0] == FITS && fits[1] == FITS) return true;
    FormPart part = scanner->parts[best];
    if (scanner->parts[!best] != NO_PART) settle_on(context, part);
    scanner->parts[!best] = NO_PART;
    if (fits[best] != FITS) leave_part(scanner, context, part);
    return fits[best] != FITS_BEFORE || call_scanner_step(scanner, context, byte);
}

// Names and keys

// A name that is held is the same each time. Otherwise the last one counts.
static void begin_name(CallScanner *scanner, const CallContext *context) {
    scanner->phase = IN_NAME;
    scanner->range = scanner->names && context->tools->is_held ? (NameRange){scanner->tool, scanner->tool + 1, 0}
                                                               : (NameRange){.end = context->tools->names.count};
    tell(context, CALL_NAME);
}

static void end_name(CallScanner *scanner, const CallContext *context) {
    if (scanner->names++ == 0 && context->form->repeats_name) expect_either(scanner, PART_BETWEEN_NAMES, NO_PART);
    else expect_either(scanner, PART_AFTER_NAME, PART_OTHER_AFTER_NAME);
}

static bool step_name(CallScanner *scanner, const CallContext *context, uint8_t byte) {
    const ToolSet *tools = context->tools;
    NameRange next = names_narrow(&tools->names, scanner->range, byte);
    bool may_be_unknown = !tools->is_held && next.length <= MAX_NAME_BYTES;
    if (next.first < next.end || (may_be_unknown && (isalnum(byte) || (byte && strchr("_-.", byte))))) {
        scanner->range = next;
        context->sink(context->owner, CALL_NAME, (ByteView){&byte, 1});
        return true;
    }
    scanner->tool = names_ending(&tools->names, scanner->range);
    if (scanner->tool < 0 && !(may_be_unknown && scanner->range.length)) return false;
    end_name(scanner, context);
    return step_part(scanner, context, byte);
}

static bool step_key(CallScanner *scanner, const CallContext *context, uint8_t byte) {
    const CallForm *form = context->form;
    const Names *keys = &tool_of(scanner, context)->parameters;
    NameRange next = names_narrow(keys, scanner->range, byte);
    if (byte != (uint8_t)*form->parts[form->has_text ? PART_BEFORE_TEXT : PART_BEFORE_VALUE] ||
        (next.first < next.end && names_ending(keys, scanner->range) < 0)) {
        scanner->range = next;
        return byte >= ' ' && (write_escaped(context, byte), true);
    }
    write_fixed(context, BYTES_OF("\":"));
    expect_either(scanner, form->has_text ? PART_BEFORE_TEXT : NO_PART, form->has_value ? PART_BEFORE_VALUE : NO_PART);
    return step_part(scanner, context, byte);
}

// Literals

static void begin_literal(CallScanner *scanner, unsigned types) {
    scanner->phase = IN_LITERAL;
    scanner->literal = (Literal){.types = types};
}

static void end_value(CallScanner *scanner, const CallContext *context) {
    tell(context, CALL_VALUE_ENDS);
    expect(scanner, context, PART_AFTER_VALUE);
}

static bool step_literal(CallScanner *scanner, const CallContext *context, uint8_t byte) {
    JsonText json;
    json.size = 0;
    bool is_taken = literal_step(&scanner->literal, context->form, byte, &json);
    write_json(context, CALL_JSON, &json);
    if (!literal_has_ended(&scanner->literal)) return is_taken;
    if (*context->form->parts[PART_OTHER_END]) expect_either(scanner, PART_CALL_END, PART_OTHER_END);
    else if (form_has_json(context->form)) expect(scanner, context, PART_CALL_END);
    else end_value(scanner, context);
    return is_taken || call_scanner_step(scanner, context, byte);
}

// Raw texts. One is a literal if it spells one of a type that its parameter allows, and otherwise a string.

static void begin_text(CallScanner *scanner, const CallContext *context) {
    unsigned types = context->form->has_value ? IS_STRING : tool_types(tool_of(scanner, context), scanner->range);
    scanner->phase = IN_TEXT, scanner->lead = 0;
    scanner->literal = (Literal){.types = types & ~IS_STRING};
    scanner->reading = scanner->literal.types ? AS_EITHER : AS_STRING;
    scanner->may_be_string = types & IS_STRING;
    if (scanner->reading == AS_EITHER) tell(context, CALL_FORKS);
    if (!context->form->has_value) write_fixed(context, BYTES_OF("\""));
}

static void decide(CallScanner *scanner, const CallContext *context, Reading reading) {
    if (scanner->reading == AS_EITHER) tell(context, reading == AS_STRING ? CALL_KEEPS : CALL_SWITCHES);
    scanner->reading = reading;
}

// A container where no string belongs is taken for one at once, so that it streams.
static bool read_text_byte(CallScanner *scanner, const CallContext *context, uint8_t byte) {
    if (scanner->reading != AS_VALUE) write_escaped(context, byte);
    if (scanner->reading == AS_STRING) return true;
    JsonText json;
    json.size = 0;
    bool fits = literal_step(&scanner->literal, context->form, byte, &json);
    if (!fits && is_blank(byte) && literal_has_ended(&scanner->literal)) fits = true, json.bytes[json.size++] = byte;
    if (!fits && scanner->reading == AS_VALUE) return false;
    if (!fits) return scanner->literal = (Literal){0}, decide(scanner, context, AS_STRING), true;
    write_json(context, scanner->reading == AS_VALUE ? CALL_JSON : CALL_OTHER_JSON, &json);
    if (scanner->literal.depth && !scanner->may_be_string) decide(scanner, context, AS_VALUE);
    return true;
}

static bool end_text(CallScanner *scanner, const CallContext *context) {
    bool is_value = scanner->reading != AS_STRING && literal_finish(&scanner->literal);
    if (!is_value && scanner->reading == AS_VALUE) return false;
    decide(scanner, context, is_value ? AS_VALUE : AS_STRING);
    if (!is_value) write_fixed(context, BYTES_OF("\""));
    scanner->literal = (Literal){0};
    tell(context, CALL_VALUE_ENDS);
    expect(scanner, context, PART_AFTER_TEXT);
    return true;
}

static bool step_text(CallScanner *scanner, const CallContext *context, uint8_t byte) {
    const CallForm *form = context->form;
    if (scanner->lead != PAST_LEAD && byte && byte == (uint8_t)form->parts[PART_TEXT_LEAD][scanner->lead])
        return scanner->lead++, true;
    scanner->lead = PAST_LEAD;
    if (scanner->reading == AS_VALUE && literal_is_in_text(&scanner->literal))
        return read_text_byte(scanner, context, byte);
    uint8_t text[MAX_PART_BYTES + 1];
    size_t size;
    bool closes = closer_step(&scanner->closer, form->parts[PART_CLOSER], byte, text, &size);
    for (size_t i = 0; i < size; i++)
        if (!read_text_byte(scanner, context, text[i])) return false;
    return !closes || end_text(scanner, context);
}

// The order of it all

static void leave_part(CallScanner *scanner, const CallContext *context, FormPart part) {
    switch (part) {
    case PART_FIRST_CALL:
    case PART_OTHER_FIRST_CALL:
    case PART_NEXT_CALL: scanner->names = 0, begin_name(scanner, context); break;
    case PART_BETWEEN_NAMES: begin_name(scanner, context); break;
    case PART_AFTER_NAME:
    case PART_OTHER_AFTER_NAME:
        tell(context, CALL_BEGINS);
        if (form_has_json(context->form)) begin_literal(scanner, IS_OBJECT);
        else write_fixed(context, BYTES_OF("{")), expect_either(scanner, PART_FIRST_KEY, PART_CALL_END);
        break;
    case PART_FIRST_KEY:
    case PART_NEXT_KEY:
        scanner->phase = IN_KEY;
        scanner->range = (NameRange){.end = tool_of(scanner, context)->parameters.count};
        break;
    case PART_BEFORE_TEXT: begin_text(scanner, context); break;
    case PART_BEFORE_VALUE: begin_literal(scanner, IS_ANYTHING); break;
    case PART_AFTER_TEXT:
    case PART_AFTER_VALUE: expect_either(scanner, PART_NEXT_KEY, PART_CALL_END); break;
    case PART_CALL_END: tell(context, CALL_ENDS), expect(scanner, context, PART_TRAILER); break;
    case PART_OTHER_END: tell(context, CALL_ENDS), leave_part(scanner, context, PART_TRAILER); break;
    default:
        if (part == PART_TRAILER && context->form->is_list) expect_either(scanner, PART_NEXT_CALL, PART_LIST_END);
        else scanner->phase = ENDED;
    }
}

CallScanner call_scanner_start(void) {
    return (CallScanner){.tool = -1, .phase = IN_PART, .parts = {PART_FIRST_CALL, PART_OTHER_FIRST_CALL}};
}

bool call_scanner_step(CallScanner *scanner, const CallContext *context, uint8_t byte) {
    switch ((Phase)scanner->phase) {
    case IN_PART: return step_part(scanner, context, byte);
    case IN_NAME: return step_name(scanner, context, byte);
    case IN_KEY: return step_key(scanner, context, byte);
    case IN_TEXT: return step_text(scanner, context, byte);
    case IN_LITERAL: return step_literal(scanner, context, byte);
    default: return false;
    }
}

bool call_scanner_has_ended(const CallScanner *scanner) {
    return scanner->phase == ENDED;
}

bool call_scanner_is_in_text(const CallScanner *scanner) {
    return scanner->phase == IN_KEY || (scanner->phase == IN_TEXT && scanner->reading != AS_VALUE) ||
           literal_is_in_text(&scanner->literal);
}

bool call_scanner_holds_bytes(const CallScanner *scanner) {
    return scanner->closer.to || literal_holds_bytes(&scanner->literal);
}

// Forecasts. In these a zero byte with a chance says that the scanner has moved on without taking one.

static const float AS_IN_FORM = 0.95f; // of white space, which is optional

static uint8_t next_of_part(const CallScanner *scanner, const CallForm *form, int which) {
    const char *rest = form->parts[scanner->parts[which]] + scanner->at[which];
    return rest[min_of(scanner->blanks, strspn(rest, " \n\t\r"))];
}

// The JSON says whether an argument comes next, and of which kind. Otherwise a list mostly ends, and forms are the
// first.
static Forecast in_part(CallScanner *scanner, const CallContext *context, Forecast json) {
    FormPart first = scanner->parts[0], second = scanner->parts[1];
    int which = (int)first == NO_PART;
    float chance = 1;
    if (!which && (int)second != NO_PART) {
        bool is_argument = second == PART_CALL_END || second == PART_BEFORE_VALUE;
        which = second == PART_CALL_END       ? json.byte == '}' || !json.chance
                : second == PART_BEFORE_VALUE ? json.byte != '"'
                                              : second == PART_LIST_END;
        if (next_of_part(scanner, context->form, 0) != next_of_part(scanner, context->form, 1))
            chance = !is_argument ? 0.7f : json.chance > 0.5f ? json.chance : 0.5f;
    }
    uint8_t byte = next_of_part(scanner, context->form, which);
    if (byte) return (Forecast){byte, byte == ANY_LETTER ? 0 : is_blank(byte) ? chance * AS_IN_FORM : chance};
    if (scanner->parts[!which] != NO_PART) settle_on(context, scanner->parts[which]);
    leave_part(scanner, context, scanner->parts[which]);
    return (Forecast){0, chance};
}

// The names are sorted, so a byte that most of them go on with is the middle one's.
static Forecast in_name(CallScanner *scanner, const CallContext *context) {
    const Names *names = &context->tools->names;
    NameRange range = scanner->range;
    if (range.first == range.end) return (Forecast){0};
    int32_t middle = (range.first + range.end - 1) / 2;
    uint8_t byte = names->items[middle][range.length];
    NameRange agreeing = names_narrow(names, range, byte);
    if (!byte) scanner->tool = middle, end_name(scanner, context);
    return (Forecast){byte, (float)(byte ? agreeing.end - agreeing.first : 1) / (float)(range.end - range.first)};
}

static Forecast in_text(const CallScanner *scanner, const CallForm *form, Forecast json) {
    const char *lead = form->parts[PART_TEXT_LEAD], *closer = form->parts[PART_CLOSER];
    if (scanner->lead != PAST_LEAD && lead[scanner->lead]) return (Forecast){lead[scanner->lead], AS_IN_FORM};
    if (scanner->closer.to) {
        bool is_told = json.byte == '"' || scanner->closer.to - scanner->closer.from > 2;
        return (Forecast){closer[scanner->closer.to], is_told ? 1 : 0.8f};
    }
    if (scanner->reading == AS_STRING)
        return json.byte == '\\' ? (Forecast){0} : (Forecast){json.byte == '"' ? *closer : json.byte, json.chance};
    if (literal_has_ended(&scanner->literal)) return (Forecast){*closer, 1};
    Forecast next = literal_forecast(&scanner->literal, form, json);
    if (!scanner->literal.depth && next.byte && strchr("\",}", next.byte)) next.byte = *closer;
    return next;
}

// What ends a number in JSON stands for what the form has after it.
static Forecast in_literal(CallScanner *scanner, const CallContext *context, Forecast json) {
    Forecast next = literal_forecast(&scanner->literal, context->form, json);
    if (scanner->literal.depth || (next.byte != ',' && next.byte != '}') || !literal_finish(&scanner->literal))
        return next;
    end_value(scanner, context);
    return (Forecast){0, next.chance};
}

static Forecast in_key(const CallForm *form, Forecast json) {
    if (json.byte == '"') json.byte = *form->parts[form->has_text ? PART_BEFORE_TEXT : PART_BEFORE_VALUE];
    return json;
}

static Forecast in_phase(CallScanner *scanner, const CallContext *context, Forecast json) {
    switch ((Phase)scanner->phase) {
    case IN_PART: return in_part(scanner, context, json);
    case IN_NAME: return in_name(scanner, context);
    case IN_KEY: return in_key(context->form, json);
    case IN_TEXT: return in_text(scanner, context->form, json);
    case IN_LITERAL: return in_literal(scanner, context, json);
    default: return (Forecast){0};
    }
}

Forecast call_scanner_forecast(CallScanner *scanner, const CallContext *context, Forecast next_json(void *owner)) {
    Forecast next = {0, 1};
    for (int moves = 0; moves < PART_COUNT && !next.byte && next.chance; moves++) {
        float chance = next.chance;
        next = in_phase(scanner, context, next_json(context->owner));
        next.chance *= chance;
    }
    return next.byte ? next : (Forecast){0};
}
