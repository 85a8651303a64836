// The input is a tuning file. What ingot writes for one that it has read must read back as the same.
#include "compiler/spec/spec.h"
#include "compiler/spec/tuning.h"
#include "tests/fuzz/refusal.h"
#include "tests/fuzz/scratch.h"

static bool was_accepted;

static const char *rewritten(Arena *arena, const SourceFile *file) {
    Tuning tuning = {.arena = arena};
    tuning_read(&tuning, file);
    return tuning_text(&tuning);
}

static void read_twice(Arena *arena, const void *path) {
    const char *text = rewritten(arena, spec_read_source(arena, path, "a tuning file", (Location){0}));
    was_accepted = true;
    if (!text_equal(text, rewritten(arena, &(SourceFile){"rewritten", text, .size = strlen(text)}))) abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Scratch scratch = scratch_write("tuning.yaml", bytes, size);
    was_accepted = false;
    if (!survives(read_twice, scratch.path) && was_accepted) abort();
    scratch_remove(&scratch);
    return 0;
}
