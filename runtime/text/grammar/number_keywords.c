// The keywords for numbers.
#include "runtime/text/grammar/keywords.h"

enum { STEPS_PER_BOUND = 400, STEPS_PER_RANGE = 60 }; // converting it to decimal digits; searching it

static bool is_same_bound(Bound a, Bound b) {
    return a.integer == b.integer && a.fixed == b.fixed && a.real == b.real;
}

static bool is_same_range(const NumberRange *a, const NumberRange *b) {
    return is_same_bound(a->least[0], b->least[0]) && is_same_bound(a->least[1], b->least[1]) && a->step == b->step &&
           a->avoided == b->avoided && a->is_integer == b->is_integer;
}

static bool add_spelled(const Narrowing *n, NumberRange range, const json_t *listed) {
    char *spelling = schema_take(n->reader, SPELLING_SIZE, 1);
    if (!spelling) return false;
    number_spell(listed, range.is_integer, spelling);
    Shape draft = *n->shape;
    draft.range = range;
    draft.spelling = spelling;
    draft.listed = listed;
    return shapes_add_copy(n->reader, n->out, &draft);
}

// Adds the shape's values within `range`. `listed` is the only one that can be, or NULL.
static bool add_within(const Narrowing *n, NumberRange range, const json_t *listed) {
    const Shape *shape = n->shape;
    range = number_range_intersect(range, shape->range);
    if (number_range_is_empty(&range)) return true;
    if (!schema_spend(n->reader, STEPS_PER_RANGE)) return false;
    if (!number_range_is_writable(&range, NULL))
        return n->is_negated || range.step || range.avoided ||
               REFUSE_VALUE(n, "the number needs more than %d digits before the point or %d after it",
                            MAX_DIGITS_BEFORE_POINT, MAX_FRACTION_DIGITS);
    if (shape->listed)
        return range.is_integer == shape->range.is_integer ? keep_shape(n) : add_spelled(n, range, shape->listed);
    if (listed) return add_spelled(n, range, listed);
    if (is_same_range(&range, &shape->range)) return keep_shape(n);
    Shape draft = *shape;
    draft.range = range;
    return shapes_add_copy(n->reader, n->out, &draft);
}

bool narrow_to_integers(const Narrowing *n) {
    return add_within(n, n->is_negated ? number_range_fractions() : number_range_all(true), NULL);
}

static bool are_equal(const json_t *a, const json_t *b) {
    long double x = json_is_integer(a) ? (long double)json_integer_value(a) : json_real_value(a);
    return x == (json_is_integer(b) ? (long double)json_integer_value(b) : json_real_value(b));
}

bool narrow_by_number(const Narrowing *n, const json_t *listed) {
    if (n->shape->listed) return keep_if(n, are_equal(n->shape->listed, listed));
    if (!schema_spend(n->reader, 2 * STEPS_PER_BOUND)) return false;
    NumberRange above = number_range_beyond(listed, false, n->is_negated),
                below = number_range_beyond(listed, true, n->is_negated);
    if (n->is_negated) return add_within(n, below, NULL) && add_within(n, above, NULL);
    NumberRange range = number_range_intersect(above, below);
    range.is_integer = json_is_integer(listed);
    return add_within(n, range, listed);
}

// In draft 4, "exclusiveMinimum" is true or false, and says how to read "minimum".
bool narrow_bound(const Narrowing *n) {
    bool is_upper = strstr(n->keyword, "aximum"), is_exclusive = n->keyword[0] == 'e';
    if (is_exclusive && json_is_boolean(n->value)) return keep_if(n, true);
    if (!json_is_number(n->value)) return REFUSE_VALUE(n, "expected a number");
    is_exclusive |= json_is_true(sibling(n, is_upper ? "exclusiveMaximum" : "exclusiveMinimum"));
    return schema_spend(n->reader, STEPS_PER_BOUND) &&
           add_within(n, number_range_beyond(n->value, is_upper != n->is_negated, is_exclusive != n->is_negated), NULL);
}

bool narrow_multiples(const Narrowing *n) {
    NumberRange range;
    if (!number_range_multiples(n->value, n->is_negated, &range))
        return REFUSE_VALUE(n, "expected a positive number with at most %d digits before the point and %d after it",
                            MAX_DIGITS_BEFORE_POINT - 1, MAX_FRACTION_DIGITS);
    return schema_spend(n->reader, 4 * STEPS_PER_BOUND) && add_within(n, range, NULL);
}
