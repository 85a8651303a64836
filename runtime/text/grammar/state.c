#include "runtime/text/grammar/state.h"

#include "runtime/text/grammar/keys.h"

static const char *const literals[] = {[KIND_NULL] = "null", [KIND_TRUE] = "true", [KIND_FALSE] = "false"};

// ---- The end of a value ----

static bool allowed_marked(Stepper *stepper, Parse *parse, const void *unused) {
    (void)unused;
    const Union *due = parse->due;
    parse->due = NULL;
    for (uint32_t i = 0; due && i < due->count; i++, stepper->steps++)
        if (stepper->marks[due->shapes[i]->id] == stepper->mark) return true;
    return false;
}

static bool end_value(Stepper *stepper) {
    State *state = stepper->draft;
    stepper->mark++;
    for (uint32_t i = 0; i < state->parse_count; i++) stepper->marks[state->parses[i].shape->id] = stepper->mark;
    draft_load_container(stepper);
    state->gap_size = state->gap_lines = 0;
    return draft_keep(stepper, allowed_marked, NULL) && draft_enter(stepper, state->nesting ? AFTER_MEMBER : AT_END);
}

// ---- Arrays, and what they share with objects ----

static bool has_new_item(Stepper *stepper, const Union *item) {
    for (uint32_t i = 0; i < item->count && !stepper->draft->is_full; i++, stepper->steps += COSTLY_TEST_STEPS)
        if (item->shapes[i]->nesting <= state_room(stepper->draft) &&
            seen_leaves_value(draft_seen(stepper), item->shapes[i]))
            return true;
    return false;
}

static bool expect_item(Stepper *stepper, Parse *parse, const void *unused) {
    (void)unused;
    const Shape *array = parse->shape;
    const Union *item = shape_item(array, parse->count);
    if (parse->count == array->max_length || item->nesting > state_room(stepper->draft)) return false;
    if (array->is_distinct && !has_new_item(stepper, item)) return false;
    parse->due = item;
    // Without a maximum, counting stops where it no longer matters, so that states repeat.
    if (array->max_length != UNBOUNDED || parse->count < array->min_length || parse->count < array->member_count)
        parse->count++;
    return true;
}

static bool may_close(Stepper *stepper, Parse *parse, const void *unused) {
    (void)unused;
    if (parse->shape->kind == KIND_OBJECT) return keys_are_enough(parse);
    // An item is counted as soon as it is due.
    return (stepper->draft->phase == BEFORE_FIRST_ITEM ? 0 : parse->count) >= parse->shape->min_length;
}

static bool close_container(Stepper *stepper) {
    return draft_keep(stepper, may_close, NULL) && end_value(stepper);
}

static bool step_after_member(Stepper *stepper, uint8_t byte) {
    bool in_array = stepper->draft->parses[0].shape->kind == KIND_ARRAY;
    if (byte == (in_array ? ']' : '}')) return close_container(stepper);
    return byte == ',' && (in_array ? draft_keep(stepper, expect_item, NULL) : keys_expect(stepper)) &&
           draft_enter(stepper, in_array ? BEFORE_VALUE : BEFORE_KEY);
}

// ---- Strings ----

static bool takes_interval(Stepper *stepper, const Parse *parse, Interval interval) {
    const Shape *shape = parse_string(parse);
    if (shape->kind == KIND_OBJECT)
        return keys_take_among(stepper, parse, words_narrow(&shape->words, parse->cursor.words, interval));
    if (!parse_may_repeat(stepper->draft, parse))
        return cursor_first_taken(shape, parse->cursor, interval) != NO_CHARACTER;
    return seen_leaves_character(draft_seen(stepper), shape, parse->cursor, draft_text(stepper), interval);
}

static bool take_character(Stepper *stepper, Parse *parse, const void *argument) {
    const Candidates *candidates = argument;
    const Shape *shape = parse_string(parse);
    bool is_taken = false;
    for (int i = 0; i < candidates->count && !is_taken; i++, stepper->steps += COSTLY_TEST_STEPS)
        is_taken = takes_interval(stepper, parse, candidates->intervals[i]);
    if (!is_taken || !candidates->is_whole) return is_taken;
    Interval interval = candidates->intervals[0];
    if (shape->kind == KIND_OBJECT) parse->cursor.words = words_narrow(&shape->words, parse->cursor.words, interval);
    else parse->cursor = cursor_step(shape, parse->cursor, interval.low);
    return true;
}

