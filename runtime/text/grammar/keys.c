#include "runtime/text/grammar/keys.h"

static uint32_t needed_from(const Shape *object, uint32_t index) {
    return index < object->member_count ? object->members[index].required_count : 0;
}

bool keys_are_enough(const Parse *parse) {
    return !needed_from(parse->shape, parse->count) && parse->size >= parse->shape->min_length;
}

bool keys_allow_member(const Parse *parse, uint32_t room, uint32_t index, size_t *steps) {
    const Shape *object = parse->shape;
    if (index < parse->count || object->members[index].value->nesting > room) return false;
    if (needed_from(object, index) != needed_from(object, parse->count)) return false; // it would skip one
    uint32_t size = parse->size + 1;
    if (size + needed_from(object, index + 1) > object->max_length) return false;
    return size >= object->min_length ||
           shape_has_keys(object, index + 1, parse->other_count, object->min_length - size, room, steps);
}

bool keys_allow_other(const Parse *parse, uint32_t room, const Union *value) {
    return value->nesting <= room && !needed_from(parse->shape, parse->count) && parse->size < parse->shape->max_length;
}

bool keys_must_differ(const Parse *parse) {
    return parse->shape->is_distinct && parse->size < parse->shape->min_length;
}

// Without a maximum, counting stops where it no longer matters, so that states repeat.
void keys_count(Parse *parse, const Word *key) {
    const Shape *object = parse->shape;
    if (key) parse->count = key->index + 1;
    if (object->max_length != UNBOUNDED || parse->size < object->min_length) parse->size++;
    parse->other_count = parse->size < object->min_length ? parse->other_count + !key : 0;
}

bool shape_has_keys(const Shape *object, uint32_t index, uint32_t other_count, uint32_t wanted, uint32_t room,
                    size_t *steps) {
    if (object->rest->nesting <= room) return true;
    uint32_t count = 0;
    for (uint32_t i = 0; i < object->name_count; i++, ++*steps)
        if (object->names[i].value->nesting <= room) count += object->names[i].least_count;
    count = count > other_count ? count - other_count : 0;
    for (; index < object->member_count && count < wanted; index++, ++*steps)
        count += object->members[index].value->nesting <= room;
    return count >= wanted;
}
