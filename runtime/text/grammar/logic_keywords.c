// The keywords that apply other subschemas to the same value.
#include <stdlib.h>

#include "runtime/text/grammar/keywords.h"

// ---- References ----

// What a definition makes of a whole kind is shared by all that refer to it.
static bool narrow_whole_kind(const Narrowing *n, Schema *target) {
    Reader *reader = n->reader;
    if (!target->narrowed) target->narrowed = schema_take(reader, KIND_COUNT, sizeof *target->narrowed);
    if (!target->narrowed) return false;
    Union *known = &target->narrowed[n->shape->kind];
    if (!known->shapes) {
        Shapes shapes = {0};
        int proof_depth = reader->proof_depth;
        reader->proof_depth = 0;
        Shape **kept =
            narrow(reader, n->shape, target, false, &shapes) ? schema_take(reader, shapes.count, sizeof *kept) : NULL;
        reader->proof_depth = proof_depth;
        for (uint32_t i = 0; kept && i < shapes.count; i++) kept[i] = shapes.items[i];
        free(shapes.items);
        if (!kept) return false;
        *known = (Union){.shapes = kept, .count = shapes.count};
    }
    for (uint32_t i = 0; i < known->count; i++)
        if (!shapes_add(reader, n->out, known->shapes[i])) return false;
    return true;
}

bool narrow_reference(const Narrowing *n) {
    Schema *target = references_follow(n->reader, n->schema);
    if (!target) return false;
    if (target->in_hand == n->shape)
        return REFUSE_VALUE(n, "the schema refers to itself with no object or array in between");
    const Shape *outer = target->in_hand;
    target->in_hand = n->shape;
    bool is_whole_kind = !n->is_negated && n->shape == n->reader->anything->any_of.shapes[n->shape->kind];
    bool is_ok =
        is_whole_kind ? narrow_whole_kind(n, target) : narrow(n->reader, n->shape, target, n->is_negated, n->out);
    target->in_hand = outer;
    return is_ok;
}

// ---- Branches ----

static Schema *branch_at(const Narrowing *n, size_t index) {
    return schema_at(n->reader, n->schema, (Place){n->keyword, NULL, (int)index}, json_array_get(n->value, index));
}

static bool check_branches(const Narrowing *n) {
    return json_array_size(n->value) || REFUSE_VALUE(n, "expected an array of at least one schema");
}

// By each branch in turn but the one at `skipped`.
static bool narrow_by_branches(const Narrowing *n, Shapes *shapes, size_t skipped, bool is_negated) {
    for (size_t i = 0; i < json_array_size(n->value) && shapes->count; i++)
        if (i != skipped && !narrow_each(n->reader, shapes, branch_at(n, i), is_negated)) return false;
    return true;
}

static bool intersect_branches(const Narrowing *n) {
    Shapes shapes = {0};
    bool is_ok = shapes_add(n->reader, &shapes, n->shape) && narrow_by_branches(n, &shapes, SIZE_MAX, n->is_negated);
    return shapes_move(n->reader, is_ok, &shapes, n->out);
}

// OpenAPI's "discriminator" names the property that tells branches apart. pydantic does not list it as required if it
// has a default, and yet cannot read an object without it.
static bool narrow_by_branch(const Narrowing *n, size_t index, Shapes *out) {
    const json_t *tag = json_object_get(sibling(n, "discriminator"), "propertyName");
    if (n->is_negated || n->shape->kind != KIND_OBJECT || !json_is_string(tag))
        return narrow(n->reader, n->shape, branch_at(n, index), n->is_negated, out);
    Shapes shapes = {0};
    bool is_ok = narrow(n->reader, n->shape, branch_at(n, index), false, &shapes);
    for (uint32_t i = 0; is_ok && i < shapes.count; i++) is_ok = object_require_tag(n, shapes.items[i], tag, out);
    free(shapes.items);
    return is_ok;
}

