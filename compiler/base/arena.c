#include "compiler/base/arena.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "compiler/base/diagnostic.h"
#include "runtime/base/numbers.h"

enum { BLOCK_BYTES = 1 << 20 };

typedef struct Block {
    struct Block *older;
    size_t used, size;
    alignas(max_align_t) char bytes[];
} Block;

void *arena_alloc(Arena *arena, size_t bytes) {
    bytes = round_up(bytes, alignof(max_align_t));
    Block *block = arena->blocks;
    if (!block || block->size - block->used < bytes) {
        size_t size = max_of(bytes, BLOCK_BYTES);
        block = calloc(1, sizeof *block + size);
        if (!block) fatal("out of memory (asked for %zu bytes)", size);
        block->older = arena->blocks;
        block->size = size;
        arena->blocks = block;
        arena->bytes += size;
    }
    block->used += bytes;
    return block->bytes + block->used - bytes;
}

void *arena_copy(Arena *arena, const void *bytes, size_t size) {
    void *copy = arena_alloc(arena, size + 1);
    return size ? memcpy(copy, bytes, size) : copy;
}

char *arena_vformat(Arena *arena, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    char *text = arena_alloc(arena, size);
    vsnprintf(text, size, format, again);
    va_end(again);
    return text;
}

char *arena_format(Arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = arena_vformat(arena, format, arguments);
    va_end(arguments);
    return text;
}

void *arena_grow_list(Arena *arena, void *items, int count, int *capacity, size_t item_bytes) {
    if (count < *capacity) return items;
    *capacity = max_of(4, 2 * count);
    void *larger = arena_alloc(arena, *capacity * item_bytes);
    return count ? memcpy(larger, items, count * item_bytes) : larger;
}

void arena_clear(Arena *arena) {
    Block *newest = arena->blocks;
    if (!newest) return;
    arena_free(&(Arena){.blocks = newest->older});
    memset(newest->bytes, 0, newest->used);
    newest->older = NULL, newest->used = 0;
    arena->bytes = newest->size;
}

void arena_free(Arena *arena) {
    while (arena->blocks) {
        Block *block = arena->blocks;
        arena->blocks = block->older;
        free(block);
    }
    arena->bytes = 0;
}
