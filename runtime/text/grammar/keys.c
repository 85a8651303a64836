#include "runtime/text/grammar/keys.h"

// ---- Counting. `room` is how deep a value may nest ----

static uint32_t needed_from(const Shape *object, uint32_t index) {
    return index < object->member_count ? object->members[index].required_count : 0;
}

bool keys_are_enough(const Parse *parse) {
    return !needed_from(parse->shape, parse->count) && parse->size >= parse->shape->min_length;
}

static bool allows_member(const Parse *parse, uint32_t room, uint32_t index, size_t *steps) {
    const Shape *object = parse->shape;
    if (index < parse->count || object->members[index].value->nesting > room) return false;
    if (needed_from(object, index) != needed_from(object, parse->count)) return false; // it would skip one
    uint32_t size = parse->size + 1;
    if (size + needed_from(object, index + 1) > object->max_length) return false;
    return size >= object->min_length ||
           shape_has_keys(object, index + 1, parse->other_count, object->min_length - size, room, steps);
}

static bool allows_other(const Parse *parse, uint32_t room, const Union *value) {
    return value->nesting <= room && !needed_from(parse->shape, parse->count) && parse->size < parse->shape->max_length;
}

// Without a maximum, counting stops where it no longer matters, so that states repeat.
static void count_key(Parse *parse, const Word *key) {
    const Shape *object = parse->shape;
    if (key) parse->count = key->index + 1;
    if (object->max_length != UNBOUNDED || parse->size < object->min_length) parse->size++;
    parse->other_count = parse->size < object->min_length ? parse->other_count + !key : 0;
}

bool shape_has_keys(const Shape *object, uint32_t index, uint32_t other_count, uint32_t wanted, uint32_t room,
                    size_t *steps) {
    if (object->rest->nesting <= room) return true;
    uint32_t count = 0;
    for (uint32_t i = 0; i < object->name_count; i++, ++*steps)
        if (object->names[i].value->nesting <= room) count += object->names[i].least_count;
    count = count > other_count ? count - other_count : 0;
    for (; index < object->member_count && count < wanted; index++, ++*steps)
        count += object->members[index].value->nesting <= room;
    return count >= wanted;
}

// ---- Steps ----

bool keys_take_any(const State *state, const Parse *parse) {
    return allows_other(parse, state_room(state), parse->shape->rest);
}

static bool takes_key(Stepper *stepper, const Parse *parse, const Word *key) {
    return allows_member(parse, state_room(stepper->draft), key->index, &stepper->steps);
}

bool keys_take_among(Stepper *stepper, const Parse *parse, WordRange keys) {
    if (keys_take_any(stepper->draft, parse)) return true;
    for (uint32_t i = keys.first; i < keys.end; i++, stepper->steps++)
        if (takes_key(stepper, parse, &parse->shape->words.items[i])) return true;
    return false;
}

// As at the start of a value, parses past the limit are dropped.
static void add_name_parses(Stepper *stepper, Parse parse) {
    State *state = stepper->draft;
    for (uint32_t i = 0; i < parse.shape->name_count && state->parse_count < MAX_PARSES; i++, stepper->steps++) {
        const Name *name = &parse.shape->names[i];
        if (!allows_other(&parse, state_room(state), name->value)) continue;
        if (parse_needs_new_key(&parse) && !seen_leaves_value(draft_seen(stepper), name->key)) continue;
        parse.name = i + 1;
        parse.cursor = cursor_start(name->key);
        state->parses[state->parse_count++] = parse;
    }
}

bool keys_expect(Stepper *stepper) {
    State *state = stepper->draft;
    Parse before[MAX_PARSES];
    uint32_t count = state->parse_count;
    memcpy(before, state->parses, count * sizeof *before);
    state->parse_count = 0;
    bool is_recorded = false;
    for (Parse *parse = before; parse < before + count && state->parse_count < MAX_PARSES; parse++) {
        parse->cursor = cursor_start(parse->shape);
        if (keys_take_among(stepper, parse, parse->cursor.words)) state->parses[state->parse_count++] = *parse;
        add_name_parses(stepper, *parse);
        is_recorded |= parse_needs_new_key(parse);
    }
    if (is_recorded) draft_start_recording(stepper);
    else if (!before[0].shape->identity_count) state->seen_size = 0;
    return state->parse_count;
}

// The value of the key that ends here, or NULL if none can.
static const Union *find_value(Stepper *stepper, const Parse *parse, const Word *key) {
    const Shape *object = parse->shape;
    if (parse->name) return parse_ends_string(stepper, parse) ? object->names[parse->name - 1].value : NULL;
    if (key) return takes_key(stepper, parse, key) ? object->members[key->index].value : NULL;
    return keys_take_any(stepper->draft, parse) ? object->rest : NULL;
}

static bool is_same_place(const Parse *a, const Parse *b) {
    return a->shape == b->shape && a->due == b->due && a->count == b->count && a->size == b->size &&
           a->other_count == b->other_count;
}

bool keys_end(Stepper *stepper) {
    State *state = stepper->draft;
    bool is_counted = false;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < state->parse_count; i++, stepper->steps++) {
        Parse parse = state->parses[i];
        const Word *key = parse.name ? NULL : words_ending(&parse.shape->words, parse.cursor.words);
        parse.due = find_value(stepper, &parse, key);
        if (!parse.due) continue;
        is_counted |= parse.name && parse_needs_new_key(&parse);
        count_key(&parse, key);
        parse.name = 0;
        parse.cursor = (Cursor){.words = {0}};
        // Names that overlap leave the same parse, side by side.
        if (!kept || !is_same_place(&parse, &state->parses[kept - 1])) state->parses[kept++] = parse;
    }
    state->parse_count = kept;
    if (is_counted)
        seen_add(stepper->tail, &state->seen_size, 0, KIND_STRING, draft_text(stepper)); // such keys are short
    draft_stop_recording(state, RECORDING_OFF);
    return kept && draft_enter(stepper, BEFORE_COLON);
}
