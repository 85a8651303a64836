// Writes the executable: linked code, then an image (runtime/exec/image.h). It appears under its name all at once
// and complete, or not at all.
#pragma once

#include <stdint.h>

#include "compiler/base/arena.h"

typedef struct ImageWriter ImageWriter;

// Finds out now whether `path` can be written.
ImageWriter *image_writer_open(Arena *arena, const char *path, int mode);

// Appends to the latest section. `context` is an ImageWriter, so that this is a ByteSink.
void image_writer_add(void *context, const void *bytes, size_t size);
void image_writer_start_section(ImageWriter *writer, const char *name);

// Of the names of the sections that follow, which image_part takes off again. It is "" at first.
void image_writer_set_prefix(ImageWriter *writer, const char *prefix);

typedef struct PlainSection {
    const char *name;
    const void *bytes;
    uint64_t size;
} PlainSection;

// A whole section, for image_decompress. What it shares with `dictionary`, which is zero or one that was
// added without a dictionary, takes next to no room.
void image_writer_add_compressed(ImageWriter *writer, PlainSection section, PlainSection dictionary);

// Of the latest section, so far.
uint64_t image_writer_checksum(const ImageWriter *writer);

// Writes all that is left, and returns the file's size. Only committing then gives the file its name.
size_t image_writer_finish(ImageWriter *writer);
void image_writer_commit(ImageWriter *writer);
