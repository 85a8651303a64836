// The keywords for the properties of objects.
#include <stdlib.h>

#include "runtime/text/grammar/keywords.h"
#include "runtime/text/grammar/members.h"

// ---- What a subschema says of properties ----

typedef struct Properties {
    json_t *declared, *patterned, *required;
    Schema *rest;
} Properties;

static bool read_properties(const Narrowing *n, Properties *properties) {
    *properties =
        (Properties){(json_t *)sibling(n, "properties"), (json_t *)sibling(n, "patternProperties"),
                     (json_t *)sibling(n, "required"), schema_under(n->reader, n->schema, "additionalProperties")};
    if (properties->declared && !json_is_object(properties->declared))
        return REFUSE(n->reader, n->schema, "properties", "expected an object");
    if (properties->patterned && !json_is_object(properties->patterned))
        return REFUSE(n->reader, n->schema, "patternProperties", "expected an object");
    bool has_names = !properties->required || json_is_array(properties->required);
    for (size_t i = 0; i < json_array_size(properties->required); i++)
        has_names &= name_of(json_array_get(properties->required, i)) != NULL;
    if (!has_names) return REFUSE(n->reader, n->schema, "required", "expected an array of names");
    return properties->rest && schema_spend(n->reader, 20 + 10 * json_array_size(properties->required));
}

static const char *required_at(const Properties *properties, size_t index) {
    return json_string_value(json_array_get(properties->required, index));
}

static const json_t *declared_json(const Properties *properties, const char *name) {
    return json_object_get(properties->declared, name);
}

static Schema *declared_schema(const Narrowing *n, const char *name, const json_t *json) {
    return schema_at(n->reader, n->schema, (Place){"properties", name, -1}, json);
}

static Schema *patterned_schema(const Narrowing *n, const char *pattern, const json_t *json) {
    return schema_at(n->reader, n->schema, (Place){"patternProperties", pattern, -1}, json);
}

static Node *narrow_keys(const Narrowing *n, Node *keys, const char *pattern, bool is_negated) {
    Place place = {"patternProperties", pattern, -1};
    return node_narrow(n->reader, keys, schema_derive(n->reader, n->schema, place, pattern, "{ss}", "pattern", pattern),
                       is_negated);
}

// Is told each subschema that applies to a member. False if it fails.
typedef bool Visit(const Narrowing *n, Member *member, Schema *schema);

static bool visit_schemas(const Narrowing *n, const Properties *properties, Member *member, Visit *visit) {
    const json_t *declared = declared_json(properties, member->name);
    if (!schema_spend(n->reader, 8) || (declared && !visit(n, member, declared_schema(n, member->name, declared))))
        return false;
    bool is_additional = !declared;
    const char *pattern;
    json_t *json;
    json_object_foreach (properties->patterned, pattern, json) {
        bool matches;
        if (!node_has_key(n->reader, narrow_keys(n, n->reader->strings, pattern, false), &member->key, &matches))
            return false;
        if (matches && !visit(n, member, patterned_schema(n, pattern, json))) return false;
        is_additional &= !matches;
    }
    return !is_additional || visit(n, member, properties->rest);
}

// Such a property tends to be what tells branches apart, and is cheap to resolve.
static bool lists_values(const json_t *json) {
    return json_object_get(json, "const") || json_object_get(json, "enum");
}

// ---- Objects that obey it ----

static bool obey_schema(const Narrowing *n, Member *member, Schema *schema) {
    Reader *reader = n->reader;
    Node *before = node_of(member->value);
    bool is_excluded =
        schema && before != reader->anything && lists_values(schema->json) && node_is_refused(reader, before, schema);
    member->value = (const Union *)(is_excluded ? reader->nothing : node_narrow(reader, before, schema, false));
    return member->value;
}

// A property takes its place when it is first declared. One that is only required comes after those.
static bool order_members(const Narrowing *n, const Properties *properties, Shape *draft) {
    const Shape *object = n->shape;
    size_t more = json_object_size(properties->declared) + json_array_size(properties->required);
    draft->member_count = 0;
    if (!members_copy(n->reader, draft, object->member_count + more)) return false;
    for (const Member *member = object->members; member < object->members + object->member_count; member++)
        if (member->is_described || !declared_json(properties, member->name))
            draft->members[draft->member_count++] = *member;
    const char *name;
    json_t *json;
    json_object_foreach (properties->declared, name, json) {
        Member *member = &draft->members[draft->member_count];
        if (!members_get(n->reader, object, name, member)) return false;
        draft->member_count += !member->is_described;
        member->is_described = true;
    }
    json_t *added = json_object(); // "required" may repeat a name
    bool is_ok = true;
    for (size_t i = 0; is_ok && (name = required_at(properties, i)); i++) {
        if (declared_json(properties, name) || members_find(object, name) || json_object_get(added, name)) continue;
        is_ok = json_object_set_new(added, name, json_true())
                    ? FAIL(n->reader->error, "out of memory")
                    : members_get(n->reader, object, name, &draft->members[draft->member_count++]);
    }
    json_decref(added);
    return is_ok && members_index(n->reader, draft);
}

