#include "runtime/text/grammar/forecast.h"

#include "runtime/base/numbers.h"
#include "runtime/text/grammar/draft.h"
#include "runtime/text/grammar/keys.h"

enum { MAX_ALTERNATIVES = 8 }; // that are looked at, of parses, shapes and properties

static const float USUALLY = 0.8f, NEARLY_ALWAYS = 0.97f;
static const float OPTIONAL_PROPERTY = 0.7f, ANOTHER_ITEM = 0.6f, LAST_DIGIT = 0.4f, FIRST_DIGIT_IS_ONE = 0.25f;

// The byte with the greatest sum of chances.
static Forecast likeliest(const Forecast *forecasts, int count) {
    Forecast best = {0};
    for (int i = 0; i < count; i++) {
        float sum = 0;
        for (int j = i; j < count; j++) sum += forecasts[j].byte == forecasts[i].byte ? forecasts[j].chance : 0;
        if (sum > best.chance) best = (Forecast){forecasts[i].byte, sum};
    }
    return best;
}

// ---- Strings ----

// NO_CHARACTER stands for the string's end.
static Forecast spell(const State *state, int32_t character, float chance) {
    bool is_raw = state->phase == IN_RAW_TEXT;
    if (character == NO_CHARACTER) return is_raw ? (Forecast){0} : (Forecast){'"', chance};
    Character spelling = character_spell(character, is_raw);
    return state->character.size < spelling.size ? (Forecast){spelling.bytes[state->character.size], chance}
                                                 : (Forecast){0};
}

// The words are sorted, so a character that most of them go on with is the middle one's.
static Forecast in_words(const State *state, const WordSet *words, WordRange range) {
    if (!range.end) return (Forecast){0};
    int32_t character = words->items[(range.first + range.end - 1) / 2].characters[range.length];
    WordRange agreeing = words_narrow(words, range, (Interval){character, character});
    return spell(state, character, (float)(agreeing.end - agreeing.first) / (float)(range.end - range.first));
}

static Forecast in_string(const State *state, const Shape *string, Cursor cursor) {
    if (string->words.count) return in_words(state, &string->words, cursor.words);
    int32_t first = cursor_first_taken(string, cursor, (Interval){0, LAST_CHARACTER});
    bool is_forced =
        first == NO_CHARACTER || (!cursor_is_whole(string, cursor) &&
                                  cursor_first_taken(string, cursor, (Interval){first + 1, LAST_CHARACTER}) < 0);
    return is_forced ? spell(state, first, 1) : (Forecast){0};
}

// Properties come in the schema's order, and a required one is not skipped.
static Forecast in_key(const State *state, const Parse *parse) {
    const Shape *object = parse->shape;
    WordRange range = parse->cursor.words;
    if (parse->name) return in_string(state, parse_string(parse), parse->cursor);
    if (!range.end) return (Forecast){0};

    const int32_t *written = object->words.items[range.first].characters;
    Forecast keys[MAX_ALTERNATIVES];
    int count = 0;
    float reached = 1, total = 0;
    uint32_t end = min_of(object->member_count, parse->count + MAX_ALTERNATIVES);
    for (uint32_t i = parse->count; i < end && reached > 0; i++) {
        const Member *member = &object->members[i];
        float chance = member->is_required ? reached : reached * OPTIONAL_PROPERTY;
        reached -= chance;
        if (member->key.length < range.length ||
            memcmp(member->key.characters, written, range.length * sizeof *written) != 0)
            continue;
        keys[count++] = spell(state, member->key.characters[range.length], chance);
        total += chance;
    }
    if (!count) return range.length ? in_words(state, &object->words, range) : (Forecast){0};
    Forecast key = likeliest(keys, count);
    if (range.length || !keys_take_any(state, parse)) key.chance /= total;
    return key;
}

// ---- Between values ----

static Forecast before_value(const Union *due) {
    static const char starts[] = "ntf1\"[{";
    static const float weights[] = {0.3f, 1, 0.8f, 1, 4, 1, 1}; // by Kind, like those
    if (!due || !due->count) return (Forecast){0};
    Forecast values[MAX_ALTERNATIVES];
    int count = min_of(due->count, MAX_ALTERNATIVES);
    float total = 0;
    for (int i = 0; i < count; i++) {
        const Shape *shape = due->shapes[i];
        values[i] = (Forecast){shape->spelling ? *shape->spelling : starts[shape->kind], weights[shape->kind]};
        total += values[i].chance;
        if (shape->kind == KIND_NUMBER && !shape->spelling) values[i].chance *= FIRST_DIGIT_IS_ONE;
    }
    Forecast value = likeliest(values, count);
    value.chance *= (float)count / (float)due->count / total;
    return value;
}

// Beyond the members that it declares.
static bool may_have_more(const Shape *container) {
    return container->rest->count || container->name_count;
}

// `has_gap`: white space has come, as it seldom does before a comma.
static Forecast after_member(const Parse *parse, bool has_gap) {
    const Shape *shape = parse->shape;
    bool is_array = shape->kind == KIND_ARRAY;
    uint8_t closer = is_array ? ']' : '}';
    if (is_array ? parse->count < shape->min_length : !keys_are_enough(parse)) return (Forecast){',', 1};
    if ((is_array ? parse->count : parse->size) == shape->max_length) return (Forecast){closer, 1};
    if (has_gap) return (Forecast){closer, NEARLY_ALWAYS};
    if (parse->count < shape->member_count) return (Forecast){',', OPTIONAL_PROPERTY};
    if (!may_have_more(shape)) return (Forecast){closer, 1};
    return is_array || !shape->member_count ? (Forecast){',', ANOTHER_ITEM} : (Forecast){closer, USUALLY};
}

