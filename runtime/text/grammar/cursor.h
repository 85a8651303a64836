// A place in a string that has a shape, moved a character at a time. It only goes where the string can be finished.
#pragma once

#include "runtime/text/grammar/shape.h"

// What is not in use is zero.
typedef union Cursor {
    WordRange words;
    struct {
        uint32_t pattern_state;
        uint32_t length; // without a maximum, it stops at the minimum, so that cursors repeat
    };
} Cursor;

static inline Cursor cursor_start(const Shape *shape) {
    return (Cursor){.words.end = shape->words.count};
}

// The first character in `interval` that can come next, or NO_CHARACTER.
int32_t cursor_first_taken(const Shape *string, Cursor cursor, Interval interval);
Cursor cursor_step(const Shape *string, Cursor cursor, int32_t character);
bool cursor_is_whole(const Shape *string, Cursor cursor);

bool string_allows(const Shape *string, const Word *word);

// How many strings have the shape, up to `limit`. It recurses as deep as they are long. Adds its work to `steps`.
uint32_t string_count(const Shape *string, uint32_t limit, size_t *steps);
