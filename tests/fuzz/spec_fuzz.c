// The input is a spec: YAML, with the layer language inside it.
#include <sanitizer/lsan_interface.h>
#include <setjmp.h>

#include "compiler/spec/spec.h"
#include "tests/fuzz/scratch.h"

static jmp_buf refused;
static bool is_reading;

// The compiler exits on bad input. The linker sends its calls here.
_Noreturn void real_exit(int status) __asm__("__real_exit");
_Noreturn void catch_exit(int status) __asm__("__wrap_exit");

void catch_exit(int status) {
    if (is_reading) longjmp(refused, 1);
    real_exit(status);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static Arena arena;
    Scratch scratch = scratch_write("spec.yaml", bytes, size);
    __lsan_disable(); // an exit leaves the parsers' own memory behind
    is_reading = true;
    if (!setjmp(refused)) spec_read(&arena, scratch.path);
    is_reading = false;
    __lsan_enable();
    arena_free(&arena);
    arena = (Arena){0};
    scratch_remove(&scratch);
    return 0;
}
