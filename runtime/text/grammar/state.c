#include "runtime/text/grammar/state.h"

#include <utf8proc.h>

#include "runtime/text/grammar/keys.h"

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

static const uint8_t *tail_of(const State *state) {
    return (const uint8_t *)(state->parses + state->parse_count);
}

static void load(Stepper *stepper, StateId id) {
    const State *state = state_at(stepper->states, id);
    memcpy(stepper->draft, state, tail_of(state) - (const uint8_t *)state);
    memcpy(stepper->tail, tail_of(state), state->seen_size + state->text_size);
    stepper->steps += (state->seen_size + state->text_size) / 64;
}

static bool store(Stepper *stepper) {
    State *state = stepper->draft;
    memcpy(state->parses + state->parse_count, stepper->tail, state->seen_size + state->text_size);
    return true;
}

// How deep the next value may nest.
static uint32_t room(const State *state) {
    return MAX_ANSWER_NESTING - state->nesting;
}

// ---- What has been seen ----

// By the innermost container.
static Seen seen_so_far(Stepper *stepper) {
    const State *state = stepper->draft;
    if (state->phase < IN_LITERAL || state->phase == IN_KEY)
        return (Seen){{stepper->tail, state->seen_size}, &stepper->steps};
    const State *container = state_at(stepper->states, state->container);
    return (Seen){{tail_of(container), container->seen_size}, &stepper->steps};
}

static ByteView recorded_text(const Stepper *stepper) {
    return (ByteView){stepper->tail + stepper->draft->seen_size, stepper->draft->text_size};
}

static void start_recording(Stepper *stepper) {
    State *state = stepper->draft;
    state->recording = RECORDING_ALL;
    state->may_repeat = seen_has_prefix(seen_so_far(stepper), BYTES_OF(""));
}

static void stop_recording(State *state, Recording recording) {
    state->recording = recording;
    state->text_size = state->may_repeat = 0;
}

static void record(Stepper *stepper, int32_t character) {
    State *state = stepper->draft;
    if (state->recording != RECORDING_ALL && state->recording != RECORDING_WHILE_SEEN) return;
    uint8_t bytes[4];
    uint32_t size = utf8proc_encode_char(character, bytes), end = state->seen_size + state->text_size;
    if (state->text_size + size > MAX_SEEN_TEXT_BYTES || end + size > MAX_TAIL_BYTES) {
        stop_recording(state, RECORDING_LOST);
        return;
    }
    memcpy(stepper->tail + end, bytes, size);
    state->text_size += size;
    state->may_repeat = state->may_repeat && seen_has_prefix(seen_so_far(stepper), recorded_text(stepper));
    if (state->recording == RECORDING_WHILE_SEEN && !state->may_repeat) stop_recording(state, RECORDING_OFF);
}

