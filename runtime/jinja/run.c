#include "runtime/jinja/run.h"

#include <inttypes.h>
#include <locale.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/text/utf8.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(bytes, size) (void)0
#define ASAN_UNPOISON_MEMORY_REGION(bytes, size) (void)0
#endif

enum { CHUNK_BYTES = 64 << 10, COPIED_BYTES_A_STEP = 32 };

typedef struct Chunk {
    struct Chunk *next;
    alignas(8) uint8_t bytes[];
} Chunk;

static bool try_work(Run *run, void (*work)(Run *run, void *context), void *context) {
    jmp_buf escape;
    run->escape = &escape;
    if (setjmp(escape)) return run->escape = NULL, false;
    work(run, context);
    return run->escape = NULL, true;
}

// Numbers and dates must not follow the locale of a program that embeds the runtime.
bool jinja_attempt(Run *run, void (*work)(Run *run, void *context), void *context) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    if (!plain) return FAIL(run->error, "out of memory");
    locale_t before = uselocale(plain);
    bool done = try_work(run, work, context);
    uselocale(before);
    freelocale(plain);
    return done;
}

void jinja_release(Run *run) {
    for (Chunk *next; run->chunks; run->chunks = next) {
        next = run->chunks->next;
        free(run->chunks);
    }
}

void jinja_fail(Run *run, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(run->error->message, sizeof run->error->message, format, arguments);
    va_end(arguments);
    if (run->line) error_prefix(run->error, "line %d", run->line);
    longjmp(*run->escape, 1);
}

int jinja_shown_size(ByteView text, size_t most) {
    return utf8_scan(bytes_between(text, 0, min_of(text.size, most))).valid_size;
}

void jinja_spend(Run *run, uint64_t steps) {
    if (steps > run->limits.steps - run->steps)
        jinja_fail(run, "the template takes more than the limit of %" PRIu64 " steps", run->limits.steps);
    run->steps += steps;
}

void jinja_enter(Run *run) {
    jinja_spend(run, 1);
    if (++run->depth > JINJA_MAX_DEPTH)
        jinja_fail(run, "calls or values nest deeper than the limit of %d levels", JINJA_MAX_DEPTH);
}

static _Noreturn void fail_for_memory(Run *run) {
    jinja_fail(run, "the template needs more than the limit of %zu MiB of memory", run->limits.memory_bytes >> 20);
}

static uint8_t *add_chunk(Run *run, size_t size) {
    if (size > run->limits.memory_bytes - run->memory_bytes) fail_for_memory(run);
    Chunk *chunk = malloc(sizeof *chunk + size);
    if (!chunk) jinja_fail(run, "out of memory");
    chunk->next = run->chunks;
    run->chunks = chunk;
    run->memory_bytes += size;
    return chunk->bytes;
}

void *jinja_allocate(Run *run, size_t count, size_t item_bytes) {
    size_t size;
    if (__builtin_mul_overflow(count, item_bytes, &size)) fail_for_memory(run);
    if (size > CHUNK_BYTES / 8) return add_chunk(run, size);
    size_t taken = round_up(size + 1, 8); // with a gap, in which the address sanitizer sees an overrun
    if (taken > run->free_size) {
        run->free_bytes = add_chunk(run, CHUNK_BYTES);
        run->free_size = CHUNK_BYTES;
        ASAN_POISON_MEMORY_REGION(run->free_bytes, CHUNK_BYTES);
    }
    uint8_t *bytes = run->free_bytes;
    run->free_bytes += taken;
    run->free_size -= taken;
    ASAN_UNPOISON_MEMORY_REGION(bytes, size);
    return bytes;
}

static void reserve(Run *run, Buffer *buffer, size_t more) {
    if (buffer->bytes && more <= buffer->capacity - buffer->size) return;
    if (more > run->limits.memory_bytes) fail_for_memory(run);
    buffer->capacity = max_of(2 * buffer->capacity, buffer->size + more);
    uint8_t *grown = jinja_allocate(run, buffer->capacity, 1);
    if (buffer->bytes) memcpy(grown, buffer->bytes, buffer->size);
    buffer->bytes = grown;
}

void jinja_append(Run *run, Buffer *buffer, const void *bytes, size_t size) {
    jinja_spend(run, 1 + size / COPIED_BYTES_A_STEP);
    if (!size) return;
    reserve(run, buffer, size);
    memcpy(buffer->bytes + buffer->size, bytes, size);
    buffer->size += size;
}

void jinja_put(Run *run, Buffer *buffer, ByteView text) {
    jinja_append(run, buffer, text.bytes, text.size);
}

void jinja_put_repeated(Run *run, Buffer *buffer, ByteView text, int64_t times) {
    size_t size;
    if (times <= 0 || !text.size) return;
    if (__builtin_mul_overflow(text.size, times, &size)) fail_for_memory(run);
    reserve(run, buffer, size);
    while (times--) jinja_put(run, buffer, text);
}

void jinja_printf(Run *run, Buffer *buffer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    jinja_spend(run, 16 + size);
    reserve(run, buffer, size + 1);
    va_start(arguments, format);
    buffer->size += vsnprintf((char *)buffer->bytes + buffer->size, size + 1, format, arguments);
    va_end(arguments);
}
