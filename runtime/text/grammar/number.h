// JSON numbers read a byte at a time, and whether one can still end within its bounds.
//
// Bounds hold for a reader that takes integers exactly and rounds all else to a double, as Python does.
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

// Enough for any int64, and for any double that Python or JavaScript prints with 17 digits after "0.000".
enum { MAX_INTEGER_DIGITS = 19, MAX_DIGITS_BEFORE_POINT = 18, MAX_FRACTION_DIGITS = 20, MAX_EXPONENT_DIGITS = 3 };

typedef __int128 Wide;

// The least value allowed, for each way to write a number.
typedef struct Bound {
    Wide integer;
    Wide fixed; // with a point. A fixed value is in units of the last digit that a fraction may have
    double real;
} Bound;

typedef struct NumberRange {
    Bound least[2];     // of the number, and of its negation
    Wide step, avoided; // fixed, or zero: the number is a multiple of the one, and not of the other
    bool is_integer;
} NumberRange;

// Values, fixed, that the number must differ from even once it is rounded to a double. Where there is a Taken, even an
// empty one, the number has no exponent and at most MAX_DIGITS_BEFORE_POINT digits before the point.
typedef struct Taken {
    const Wide *values;
    uint32_t count;
    size_t *steps; // counts the work of searching them
} Taken;

NumberRange number_range_all(bool is_integer);
NumberRange number_range_beyond(const json_t *bound, bool is_upper, bool is_exclusive);
NumberRange number_range_fractions(void); // all but the integers

// The multiples of the decimal that `step` is written as, or all other numbers. False unless it has a fixed value.
bool number_range_multiples(const json_t *step, bool is_negated, NumberRange *range);

// If both avoid a step, the result avoids their common divisor, and so more than it has to.
NumberRange number_range_intersect(NumberRange a, NumberRange b);
bool number_range_is_empty(const NumberRange *range);
bool number_range_is_writable(const NumberRange *range, const Taken *taken); // within the limits on digits

// How many numbers, up to `limit`, can surely be written one after the other, each differing from those before.
uint32_t number_range_count(const NumberRange *range, uint32_t limit);

// As Python's json.dumps writes a number: 1, 1.0, 0.0001, 1e-05, 1e+16. With `as_integer`, 1.0 is written 1.
enum { SPELLING_SIZE = 48 };
void number_spell(const json_t *value, bool as_integer, char text[SPELLING_SIZE]);

// The text so far. Starts zeroed, and has no padding.
typedef struct Number {
    Wide digits; // those before the exponent, without the point
    uint32_t part;
    uint16_t whole_count, fraction_count, exponent_count, exponent;
    uint16_t is_negative, exponent_is_negative;
} Number;

// False, changing nothing, if the byte does not continue a number.
bool number_push(Number *number, uint8_t byte);

// An exponent may only follow digits that are in range without it. Or else a model that wants 85 where 1 is the most
// would be let through to "8.5" and then forced to write "e-1".
bool number_can_reach(const Number *number, const NumberRange *range, const Taken *taken);
bool number_is_within(const Number *number, const NumberRange *range, const Taken *taken);

double number_value(const Number *number);

// For one that was within a range with a Taken.
Wide number_fixed(const Number *number);
