// The keywords for the items of arrays.
#include "runtime/base/numbers.h"
#include "runtime/text/grammar/keywords.h"

// What a subschema says of items. Before draft 2020-12, "items" could list the first ones.
typedef struct Items {
    const char *first_keyword;
    const json_t *first;
    Schema *rest;
} Items;

static bool read_items(const Narrowing *n, Items *items) {
    bool is_old = !sibling(n, "prefixItems") && json_is_array(sibling(n, "items"));
    items->first_keyword = is_old ? "items" : "prefixItems";
    items->first = sibling(n, items->first_keyword);
    if (items->first && !json_is_array(items->first)) return REFUSE_VALUE(n, "expected an array");
    items->rest = schema_under(n->reader, n->schema, is_old ? "additionalItems" : "items");
    return items->rest;
}

static Schema *item_at(const Narrowing *n, const Items *items, uint32_t index) {
    const json_t *json = json_array_get(items->first, index);
    return json ? schema_at(n->reader, n->schema, (Place){items->first_keyword, NULL, (int)index}, json) : items->rest;
}

// Gives the draft members of its own, at least `count`.
static bool copy_members(const Narrowing *n, Shape *draft, uint32_t count) {
    *draft = *n->shape;
    draft->member_count = max_of(count, draft->member_count);
    draft->members = schema_take(n->reader, draft->member_count, sizeof *draft->members);
    for (uint32_t i = 0; draft->members && i < draft->member_count; i++)
        draft->members[i].value = shape_item(n->shape, i);
    return draft->members;
}

static bool narrow_item(const Narrowing *n, const Union **item, Schema *schema) {
    Node *node = node_narrow(n->reader, node_of(*item), schema, n->is_negated);
    *item = (const Union *)node;
    return node;
}

static bool obey_items(const Narrowing *n, const Items *items) {
    Shape draft;
    if (!copy_members(n, &draft, json_array_size(items->first))) return false;
    for (uint32_t i = 0; i < draft.member_count; i++)
        if (!narrow_item(n, &draft.members[i].value, item_at(n, items, i))) return false;
    return narrow_item(n, &draft.rest, items->rest) && shapes_add_copy(n->reader, n->out, &draft);
}

// Of the items that neither lists, only the first is tried as the one that is refused.
static bool break_items(const Narrowing *n, const Items *items) {
    const Shape *shape = n->shape;
    uint32_t count = min_of(max_of(json_array_size(items->first), shape->member_count) + 1, shape->max_length);
    for (uint32_t i = 0; i < count && i < shape->min_length; i++)
        if (node_is_refused(n->reader, node_of(shape_item(shape, i)), item_at(n, items, i))) return keep_shape(n);
    for (uint32_t i = 0; i < count; i++) {
        const Union *item = shape_item(shape, i);
        if (!narrow_item(n, &item, item_at(n, items, i))) return false;
        if (node_of(item) == n->reader->nothing) continue;
        Shape draft;
        if (!copy_members(n, &draft, i + 1)) return false;
        draft.members[i].value = item;
        if (!add_with_lengths(n, draft, i + 1, UNBOUNDED)) return false;
    }
    return true;
}

bool narrow_items(const Narrowing *n) {
    Items items;
    return read_items(n, &items) && (n->is_negated ? break_items : obey_items)(n, &items);
}

// Arrays that repeat an item are lost, where those are wanted.
bool narrow_unique_items(const Narrowing *n) {
    if (!json_is_boolean(n->value)) return REFUSE_VALUE(n, "expected true or false");
    if (n->is_negated || json_is_false(n->value) || n->shape->is_distinct) return keep_if(n, true);
    Shape draft = *n->shape;
    draft.is_distinct = true;
    draft.origin = n->schema;
    return shapes_add_copy(n->reader, n->out, &draft);
}
