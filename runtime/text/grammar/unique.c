// Makes sure that an array of distinct items can always get the items that it needs. seen.h says how they are compared.
#include "runtime/base/numbers.h"
#include "runtime/text/grammar/members.h"
#include "runtime/text/grammar/seen.h"

enum { MAX_COUNTED = 256, LEAST_IDENTITIES = 16 };

#define REFUSE_UNIQUE(reader, array, ...)                                                                              \
    (schema_spend(reader, 0) && REFUSE(reader, (array)->origin, "uniqueItems", __VA_ARGS__))

// At least how many scalars differ, up to `limit`. Shapes of one kind may overlap, unless they are listed numbers.
static uint32_t count_values(Reader *reader, const Union *any_of, uint32_t limit) {
    uint32_t counts[KIND_COUNT] = {0}, listed = 0, size = 0, total = 0;
    size_t *steps = &reader->grammar->budget.steps;
    uint8_t entries[MAX_SEEN_BYTES];
    for (uint32_t i = 0; i < any_of->count && schema_spend(reader, 20 * limit); i++) {
        const Shape *shape = any_of->shapes[i];
        uint32_t count = shape->kind == KIND_STRING   ? (limit > 1 ? string_count(shape, limit, steps) : 1)
                         : shape->kind == KIND_NUMBER ? number_range_count(&shape->range, limit)
                                                      : 1;
        if (shape->spelling && listed < limit &&
            seen_leaves_value((Seen){.entries = {entries, size}, .steps = steps}, shape)) {
            seen_add(entries, &size, 0, KIND_NUMBER,
                     (ByteView){(const uint8_t *)&shape->range.least[0].fixed, sizeof(Wide)});
            count = ++listed;
        }
        counts[shape->kind] = max_of(counts[shape->kind], count);
    }
    for (Kind kind = KIND_NULL; kind < KIND_ARRAY; kind++) total += counts[kind];
    return total;
}

// The scalars of a value, resolved, and so short that `count` of them can be remembered.
static Node *short_scalars(Reader *reader, const Shape *array, const Union *value, uint32_t count) {
    json_int_t bytes = min_of(MAX_SEEN_TEXT_BYTES, MAX_SEEN_BYTES / max_of(count, 1) - SEEN_HEADER_BYTES);
    Place place = {"uniqueItems", NULL, -1};
    Schema *scalar = schema_derive(reader, array->origin, place, array->origin, "{s[ssss]}", "type", "null", "boolean",
                                   "number", "string");
    Node *node = node_narrow(reader, node_of(value), scalar, false);
    if (count > 1)
        node = node_narrow(
            reader, node,
            schema_derive(reader, array->origin, place, array, "{sI}", "maxLength", bytes / MAX_UTF8_BYTES), false);
    return node_resolve(reader, node) ? node : NULL;
}

static uint32_t count_containers(const Union *any_of) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < any_of->count; i++) count += any_of->shapes[i]->kind >= KIND_ARRAY;
    return count;
}

// An identity ends with the last required scalar that has the most values. Sets `*count` to how many it has.
static bool find_identity(Reader *reader, const Shape *array, Shape *item, uint32_t *count) {
    *count = 0;
    uint32_t required = 0;
    for (uint32_t i = item->member_count; i--;) {
        const Member *member = &item->members[i];
        if (item->kind == KIND_ARRAY ? i >= item->min_length : !member->is_required) continue;
        required++;
        if (*count == MAX_COUNTED) continue;
        if (!node_resolve(reader, node_of(member->value))) return false;
        if (count_containers(member->value)) continue;
        Node *scalars = short_scalars(reader, array, member->value, max_of(array->min_length, 2));
        if (!scalars) return false;
        uint32_t values = min_of(count_values(reader, &scalars->any_of, MAX_COUNTED), MAX_COUNTED);
        if (values > *count) *count = values, item->identity_count = i + 1;
    }
    // A state has room for one record: of an item's identity, or of its own items or keys.
    bool has_own_record = item->kind == KIND_ARRAY ? item->is_distinct : item->min_length > max_of(required, 1);
    if (*count >= LEAST_IDENTITIES && !has_own_record) return true;
    return REFUSE_UNIQUE(reader, array,
                         "an array or object as an item needs a required string or number to tell it from the others");
}

// Adds to the scalars a copy of the one array or object that `item` allows, with an identity.
static bool add_container(Reader *reader, Shape *array, const Union *item, Node **scalars) {
    if (count_containers(item) > 1 || array->member_count)
        return REFUSE_UNIQUE(reader, array, "arrays or objects as items must all have one schema, without branches");
    uint32_t index = 0, count, scalar_count = (*scalars)->any_of.count;
    while (item->shapes[index]->kind < KIND_ARRAY) index++;
    Shape *copy = schema_take(reader, 1, sizeof *copy),
          **shapes = schema_take(reader, scalar_count + 1, sizeof *shapes);
    if (!copy || !shapes) return false;
    *copy = *item->shapes[index];
    copy->id = copy->name_count = 0;
    if (!find_identity(reader, array, copy, &count) || !members_copy(reader, copy, 0)) return false;
    if (count < array->min_length)
        return REFUSE_UNIQUE(reader, array, "fewer than %u items are known to differ", array->min_length);
    array->max_length = min_of(array->max_length, count);
    const Union **last = &copy->members[copy->identity_count - 1].value;
    *last = (const Union *)short_scalars(reader, array, *last, array->min_length);
    for (uint32_t i = 0; i < scalar_count; i++) shapes[i] = (*scalars)->any_of.shapes[i];
    shapes[scalar_count] = copy;
    *scalars = *last ? node_of_shapes(reader, shapes, scalar_count + 1) : NULL;
    return *scalars;
}

// `wanted` is how many values the item must have, since as many items come up to it and cannot be done without.
static bool prepare_item(Reader *reader, Shape *array, const Union **item, uint32_t wanted) {
    Node *node = node_resolve(reader, node_of(*item)) ? short_scalars(reader, array, *item, array->min_length) : NULL;
    if (!node) return false;
    if (wanted && node->any_of.count && count_values(reader, &node->any_of, wanted) < wanted)
        return REFUSE_UNIQUE(reader, array, "fewer than %u items are known to differ", wanted);
    uint32_t free_containers = 0; // an item that may be anything is written as a scalar
    for (uint32_t i = 0; i < (*item)->count; i++)
        free_containers += (*item)->shapes[i]->kind >= KIND_ARRAY &&
                           (*item)->shapes[i] == reader->anything->any_of.shapes[(*item)->shapes[i]->kind];
    bool is_free = free_containers == 2 && node->any_of.count;
    if (count_containers(*item) && !is_free && !add_container(reader, array, *item, &node)) return false;
    *item = &node->any_of;
    return true;
}

bool unique_prepare(Reader *reader, Shape *array) {
    if (array->min_length > MAX_COUNTED)
        return REFUSE_UNIQUE(reader, array, "it is not supported with more than %d \"minItems\"", MAX_COUNTED);
    if (!members_copy(reader, array, 0)) return false;
    for (uint32_t i = 0; i < array->member_count; i++)
        if (!prepare_item(reader, array, &array->members[i].value, i < array->min_length ? i + 1 : 0)) return false;
    if (array->member_count >= array->max_length) array->rest = &reader->nothing->any_of;
    return prepare_item(reader, array, &array->rest, array->member_count < array->min_length ? array->min_length : 0);
}