// Cuts a region by each pattern from `next` on, an iterator of jansson's. Adds the parts that have keys and values.
static bool split_region(const Narrowing *n, const Properties *properties, KeyRegion region, void *next,
                         bool is_additional, ByteBuffer *parts) {
    Reader *reader = n->reader;
    for (;; next = json_object_iter_next(properties->patterned, next)) {
        if (!region.value || !node_resolve(reader, region.keys)) return false;
        if (!region.keys->any_of.count || region.value == reader->nothing) return true;
        if (!next) break;
        const char *pattern = json_object_iter_key(next);
        KeyRegion matching = {
            narrow_keys(n, region.keys, pattern, false),
            node_narrow(reader, region.value, patterned_schema(n, pattern, json_object_iter_value(next)), false)};
        if (++reader->depth > MAX_SCHEMA_NESTING)
            matching.value = NULL, error_set(reader->error, "too many patterns overlap");
        bool is_ok =
            split_region(n, properties, matching, json_object_iter_next(properties->patterned, next), false, parts);
        reader->depth--;
        if (!is_ok) return false;
        if (is_additional && json_is_false(properties->rest->json) &&
            !json_object_iter_next(properties->patterned, next))
            return true;
        region.keys = narrow_keys(n, region.keys, pattern, true);
    }
    if (is_additional) region.value = node_narrow(reader, region.value, properties->rest, false);
    if (region.value && region.value != reader->nothing) bytes_append(parts, &region, sizeof region);
    return region.value &&
           (parts->size <= MAX_PARSES * sizeof region || FAIL(reader->error, "too many patterns overlap"));
}

static bool split_regions(const Narrowing *n, const Properties *properties, Shape *draft) {
    if (!json_object_size(properties->patterned) && !properties->rest->keywords &&
        !json_is_false(properties->rest->json))
        return true;
    ByteBuffer parts = {0};
    bool is_ok = true;
    for (uint32_t i = 0; is_ok && i < draft->region_count; i++)
        is_ok = split_region(n, properties, draft->regions[i], json_object_iter(properties->patterned), true, &parts);
    if (is_ok && parts.failed) is_ok = FAIL(n->reader->error, "out of memory");
    KeyRegion *regions = is_ok ? schema_take(n->reader, parts.size, 1) : NULL;
    if (regions && parts.size) memcpy(regions, parts.bytes, parts.size);
    draft->regions = regions;
    draft->region_count = parts.size / sizeof *regions;
    free(parts.bytes);
    return regions;
}

static bool lacks_required_value(const Reader *reader, const Member *member) {
    return member->is_required && node_of(member->value) == reader->nothing;
}

static bool obey_properties(const Narrowing *n, const Properties *properties) {
    Shape draft = *n->shape;
    if (!order_members(n, properties, &draft)) return false;
    const char *name;
    for (size_t i = 0; (name = required_at(properties, i)); i++) members_find(&draft, name)->is_required = true;
    for (Member *member = draft.members; member < draft.members + draft.member_count; member++) {
        if (!visit_schemas(n, properties, member, obey_schema)) return false;
        if (lacks_required_value(n->reader, member)) return true;
    }
    return split_regions(n, properties, &draft) && shapes_add_copy(n->reader, n->out, &draft);
}

// ---- Objects that break it ----

static bool is_always_refused(const Narrowing *n, const Properties *properties, const Member *member, bool is_tag) {
    const json_t *json = declared_json(properties, member->name);
    if (!member->is_required || lists_values(json) != is_tag) return false;
    if (!json && json_object_size(properties->patterned)) return false;
    return node_is_refused(n->reader, node_of(member->value),
                           json ? declared_schema(n, member->name, json) : properties->rest);
}

