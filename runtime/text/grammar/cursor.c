#include "runtime/text/grammar/cursor.h"

int32_t cursor_first_taken(const Shape *string, Cursor cursor, Interval interval) {
    if (interval.low >= FIRST_SURROGATE && interval.low <= LAST_SURROGATE) interval.low = LAST_SURROGATE + 1;
    if (interval.low > interval.high) return NO_CHARACTER;
    if (string->words.count) {
        WordRange words = words_narrow(&string->words, cursor.words, interval);
        return words.end ? string->words.items[words.first].characters[cursor.words.length] : NO_CHARACTER;
    }
    if (string->pattern) return automaton_first_taken(string->pattern, cursor.pattern_state, cursor.length, interval);
    return cursor.length < string->max_length ? interval.low : NO_CHARACTER;
}

Cursor cursor_step(const Shape *string, Cursor cursor, int32_t character) {
    if (string->words.count)
        return (Cursor){.words = words_narrow(&string->words, cursor.words, (Interval){character, character})};
    if (string->pattern) cursor.pattern_state = automaton_step(string->pattern, cursor.pattern_state, character);
    if (string->max_length != UNBOUNDED || cursor.length < string->min_length) cursor.length++;
    return cursor;
}

bool cursor_is_whole(const Shape *string, Cursor cursor) {
    if (string->words.count) return words_ending(&string->words, cursor.words);
    return cursor.length >= string->min_length &&
           (!string->pattern || automaton_accepts(string->pattern, cursor.pattern_state));
}

bool string_allows(const Shape *string, const Word *word) {
    if (string->words.count) return words_find(&string->words, word);
    if (word->length > string->max_length) return false;
    Cursor cursor = cursor_start(string);
    for (uint32_t i = 0; i < word->length; i++) cursor = cursor_step(string, cursor, word->characters[i]);
    return cursor_is_whole(string, cursor);
}

static uint32_t count_from(const Shape *string, Cursor cursor, uint32_t limit, size_t *steps) {
    uint32_t count = cursor_is_whole(string, cursor);
    for (Interval rest = {0, LAST_CHARACTER}; count < limit; *steps += 16) {
        int32_t character = cursor_first_taken(string, cursor, rest);
        if (character == NO_CHARACTER) break;
        count += count_from(string, cursor_step(string, cursor, character), limit - count, steps);
        rest.low = character + 1;
    }
    return count;
}

uint32_t string_count(const Shape *string, uint32_t limit, size_t *steps) {
    return count_from(string, cursor_start(string), limit, steps);
}
