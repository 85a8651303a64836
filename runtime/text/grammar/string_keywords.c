// The keywords for strings, and the limits on length that arrays and objects also have.
#include <math.h>

#include "runtime/base/numbers.h"
#include "runtime/text/grammar/cursor.h"
#include "runtime/text/grammar/formats.h"
#include "runtime/text/grammar/keywords.h"

// Adds those of `words` that `judge` allows, or does not.
static bool add_words(const Narrowing *n, const WordSet *words, const Shape *judge, bool is_allowed) {
    Shape draft = {.kind = KIND_STRING, .max_length = UNBOUNDED, .words = *words};
    uint32_t count = 0;
    for (const Word *word = words->items; word < words->items + words->count; word++) {
        if (!schema_spend(n->reader, 8 + 2 * word->length)) return false;
        count += string_allows(judge, word) == is_allowed;
    }
    if (!count) return true;
    if (count == words->count && words == &n->shape->words) return keep_shape(n);
    if (count < words->count) {
        draft.words = (WordSet){schema_take(n->reader, count, sizeof(Word)), 0};
        if (!draft.words.items) return false;
        for (const Word *word = words->items; word < words->items + words->count; word++)
            if (string_allows(judge, word) == is_allowed) draft.words.items[draft.words.count++] = *word;
    }
    return shapes_add_copy(n->reader, n->out, &draft);
}

// ---- Lengths ----

bool add_with_lengths(const Narrowing *n, Shape draft, uint32_t min_length, uint32_t max_length) {
    draft.min_length = max_of(draft.min_length, min_length);
    draft.max_length = min_of(draft.max_length, max_length);
    if (draft.min_length > draft.max_length) return true;
    if (draft.pattern) {
        draft.pattern = automaton_with_lengths(draft.pattern, draft.min_length, draft.max_length,
                                               &n->reader->grammar->budget, n->reader->error);
        if (!draft.pattern) return false;
        if (!automaton_can_finish(draft.pattern, 0, 0)) return true;
    }
    return shapes_add_copy(n->reader, n->out, &draft);
}

bool narrow_length(const Narrowing *n) {
    double value = json_number_value(n->value);
    if (!json_is_number(n->value) || value < 0 || value != floor(value))
        return REFUSE_VALUE(n, "expected an integer that is not negative");
    bool is_least = strncmp(n->keyword, "min", 3) == 0;
    if (value >= UNBOUNDED - 1)
        return is_least ? REFUSE_VALUE(n, "expected less than %d", UNBOUNDED - 1) : keep_if(n, true);
    if (is_least && value == 0) return keep_if(n, true);
    if (n->is_negated) value += is_least ? -1 : 1, is_least = !is_least;
    Shape limits = {.min_length = is_least ? (uint32_t)value : 0, .max_length = is_least ? UNBOUNDED : (uint32_t)value};
    Shape draft = *n->shape;
    if (draft.kind == KIND_STRING && draft.words.count) return add_words(n, &n->shape->words, &limits, true);
    if (draft.min_length >= limits.min_length && draft.max_length <= limits.max_length) return keep_shape(n);
    if (draft.kind == KIND_OBJECT && is_least) draft.origin = n->schema;
    return add_with_lengths(n, draft, limits.min_length, limits.max_length);
}

// ---- Automata ----

static const Automaton *intersect(Reader *reader, const Automaton *a, const Automaton *b, bool is_negated) {
    Memo memo = {MEMO_INTERSECTION, is_negated, {a ? automaton_identity(a) : NULL, b}};
    const Automaton *known = schema_recall(reader, memo);
    return known ? known
                 : schema_remember(reader, memo,
                                   automaton_intersect(a, b, is_negated, &reader->grammar->budget, reader->error));
}

// Schemas repeat their patterns, so these are known by their text.
static const Automaton *compile_pattern(Reader *reader, ByteView pattern) {
    const json_t *known = json_object_getn(reader->patterns, (const char *)pattern.bytes, pattern.size);
    if (!schema_spend(reader, pattern.size / 4)) return NULL;
    if (known) return (const Automaton *)(intptr_t)json_integer_value(known);
    const Automaton *automaton = automaton_from_pattern(pattern, false, &reader->grammar->budget, reader->error);
    if (automaton && json_object_setn_new_nocheck(reader->patterns, (const char *)pattern.bytes, pattern.size,
                                                  json_integer((intptr_t)automaton)))
        return error_set(reader->error, "out of memory"), NULL;
    return automaton;
}

