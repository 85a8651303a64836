#include "runtime/text/grammar/draft.h"

#include <utf8proc.h>

static const uint8_t *tail_of(const State *state) {
    return (const uint8_t *)(state->parses + state->parse_count);
}

void draft_load(Stepper *stepper, StateId id) {
    const State *state = state_at(stepper->states, id);
    memcpy(stepper->draft, state, tail_of(state) - (const uint8_t *)state);
    memcpy(stepper->tail, tail_of(state), state->seen_size + state->text_size);
    stepper->steps += (state->seen_size + state->text_size) / 64;
}

bool draft_store(Stepper *stepper) {
    State *state = stepper->draft;
    memcpy(state->parses + state->parse_count, stepper->tail, state->seen_size + state->text_size);
    return true;
}

// ---- What has been seen ----

Seen draft_seen(Stepper *stepper) {
    const State *state = stepper->draft;
    if (state->phase < IN_LITERAL || state->phase == IN_KEY)
        return (Seen){{stepper->tail, state->seen_size}, &stepper->steps};
    const State *container = state_at(stepper->states, state->container);
    return (Seen){{tail_of(container), container->seen_size}, &stepper->steps};
}

ByteView draft_text(const Stepper *stepper) {
    return (ByteView){stepper->tail + stepper->draft->seen_size, stepper->draft->text_size};
}

void draft_start_recording(Stepper *stepper) {
    State *state = stepper->draft;
    state->recording = RECORDING_ALL;
    state->may_repeat = seen_has_prefix(draft_seen(stepper), BYTES_OF(""));
}

void draft_stop_recording(State *state, Recording recording) {
    state->recording = recording;
    state->text_size = state->may_repeat = 0;
}

void draft_record(Stepper *stepper, int32_t character) {
    State *state = stepper->draft;
    if (state->recording != RECORDING_ALL && state->recording != RECORDING_WHILE_SEEN) return;
    uint8_t bytes[4];
    uint32_t size = utf8proc_encode_char(character, bytes), end = state->seen_size + state->text_size;
    if (state->text_size + size > MAX_SEEN_TEXT_BYTES || end + size > MAX_TAIL_BYTES) {
        draft_stop_recording(state, RECORDING_LOST);
        return;
    }
    memcpy(stepper->tail + end, bytes, size);
    state->text_size += size;
    state->may_repeat = state->may_repeat && seen_has_prefix(draft_seen(stepper), draft_text(stepper));
    if (state->recording == RECORDING_WHILE_SEEN && !state->may_repeat) draft_stop_recording(state, RECORDING_OFF);
}

bool state_stop_recording(Stepper *stepper, StateId from) {
    const State *state = state_at(stepper->states, from);
    if (state->recording != RECORDING_ALL || (state->phase != IN_STRING && state->phase != IN_KEY)) return false;
    draft_load(stepper, from);
    if (state->may_repeat) stepper->draft->recording = RECORDING_WHILE_SEEN;
    else draft_stop_recording(stepper->draft, RECORDING_OFF);
    return draft_store(stepper);
}

void draft_load_with_value(Stepper *stepper) {
    State *state = stepper->draft;
    const Shape *shape = state->parses[0].shape;
    bool is_lost = state->recording == RECORDING_LOST;
    uint8_t bytes[MAX_SEEN_TEXT_BYTES];
    ByteView content = draft_text(stepper);
    Wide number = 0;
    if (shape->kind == KIND_NUMBER) {
        number = shape->spelling ? shape->range.least[0].fixed : number_fixed(&state->number);
        content = (ByteView){(const uint8_t *)&number, sizeof number};
    }
    content.bytes = memcpy(bytes, content.bytes, content.size);
    draft_load(stepper, state->container);
    state->is_full = is_lost || !seen_add(stepper->tail, &state->seen_size, shape->kind, content);
}

bool parse_may_repeat(const State *state, const Parse *parse) {
    return state->may_repeat && (state->phase != IN_KEY || parse_needs_new_key(parse));
}

bool parse_ends_string(Stepper *stepper, const Parse *parse) {
    return cursor_is_whole(parse_string(parse), parse->cursor) &&
           !(parse_may_repeat(stepper->draft, parse) &&
             seen_has(draft_seen(stepper), KIND_STRING, draft_text(stepper)));
}
