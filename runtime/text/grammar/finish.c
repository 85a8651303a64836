// Resolves the nodes that the root needs, from a queue, so references may form any graph without deepening the stack.
// Then finds what can be finished within the limit on nesting.
#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/text/grammar/keywords.h"
#include "runtime/text/grammar/seen.h"

enum { MAX_DISTINCT_KEY_LENGTH = 64 };
enum { MAX_DISTINCT_KEYS = 1 + MAX_SEEN_BYTES / (SEEN_HEADER_BYTES + MAX_UTF8_BYTES * MAX_DISTINCT_KEY_LENGTH) };

typedef struct Finisher {
    Reader *reader;
    Node *first, *last; // those needed
} Finisher;

static void need(Finisher *finisher, const Union *any_of) {
    Node *node = node_of(any_of);
    if (node->is_needed) return;
    node->is_needed = true;
    *(finisher->last ? &finisher->last->next : &finisher->first) = node;
    finisher->last = node;
}

// ---- Undeclared keys ----

// The keys of a region that are not members'.
static bool find_keys(Reader *reader, const Shape *object, Node *keys, Shapes *out) {
    if (object->is_distinct)
        keys = node_narrow(reader, keys,
                           schema_derive(reader, object->origin, (Place){"minProperties", NULL, -1}, object->origin,
                                         "{si}", "maxLength", MAX_DISTINCT_KEY_LENGTH),
                           false);
    if (!node_resolve(reader, keys)) return false;
    for (uint32_t i = 0; i < keys->any_of.count; i++)
        if (!narrow_by_words(
                &(Narrowing){.reader = reader, .shape = keys->any_of.shapes[i], .is_negated = true, .out = out},
                &object->words))
            return schema_locate(reader, keys->schema ? keys->schema : reader->root, NULL);
    return true;
}

static bool add_names(Reader *reader, const Shape *object, const KeyRegion *region, ByteBuffer *names) {
    Shapes keys = {0};
    bool is_ok = find_keys(reader, object, region->keys, &keys);
    uint32_t counted = 0; // the shapes of one region may overlap
    for (uint32_t i = 0; is_ok && i < keys.count; i++) {
        uint32_t count =
            object->is_distinct ? string_count(keys.items[i], object->min_length, &reader->grammar->budget.steps) : 1;
        bytes_append(names, &(Name){keys.items[i], &region->value->any_of, count > counted ? count - counted : 0},
                     sizeof(Name));
        counted = max_of(counted, count);
    }
    free(keys.items);
    return is_ok && schema_spend(reader, 0);
}

static bool name_regions(Reader *reader, Shape *object) {
    if (object->is_distinct && object->min_length > MAX_DISTINCT_KEYS)
        return REFUSE(reader, object->origin, "minProperties",
                      "more than %d are not supported where keys may be undeclared", MAX_DISTINCT_KEYS);
    ByteBuffer names = {0};
    bool is_ok = true;
    for (uint32_t i = 0; is_ok && i < object->region_count; i++)
        is_ok = add_names(reader, object, &object->regions[i], &names);
    if (is_ok && names.failed) is_ok = FAIL(reader->error, "out of memory");
    object->name_count = names.size / sizeof(Name);
    if (is_ok && object->name_count > MAX_PARSES) is_ok = FAIL(reader->error, TOO_MANY_ALTERNATIVES, MAX_PARSES);
    object->names = is_ok ? schema_take(reader, names.size, 1) : NULL;
    if (object->names && names.size) memcpy(object->names, names.bytes, names.size);
    free(names.bytes);
    return object->names;
}

static bool finish_object(Reader *reader, Shape *object) {
    uint32_t required = 0;
    for (uint32_t i = object->member_count; i--;)
        object->members[i].required_count = required += object->members[i].is_required;
    object->is_distinct = object->region_count && object->min_length > max_of(required, 1);
    bool is_plain = !object->is_distinct && object->region_count == 1 && object->regions->keys == reader->strings;
    object->rest = &(is_plain ? object->regions->value : reader->nothing)->any_of;
    return is_plain || !object->region_count || name_regions(reader, object);
}

// ---- What is needed ----

