#include "tests/fuzz/refusal.h"

#include <sanitizer/lsan_interface.h>
#include <setjmp.h>

static jmp_buf refused;
static bool is_reading;

// The linker sends the calls of exit here.
_Noreturn void real_exit(int status) __asm__("__real_exit");
_Noreturn void catch_exit(int status) __asm__("__wrap_exit");

void catch_exit(int status) {
    if (is_reading) longjmp(refused, 1);
    real_exit(status);
}

bool survives(void (*read)(Arena *arena, const void *input), const void *input) {
    static Arena arena;
    volatile bool returned = false;
    __lsan_disable(); // an exit leaves the parsers' own memory behind
    is_reading = true;
    if (!setjmp(refused)) read(&arena, input), returned = true;
    is_reading = false;
    __lsan_enable();
    arena_free(&arena);
    arena = (Arena){0};
    return returned;
}