bool state_stop_recording(Stepper *stepper, StateId from) {
    const State *state = state_at(stepper->states, from);
    if (state->recording != RECORDING_ALL || (state->phase != IN_STRING && state->phase != IN_KEY)) return false;
    load(stepper, from);
    if (state->may_repeat) stepper->draft->recording = RECORDING_WHILE_SEEN;
    else stop_recording(stepper->draft, RECORDING_OFF);
    return store(stepper);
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

// Loads the container, which has now seen the value.
static void load_with_value(Stepper *stepper) {
    State *state = stepper->draft;
    const Shape *shape = state->parses[0].shape;
    bool is_lost = state->recording == RECORDING_LOST;
    uint8_t bytes[MAX_SEEN_TEXT_BYTES];
    ByteView content = recorded_text(stepper);
    Wide number = 0;
    if (shape->kind == KIND_NUMBER) {
        number = shape->spelling ? shape->range.least[0].fixed : number_fixed(&state->number);
        content = (ByteView){(const uint8_t *)&number, sizeof number};
    }
    content.bytes = memcpy(bytes, content.bytes, content.size);
    load(stepper, state->container);
    state->is_full = is_lost || !seen_add(stepper->tail, &state->seen_size, shape->kind, content);
}

static bool end_value(Stepper *stepper) {
    State *state = stepper->draft;
    stepper->mark++;
    for (uint32_t i = 0; i < state->parse_count; i++) stepper->marks[state->parses[i].shape->id] = stepper->mark;
    if (state->recording) load_with_value(stepper);
    else load(stepper, state->container);
    state->gap_size = state->gap_lines = 0;
    return keep(stepper, allowed_marked, NULL) && enter(stepper, state->nesting ? AFTER_MEMBER : AT_END);
}

// ---- Objects ----
// In a key, an object has one parse for its declared keys and its `rest`, and one for each of its Names.

static const Shape *string_of(const Parse *parse) {
    return parse->name ? parse->shape->names[parse->name - 1].key : parse->shape;
}

static bool takes_any_key(const State *state, const Parse *parse) {
    return keys_allow_other(parse, room(state), parse->shape->rest);
}

static bool takes_key(Stepper *stepper, const Parse *parse, const Word *key) {
    return keys_allow_member(parse, room(stepper->draft), key->index, &stepper->steps);
}

static bool takes_key_among(Stepper *stepper, const Parse *parse, WordRange keys) {
    if (takes_any_key(stepper->draft, parse)) return true;
    for (uint32_t i = keys.first; i < keys.end; i++, stepper->steps++)
        if (takes_key(stepper, parse, &parse->shape->words.items[i])) return true;
    return false;
}

// Parses past the limit are dropped, here and at the start of a value. That narrows what can be written, but the others
// can all be finished.
static void add_name_parses(Stepper *stepper, Parse parse) {
    State *state = stepper->draft;
    for (uint32_t i = 0; i < parse.shape->name_count && state->parse_count < MAX_PARSES; i++, stepper->steps++) {
        const Name *name = &parse.shape->names[i];
        if (!keys_allow_other(&parse, room(state), name->value)) continue;
        if (keys_must_differ(&parse) && !seen_leaves_value(seen_so_far(stepper), name->key)) continue;
        parse.name = i + 1;
        parse.cursor = cursor_start(name->key);
        state->parses[state->parse_count++] = parse;
    }
}

static bool expect_key(Stepper *stepper) {
    State *state = stepper->draft;
    Parse before[MAX_PARSES];
    uint32_t count = state->parse_count;
    memcpy(before, state->parses, count * sizeof *before);
    state->parse_count = 0;
    bool must_differ = false;
    for (Parse *parse = before; parse < before + count && state->parse_count < MAX_PARSES; parse++) {
        parse->cursor = cursor_start(parse->shape);
        if (takes_key_among(stepper, parse, parse->cursor.words)) state->parses[state->parse_count++] = *parse;
        add_name_parses(stepper, *parse);
        must_differ |= keys_must_differ(parse);
    }
    if (must_differ) start_recording(stepper);
    else state->seen_size = 0;
    return state->parse_count;
}

static bool end_string(Stepper *stepper, Parse *parse, const void *unused);

// Sets `*is_counted` if the key is one that later ones must differ from.
static bool end_key(Stepper *stepper, Parse *parse, const void *is_counted) {
    const Shape *object = parse->shape;
    const Word *key = parse->name ? NULL : words_ending(&object->words, parse->cursor.words);
    if (parse->name ? !end_string(stepper, parse, NULL)
        : key       ? !takes_key(stepper, parse, key)
                    : !takes_any_key(stepper->draft, parse))
        return false;
    *(bool *)is_counted |= parse->name && keys_must_differ(parse);
    parse->due = parse->name ? object->names[parse->name - 1].value
                 : key       ? object->members[key->index].value
                             : object->rest;
    keys_count(parse, key);
    parse->name = 0;
    parse->cursor = (Cursor){.words = {0}};
    return true;
}

static bool step_after_key(Stepper *stepper) {
    State *state = stepper->draft;
    bool is_counted = false;
    if (!keep(stepper, end_key, &is_counted)) return false;
    uint32_t kept = 1; // Names that overlap leave the same parse, side by side
    for (uint32_t i = 1; i < state->parse_count; i++)
        if (memcmp(&state->parses[i], &state->parses[kept - 1], sizeof(Parse)) != 0)
            state->parses[kept++] = state->parses[i];
    state->parse_count = kept;
    if (is_counted)
        seen_add(stepper->tail, &state->seen_size, KIND_STRING, recorded_text(stepper)); // such keys are short
    stop_recording(state, RECORDING_OFF);
    return enter(stepper, BEFORE_COLON);
}

// ---- Arrays, and what they share with objects ----

static bool has_new_item(Stepper *stepper, const Union *item) {
    for (uint32_t i = 0; i < item->count && !stepper->draft->is_full; i++, stepper->steps += COSTLY_TEST_STEPS)
        if (seen_leaves_value(seen_so_far(stepper), item->shapes[i])) return true;
    return false;
}

static bool expect_item(Stepper *stepper, Parse *parse, const void *unused) {
    (void)unused;
    const Shape *array = parse->shape;
    const Union *item = shape_item(array, parse->count);
    if (parse->count == array->max_length || item->nesting > room(stepper->draft)) return false;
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
    return keep(stepper, may_close, NULL) && end_value(stepper);
}

static bool step_after_member(Stepper *stepper, uint8_t byte) {
    bool in_array = stepper->draft->parses[0].shape->kind == KIND_ARRAY;
    if (byte == (in_array ? ']' : '}')) return close_container(stepper);
    return byte == ',' && (in_array ? keep(stepper, expect_item, NULL) : expect_key(stepper)) &&
           enter(stepper, in_array ? BEFORE_VALUE : BEFORE_KEY);
}

// ---- Strings ----

static bool may_repeat(const State *state, const Parse *parse) {
    return state->may_repeat && (state->phase != IN_KEY || keys_must_differ(parse));
}

static bool takes_interval(Stepper *stepper, const Parse *parse, Interval interval) {
    const Shape *shape = string_of(parse);
    if (shape->kind == KIND_OBJECT)
        return takes_key_among(stepper, parse, words_narrow(&shape->words, parse->cursor.words, interval));
    if (!may_repeat(stepper->draft, parse)) return cursor_first_taken(shape, parse->cursor, interval) != NO_CHARACTER;
    return seen_leaves_character(seen_so_far(stepper), shape, parse->cursor, recorded_text(stepper), interval);
}

static bool take_character(Stepper *stepper, Parse *parse, const void *argument) {
    const Candidates *candidates = argument;
    const Shape *shape = string_of(parse);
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
    return cursor_is_whole(string_of(parse), parse->cursor) &&
           !(may_repeat(stepper->draft, parse) && seen_has(seen_so_far(stepper), KIND_STRING, recorded_text(stepper)));
}

static bool step_string(Stepper *stepper, uint8_t byte) {
    State *state = stepper->draft;
    bool is_raw = state->phase == IN_RAW_TEXT;
    if (!is_raw && byte == '"' && !state->character.size)
        return state->phase == IN_KEY ? step_after_key(stepper) : keep(stepper, end_string, NULL) && end_value(stepper);
    Candidates candidates = character_push(&state->character, byte, is_raw);
    if (!candidates.count || !keep(stepper, take_character, &candidates)) return false;
    if (candidates.is_whole) record(stepper, candidates.intervals[0].low);
    return true;
}

int32_t state_free_length(const State *state) {
    if ((state->phase != IN_STRING && state->phase != IN_KEY) || state->character.size) return -1;
    int32_t remaining = 0;
    bool all_free = !state->may_repeat;
    for (const Parse *parse = state->parses; parse < state->parses + state->parse_count; parse++) {
        const Shape *shape = string_of(parse);
        bool is_object = shape->kind == KIND_OBJECT;
        bool is_free = is_object ? takes_any_key(state, parse) : !shape->pattern && !shape->words.count;
        if (is_free && (is_object || shape->max_length == UNBOUNDED)) return UNBOUNDED;
        if (is_free && (int32_t)(shape->max_length - parse->cursor.length) > remaining)
            remaining = shape->max_length - parse->cursor.length;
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
    Taken earlier = stepper->draft->recording ? seen_numbers(seen_so_far(stepper), numbers) : (Taken){0};
    const Taken *taken = earlier.values ? &earlier : NULL;
    if (number_push(&stepper->draft->number, byte)) return keep(stepper, take_number_byte, &(NumberByte){byte, taken});
    return keep(stepper, end_number, taken) && end_value(stepper) && step_draft(stepper, NO_STATE, byte);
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

static void add_parses(Stepper *stepper, const Union *any_of, Kind kind) {
    State *state = stepper->draft;
    for (uint32_t i = 0; i < any_of->count && state->parse_count < MAX_PARSES; i++, stepper->steps++) {
        const Shape *shape = any_of->shapes[i];
        if (shape->kind != kind || shape->nesting > room(state) || stepper->marks[shape->id] == stepper->mark) continue;
        stepper->marks[shape->id] = stepper->mark;
        state->parses[state->parse_count++] = (Parse){.shape = shape, .cursor = cursor_start(shape)};
    }
}

// An array that must stay empty keeps its parse, with nothing due.
static bool open_array(Stepper *stepper, Parse *parse, const void *unused) {
    expect_item(stepper, parse, unused);
    return true;
}

static bool has_new_value(Stepper *stepper, Parse *parse, const void *unused) {
    (void)unused;
    return seen_leaves_value(seen_so_far(stepper), parse->shape);
}

// If one parse of an array needs a new item, it must be new for all.
static bool needs_new_item(const State *container) {
    for (const Parse *parse = container->parses; parse < container->parses + container->parse_count; parse++)
        if (parse->due && parse->shape && parse->shape->kind == KIND_ARRAY && parse->shape->is_distinct) return true;
    return false;
}

static bool begin_scalar(Stepper *stepper, const State *container, Kind kind, uint8_t byte) {
    enter(stepper, kind == KIND_STRING ? IN_STRING : kind == KIND_NUMBER ? IN_NUMBER : IN_LITERAL);
    if (needs_new_item(container)) {
        start_recording(stepper);
        if (!keep(stepper, has_new_value, NULL)) return false;
    }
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
    if (kind < KIND_ARRAY) return begin_scalar(stepper, container, kind, byte);
    state->nesting++;
    if (kind == KIND_OBJECT) return enter(stepper, BEFORE_FIRST_KEY);
    return enter(stepper, BEFORE_FIRST_ITEM) && keep(stepper, open_array, NULL);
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
        return byte == '"' && expect_key(stepper) && enter(stepper, IN_KEY);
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
    stepper->draft->parses[0] =
        (Parse){.shape = text, .due = grammar->root, .cursor.words.end = text ? text->words.count : 0};
}

bool state_step(Stepper *stepper, StateId from, uint8_t byte) {
    load(stepper, from);
    stepper->steps += 1 + stepper->draft->parse_count / 4;
    return step_draft(stepper, from, byte) && store(stepper);
}

bool state_is_whole(const State *state) {
    if (state->phase == IN_RAW_TEXT)
        return !state->character.size && cursor_is_whole(state->parses->shape, state->parses->cursor);
    if (state->phase == IN_NUMBER && !state->nesting)
        for (uint32_t i = 0; i < state->parse_count; i++)
            if (is_whole_number(state, &state->parses[i], NULL)) return true;
    return state->phase == AT_END;
}