// Other shapes may still be made from this one. That is sound, since finishing only narrows it.
static bool finish_shape(Finisher *finisher, Shape *shape) {
    Reader *reader = finisher->reader;
    Grammar *grammar = reader->grammar;
    if (shape->id) return true;
    shape->id = ++grammar->shape_count;
    shape->nesting = shape->kind < KIND_ARRAY ? 0 : ENDLESS;
    shape->next = grammar->shapes;
    grammar->shapes = shape;
    if (shape->kind < KIND_ARRAY) return true;
    if (shape->kind == KIND_OBJECT && !finish_object(reader, shape)) return false;
    if (shape->kind == KIND_ARRAY) shape->is_distinct &= shape->max_length > 1;
    if (shape->kind == KIND_ARRAY && shape->is_distinct && !unique_prepare(reader, shape)) return false;
    for (uint32_t i = 0; i < shape->member_count; i++) need(finisher, shape->members[i].value);
    for (uint32_t i = 0; i < shape->name_count; i++) need(finisher, shape->names[i].value);
    need(finisher, shape->rest);
    return true;
}

// ---- What can be finished ----

// The first part that the container cannot do without, and that is not known to have a value; or NULL.
static const Union *find_obstacle(const Reader *reader, const Shape *shape, size_t *steps) {
    for (uint32_t i = 0; i < shape->member_count; i++, ++*steps) {
        bool is_needed = shape->kind == KIND_ARRAY ? i < shape->min_length : shape->members[i].is_required;
        if (is_needed && shape->members[i].value->nesting == ENDLESS) return shape->members[i].value;
    }
    if (shape->kind == KIND_ARRAY)
        return shape->min_length > shape->member_count && shape->rest->nesting == ENDLESS ? shape->rest : NULL;
    bool has_too_many = shape->member_count && shape->members[0].required_count > shape->max_length;
    return has_too_many || !shape_has_keys(shape, 0, 0, shape->min_length, MAX_ANSWER_NESTING, steps)
               ? &reader->nothing->any_of
               : NULL;
}

// Follows obstacles for as long as there is no alternative, to name the place that is to blame.
static bool refuse_unsatisfiable(Reader *reader) {
    const Node *node = node_of(reader->grammar->root), *blamed = node;
    for (int depth = 0; depth < MAX_ANSWER_NESTING && node && node->any_of.count; depth++) {
        const Node *inner = node_of(find_obstacle(reader, node->any_of.shapes[0], &(size_t){0}));
        if (blamed == node && node->any_of.count == 1 && inner && inner->schema) blamed = inner;
        node = inner;
    }
    if (node && !node->any_of.count)
        return REFUSE(reader, blamed->schema ? blamed->schema : reader->root, NULL,
                      "no value satisfies this schema, or none that can be written");
    return REFUSE(reader, reader->root, NULL, "no value that nests at most %d deep satisfies this schema",
                  MAX_ANSWER_NESTING);
}

// Returns the steps that it took.
static size_t update_nesting(Union *any_of) {
    uint32_t i = 0;
    while (i < any_of->count && any_of->nesting == ENDLESS) any_of->nesting = any_of->shapes[i++]->nesting;
    return 1 + i;
}

// Round n finds the unions whose flattest value nests n deep, and then the containers that those complete.
static bool find_nesting(Finisher *finisher) {
    Grammar *grammar = finisher->reader->grammar;
    bool found = true;
    for (uint32_t nesting = 0; found; nesting++) {
        size_t steps = 0;
        for (Node *node = finisher->first; node; node = node->next) steps += update_nesting(&node->any_of);
        found = false;
        for (Shape *shape = grammar->shapes; shape && nesting < MAX_ANSWER_NESTING; shape = shape->next, steps++)
            if (shape->nesting == ENDLESS && !find_obstacle(finisher->reader, shape, &steps))
                shape->nesting = nesting + 1, found = true;
        if (!schema_spend(finisher->reader, steps)) return false;
    }
    return grammar->root->nesting != ENDLESS || refuse_unsatisfiable(finisher->reader);
}

bool finish_grammar(Reader *reader) {
    Finisher finisher = {.reader = reader};
    reader->grammar->root = (const Union *)node_narrow(reader, reader->anything, reader->root, false);
    if (!reader->grammar->root) return false;
    need(&finisher, reader->grammar->root);
    for (Node *node = finisher.first; node; node = node->next) {
        if (!node_resolve(reader, node)) return false;
        for (uint32_t i = 0; i < node->any_of.count; i++)
            if (!finish_shape(&finisher, node->any_of.shapes[i])) return false;
    }
    reader->grammar->shape_count++;
    return find_nesting(&finisher);
}
