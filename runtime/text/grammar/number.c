#include "runtime/text/grammar/number.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

_Static_assert(LDBL_MANT_DIG >= 64, "a long double holds every bound exactly");

typedef enum Part { PART_WHOLE, PART_FRACTION, PART_EXPONENT_SIGN, PART_EXPONENT } Part;

enum { FIXED_DIGITS = MAX_DIGITS_BEFORE_POINT + MAX_FRACTION_DIGITS };

static const Wide ONE = (Wide)10000000000 * 10000000000; // fixed
_Static_assert(MAX_FRACTION_DIGITS == 20, "ONE has as many zeros");

static Wide power_of_ten(int exponent) {
    Wide power = 1;
    for (; exponent >= 10; exponent -= 10) power *= 10000000000;
    while (exponent--) power *= 10;
    return power;
}

static Wide larger(Wide a, Wide b) {
    return a > b ? a : b;
}

static Wide smaller(Wide a, Wide b) {
    return a < b ? a : b;
}

static Wide common_divisor(Wide a, Wide b) {
    return b ? common_divisor(b, a % b) : a;
}

// ---- Decimals ----

// The shortest digits that read as a magnitude, which is what the schema's author wrote: 0.1, and not the double
// nearest to it.
typedef struct Decimal {
    char digits[DBL_DECIMAL_DIG + 1];
    int count, exponent; // of the first digit
} Decimal;

static Decimal shortest_decimal(double value) {
    char text[40];
    int decimals = -1;
    do snprintf(text, sizeof text, "%.*e", ++decimals, fabs(value));
    while (strtod(text, NULL) != fabs(value) && decimals < DBL_DECIMAL_DIG - 1);
    Decimal decimal = {0};
    const char *c = text;
    for (; *c != 'e'; c++) // the point is the locale's
        if (*c >= '0' && *c <= '9') decimal.digits[decimal.count++] = *c;
    decimal.exponent = (int)strtol(c + 1, NULL, 10);
    return decimal;
}

static void spell_real(double value, char *text) {
    static const char zeros[] = "000000000000000";
    Decimal decimal = shortest_decimal(value);
    const char *sign = signbit(value) ? "-" : "", *digits = decimal.digits;
    int whole = decimal.exponent + 1;
    if (whole < -3 || whole > 16)
        snprintf(text, SPELLING_SIZE, "%s%c%s%se%+03d", sign, *digits, digits[1] ? "." : "", digits + 1, whole - 1);
    else if (whole <= 0) snprintf(text, SPELLING_SIZE, "%s0.%.*s%s", sign, -whole, zeros, digits);
    else if (whole < decimal.count) snprintf(text, SPELLING_SIZE, "%s%.*s.%s", sign, whole, digits, digits + whole);
    else snprintf(text, SPELLING_SIZE, "%s%s%.*s.0", sign, digits, whole - decimal.count, zeros);
}

