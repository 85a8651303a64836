// The keywords that apply other subschemas to the same value.
#include <stdlib.h>

#include "runtime/text/grammar/keywords.h"
#include "runtime/text/grammar/members.h"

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

static bool intersect_branches(const Narrowing *n) {
    Shapes shapes = {0};
    bool is_ok = shapes_add(n->reader, &shapes, n->shape);
    for (size_t i = 0; is_ok && i < json_array_size(n->value) && shapes.count; i++)
        is_ok = narrow_each(n->reader, &shapes, branch_at(n, i), n->is_negated);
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
    for (uint32_t i = 0; is_ok && i < shapes.count; i++)
        is_ok = members_require_tag(n->reader, shapes.items[i], tag, out);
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

bool narrow_not(const Narrowing *n) {
    return narrow(n->reader, n->shape, schema_under(n->reader, n->schema, "not"), !n->is_negated, n->out);
}

// ---- "oneOf" ----
// Each branch is narrowed by refusing all others. Long lists tend to be told apart by a constant, which is quicker.

typedef struct Tag {
    const json_t *text; // a string that the branch asks for, or NULL
    const char *name;   // of the property that must be this string; NULL for the value itself
} Tag;

static const json_t *string_constant(const Reader *reader, const json_t *schema) {
    const json_t *list = json_object_get(schema, "enum");
    const json_t *constant = json_array_size(list) == 1 ? json_array_get(list, 0) : json_object_get(schema, "const");
    return json_is_string(constant) && !(reader->ref_stands_alone && json_object_get(schema, "$ref")) ? constant : NULL;
}

static Tag find_tag(Reader *reader, Schema *branch) {
    if (branch && json_object_get(branch->json, "$ref")) branch = references_follow(reader, branch);
    if (!branch || json_object_get(branch->json, "$ref")) return (Tag){0};
    const char *name;
    json_t *json;
    json_object_foreach (json_object_get(branch->json, "properties"), name, json)
        if (schema_spend(reader, 8) && string_constant(reader, json)) return (Tag){string_constant(reader, json), name};
    return (Tag){string_constant(reader, branch->json), NULL};
}

static bool lacks_tag(Reader *reader, const Shape *shape, Tag tag) {
    if (!tag.text || !schema_spend(reader, 10)) return false;
    if (tag.name) {
        const Member *member = shape->kind == KIND_OBJECT ? members_find(shape, tag.name) : NULL;
        if (!member || !member->is_required || !node_resolve(reader, node_of(member->value)) ||
            member->value->count != 1)
            return false;
        shape = member->value->shapes[0];
    }
    return shape->kind != KIND_STRING ||
           (shape->words.count && !words_find_text(&shape->words, bytes_of_string(tag.text)));
}

static bool narrow_to_only(const Narrowing *n, size_t index, const Tag *tags) {
    Shapes shapes = {0};
    bool is_ok = narrow_by_branch(n, index, &shapes);
    for (size_t i = 0; is_ok && i < json_array_size(n->value) && shapes.count; i++)
        if (i != index && (shapes.count > 1 || !lacks_tag(n->reader, shapes.items[0], tags[i])))
            is_ok = narrow_each(n->reader, &shapes, branch_at(n, i), true);
    return shapes_move(n->reader, is_ok, &shapes, n->out);
}

// Of the values that break it, those that several branches accept are lost.
bool narrow_one_of(const Narrowing *n) {
    if (!check_branches(n)) return false;
    if (n->is_negated) return intersect_branches(n);
    size_t count = json_array_size(n->value);
    Tag *tags = calloc(count, sizeof *tags);
    if (!tags) return FAIL(n->reader->error, "out of memory");
    for (size_t i = 0; i < count; i++) tags[i] = find_tag(n->reader, branch_at(n, i)); // a failure comes again below
    bool is_ok = true;
    for (size_t i = 0; is_ok && i < count; i++) is_ok = narrow_to_only(n, i, tags);
    free(tags);
    return is_ok;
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
