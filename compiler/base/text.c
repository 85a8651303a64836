#include "compiler/base/text.h"

#include <ctype.h>
#include <fnmatch.h>
#include <limits.h>

#include "runtime/base/numbers.h"

Text text_new(Arena *arena) {
    return (Text){.arena = arena, .chars = arena_alloc(arena, 64), .capacity = 64};
}

void text_append(Text *text, const char *chars, size_t length) {
    if (text->length + length >= text->capacity) {
        text->capacity = 2 * (text->length + length);
        text->chars = memcpy(arena_alloc(text->arena, text->capacity), text->chars, text->length);
    }
    memcpy(text->chars + text->length, chars, length);
    text->length += length;
}

void text_add(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *piece = arena_vformat(text->arena, format, arguments);
    va_end(arguments);
    text_append(text, piece, strlen(piece));
}

const char *text_join(Arena *arena, StringList strings, const char *separator) {
    Text text = text_new(arena);
    FOR_EACH (string, strings) text_add(&text, "%s%s", string_index ? separator : "", string);
    return text.chars;
}

const char *text_replace(Arena *arena, const char *string, const char *old, const char *replacement) {
    Text text = text_new(arena);
    for (const char *found; *old && (found = strstr(string, old)); string = found + strlen(old)) {
        text_append(&text, string, found - string);
        text_append(&text, replacement, strlen(replacement));
    }
    text_append(&text, string, strlen(string));
    return text.chars;
}

const char *text_only(Arena *arena, const char *string, const char *allowed) {
    char *copy = arena_copy(arena, string, strlen(string));
    for (char *c = copy; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr(allowed, *c)) *c = '_';
    return copy;
}

const char *text_literal(Arena *arena, const char *string) {
    Text text = text_new(arena);
    text_add(&text, "\"");
    for (const unsigned char *c = (const unsigned char *)string; *c; c++) {
        bool plain = isprint(*c) && !strchr("\"\\?", *c); // a question mark could start a trigraph
        text_add(&text, plain ? "%c" : "\\%03o", *c);
    }
    text_add(&text, "\"");
    return text.chars;
}

static bool same_letter(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

// How many characters must be added, dropped, replaced or swapped to make the openings of two strings equal.
static int edit_distance(const char *a, const char *b) {
    enum { COMPARED = 128 };
    int rows[3][COMPARED + 1] = {0}, a_length = strnlen(a, COMPARED), b_length = strnlen(b, COMPARED);
    for (int j = 0; j <= b_length; j++) rows[0][j] = j;
    for (int i = 1; i <= a_length; i++) {
        int *row = rows[i % 3], *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        row[0] = i;
        for (int j = 1; j <= b_length; j++) {
            row[j] = min_of(above[j - 1] + !same_letter(a[i - 1], b[j - 1]), 1 + min_of(above[j], row[j - 1]));
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) && same_letter(a[i - 2], b[j - 1]))
                row[j] = min_of(row[j], two_above[j - 2] + 1);
        }
    }
    return rows[a_length % 3][b_length];
}

const char *text_nearest(const char *name, StringList candidates) {
    const char *nearest = NULL;
    int least = INT_MAX;
    FOR_EACH (candidate, candidates) {
        int distance = edit_distance(name, candidate);
        if (distance < least) least = distance, nearest = candidate;
    }
    return nearest;
}

const char *text_suggest(Arena *arena, const char *name, StringList candidates) {
    const char *nearest = text_nearest(name, candidates);
    return nearest ? arena_format(arena, "; did you mean '%s'?", nearest) : "";
}

bool text_is_among(const char *string, StringList strings) {
    FOR_EACH (other, strings)
        if (text_equal(other, string)) return true;
    return false;
}

void text_add_once(Arena *arena, StringList *strings, const char *string) {
    if (!text_is_among(string, *strings)) PUSH(arena, *strings, string);
}

bool text_matches_path(const char *pattern, const char *path) {
    for (const char *dot; fnmatch(pattern, path, 0) != 0; path = dot + 1)
        if (!(dot = strchr(path, '.'))) return false;
    return true;
}
