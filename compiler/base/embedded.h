// The files that ingot carries inside itself, so that it works wherever it is copied: models/, the schema of specs,
// templates/, the headers that generated code includes, and under lib/ the archives that an executable links.
// cmake/embed.cmake makes the table.
#pragma once

#include <stddef.h>

typedef struct EmbeddedFile {
    const char *path;
    const char *bytes, *end; // a zero byte lies at `end`
} EmbeddedFile;

// Sorted by path, and ended by an entry whose path is NULL.
extern const EmbeddedFile embedded_files[];
