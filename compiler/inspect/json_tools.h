// Jansson, as the report is made and read with it.
#pragma once

#include <jansson.h>

#include "compiler/base/text.h"

// Making

// json_pack, for a format that fits its values. Names from outside go in as "o", through json_name.
json_t *json_make(const char *format, ...);

// A string of any bytes: those that are not UTF-8 become U+FFFD.
json_t *json_name(Arena *arena, const char *name);

// Takes `item`, and returns where `array` has it or an equal one.
int json_append_once(json_t *array, json_t *item);

// In ASCII. `flags` are Jansson's.
const char *json_text(Arena *arena, const json_t *value, size_t flags);

// Reading. A report may come from any file, so what is missing reads as empty.

static inline const char *string_at(const json_t *object, const char *key) {
    const char *string = json_string_value(json_object_get(object, key));
    return string ? string : "";
}

static inline double number_at(const json_t *object, const char *key) {
    return json_number_value(json_object_get(object, key));
}

// The first item of an array whose `key` is this string, or NULL.
const json_t *json_item_with(const json_t *array, const char *key, const char *string);

// Declares `name` as each item of an array in turn. `break` does not work.
// NOLINTBEGIN(bugprone-macro-parentheses): declarations
#define FOR_EACH_ITEM(name, array)                                                                                     \
    for (size_t name##_index = 0; name##_index < json_array_size(array); name##_index++)                               \
        for (const json_t *name = json_array_get(array, name##_index); name; name = NULL)
// NOLINTEND(bugprone-macro-parentheses)
