#include "runtime/text/grammar/state.h"

typedef enum Phase {
    // Whitespace may come first in these.
    BEFORE_VALUE,
    BEFORE_FIRST_ITEM,
    BEFORE_FIRST_KEY,
    BEFORE_KEY,
    BEFORE_COLON,
    AFTER_MEMBER,

    IN_LITERAL,
    IN_NUMBER,
    IN_STRING,
    IN_KEY,
    IN_RAW_TEXT,
    AT_END,
} Phase;

enum { COSTLY_TEST_STEPS = 8 }; // for one that searches or multiplies

static const char *const literals[] = {[KIND_NULL] = "null", [KIND_TRUE] = "true", [KIND_FALSE] = "false"};

// Decides whether a parse goes on, and may advance it.
typedef bool Test(Stepper *stepper, Parse *parse, const void *argument);

// False if no parse is left.
static bool keep(Stepper *stepper, Test *test, const void *argument) {
    State *state = stepper->draft;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < state->parse_count; i++)
        if (test(stepper, &state->parses[i], argument)) state->parses[kept++] = state->parses[i];
    stepper->steps += state->parse_count;
    state->parse_count = kept;
    return kept;
}

static bool enter(Stepper *stepper, Phase phase) {
    stepper->draft->phase = phase;
    return true;
}

static void load(Stepper *stepper, StateId id) {
    const State *state = state_at(stepper->states, id);
    memcpy(stepper->draft, state, state_size(state));
}

static bool fits(const State *state, uint32_t nesting) {
    return state->nesting + nesting <= MAX_ANSWER_NESTING;
}

// Without a maximum, counting stops where it no longer matters, so that states repeat.
static void count_one(Parse *parse) {
    const Shape *shape = parse->shape;
    if (shape->max_length != UNBOUNDED || parse->count < shape->min_length || parse->count < shape->member_count)
        parse->count++;
}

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
    load(stepper, state->container);
    state->gap_size = state->gap_lines = 0;
    return keep(stepper, allowed_marked, NULL) && enter(stepper, state->nesting ? AFTER_MEMBER : AT_END);
}

// ---- Objects ----
// Declared properties come in their order. Others may come once none is left that must be written.

static bool has_all_needed(const Parse *parse) {
    return shape_next_needed(parse->shape, parse->count) == parse->shape->member_count;
}

static bool takes_any_key(const State *state, const Parse *parse) {
    return has_all_needed(parse) && fits(state, parse->shape->rest->nesting);
}

static bool takes_key(const State *state, const Parse *parse, const Word *key) {
    return key->index >= parse->count && key->index <= shape_next_needed(parse->shape, parse->count) &&
           fits(state, parse->shape->members[key->index].value->nesting);
}

static bool takes_key_among(Stepper *stepper, const Parse *parse, WordRange keys) {
    if (takes_any_key(stepper->draft, parse)) return true;
    for (uint32_t i = keys.first; i < keys.end; i++, stepper->steps++)
        if (takes_key(stepper->draft, parse, &parse->shape->words.items[i])) return true;
    return false;
}

static bool expect_key(Stepper *stepper, Parse *parse, const void *unused) {
    (void)unused;
    parse->words = (WordRange){.end = parse->shape->words.count};
    return takes_key_among(stepper, parse, parse->words);
}

static bool end_key(Stepper *stepper, Parse *parse, const void *unused) {
    (void)unused;
    const Word *key = words_ending(&parse->shape->words, parse->words);
    if (!(key ? takes_key(stepper->draft, parse, key) : takes_any_key(stepper->draft, parse))) return false;
    parse->due = key ? parse->shape->members[key->index].value : parse->shape->rest;
    if (key) parse->count = key->index + 1;
    parse->words = (WordRange){0};
    return true;
}

// ---- Arrays, and what they share with objects ----

