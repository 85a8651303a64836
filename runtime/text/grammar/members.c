#include "runtime/text/grammar/members.h"

#include "runtime/text/grammar/cursor.h"

Member *members_find(const Shape *object, const char *name) {
    const Word *key = words_find_text(&object->words, bytes_of_name(name));
    return key ? &object->members[key->index] : NULL;
}

bool node_has_key(Reader *reader, Node *keys, const Word *key, bool *has) {
    *has = false;
    if (!node_resolve(reader, keys)) return false;
    for (uint32_t i = 0; i < keys->any_of.count; i++) *has |= string_allows(keys->any_of.shapes[i], key);
    return schema_spend(reader, (size_t)keys->any_of.count * (4 + 2 * key->length));
}

bool members_get(Reader *reader, const Shape *object, const char *name, Member *member) {
    const Member *known = members_find(object, name);
    if (known) return *member = *known, true;
    *member = (Member){.value = &reader->nothing->any_of, .name = name};
    if (!words_add(&(WordSet){&member->key, 0}, bytes_of_name(name), &reader->grammar->budget, reader->error))
        return false;
    bool has = false;
    for (const KeyRegion *region = object->regions; !has && region < object->regions + object->region_count; region++) {
        if (!node_has_key(reader, region->keys, &member->key, &has)) return false;
        if (has) member->value = &region->value->any_of;
    }
    return true;
}

bool members_copy(Reader *reader, Shape *draft, size_t more) {
    Member *members = schema_take(reader, draft->member_count + more, sizeof *members);
    for (uint32_t i = 0; members && i < draft->member_count; i++) members[i] = draft->members[i];
    draft->members = members;
    return members;
}

bool members_index(Reader *reader, Shape *draft) {
    draft->words = (WordSet){schema_take(reader, draft->member_count, sizeof(Word)), draft->member_count};
    if (!draft->words.items) return false;
    for (uint32_t i = 0; i < draft->member_count; i++) {
        draft->words.items[i] = draft->members[i].key;
        draft->words.items[i].index = i;
    }
    words_sort(&draft->words);
    return schema_spend(reader, 40 * (size_t)draft->member_count);
}

bool members_add_with(Reader *reader, const Shape *object, Member member, Shapes *out) {
    Shape draft = *object;
    if (!members_copy(reader, &draft, 1)) return false;
    const Word *known = words_find_text(&draft.words, bytes_of_name(member.name));
    draft.members[known ? known->index : draft.member_count++] = member;
    return (known || members_index(reader, &draft)) && shapes_add_copy(reader, out, &draft);
}

bool members_require_tag(Reader *reader, Shape *object, const json_t *name, Shapes *out) {
    const Member *tag = members_find(object, json_string_value(name));
    if (!tag || tag->is_required) return shapes_add(reader, out, object);
    Member required = *tag;
    required.is_required = true;
    return members_add_with(reader, object, required, out);
}

bool members_are_within(Reader *reader, const Shape *object, const Shape *other) {
    if (object->kind != KIND_OBJECT || other->kind != KIND_OBJECT || object->regions != other->regions ||
        object->member_count < other->member_count || object->min_length < other->min_length ||
        object->max_length > other->max_length)
        return false;
    // With the same regions, a member that `other` lacks has no more values than its key has there.
    for (const Member *theirs = other->members + other->member_count; theirs-- > other->members;) {
        const Member *ours = &object->members[theirs - other->members];
        if (ours->name != theirs->name) ours = members_find(object, theirs->name), reader->grammar->budget.steps += 8;
        reader->grammar->budget.steps++;
        if (!ours || ours->is_required < theirs->is_required ||
            !node_is_within(reader, node_of(ours->value), node_of(theirs->value)))
            return false;
    }
    return true;
}
