// The memory of one compilation. Everything borrows from the arena and is freed with it.
#pragma once

#include <stdarg.h>
#include <stddef.h>

typedef struct Arena {
    struct Block *blocks;
    size_t bytes; // in all blocks
} Arena;

// Zeroed. Running out of memory ends the compilation.
void *arena_alloc(Arena *arena, size_t bytes) __attribute__((returns_nonnull));
// Followed by a zero byte, so that a copy of text is a string.
void *arena_copy(Arena *arena, const void *bytes, size_t size);
char *arena_format(Arena *arena, const char *format, ...) __attribute__((format(printf, 2, 3)));
char *arena_vformat(Arena *arena, const char *format, va_list arguments);

// Takes back all that it has given, for another use.
void arena_clear(Arena *arena);
void arena_free(Arena *arena);

#define NEW(arena, Type, ...) ((Type *)arena_copy((arena), &(Type){__VA_ARGS__}, sizeof(Type)))
#define NEW_ARRAY(arena, Type, count) ((Type *)arena_alloc((arena), (size_t)(count) * sizeof(Type)))

// A list that grows in an arena. It starts zeroed.
#define LIST(Type)                                                                                                     \
    struct {                                                                                                           \
        Type *items; /* NOLINT(bugprone-macro-parentheses): a type */                                                  \
        int count, capacity;                                                                                           \
    }

// Returns `items`, or a larger copy if all `*capacity` of them are in use.
void *arena_grow_list(Arena *arena, void *items, int count, int *capacity, size_t item_bytes);

#define PUSH(arena, list, ...)                                                                                         \
    do {                                                                                                               \
        __typeof__(*(list).items) pushed_ = __VA_ARGS__;                                                               \
        (list).items = arena_grow_list((arena), (list).items, (list).count, &(list).capacity, sizeof pushed_);         \
        (list).items[(list).count++] = pushed_;                                                                        \
    } while (0)

// Declares `name` as each item in turn. The list may grow meanwhile; `break` and `continue` work.
// NOLINTBEGIN(bugprone-macro-parentheses): declarations
#define FOR_EACH(name, list)                                                                                           \
    for (int name##_index = 0, name##_left = 0; !name##_left && name##_index < (list).count; name##_index++)           \
        for (__typeof__(*(list).items) name = (list).items[(name##_left = 1, name##_index)]; name##_left;              \
             name##_left = 0)
// NOLINTEND(bugprone-macro-parentheses)

typedef LIST(const char *) StringList;
