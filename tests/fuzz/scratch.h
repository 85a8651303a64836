// For the targets whose parser takes a path.
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct Scratch {
    char folder[32], path[64];
} Scratch;

// A new folder with one file.
static inline Scratch scratch_write(const char *name, const uint8_t *bytes, size_t size) {
    Scratch scratch = {.folder = "/tmp/ingot-fuzz-XXXXXX"};
    if (!mkdtemp(scratch.folder)) abort();
    snprintf(scratch.path, sizeof scratch.path, "%s/%s", scratch.folder, name);
    FILE *file = fopen(scratch.path, "we");
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0) abort();
    return scratch;
}

static inline void scratch_remove(const Scratch *scratch) {
    unlink(scratch->path);
    rmdir(scratch->folder);
}