// Sets `*meets` to whether the shape has a string that the automaton accepts, which is no longer than `max_length`.
static bool find_meeting(const Narrowing *n, const Automaton *automaton, uint32_t max_length, bool *meets) {
    const Automaton *both = intersect(n->reader, n->shape->pattern, automaton, false);
    if (both)
        both = automaton_with_lengths(both, n->shape->min_length, min_of(n->shape->max_length, max_length),
                                      &n->reader->grammar->budget, n->reader->error);
    *meets = both && automaton_can_finish(both, 0, 0);
    return both;
}

static bool narrow_by_automaton(const Narrowing *n, const Automaton *automaton, uint32_t max_length) {
    if (!automaton) return false;
    if (n->shape->words.count)
        return add_words(n, &n->shape->words, &(Shape){.pattern = automaton, .max_length = max_length}, !n->is_negated);
    bool meets = true;
    if (n->is_negated && !find_meeting(n, automaton, max_length, &meets)) return false;
    if (!meets) return keep_shape(n);
    Shape draft = *n->shape;
    draft.pattern = intersect(n->reader, draft.pattern, automaton, n->is_negated);
    return draft.pattern && add_with_lengths(n, draft, 0, max_length);
}

bool narrow_by_words(const Narrowing *n, const WordSet *words) {
    const Shape *shape = n->shape;
    if (!words->count) return keep_if(n, false);
    if (shape->words.count) return add_words(n, &shape->words, &(Shape){.words = *words}, !n->is_negated);
    if (!n->is_negated) return add_words(n, words, shape, true);
    uint32_t first = 0;
    while (first < words->count && !string_allows(shape, &words->items[first])) first++;
    if (!schema_spend(n->reader, 16 * first)) return false;
    if (first == words->count) return keep_shape(n);
    Memo memo = {MEMO_WORD_AUTOMATON, 0, {words->items}};
    const Automaton *automaton = schema_recall(n->reader, memo);
    if (!automaton)
        automaton = schema_remember(n->reader, memo,
                                    automaton_from_words(words, &n->reader->grammar->budget, n->reader->error));
    return narrow_by_automaton(n, automaton, UNBOUNDED);
}

bool narrow_pattern(const Narrowing *n) {
    if (!json_is_string(n->value)) return REFUSE_VALUE(n, "expected a string");
    return narrow_by_automaton(n, compile_pattern(n->reader, bytes_of_string(n->value)), UNBOUNDED);
}

// Many validators do not check formats, so no string counts as breaking one.
bool narrow_format(const Narrowing *n) {
    if (!json_is_string(n->value)) return REFUSE_VALUE(n, "expected a string");
    const Format *format = format_find(json_string_value(n->value));
    if (!format || n->is_negated) return keep_if(n, true);
    const Automaton *automaton = compile_pattern(n->reader, bytes_of_name(format->pattern));
    uint32_t max_length = format->max_length ? format->max_length : UNBOUNDED;
    Shapes shapes = {0};
    Narrowing inner = *n;
    inner.out = &shapes;
    bool is_ok = narrow_by_automaton(&inner, automaton, max_length);
    bool is_empty = !shapes.count, is_whole = shapes_has(&shapes, n->shape);
    // A format's pattern is narrower than the format, so a listed value that lacks it may well be valid.
    if (is_ok && !is_whole && (sibling(n, "enum") || sibling(n, "const")))
        is_ok = REFUSE_VALUE(n, "a listed value lacks this format");
    if (!shapes_move(n->reader, is_ok, &shapes, n->out)) return false;
    if (!is_empty) return true;
    if (sibling(n, "pattern")) return keep_shape(n); // zod's times have no offset, and say so by their pattern
    return !(sibling(n, "minLength") || sibling(n, "maxLength")) ||
           REFUSE_VALUE(n, "the format \"%s\" is not supported at these lengths", format->name);
}
