#include "runtime/text/grammar/draft.h"

#include <utf8proc.h>
#include <xxhash.h>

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

static const State *container_of(const Stepper *stepper, const State *state) {
    return state_at(stepper->states, state->container);
}

static Role find_role(const Stepper *stepper) {
    const State *container = container_of(stepper, stepper->draft);
    const Parse *first = container->parses;
    if (first->shape && first->shape->identity_count && !container->seen_size && !container->is_full)
        return first->count == first->shape->identity_count ? ROLE_ENTRY : ROLE_CONTEXT;
    // If one parse of an array needs a new item, it must be new for all.
    for (const Parse *parse = first; parse < first + container->parse_count; parse++)
        if (parse->due && parse->shape && parse->shape->kind == KIND_ARRAY && parse->shape->is_distinct)
            return ROLE_ITEM;
    return ROLE_NONE;
}

Seen draft_seen(Stepper *stepper) {
    const State *state = stepper->draft;
    Seen seen = {.entries = {stepper->tail, state->seen_size}, .steps = &stepper->steps};
    if (state->phase < IN_LITERAL || state->phase == IN_KEY) return seen;
    const State *holder = container_of(stepper, state);
    if (state->role == ROLE_ENTRY) seen.context = holder->context, holder = container_of(stepper, holder);
    seen.entries = (ByteView){tail_of(holder), holder->seen_size};
    return seen;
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
    uint8_t bytes[MAX_UTF8_BYTES];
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

// ---- Values that are remembered ----

static bool is_new(Stepper *stepper, Parse *parse, const void *unused) {
    (void)unused;
    return seen_leaves_value(draft_seen(stepper), parse->shape);
}

bool draft_begin_scalar(Stepper *stepper) {
    State *state = stepper->draft;
    state->role = find_role(stepper);
    if (state->role == ROLE_CONTEXT) state->recording = RECORDING_ALL;
    if (state->role < ROLE_ITEM) return true;
    draft_start_recording(stepper);
    return draft_keep(stepper, is_new, NULL);
}

// Items can only be compared if they have one shape, so any others are dropped.
void draft_begin_container(State *state) {
    for (uint32_t i = 0; i < state->parse_count; i++) {
        if (!state->parses[i].shape->identity_count) continue;
        state->parses[0] = state->parses[i];
        state->parse_count = 1;
        state->role = ROLE_CONTAINER_ITEM;
    }
}

// Equal values give equal bytes. `bytes` has room for a text.
static ByteView scalar_content(const Stepper *stepper, uint8_t *bytes) {
    const State *state = stepper->draft;
    const Shape *shape = state->parses[0].shape;
    ByteView text = draft_text(stepper);
    if (shape->kind != KIND_NUMBER) return (ByteView){memcpy(bytes, text.bytes, text.size), text.size};
    if (state->role == ROLE_CONTEXT)
        return (ByteView){memcpy(bytes, &(double){number_value(&state->number) + 0.0}, sizeof(double)),
                          sizeof(double)}; // not -0
    Wide number = shape->spelling ? shape->range.least[0].fixed : number_fixed(&state->number);
    return (ByteView){memcpy(bytes, &number, sizeof number), sizeof number};
}

void draft_load_container(Stepper *stepper) {
    State *state = stepper->draft;
    Role role = state->role;
    Kind kind = state->parses[0].shape->kind;
    bool is_lost = state->recording == RECORDING_LOST || state->is_full;
    uint8_t bytes[SEEN_HEADER_BYTES + MAX_SEEN_TEXT_BYTES];
    ByteView content = {bytes, 0};
    if (role == ROLE_CONTAINER_ITEM) memcpy(bytes, stepper->tail, content.size = state->seen_size);
    else if (role != ROLE_NONE) content = scalar_content(stepper, bytes);
    draft_load(stepper, state->container);
    if (role == ROLE_CONTEXT)
        state->context = (uint32_t)XXH3_64bits_withSeed(
            bytes, content.size, (uint64_t)state->context << 32 | state->parses->count << 3 | kind);
    else if (role == ROLE_CONTAINER_ITEM)
        state->is_full = is_lost || !seen_add_entry(stepper->tail, &state->seen_size, content);
    else if (role != ROLE_NONE)
        state->is_full = is_lost || !seen_add(stepper->tail, &state->seen_size, state->context, kind, content);
}

bool parse_may_repeat(const State *state, const Parse *parse) {
    return state->may_repeat && (state->phase != IN_KEY || parse_needs_new_key(parse));
}

bool parse_ends_string(Stepper *stepper, const Parse *parse) {
    return cursor_is_whole(parse_string(parse), parse->cursor) &&
           !(parse_may_repeat(stepper->draft, parse) &&
             seen_has(draft_seen(stepper), KIND_STRING, draft_text(stepper)));
}