static bool end_string(Stepper *stepper, Parse *parse, const void *unused) {
    (void)unused;
    return parse_ends_string(stepper, parse);
}

static bool step_string(Stepper *stepper, uint8_t byte) {
    State *state = stepper->draft;
    bool is_raw = state->phase == IN_RAW_TEXT;
    if (!is_raw && byte == '"' && !state->character.size)
        return state->phase == IN_KEY ? keys_end(stepper) : draft_keep(stepper, end_string, NULL) && end_value(stepper);
    Candidates candidates = character_push(&state->character, byte, is_raw);
    if (!candidates.count || !draft_keep(stepper, take_character, &candidates)) return false;
    if (candidates.is_whole) draft_record(stepper, candidates.intervals[0].low);
    return true;
}

int32_t state_free_length(const State *state) {
    if ((state->phase != IN_STRING && state->phase != IN_KEY) || state->character.size) return -1;
    int32_t remaining = 0;
    bool all_free = !state->may_repeat;
    for (const Parse *parse = state->parses; parse < state->parses + state->parse_count; parse++) {
        const Shape *shape = parse_string(parse);
        bool is_object = shape->kind == KIND_OBJECT;
        bool is_free = is_object ? keys_take_any(state, parse) : !shape->pattern && !shape->words.count;
        if (is_free && (is_object || shape->max_length == UNBOUNDED)) return UNBOUNDED;
        if (is_free && (int32_t)(shape->max_length - parse->cursor.length) > remaining)
            remaining = shape->max_length - parse->cursor.length;
        all_free &= is_free;
    }
    return all_free ? remaining : -1;
}

// ---- Other scalars ----

// All parses are of one kind, so the first counts for them.
const char *state_rest_of_literal(const State *state) {
    return literals[state->parses->shape->kind] + state->parses->count;
}

static bool step_literal(Stepper *stepper, uint8_t byte) {
    const char *rest = state_rest_of_literal(stepper->draft);
    stepper->draft->parses->count++;
    return byte == (uint8_t)rest[0] && (rest[1] || end_value(stepper));
}

// The draft's number already has the byte.
typedef struct NumberByte {
    uint8_t byte;
    const Taken *taken;
} NumberByte;

static bool take_number_byte(Stepper *stepper, Parse *parse, const void *argument) {
    const NumberByte *next = argument;
    const Shape *shape = parse->shape;
    if (shape->spelling) return (uint8_t)shape->spelling[parse->count++] == next->byte;
    stepper->steps += COSTLY_TEST_STEPS;
    return number_can_reach(&stepper->draft->number, &shape->range, next->taken);
}

static bool is_whole_number(const State *state, const Parse *parse, const Taken *taken) {
    const Shape *shape = parse->shape;
    return shape->spelling ? !shape->spelling[parse->count] : number_is_within(&state->number, &shape->range, taken);
}

static bool end_number(Stepper *stepper, Parse *parse, const void *taken) {
    return is_whole_number(stepper->draft, parse, taken);
}

static bool step_draft(Stepper *stepper, StateId from, uint8_t byte);

// Only the byte after a number ends it, and that byte is its container's.
static bool step_number(Stepper *stepper, uint8_t byte) {
    Wide numbers[MAX_SEEN_NUMBERS];
    Taken earlier = stepper->draft->role >= ROLE_ITEM ? seen_numbers(draft_seen(stepper), numbers) : (Taken){0};
    const Taken *taken = earlier.values ? &earlier : NULL;
    if (number_push(&stepper->draft->number, byte))
        return draft_keep(stepper, take_number_byte, &(NumberByte){byte, taken});
    return draft_keep(stepper, end_number, taken) && end_value(stepper) && step_draft(stepper, NO_STATE, byte);
}

// ---- The start of a value ----

static bool starts_kind(uint8_t byte, Kind *kind) {
    switch (byte) {
    case 'n': return *kind = KIND_NULL, true;
    case 't': return *kind = KIND_TRUE, true;
    case 'f': return *kind = KIND_FALSE, true;
    case '"': return *kind = KIND_STRING, true;
    case '[': return *kind = KIND_ARRAY, true;
    case '{': return *kind = KIND_OBJECT, true;
    default: return *kind = KIND_NUMBER, byte == '-' || (byte >= '0' && byte <= '9');
    }
}

