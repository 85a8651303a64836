#include <stdlib.h>

#include "runtime/text/grammar/schema.h"

// ---- Lists of shapes ----

bool shapes_has(const Shapes *shapes, const Shape *shape) {
    for (uint32_t i = shapes->count; i--;)
        if (shapes->items[i] == shape) return true;
    return false;
}

bool shapes_add(Reader *reader, Shapes *shapes, Shape *shape) {
    if (!schema_spend(reader, 4 + shapes->count / 4)) return false;
    if (shapes_has(shapes, shape)) return true;
    if (shapes->count == MAX_PARSES) return FAIL(reader->error, TOO_MANY_ALTERNATIVES, MAX_PARSES);
    if (!(shapes->count & (shapes->count - 1))) { // its room is a power of two
        Shape **items = realloc(shapes->items, (shapes->count ? 2 * shapes->count : 1) * sizeof *items);
        if (!items) return FAIL(reader->error, "out of memory");
        shapes->items = items;
    }
    shapes->items[shapes->count++] = shape;
    return true;
}

bool shapes_add_copy(Reader *reader, Shapes *shapes, const Shape *draft) {
    Shape *shape = schema_take(reader, 1, sizeof *shape);
    if (!shape) return false;
    *shape = *draft;
    shape->id = shape->name_count = shape->identity_count = 0; // the draft may be a copy of one that is finished
    return shapes_add(reader, shapes, shape);
}

bool shapes_move(Reader *reader, bool is_ok, Shapes *from, Shapes *to) {
    if (is_ok && !to->items) *to = *from;
    else {
        for (uint32_t i = 0; is_ok && i < from->count; i++) is_ok = shapes_add(reader, to, from->items[i]);
        free(from->items);
    }
    *from = (Shapes){0};
    return is_ok;
}

// ---- Nodes ----

Node *node_of_shapes(Reader *reader, Shape **shapes, uint32_t count) {
    Node *node = schema_take(reader, 1, sizeof *node);
    if (node) *node = (Node){.any_of = {shapes, count, ENDLESS}, .progress = NODE_RESOLVED};
    return node;
}

bool nodes_start(Reader *reader) {
    Shape **kinds = schema_take(reader, KIND_COUNT, sizeof *kinds),
          *shapes = schema_take(reader, KIND_COUNT, sizeof *shapes);
    KeyRegion *region = schema_take(reader, 1, sizeof *region);
    Member *no_members = schema_take(reader, 0, sizeof *no_members);
    if (!kinds || !shapes || !region || !no_members) return false;
    reader->anything = node_of_shapes(reader, kinds, KIND_COUNT);
    reader->strings = node_of_shapes(reader, kinds + KIND_STRING, 1);
    reader->nothing = node_of_shapes(reader, kinds, 0);
    if (!reader->anything || !reader->strings || !reader->nothing) return false;
    for (Kind kind = KIND_NULL; kind <= KIND_OBJECT; kind++) {
        kinds[kind] = &shapes[kind];
        shapes[kind] = (Shape){.kind = kind, .max_length = UNBOUNDED, .members = no_members};
    }
    *region = (KeyRegion){reader->strings, reader->anything};
    shapes[KIND_NUMBER].range = number_range_all(false);
    shapes[KIND_ARRAY].rest = &reader->anything->any_of;
    shapes[KIND_OBJECT].regions = region;
    shapes[KIND_OBJECT].region_count = 1;
    return true;
}

// The step on the way to `node` that applies `schema`, or NULL.
static const Node *find_step(Reader *reader, const Node *node, const Schema *schema) {
    for (; node && node->schema != schema; node = node->base) reader->grammar->budget.steps++;
    return node;
}

Node *node_narrow(Reader *reader, Node *base, Schema *schema, bool is_negated) {
    if (!base || !schema) return NULL;
    if (base == reader->nothing) return base;
    if (!schema->keywords) return json_is_false(schema->json) == is_negated ? base : reader->nothing;
    const Node *step = find_step(reader, base, schema);
    if (step) return step->is_negated == is_negated ? base : reader->nothing;
    Memo memo = {MEMO_NODE, is_negated, {base, schema}};
    Node *node = schema_recall(reader, memo);
    if (node) return node;
    node = schema_take(reader, 1, sizeof *node);
    if (node) *node = (Node){.any_of.nesting = ENDLESS, .base = base, .schema = schema, .is_negated = is_negated};
    return schema_remember(reader, memo, node);
}

// Its base is resolved.
static bool resolve_step(Reader *reader, Node *node) {
    if (node->progress == NODE_RESOLVING)
        return REFUSE(reader, node->schema, NULL, "the schema refers to itself with no object or array in between");
    int proof_depth = reader->proof_depth;
    reader->proof_depth = 0; // the result is kept, so it is worth as much effort as any
    node->progress = NODE_RESOLVING;
    const Union *base = &node->base->any_of;
    Shapes shapes = {0};
    bool is_ok = true;
    for (uint32_t i = 0; is_ok && i < base->count; i++) is_ok = shapes_add(reader, &shapes, base->shapes[i]);
    is_ok = is_ok && narrow_each(reader, &shapes, node->schema, node->is_negated);
    Shape **kept = is_ok ? schema_take(reader, shapes.count, sizeof *kept) : NULL;
    for (uint32_t i = 0; kept && i < shapes.count; i++) kept[i] = shapes.items[i];
    if (kept) node->any_of = (Union){kept, shapes.count, ENDLESS};
    free(shapes.items);
    node->progress = kept ? NODE_RESOLVED : NODE_UNRESOLVED;
    reader->proof_depth = proof_depth;
    return kept;
}

// A long "allOf" makes a long chain of bases, so this does not recurse along it.
bool node_resolve(Reader *reader, Node *node) {
    if (!node) return false;
    while (node->progress != NODE_RESOLVED) {
        Node *first = node;
        for (; first->base->progress != NODE_RESOLVED; first = first->base) reader->grammar->budget.steps++;
        if (!resolve_step(reader, first)) return false;
    }
    return true;
}

// A failure only means that nothing is shown. If it matters, it comes again when the node is needed.
bool node_is_refused(Reader *reader, Node *node, Schema *schema) {
    enum { MAX_PROOF_DEPTH = 3 };
    if (reader->proof_depth == MAX_PROOF_DEPTH || !node_resolve(reader, node)) return false;
    reader->proof_depth++;
    bool is_refused = true;
    for (uint32_t i = 0; is_refused && i < node->any_of.count; i++) {
        Shapes refused = {0};
        Shape *shape = node->any_of.shapes[i];
        is_refused = narrow(reader, shape, schema, true, &refused) && shapes_has(&refused, shape);
        free(refused.items);
    }
    reader->proof_depth--;
    return is_refused;
}

bool node_is_within(Reader *reader, const Node *node, const Node *other) {
    if (node == other || node == reader->nothing) return true;
    for (; other->base; other = other->base) {
        const Node *step = find_step(reader, node, other->schema);
        if (!step || step->is_negated != other->is_negated) return false;
    }
    return other == reader->anything;
}
