// The items that an array has had, or the keys of an object, where the next must differ from them.
//
// They are a sorted run of entries: a size in two bytes, a group in four, and then a string's UTF-8 or a number's
// value. A group is a context and a Kind. The context is zero, but for an item that is an array or object. Such an item
// is known by its first few members: the last of those is the entry, and a hash of the scalars among the others is its
// context.
#pragma once

#include "runtime/text/grammar/cursor.h"

enum { SEEN_HEADER_BYTES = 6, MAX_SEEN_BYTES = 7800, MAX_SEEN_TEXT_BYTES = 2000 };

// These add to the `*size` bytes at `entries`, and are false, changing nothing, past MAX_SEEN_BYTES.
bool seen_add(uint8_t *entries, uint32_t *size, uint32_t context, Kind kind, ByteView content);
bool seen_add_entry(uint8_t *entries, uint32_t *size, ByteView entry); // the only one of another run

// The entries of one context, among others; and where the work of searching them is counted.
typedef struct Seen {
    ByteView entries;
    size_t *steps;
    uint32_t context;
} Seen;

bool seen_has(Seen seen, Kind kind, ByteView content);
bool seen_has_prefix(Seen seen, ByteView text);

// Whether a string that is at `cursor` after `text` can go on with a character from `interval`, and end as one not
// seen.
bool seen_leaves_character(Seen seen, const Shape *string, Cursor cursor, ByteView text, Interval interval);

// `numbers` has room for MAX_SEEN_NUMBERS.
enum { MAX_SEEN_NUMBERS = MAX_SEEN_BYTES / (SEEN_HEADER_BYTES + sizeof(Wide)) };
Taken seen_numbers(Seen seen, Wide *numbers);

// Whether a value of the shape has not been seen. An array has too few items to use up a container's.
bool seen_leaves_value(Seen seen, const Shape *shape);