static Forecast in_number(const Interner *states, const State *state, const Parse *parse) {
    const char *spelling = parse->shape->spelling;
    if (spelling && spelling[parse->count]) return (Forecast){spelling[parse->count], 1};
    if (!state->nesting) return (Forecast){0};
    Forecast next = after_member(state_at(states, state->container)->parses, false);
    if (!spelling) next.chance *= LAST_DIGIT;
    return next;
}

static Forecast in_parse(const Interner *states, const State *state, const Parse *parse) {
    switch ((Phase)state->phase) {
    case BEFORE_VALUE: return before_value(parse->due);
    case BEFORE_FIRST_ITEM: return parse->due ? before_value(parse->due) : (Forecast){']', 1};
    case BEFORE_FIRST_KEY:
        if (!keys_are_enough(parse)) return (Forecast){'"', 1};
        return may_have_more(parse->shape) || parse->shape->member_count ? (Forecast){'"', USUALLY}
                                                                         : (Forecast){'}', 1};
    case BEFORE_KEY: return (Forecast){'"', 1};
    case BEFORE_COLON: return (Forecast){':', 1};
    case AFTER_MEMBER: return after_member(parse, state->gap_size);
    case IN_LITERAL: return (Forecast){state_rest_of_literal(state)[0], 1};
    case IN_NUMBER: return in_number(states, state, parse);
    case IN_KEY: return in_key(state, parse);
    case IN_STRING:
    case IN_RAW_TEXT: return in_string(state, parse->shape, parse->cursor);
    default: return (Forecast){0};
    }
}

// ---- White space ----

static bool is_after_opening(const State *state) {
    return state->phase == BEFORE_FIRST_ITEM || state->phase == BEFORE_FIRST_KEY;
}

static bool is_after_colon(const State *state) {
    return state->phase == BEFORE_VALUE && state->nesting && state->parses->shape->kind == KIND_OBJECT;
}

void spacing_learn(Spacing *spacing, const State *state, uint8_t byte) {
    if (state->phase > AFTER_MEMBER || !state->nesting) return;
    spacing->has_tabs |= byte == '\t';
    if (byte <= ' ' || byte == ']' || byte == '}') return;
    Gap gap = state->gap_lines ? GAP_LINE : state->gap_size ? GAP_SPACE : GAP_NONE;
    if (is_after_colon(state)) spacing->after_colon = gap;
    if (is_after_opening(state)) spacing->openings[state->nesting] = gap;
    if (gap == GAP_LINE && state->phase < BEFORE_COLON && !is_after_colon(state))
        spacing->indents[state->nesting] = state->gap_size - state->gap_lines;
}

static int indent_at(const Spacing *spacing, int nesting) {
    if (!nesting || spacing->indents[nesting]) return spacing->indents[nesting];
    return nesting * (spacing->indents[1] ? spacing->indents[1] : spacing->has_tabs ? 1 : 2);
}

typedef struct GapForecast {
    Gap gap;
    float chance;
} GapForecast;

// A container is laid out like the last at its depth, or else like the one around it, and keeps to how it began.
static GapForecast gap_before(const State *state, const Spacing *spacing, bool closes) {
    GapForecast within_line = {spacing->after_colon == GAP_NONE ? GAP_NONE : GAP_SPACE,
                               spacing->after_colon ? NEARLY_ALWAYS : USUALLY};
    Gap opening = spacing->openings[state->nesting];
    if (!state->nesting) return (GapForecast){GAP_NONE, USUALLY};
    if (is_after_opening(state)) {
        Gap outer = spacing->openings[state->nesting - 1];
        if (closes || !(opening || outer)) return (GapForecast){GAP_NONE, 0.5f};
        return (GapForecast){opening ? opening : outer, USUALLY};
    }
    if (closes) return (GapForecast){opening, NEARLY_ALWAYS};
    if (is_after_colon(state)) return within_line;
    if (state->phase != BEFORE_KEY && state->phase != BEFORE_VALUE) return (GapForecast){GAP_NONE, 1};
    return opening == GAP_LINE ? (GapForecast){GAP_LINE, NEARLY_ALWAYS} : within_line;
}

static Forecast with_white_space(const State *state, const Spacing *spacing, Forecast next) {
    bool closes = next.byte == ']' || next.byte == '}';
    if (state->gap_lines) {
        int indent = indent_at(spacing, state->nesting - closes);
        if (state->gap_size - state->gap_lines < indent) return (Forecast){spacing->has_tabs ? '\t' : ' ', 1};
        return (Forecast){next.byte, next.chance * (spacing->indents[1] ? NEARLY_ALWAYS : USUALLY)};
    }
    if (state->gap_size) return next;
    GapForecast gap = gap_before(state, spacing, closes);
    if (gap.gap <= GAP_NONE) return (Forecast){next.byte, next.chance * gap.chance};
    return (Forecast){gap.gap == GAP_LINE ? '\n' : ' ', closes ? next.chance * gap.chance : gap.chance};
}

Forecast forecast_json(const Interner *states, StateId at, const Spacing *spacing) {
    const State *state = state_at(states, at);
    Forecast parses[MAX_ALTERNATIVES] = {0};
    int count = state->phase == IN_LITERAL ? 1 : min_of(state->parse_count, MAX_ALTERNATIVES);
    for (int i = 0; i < count; i++) parses[i] = in_parse(states, state, &state->parses[i]);
    Forecast next = likeliest(parses, count);
    next.chance /= (float)count;
    bool ends_number = state->phase == IN_NUMBER && (next.byte == ']' || next.byte == '}');
    return spacing && (state->phase <= AFTER_MEMBER || ends_number) ? with_white_space(state, spacing, next) : next;
}