static bool expect_item(Stepper *stepper, Parse *parse, const void *unused) {
    (void)unused;
    const Union *item = shape_item(parse->shape, parse->count);
    if (parse->count == parse->shape->max_length || !fits(stepper->draft, item->nesting)) return false;
    parse->due = item;
    count_one(parse);
    return true;
}

static bool may_close(Stepper *stepper, Parse *parse, const void *unused) {
    (void)unused;
    if (parse->shape->kind == KIND_OBJECT) return has_all_needed(parse);
    // An item is counted as soon as it is due.
    return (stepper->draft->phase == BEFORE_FIRST_ITEM ? 0 : parse->count) >= parse->shape->min_length;
}

static bool close_container(Stepper *stepper) {
    return keep(stepper, may_close, NULL) && end_value(stepper);
}

static bool step_after_member(Stepper *stepper, uint8_t byte) {
    bool in_array = stepper->draft->parses[0].shape->kind == KIND_ARRAY;
    if (byte == (in_array ? ']' : '}')) return close_container(stepper);
    return byte == ',' && keep(stepper, in_array ? expect_item : expect_key, NULL) &&
           enter(stepper, in_array ? BEFORE_VALUE : BEFORE_KEY);
}

// ---- Strings ----

static bool takes_interval(Stepper *stepper, const Parse *parse, Interval interval) {
    const Shape *shape = parse->shape;
    if (shape->kind == KIND_OBJECT)
        return takes_key_among(stepper, parse, words_narrow(&shape->words, parse->words, interval));
    if (shape->words.count) return words_narrow(&shape->words, parse->words, interval).end;
    if (shape->pattern) return automaton_can_take(shape->pattern, parse->pattern_state, parse->count, interval);
    return parse->count < shape->max_length;
}

static bool take_character(Stepper *stepper, Parse *parse, const void *argument) {
    const Candidates *candidates = argument;
    const Shape *shape = parse->shape;
    bool is_taken = false;
    for (int i = 0; i < candidates->count && !is_taken; i++, stepper->steps += COSTLY_TEST_STEPS)
        is_taken = takes_interval(stepper, parse, candidates->intervals[i]);
    if (!is_taken || !candidates->is_whole) return is_taken;
    Interval interval = candidates->intervals[0];
    if (shape->pattern) parse->pattern_state = automaton_step(shape->pattern, parse->pattern_state, interval.low);
    else parse->words = words_narrow(&shape->words, parse->words, interval);
    if (shape->kind == KIND_STRING) count_one(parse);
    return true;
}

static bool is_whole_string(const Parse *parse) {
    const Shape *shape = parse->shape;
    if (shape->words.count) return words_ending(&shape->words, parse->words);
    return parse->count >= shape->min_length &&
           (!shape->pattern || automaton_accepts(shape->pattern, parse->pattern_state));
}

static bool end_string(Stepper *stepper, Parse *parse, const void *unused) {
    (void)stepper, (void)unused;
    return is_whole_string(parse);
}

static bool step_string(Stepper *stepper, uint8_t byte) {
    State *state = stepper->draft;
    bool is_raw = state->phase == IN_RAW_TEXT;
    if (is_raw || byte != '"' || state->character.size) {
        Candidates candidates = character_push(&state->character, byte, is_raw);
        return candidates.count && keep(stepper, take_character, &candidates);
    }
    if (state->phase == IN_KEY) return keep(stepper, end_key, NULL) && enter(stepper, BEFORE_COLON);
    return keep(stepper, end_string, NULL) && end_value(stepper);
}

int32_t state_free_length(const State *state) {
    if ((state->phase != IN_STRING && state->phase != IN_KEY) || state->character.size) return -1;
    int32_t remaining = 0;
    bool all_free = true;
    for (const Parse *parse = state->parses; parse < state->parses + state->parse_count; parse++) {
        const Shape *shape = parse->shape;
        bool is_free = state->phase == IN_KEY ? takes_any_key(state, parse) : !shape->pattern && !shape->words.count;
        if (is_free && (state->phase == IN_KEY || shape->max_length == UNBOUNDED)) return UNBOUNDED;
        if (is_free && (int32_t)(shape->max_length - parse->count) > remaining)
            remaining = shape->max_length - parse->count;
        all_free &= is_free;
    }
    return all_free ? remaining : -1;
}

