// Text that grows in an arena, and small things to do with strings.
#pragma once

#include <stdbool.h>
#include <string.h>

#include "compiler/base/arena.h"

typedef struct Text {
    Arena *arena;
    char *chars; // always a string
    size_t length, capacity;
} Text;

Text text_new(Arena *arena);
void text_append(Text *text, const char *chars, size_t length);
void text_add(Text *text, const char *format, ...) __attribute__((format(printf, 2, 3)));

const char *text_join(Arena *arena, StringList strings, const char *separator);
const char *text_replace(Arena *arena, const char *string, const char *old, const char *replacement);

// `string` with every character but letters, digits and those of `allowed` turned into an underscore. Names from specs
// and checkpoints pass through here on their way into generated identifiers and comments.
const char *text_only(Arena *arena, const char *string, const char *allowed);

// `string` as a C string literal.
const char *text_literal(Arena *arena, const char *string);

// The candidate that takes the fewest edits to become `name`, or NULL if there are none.
const char *text_nearest(const char *name, StringList candidates);

// "; did you mean 'x'?" for the candidate nearest to `name`, or "" if there are no candidates.
const char *text_suggest(Arena *arena, const char *name, StringList candidates);

// Whether a shell pattern matches the whole of a module's path, or its end from after a dot.
bool text_matches_path(const char *pattern, const char *path);

bool text_is_among(const char *string, StringList strings);

// Adds `string` unless the list has it.
void text_add_once(Arena *arena, StringList *strings, const char *string);

static inline bool text_equal(const char *a, const char *b) {
    return strcmp(a, b) == 0;
}

static inline bool text_starts_with(const char *string, const char *start) {
    return strncmp(string, start, strlen(start)) == 0;
}

static inline bool text_ends_with(const char *string, const char *end) {
    return strlen(string) >= strlen(end) && text_equal(string + strlen(string) - strlen(end), end);
}