static bool always_breaks(const Narrowing *n, const Properties *properties) {
    const Shape *object = n->shape;
    const char *name;
    for (size_t i = 0; (name = required_at(properties, i)); i++) {
        const Member *member = members_find(object, name);
        if (member ? node_of(member->value) == n->reader->nothing : !object->region_count) return true;
    }
    for (int is_tag = 1; is_tag >= 0; is_tag--)
        for (uint32_t i = 0; i < object->member_count && schema_spend(n->reader, 6); i++)
            if (is_always_refused(n, properties, &object->members[i], is_tag)) return true;
    return false;
}

static bool break_schema(const Narrowing *n, Member *member, Schema *schema) {
    Member broken = *member;
    broken.is_required = true;
    broken.value = (const Union *)node_narrow(n->reader, node_of(member->value), schema, true);
    if (!broken.value) return false;
    Node *value = node_of(broken.value);
    if (node_resolve(n->reader, value) && !value->any_of.count) return true; // a failure comes again if it matters
    return members_add_with(n->reader, n->shape, broken, n->out);
}

static bool leave_out(const Narrowing *n, const char *name) {
    Member member;
    if (!members_get(n->reader, n->shape, name, &member)) return false;
    member.value = &n->reader->nothing->any_of;
    return member.is_required || members_add_with(n->reader, n->shape, member, n->out);
}

// An undeclared key cannot be singled out as the one that is refused, so in a plain map all of them are.
static bool break_rest(const Narrowing *n, const Properties *properties) {
    Shape draft = *n->shape;
    if (draft.member_count || draft.region_count != 1 || json_object_size(properties->declared) ||
        json_object_size(properties->patterned))
        return true;
    KeyRegion *region = schema_take(n->reader, 1, sizeof *region);
    if (!region) return false;
    *region = (KeyRegion){draft.regions->keys, node_narrow(n->reader, draft.regions->value, properties->rest, true)};
    draft.regions = region;
    return region->value && (region->value == n->reader->nothing || add_with_lengths(n, draft, 1, UNBOUNDED));
}

static bool break_properties(const Narrowing *n, const Properties *properties) {
    const Shape *object = n->shape;
    if (always_breaks(n, properties)) return keep_shape(n);
    // To leave out a key that the object does not declare loses so little that no other way is worth its alternatives.
    const char *name;
    for (size_t i = 0; (name = required_at(properties, i)); i++)
        if (!members_find(object, name)) return leave_out(n, name);
    for (size_t i = 0; (name = required_at(properties, i)); i++)
        if (!leave_out(n, name)) return false;
    for (uint32_t i = 0; i < object->member_count; i++)
        if (!visit_schemas(n, properties, &object->members[i], break_schema)) return false;
    json_t *json;
    json_object_foreach (properties->declared, name, json) {
        Member member;
        if (!object->region_count || members_find(object, name)) continue;
        if (!members_get(n->reader, object, name, &member) || !visit_schemas(n, properties, &member, break_schema))
            return false;
    }
    return break_rest(n, properties);
}

bool narrow_properties(const Narrowing *n) {
    Properties properties;
    return read_properties(n, &properties) && (n->is_negated ? break_properties : obey_properties)(n, &properties);
}

// ---- Names ----

// Objects with a key that it refuses are lost, where those are wanted.
bool narrow_property_names(const Narrowing *n) {
    Reader *reader = n->reader;
    Schema *schema = schema_under(reader, n->schema, n->keyword);
    Node *keys = node_narrow(reader, reader->strings, schema, false);
    if (!node_resolve(reader, keys)) return false;
    bool allows_all = keys->any_of.count == 1 && keys->any_of.shapes[0] == reader->strings->any_of.shapes[0];
    if (allows_all || n->is_negated) return keep_if(n, true);
    Shape draft = *n->shape;
    KeyRegion *regions = schema_take(reader, draft.region_count, sizeof *regions);
    if (!regions || !members_copy(reader, &draft, 0)) return false;
    for (Member *member = draft.members; member < draft.members + draft.member_count; member++) {
        bool is_allowed;
        if (!node_has_key(reader, keys, &member->key, &is_allowed)) return false;
        if (!is_allowed) member->value = &reader->nothing->any_of;
    }
    for (uint32_t i = 0; i < draft.region_count; i++) {
        regions[i] = (KeyRegion){node_narrow(reader, draft.regions[i].keys, schema, false), draft.regions[i].value};
        if (!regions[i].keys) return false;
    }
    draft.regions = regions;
    return shapes_add_copy(reader, n->out, &draft);
}
