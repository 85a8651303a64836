// One character of a JSON string, read a byte at a time. Each has one spelling, that of Python's json.dumps with
// ensure_ascii=False: its UTF-8 if JSON allows that, else a short escape such as \n, else \u00xx in lower case.
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { FIRST_SURROGATE = 0xd800, LAST_SURROGATE = 0xdfff, LAST_CHARACTER = 0x10ffff, NO_CHARACTER = -1 };
enum { MAX_UTF8_BYTES = 4 };

// Code points, both ends included.
typedef struct Interval {
    int32_t low, high;
} Interval;

// The bytes so far. Starts zeroed.
typedef struct Character {
    uint8_t size, bytes[15];
} Character;

// What a character can still turn out to be. With no intervals its bytes are wrong.
typedef struct Candidates {
    Interval intervals[3];
    int count;
    bool is_whole; // the one interval is one code point
} Candidates;

// Zeroes `character` once it is whole. A raw one is not in a JSON string, and is always spelled as its UTF-8.
Candidates character_push(Character *character, uint8_t byte, bool is_raw);

Character character_spell(int32_t code_point, bool is_raw);

// -1 for what is no hexadecimal digit.
int character_hex_value(int byte);