void number_spell(const json_t *value, bool as_integer, char text[SPELLING_SIZE]) {
    if (json_is_integer(value)) snprintf(text, SPELLING_SIZE, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (as_integer) snprintf(text, SPELLING_SIZE, "%.0f", json_real_value(value) + 0.0); // not -0
    else spell_real(json_real_value(value), text);
}

// ---- Ranges ----

// Rounds up the shortest decimal. Reading is monotonic, so no greater decimal reads as less than `value`.
static Wide fixed_ceiling(double value) {
    if (fabs(value) >= (double)power_of_ten(MAX_DIGITS_BEFORE_POINT))
        return (value < 0 ? -1 : 1) * power_of_ten(FIXED_DIGITS);
    Decimal decimal = shortest_decimal(value);
    Wide digits = (value < 0 ? -1 : 1) * strtoll(decimal.digits, NULL, 10);
    int shift = decimal.exponent - (decimal.count - 1) + MAX_FRACTION_DIGITS;
    if (shift >= 0) return digits * power_of_ten(shift);
    Wide divisor = power_of_ten(-shift < FIXED_DIGITS ? -shift : FIXED_DIGITS);
    return digits / divisor + (digits % divisor > 0);
}

static Bound lower_bound(long double value, bool is_exclusive) {
    double real = (double)value;
    if (real < value || (is_exclusive && real == value)) real = nextafter(real, INFINITY);
    long double far = (long double)power_of_ten(MAX_INTEGER_DIGITS + 1), near = fminl(fmaxl(value, -far), far);
    return (Bound){is_exclusive ? (Wide)floorl(near) + 1 : (Wide)ceill(near), fixed_ceiling(real), real};
}

NumberRange number_range_all(bool is_integer) {
    Bound none = lower_bound(-DBL_MAX, false);
    return (NumberRange){.least = {none, none}, .is_integer = is_integer};
}

NumberRange number_range_beyond(const json_t *bound, bool is_upper, bool is_exclusive) {
    long double value = json_is_integer(bound) ? (long double)json_integer_value(bound) : json_real_value(bound);
    NumberRange range = number_range_all(false);
    range.least[is_upper] = lower_bound(is_upper ? -value : value, is_exclusive);
    return range;
}

NumberRange number_range_fractions(void) {
    NumberRange range = number_range_all(false);
    range.avoided = ONE;
    return range;
}

// Steps stay below this, so that no sum overflows.
static Wide step_limit(void) {
    return power_of_ten(FIXED_DIGITS - 1);
}

bool number_range_multiples(const json_t *step, bool is_negated, NumberRange *range) {
    double value = json_number_value(step);
    if (!(value > 0) || fixed_ceiling(value) >= step_limit() || fixed_ceiling(value) != -fixed_ceiling(-value))
        return false;
    *range = number_range_all(false);
    *(is_negated ? &range->avoided : &range->step) =
        json_is_integer(step) ? json_integer_value(step) * ONE : fixed_ceiling(value);
    return true;
}

NumberRange number_range_intersect(NumberRange a, NumberRange b) {
    for (int side = 0; side < 2; side++) {
        Bound x = a.least[side], y = b.least[side];
        a.least[side] = (Bound){larger(x.integer, y.integer), larger(x.fixed, y.fixed), fmax(x.real, y.real)};
    }
    a.is_integer |= b.is_integer;
    a.avoided = common_divisor(a.avoided, b.avoided);
    if (!a.step || !b.step) {
        a.step += b.step;
    } else if (__builtin_mul_overflow(a.step / common_divisor(a.step, b.step), b.step, &a.step) ||
               a.step >= step_limit()) {
        a.step = 0; // only zero is a small enough multiple of both
        return number_range_intersect(a, (NumberRange){0});
    }
    return a;
}

bool number_range_is_empty(const NumberRange *range) {
    const Bound *least = range->least;
    return least[0].integer > -least[1].integer && (range->is_integer || least[0].real > -least[1].real);
}

// ---- Reading ----

static bool push_digit(Number *number, int digit) {
    if (number->part >= PART_EXPONENT_SIGN) {
        if (number->exponent_count == MAX_EXPONENT_DIGITS) return false;
        number->part = PART_EXPONENT;
        number->exponent_count++;
        number->exponent = 10 * number->exponent + digit;
        return true;
    }
    if (number->part == PART_FRACTION) {
        if (number->fraction_count == MAX_FRACTION_DIGITS) return false;
        number->fraction_count++;
    } else {
        if (number->whole_count == MAX_INTEGER_DIGITS || (number->whole_count && !number->digits)) return false;
        number->whole_count++;
    }
    number->digits = 10 * number->digits + digit;
    return true;
}

static bool ends_in_digit(const Number *number) {
    if (number->part == PART_WHOLE) return number->whole_count;
    return number->part == PART_FRACTION ? number->fraction_count : number->exponent_count;
}

bool number_push(Number *number, uint8_t byte) {
    if (byte >= '0' && byte <= '9') return push_digit(number, byte - '0');
    if (byte == '-' && !number->whole_count && !number->is_negative) {
        number->is_negative = true;
    } else if (byte == '.' && number->part == PART_WHOLE && ends_in_digit(number) &&
               number->whole_count <= MAX_DIGITS_BEFORE_POINT) {
        number->part = PART_FRACTION;
    } else if ((byte == 'e' || byte == 'E') && number->part <= PART_FRACTION && ends_in_digit(number)) {
        number->part = PART_EXPONENT_SIGN;
    } else if ((byte == '-' || byte == '+') && number->part == PART_EXPONENT_SIGN) {
        number->part = PART_EXPONENT;
        number->exponent_is_negative = byte == '-';
    } else {
        return false;
    }
    return true;
}

// ---- Comparing ----
// All of it is on magnitudes: the bounds of a negative number change places.

// The magnitudes that are allowed with one sign, either as integers or as fixed values.
typedef struct Grid {
    Wide least, most, step;
    Wide unit;            // what a magnitude of 1 is as a fixed value, with the sign
    Wide avoided, margin; // nothing within the margin of a multiple is allowed
    const Taken *taken;
} Grid;

static Grid integer_grid(const NumberRange *range, bool is_negative, const Taken *taken) {
    Wide most = -range->least[!is_negative].integer;
    return (Grid){.least = larger(range->least[is_negative].integer, is_negative), // zero has no sign
                  .most = taken ? smaller(most, power_of_ten(MAX_DIGITS_BEFORE_POINT) - 1) : most,
                  .step = range->step ? range->step / common_divisor(range->step, ONE) : 1,
                  .unit = is_negative ? -ONE : ONE,
                  .avoided = range->avoided ? range->avoided / common_divisor(range->avoided, ONE) : 0,
                  .taken = taken};
}

// A reader rounds these to doubles, so they get no more digits than a double tells apart.
static Grid fixed_grid(const NumberRange *range, bool is_negative, const Taken *taken) {
    enum { MARGIN_BITS = 24 };
    Grid grid = {.least = range->least[is_negative].fixed,
                 .most = range->is_integer ? -1
                                           : smaller(-range->least[!is_negative].fixed, power_of_ten(FIXED_DIGITS) - 1),
                 .step = range->step ? range->step : 1,
                 .unit = is_negative ? -1 : 1,
                 .avoided = range->avoided,
                 .taken = taken};
    Wide most = grid.most;
    if (range->step) {
        Wide last_digit = 1;
        while (last_digit < ONE && range->step % (10 * last_digit) == 0) last_digit *= 10;
        most = last_digit * power_of_ten(DBL_DIG) - 1;
    } else if (range->avoided) {
        grid.margin = range->avoided >> MARGIN_BITS;
        if (grid.margin < most >> (DBL_MANT_DIG - 2)) most = larger(grid.margin, 1) << (DBL_MANT_DIG - 2);
    }
    grid.most = smaller(grid.most, most);
    return grid;
}

// Two values that are further apart than this, for either of them, are different doubles.
static Wide rounding_margin(Wide magnitude) {
    return magnitude >> (DBL_MANT_DIG - 2);
}

// The last magnitude of a run that is ruled out and includes `magnitude`; or -1.
static Wide excluded_until(const Grid *grid, Wide magnitude) {
    if (grid->avoided) {
        Wide past = (magnitude + grid->margin) % grid->avoided;
        if (past <= 2 * grid->margin) return magnitude + 2 * grid->margin - past;
    }
    if (!grid->taken) return -1;
    Wide scale = grid->unit < 0 ? -grid->unit : grid->unit, fixed = magnitude * scale;
    *grid->taken->steps += grid->taken->count;
    for (uint32_t i = 0; i < grid->taken->count; i++) {
        Wide other = grid->unit < 0 ? -grid->taken->values[i] : grid->taken->values[i], margin = rounding_margin(other);
        if (fixed >= other - margin && fixed <= other + margin) return (other + margin) / scale;
    }
    return -1;
}

// The least allowed magnitude from `low` to `high`, or -1.
static Wide first_allowed(const Grid *grid, Wide low, Wide high) {
    if (grid->avoided && grid->step % grid->avoided == 0) return -1;
    high = smaller(high, grid->most);
    for (low = larger(low, grid->least); low <= high;) {
        if (grid->step > 1) low += (grid->step - low % grid->step) % grid->step;
        if (low > high) break;
        Wide last = excluded_until(grid, low);
        if (last < 0) return low;
        low = last + 1;
    }
    return -1;
}

// Whether `digits` and `more` further ones can make an allowed magnitude.
static bool can_extend(const Grid *grid, Wide digits, int more) {
    Wide scale = power_of_ten(more);
    return first_allowed(grid, digits * scale, (digits + 1) * scale - 1) >= 0;
}

// Written without a point, which strtod would take from the locale.
double number_value(const Number *number) {
    Wide half = power_of_ten(FIXED_DIGITS / 2);
    int exponent = (number->exponent_is_negative ? -number->exponent : number->exponent) - number->fraction_count;
    char text[64];
    snprintf(text, sizeof text, "%llu%0*llue%d", (unsigned long long)(number->digits / half), FIXED_DIGITS / 2,
             (unsigned long long)(number->digits % half), exponent);
    return (number->is_negative ? -1 : 1) * strtod(text, NULL);
}

static bool rounds_within(const Number *number, const Bound *least, const Bound *negated_most) {
    double magnitude = fabs(number_value(number));
    return magnitude >= least->real && magnitude <= -negated_most->real;
}

static bool may_have_exponent(const NumberRange *range, const Taken *taken) {
    return !range->is_integer && !range->step && !range->avoided && !taken;
}

static bool sign_can_reach(bool is_negative, const NumberRange *range, const Taken *taken) {
    if (is_negative && range->least[0].real >= 0) return false;
    Grid integers = integer_grid(range, is_negative, taken), fixed = fixed_grid(range, is_negative, taken);
    return first_allowed(&integers, 0, power_of_ten(MAX_INTEGER_DIGITS) - 1) >= 0 ||
           first_allowed(&fixed, 0, fixed.most) >= 0;
}

bool number_range_is_writable(const NumberRange *range, const Taken *taken) {
    return sign_can_reach(false, range, taken) || sign_can_reach(true, range, taken);
}

// Those counted lie so far apart that no number, once taken, rules out two of them.
static uint32_t count_allowed(const Grid *grid, Wide first, uint32_t limit) {
    uint32_t count = 0;
    for (; count < limit && (first = first_allowed(grid, first, grid->most)) >= 0; count++)
        first += 4 * rounding_margin(first) + 1;
    return count;
}

uint32_t number_range_count(const NumberRange *range, uint32_t limit) {
    Taken none = {.steps = &(size_t){0}};
    uint32_t count = 0;
    for (int is_negative = 0; is_negative < 2; is_negative++) {
        Grid integers = integer_grid(range, is_negative, &none), fixed = fixed_grid(range, is_negative, &none);
        count += larger(count_allowed(&integers, is_negative, limit), count_allowed(&fixed, is_negative, limit));
    }
    return count < limit ? count : limit;
}

bool number_can_reach(const Number *number, const NumberRange *range, const Taken *taken) {
    bool is_negative = number->is_negative;
    if (!number->whole_count) return sign_can_reach(is_negative, range, taken);
    // More digits only take an exponent further from zero, where the number was in range.
    if (number->part >= PART_EXPONENT_SIGN)
        return may_have_exponent(range, taken) &&
               rounds_within(number, &range->least[is_negative], &range->least[!is_negative]);
    Grid fixed = fixed_grid(range, is_negative, taken);
    if (number->part == PART_FRACTION)
        return can_extend(&fixed, number->digits, MAX_FRACTION_DIGITS - number->fraction_count);
    Grid integers = integer_grid(range, is_negative, taken);
    int remaining = number->digits ? MAX_INTEGER_DIGITS - number->whole_count : 0;
    for (int more = 0; more <= remaining; more++) {
        if (can_extend(&integers, number->digits, more)) return true;
        if (range->is_integer || number->whole_count + more > MAX_DIGITS_BEFORE_POINT) continue;
        if (can_extend(&fixed, number->digits, more + MAX_FRACTION_DIGITS)) return true;
    }
    return false;
}

static Wide fixed_magnitude(const Number *number) {
    return number->digits * power_of_ten(MAX_FRACTION_DIGITS - number->fraction_count);
}

bool number_is_within(const Number *number, const NumberRange *range, const Taken *taken) {
    if (!ends_in_digit(number)) return false;
    if (number->part == PART_EXPONENT) return number_can_reach(number, range, taken);
    bool is_whole = number->part == PART_WHOLE;
    Grid grid = (is_whole ? integer_grid : fixed_grid)(range, number->is_negative, taken);
    return can_extend(&grid, is_whole ? number->digits : fixed_magnitude(number), 0);
}

Wide number_fixed(const Number *number) {
    return number->is_negative ? -fixed_magnitude(number) : fixed_magnitude(number);
}