// ---- Other scalars ----

static bool step_literal(Stepper *stepper, uint8_t byte) {
    Parse *parse = &stepper->draft->parses[0]; // all are of one kind, so the first counts for them
    const char *rest = literals[parse->shape->kind] + parse->count++;
    return byte == (uint8_t)rest[0] && (rest[1] || end_value(stepper));
}

// The draft's number already has the byte.
static bool take_number_byte(Stepper *stepper, Parse *parse, const void *byte) {
    const Shape *shape = parse->shape;
    if (shape->spelling) return shape->spelling[parse->count++] == *(const char *)byte;
    stepper->steps += COSTLY_TEST_STEPS;
    return number_can_reach(&stepper->draft->number, &shape->range);
}

static bool is_whole_number(const State *state, const Parse *parse) {
    const Shape *shape = parse->shape;
    return shape->spelling ? !shape->spelling[parse->count] : number_is_within(&state->number, &shape->range);
}

static bool end_number(Stepper *stepper, Parse *parse, const void *unused) {
    (void)unused;
    return is_whole_number(stepper->draft, parse);
}

static bool step_draft(Stepper *stepper, StateId from, uint8_t byte);

// Only the byte after a number ends it, and that byte is its container's.
static bool step_number(Stepper *stepper, uint8_t byte) {
    if (number_push(&stepper->draft->number, byte)) return keep(stepper, take_number_byte, &byte);
    return keep(stepper, end_number, NULL) && end_value(stepper) && step_draft(stepper, NO_STATE, byte);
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
        if (shape->kind != kind || !fits(state, shape->nesting) || stepper->marks[shape->id] == stepper->mark) continue;
        stepper->marks[shape->id] = stepper->mark;
        state->parses[state->parse_count++] = (Parse){.shape = shape, .words.end = shape->words.count};
    }
}

// An array that must stay empty keeps its parse, with nothing due.
static bool open_array(Stepper *stepper, Parse *parse, const void *unused) {
    expect_item(stepper, parse, unused);
    return true;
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
    state->nesting += kind >= KIND_ARRAY;
    switch (kind) {
    case KIND_NUMBER: return enter(stepper, IN_NUMBER) && step_number(stepper, byte);
    case KIND_STRING: return enter(stepper, IN_STRING);
    case KIND_ARRAY: return enter(stepper, BEFORE_FIRST_ITEM) && keep(stepper, open_array, NULL);
    case KIND_OBJECT: return enter(stepper, BEFORE_FIRST_KEY);
    default: return enter(stepper, IN_LITERAL) && step_literal(stepper, byte);
    }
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
        return byte == '"' && keep(stepper, expect_key, NULL) && enter(stepper, IN_KEY);
    case BEFORE_KEY: return byte == '"' && enter(stepper, IN_KEY);
    case BEFORE_COLON: return byte == ':' && enter(stepper, BEFORE_VALUE);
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
    stepper->draft->parses[0] = (Parse){.shape = text, .due = grammar->root, .words.end = text ? text->words.count : 0};
}

bool state_step(Stepper *stepper, StateId from, uint8_t byte) {
    load(stepper, from);
    stepper->steps += 1 + stepper->draft->parse_count / 4;
    return step_draft(stepper, from, byte);
}

bool state_is_whole(const State *state) {
    if (state->phase == IN_RAW_TEXT) return !state->character.size && is_whole_string(state->parses);
    if (state->phase == IN_NUMBER && !state->nesting)
        for (uint32_t i = 0; i < state->parse_count; i++)
            if (is_whole_number(state, &state->parses[i])) return true;
    return state->phase == AT_END;
}
