#include "runtime/formats/image.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>
#include <zlib.h>

enum { MOST_INFLATION = 1032 }; // that the format allows

static bool lies_within(uint64_t offset, uint64_t size, uint64_t limit) {
    return offset <= limit && size <= limit - offset;
}

static bool read_table(Image *image, Error *error) {
    const MappedFile *file = &image->file;
    ImageTrailer trailer = {0};
    if (file->size >= sizeof trailer) memcpy(&trailer, file->bytes + file->size - sizeof trailer, sizeof trailer);
    if (memcmp(trailer.magic, IMAGE_MAGIC, sizeof trailer.magic) != 0)
        return FAIL(error, "the weights that belong at the end of this executable are missing; "
                           "it was stripped or cut off, so copy or build it again");
    if (trailer.version != IMAGE_VERSION)
        return FAIL(error, "the image has format version %u; this code reads %d", trailer.version, IMAGE_VERSION);

    uint64_t table_size = trailer.section_count * sizeof(SectionEntry);
    bool whole = trailer.table_offset % alignof(SectionEntry) == 0 &&
                 lies_within(trailer.table_offset, table_size, file->size) &&
                 XXH3_64bits(file->bytes + trailer.table_offset, table_size) == trailer.table_checksum;
    if (whole) image->sections = (const SectionEntry *)(file->bytes + trailer.table_offset);
    for (uint32_t i = 0; whole && i < trailer.section_count; i++)
        whole = lies_within(image->sections[i].offset, image->sections[i].size, file->size);
    if (!whole) return FAIL(error, "this executable is damaged: its table of sections is not valid");
    image->section_count = trailer.section_count;
    return true;
}

bool image_open(Image *image, const char *path, Error *error) {
    *image = (Image){0};
    if (!file_map(&image->file, path, error)) return false;
    if (read_table(image, error)) return true;
    image_close(image);
    return false;
}

void image_close(Image *image) {
    file_unmap(&image->file);
    *image = (Image){0};
}

static const SectionEntry *find_entry(const Image *image, const char *name) {
    for (uint32_t i = 0; i < image->section_count; i++)
        if (strncmp(image->sections[i].name, name, sizeof image->sections[i].name) == 0) return &image->sections[i];
    return NULL;
}

Section image_find(const Image *image, const char *name) {
    const SectionEntry *entry = find_entry(image, name);
    return entry ? (Section){image->file.bytes + entry->offset, entry->size, entry->checksum} : (Section){0};
}

static bool check_entry(const Image *image, const SectionEntry *entry, Error *error) {
    return XXH3_64bits(image->file.bytes + entry->offset, entry->size) == entry->checksum ||
           FAIL(error, "this executable is damaged: section '%.24s' does not match its checksum", entry->name);
}

bool image_verify(const Image *image, Error *error) {
    for (uint32_t i = 0; i < image->section_count; i++)
        if (!check_entry(image, &image->sections[i], error)) return false;
    return true;
}

bool image_read(const Image *image, const char *name, Section *section, Error *error) {
    const SectionEntry *entry = find_entry(image, name);
    if (!entry) return FAIL(error, "this executable has no section '%s'", name);
    *section = image_find(image, name);
    return check_entry(image, entry, error);
}

void *image_inflate(const Image *image, const char *name, size_t *size, Error *error) {
    Section section;
    uint64_t stated = 0;
    if (!image_read(image, name, &section, error)) return NULL;
    if (section.size > sizeof stated) memcpy(&stated, section.bytes, sizeof stated);
    uLongf inflated = stated;
    void *bytes = stated && stated / MOST_INFLATION <= section.size ? malloc(stated) : NULL;
    if (bytes && uncompress(bytes, &inflated, section.bytes + sizeof stated, section.size - sizeof stated) == Z_OK &&
        inflated == stated)
        return *size = stated, bytes;
    free(bytes);
    return error_set(error, "cannot inflate section '%s': it is damaged, or memory has run out", name), NULL;
}