// Moves alternatives to the output, unless one of them is the whole shape and makes the others needless.
static bool add_alternatives(const Narrowing *n, bool is_ok, Shapes *shapes) {
    if (!is_ok || !shapes_has(shapes, n->shape)) return shapes_move(n->reader, is_ok, shapes, n->out);
    free(shapes->items);
    return keep_shape(n);
}

static bool join_branches(const Narrowing *n) {
    Shapes shapes = {0};
    bool is_ok = true;
    for (size_t i = 0; is_ok && i < json_array_size(n->value) && !shapes_has(&shapes, n->shape); i++)
        is_ok = narrow_by_branch(n, i, &shapes);
    return add_alternatives(n, is_ok, &shapes);
}

bool narrow_all_of(const Narrowing *n) {
    return check_branches(n) && (n->is_negated ? join_branches(n) : intersect_branches(n));
}

bool narrow_any_of(const Narrowing *n) {
    return check_branches(n) && (n->is_negated ? intersect_branches(n) : join_branches(n));
}

// Of the values that break it, those that several branches accept are lost.
bool narrow_one_of(const Narrowing *n) {
    if (!check_branches(n)) return false;
    if (n->is_negated) return intersect_branches(n);
    for (size_t i = 0; i < json_array_size(n->value); i++) {
        Shapes shapes = {0};
        bool is_ok = narrow_by_branch(n, i, &shapes) && narrow_by_branches(n, &shapes, i, true);
        if (!shapes_move(n->reader, is_ok, &shapes, n->out)) return false;
    }
    return true;
}

bool narrow_not(const Narrowing *n) {
    return narrow(n->reader, n->shape, schema_under(n->reader, n->schema, "not"), !n->is_negated, n->out);
}

// ---- Conditions ----

bool narrow_if(const Narrowing *n) {
    Reader *reader = n->reader;
    Schema *condition = schema_under(reader, n->schema, "if");
    Schema *outcomes[] = {schema_under(reader, n->schema, "then"), schema_under(reader, n->schema, "else")};
    if (!condition || !outcomes[0] || !outcomes[1]) return false;
    Shapes both = {0};
    bool is_ok = true;
    for (int is_else = 1; is_ok && is_else >= 0 && !shapes_has(&both, n->shape); is_else--) {
        if (is_else == 0 && n->is_negated && !sibling(n, "then")) continue;
        Shapes shapes = {0};
        is_ok = narrow(reader, n->shape, condition, is_else, &shapes) &&
                narrow_each(reader, &shapes, outcomes[is_else], n->is_negated);
        is_ok = shapes_move(reader, is_ok, &shapes, &both);
    }
    return add_alternatives(n, is_ok, &both);
}

// Each dependency is a condition: if the property is there, then more are, or a subschema applies.
static Schema *dependency_at(const Narrowing *n, const char *name, const json_t *value) {
    Place place = {n->keyword, name, -1};
    if (json_is_array(value))
        return schema_derive(n->reader, n->schema, place, name, "{s{s[s]}s{sO}}", "if", "required", name, "then",
                             "required", value);
    if (!schema_at(n->reader, n->schema, place, value)) return NULL; // so that it is known by its true place
    return schema_derive(n->reader, n->schema, place, name, "{s{s[s]}sO}", "if", "required", name, "then", value);
}

bool narrow_dependencies(const Narrowing *n) {
    if (!json_is_object(n->value)) return REFUSE_VALUE(n, "expected an object");
    Shapes shapes = {0};
    bool is_ok = n->is_negated || shapes_add(n->reader, &shapes, n->shape);
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)n->value, name, value) {
        if (!is_ok) break;
        Schema *dependency = dependency_at(n, name, value);
        is_ok = n->is_negated ? narrow(n->reader, n->shape, dependency, true, &shapes)
                              : narrow_each(n->reader, &shapes, dependency, false);
    }
    return add_alternatives(n, is_ok, &shapes);
}