// Parses past the limit are dropped. That narrows what can be written, but the others can all be finished.
static void add_parses(Stepper *stepper, const Union *any_of, Kind kind) {
    State *state = stepper->draft;
    for (uint32_t i = 0; i < any_of->count && state->parse_count < MAX_PARSES; i++, stepper->steps++) {
        const Shape *shape = any_of->shapes[i];
        if (shape->kind != kind || shape->nesting > state_room(state) || stepper->marks[shape->id] == stepper->mark)
            continue;
        stepper->marks[shape->id] = stepper->mark;
        state->parses[state->parse_count++] = (Parse){.shape = shape, .cursor = cursor_start(shape)};
    }
}

// An array that must stay empty keeps its parse, with nothing due.
static bool open_array(Stepper *stepper, Parse *parse, const void *unused) {
    expect_item(stepper, parse, unused);
    return true;
}

static bool begin_scalar(Stepper *stepper, Kind kind, uint8_t byte) {
    draft_enter(stepper, kind == KIND_STRING ? IN_STRING : kind == KIND_NUMBER ? IN_NUMBER : IN_LITERAL);
    if (!draft_begin_scalar(stepper)) return false;
    return kind == KIND_STRING || (kind == KIND_NUMBER ? step_number : step_literal)(stepper, byte);
}

static bool begin_value(Stepper *stepper, StateId from, uint8_t byte) {
    Kind kind;
    if (!starts_kind(byte, &kind)) return false;
    const State *container = state_at(stepper->states, from);
    State *state = stepper->draft;
    *state = (State){.container = from, .nesting = container->nesting};
    stepper->mark++;
    for (uint32_t i = 0; i < container->parse_count; i++)
        if (container->parses[i].due) add_parses(stepper, container->parses[i].due, kind);
    if (!state->parse_count) return false;
    if (kind < KIND_ARRAY) return begin_scalar(stepper, kind, byte);
    draft_begin_container(state);
    state->nesting++;
    if (kind == KIND_OBJECT) return draft_enter(stepper, BEFORE_FIRST_KEY);
    return draft_enter(stepper, BEFORE_FIRST_ITEM) && draft_keep(stepper, open_array, NULL);
}

// ---- Any byte ----

static bool step_draft(Stepper *stepper, StateId from, uint8_t byte) {
    State *state = stepper->draft;
    if (state->phase <= AFTER_MEMBER && (byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r')) {
        state->gap_size++;
        state->gap_lines += byte == '\n';
        return state->gap_size <= MAX_GAP_BASE + MAX_GAP_PER_LEVEL * state->nesting &&
               state->gap_lines <= MAX_GAP_LINES;
    }
    state->gap_size = state->gap_lines = 0;
    switch ((Phase)state->phase) {
    case BEFORE_VALUE: return begin_value(stepper, from, byte);
    case BEFORE_FIRST_ITEM: return byte == ']' ? close_container(stepper) : begin_value(stepper, from, byte);
    case BEFORE_FIRST_KEY:
        if (byte == '}') return close_container(stepper);
        return byte == '"' && keys_expect(stepper) && draft_enter(stepper, IN_KEY);
    case BEFORE_KEY: return byte == '"' && draft_enter(stepper, IN_KEY);
    case BEFORE_COLON: return byte == ':' && draft_enter(stepper, BEFORE_VALUE);
    case AFTER_MEMBER: return step_after_member(stepper, byte);
    case IN_LITERAL: return step_literal(stepper, byte);
    case IN_NUMBER: return step_number(stepper, byte);
    case IN_STRING:
    case IN_KEY:
    case IN_RAW_TEXT: return step_string(stepper, byte);
    default: return false;
    }
}

void state_start(Stepper *stepper, const Grammar *grammar) {
    const Shape *text = grammar->text;
    *stepper->draft = (State){.container = NO_STATE, .parse_count = 1, .phase = text ? IN_RAW_TEXT : BEFORE_VALUE};
    stepper->draft->parses[0] =
        (Parse){.shape = text, .due = grammar->root, .cursor.words.end = text ? text->words.count : 0};
}

bool state_step(Stepper *stepper, StateId from, uint8_t byte) {
    draft_load(stepper, from);
    stepper->steps += 1 + stepper->draft->parse_count / 4;
    return step_draft(stepper, from, byte) && draft_store(stepper);
}

bool state_is_whole(const State *state) {
    if (state->phase == IN_RAW_TEXT)
        return !state->character.size && cursor_is_whole(state->parses->shape, state->parses->cursor);
    if (state->phase == IN_NUMBER && !state->nesting)
        for (uint32_t i = 0; i < state->parse_count; i++)
            if (is_whole_number(state, &state->parses[i], NULL)) return true;
    return state->phase == AT_END;
}
