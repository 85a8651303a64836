// The input is an image. It is read as it is, and again with its checksums put right, since no mutation gets past
// those. The sections of an image that is accepted must lie within it.
#include <xxhash.h>

#include "runtime/exec/image.h"
#include "tests/fuzz/scratch.h"

static void seal(uint8_t *file, size_t size) {
    ImageTrailer trailer;
    if (size < sizeof trailer) return;
    size_t end = size - sizeof trailer;
    memcpy(&trailer, file + end, sizeof trailer);
    if (trailer.section_count > end / sizeof(SectionEntry)) return;
    trailer.table_offset = end - trailer.section_count * sizeof(SectionEntry);
    for (size_t place = trailer.table_offset; place < end; place += sizeof(SectionEntry)) {
        SectionEntry entry;
        memcpy(&entry, file + place, sizeof entry);
        if (entry.offset <= size && entry.size <= size - entry.offset)
            entry.checksum = XXH3_64bits(file + entry.offset, entry.size);
        memcpy(file + place, &entry, sizeof entry);
    }
    trailer.table_checksum = XXH3_64bits(file + trailer.table_offset, end - trailer.table_offset);
    memcpy(file + end, &trailer, sizeof trailer);
}

static void read_image(const uint8_t *bytes, size_t size) {
    Scratch scratch = scratch_write("model", bytes, size);
    Image image;
    Error error;
    bool opened = image_open(&image, scratch.path, &error);
    scratch_remove(&scratch);
    if (!opened) return;
    image_verify_others(&image, SECTION_MATRICES, &error);
    for (const SectionEntry *entry = image.sections; entry < image.sections + image.section_count; entry++) {
        if (entry->offset > size || entry->size > size - entry->offset) abort();
        char name[sizeof entry->name + 1] = "";
        memcpy(name, entry->name, sizeof entry->name);
        size_t plain_size;
        free(image_inflate(&image, name, &plain_size, &error));
    }
    image_close(&image);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    read_image(bytes, size);
    uint8_t *sealed = malloc(size + 1);
    if (!sealed) abort();
    memcpy(sealed, bytes, size);
    seal(sealed, size);
    read_image(sealed, size);
    free(sealed);
    return 0;
}
