// The items that an array has had, or the keys of an object, where the next must differ from them.
//
// They are a sorted run of entries: a size in two bytes, a Kind in one, and then a string's UTF-8 or a number's value.
#pragma once

#include "runtime/text/grammar/cursor.h"

enum { SEEN_HEADER_BYTES = 3, MAX_SEEN_BYTES = 7800, MAX_SEEN_TEXT_BYTES = 2000 };

// Adds to the `*size` bytes at `entries`. False, changing nothing, past MAX_SEEN_BYTES.
bool seen_add(uint8_t *entries, uint32_t *size, Kind kind, ByteView content);

// Entries, and where the work of searching them is counted.
typedef struct Seen {
    ByteView entries;
    size_t *steps;
} Seen;

bool seen_has(Seen seen, Kind kind, ByteView content);
bool seen_has_prefix(Seen seen, ByteView text);

// Whether a string that is at `cursor` after `text` can go on with a character from `interval`, and end as one not
// seen.
bool seen_leaves_character(Seen seen, const Shape *string, Cursor cursor, ByteView text, Interval interval);

// `numbers` has room for MAX_SEEN_NUMBERS.
enum { MAX_SEEN_NUMBERS = MAX_SEEN_BYTES / (SEEN_HEADER_BYTES + sizeof(Wide)) };
Taken seen_numbers(Seen seen, Wide *numbers);

// Whether a value of the shape, which is a scalar, has not been seen.
bool seen_leaves_value(Seen seen, const Shape *shape);
