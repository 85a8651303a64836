#include "runtime/exec/image.h"

#include <errno.h>
#include <lzma.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "runtime/base/numbers.h"

static bool lies_within(uint64_t offset, uint64_t size, uint64_t limit) {
    return offset <= limit && size <= limit - offset;
}

// As in the file, it starts on a page and has zeros to the end of its last. The caller frees it.
static uint8_t *copy_bytes(const Image *image, uint64_t offset, size_t size, Error *error) {
    size_t padded = round_up(max_of(size, 1), IMAGE_ALIGNMENT);
    uint8_t *copy = aligned_alloc(IMAGE_ALIGNMENT, padded);
    if (!copy) return error_set(error, "out of memory"), NULL;
    memset(copy + size, 0, padded - size);
    if (file_read_at(image->descriptor, copy, size, offset)) return copy;
    error_set(error, "cannot read %s: %s", image->path, errno == ENODATA ? "it has been cut off" : strerror(errno));
    free(copy);
    return NULL;
}

static bool read_table(Image *image, Error *error) {
    size_t file_size = image->file.size;
    ImageTrailer trailer;
    if (file_size < sizeof trailer ||
        !file_read_at(image->descriptor, &trailer, sizeof trailer, file_size - sizeof trailer) ||
        memcmp(trailer.magic, IMAGE_MAGIC, sizeof trailer.magic) != 0)
        return FAIL(error, "the weights that belong at the end of this executable are missing; "
                           "it was stripped or cut off, so copy or build it again");
    if (trailer.version != IMAGE_VERSION)
        return FAIL(error, "the image has format version %u; this code reads %d", trailer.version, IMAGE_VERSION);

    uint64_t table_size = trailer.section_count * sizeof(SectionEntry);
    bool whole = lies_within(trailer.table_offset, table_size, file_size) &&
                 trailer.table_offset + table_size == file_size - sizeof trailer;
    if (whole && !(image->sections = (SectionEntry *)copy_bytes(image, trailer.table_offset, table_size, error)))
        return false;
    whole = whole && XXH3_64bits(image->sections, table_size) == trailer.table_checksum;
    for (uint32_t i = 0; whole && i < trailer.section_count; i++)
        whole = lies_within(image->sections[i].offset, image->sections[i].size, file_size);
    if (!whole) return FAIL(error, "this executable is damaged: its table of sections is not valid");
    if (!(image->copies = calloc(trailer.section_count + 1, sizeof *image->copies)))
        return FAIL(error, "out of memory");
    image->section_count = trailer.section_count;
    return true;
}

bool image_open(Image *image, const char *path, Error *error) {
    *image = (Image){0};
    if (!file_share(&image->file, path, &image->descriptor, error)) return false;
    image->stamp = file_stamp_of(image->descriptor);
    if (!(image->path = realpath(path, NULL))) image->path = strdup(path);
    if ((image->path || FAIL(error, "out of memory")) && read_table(image, error) &&
        (image->guard = mapping_guard_start(image->file, error)))
        return true;
    image_close(image);
    return false;
}

void image_close(Image *image) {
    if (!image->file.bytes) return;
    for (uint32_t i = 0; i < image->section_count; i++) free(image->copies[i]);
    free((void *)image->copies);
    free((void *)image->sections);
    free(image->path);
    mapping_guard_stop(image->guard);
    file_unmap(&image->file);
    close(image->descriptor);
    *image = (Image){0};
}

// Sections

static const char *prefix_of(const Image *image) {
    return image->prefix ? image->prefix : "";
}

static bool has_entry(const Image *image, const SectionEntry *entry) {
    return strncmp(entry->name, prefix_of(image), strlen(prefix_of(image))) == 0;
}

static const SectionEntry *find_entry(const Image *image, const char *name) {
    size_t start = strlen(prefix_of(image));
    for (const SectionEntry *entry = image->sections; entry < image->sections + image->section_count; entry++)
        if (has_entry(image, entry) && strncmp(entry->name + start, name, sizeof entry->name - start) == 0)
            return entry;
    return NULL;
}

Section image_find(const Image *image, const char *name) {
    const SectionEntry *entry = find_entry(image, name);
    if (!entry) return (Section){0};
    const uint8_t *copy = image->copies ? image->copies[entry - image->sections] : NULL;
    return (Section){copy ? copy : image->file.bytes + entry->offset, entry->size, entry->checksum};
}

bool image_fail_as_damaged(const Image *image, const char *name, Error *error) {
    if (file_stamp_of(image->descriptor).modified_ns != image->stamp.modified_ns)
        return FAIL(error, "%s has changed since it was opened", image->path);
    return FAIL(error, "%s is damaged: section '%s%.24s' does not match its checksum; copy or build it again",
                image->path, prefix_of(image), name);
}

static bool check_entry(const Image *image, const SectionEntry *entry, const uint8_t *bytes, Error *error) {
    return XXH3_64bits(bytes, entry->size) == entry->checksum ||
           image_fail_as_damaged(image, entry->name + strlen(prefix_of(image)), error);
}

bool image_verify_others(const Image *image, const char *name, Error *error) {
    const SectionEntry *left_out = name ? find_entry(image, name) : NULL;
    for (const SectionEntry *entry = image->sections; entry < image->sections + image->section_count; entry++)
        if (entry != left_out && has_entry(image, entry) &&
            !check_entry(image, entry, image->file.bytes + entry->offset, error))
            return false;
    return true;
}

bool image_verify(const Image *image, const char *name, Error *error) {
    const SectionEntry *entry = find_entry(image, name);
    if (!entry) return FAIL(error, "this executable has no section '%s%s'", prefix_of(image), name);
    return check_entry(image, entry, image->file.bytes + entry->offset, error);
}

// Of two threads that copy a section at once, the first to finish sets it.
static bool keep_copy(const Image *image, const SectionEntry *entry, Error *error) {
    _Atomic(uint8_t *) *kept = &image->copies[entry - image->sections];
    if (*kept) return true;
    uint8_t *copy = copy_bytes(image, entry->offset, entry->size, error), *none = NULL;
    bool whole = copy && check_entry(image, entry, copy, error);
    if (!whole || !atomic_compare_exchange_strong(kept, &none, copy)) free(copy);
    return whole;
}

bool image_read(const Image *image, const char *name, Section *section, Error *error) {
    const SectionEntry *entry = find_entry(image, name);
    bool whole = entry && image->copies ? keep_copy(image, entry, error) : image_verify(image, name, error);
    *section = image_find(image, name);
    return whole;
}

// Compressed sections

typedef struct Buffer {
    uint8_t *bytes;
    size_t size;
} Buffer;

static bool decode_lzma(Section section, Buffer dictionary, Buffer out) {
    if (dictionary.size + out.size > UINT32_MAX) return false;
    lzma_options_lzma options = {
        .dict_size = dictionary.size + out.size, .preset_dict = dictionary.bytes, .preset_dict_size = dictionary.size};
    lzma_filter filters[] = {{LZMA_FILTER_LZMA2, &options}, {LZMA_VLI_UNKNOWN, NULL}};
    size_t read = sizeof(LzmaHeader), size = 0;
    lzma_ret status =
        lzma_raw_buffer_decode(filters, NULL, section.bytes, &read, section.size, out.bytes, &size, out.size);
    return status == LZMA_OK && size == out.size;
}

// `bytes` is NULL after a failure.
static Buffer decompress(const Image *image, const char *name, bool is_dictionary, Error *error) {
    enum { MOST_GROWTH = 8192 }; // more than the format allows
    Section section;
    if (!image_read(image, name, &section, error)) return (Buffer){0};
    LzmaHeader header = {0};
    if (section.size > sizeof header) memcpy(&header, section.bytes, sizeof header);
    bool whole = strncmp(header.method, LZMA_METHOD, sizeof header.method) == 0 && header.size &&
                 header.size / MOST_GROWTH <= section.size;

    Buffer dictionary = {0}, out = {0};
    if (whole && header.dictionary[0]) {
        whole = !is_dictionary && memchr(header.dictionary, 0, sizeof header.dictionary);
        if (whole && !(dictionary = decompress(image, header.dictionary, true, error)).bytes) return out;
    }
    if (whole) out = (Buffer){malloc(header.size), header.size};
    whole = out.bytes && decode_lzma(section, dictionary, out);
    free(dictionary.bytes);
    if (whole) return out;
    free(out.bytes);
    error_set(error, "cannot decompress section '%s%s': it is damaged, or memory has run out", prefix_of(image), name);
    return (Buffer){0};
}

void *image_decompress(const Image *image, const char *name, size_t *size, Error *error) {
    Buffer plain = decompress(image, name, false, error);
    *size = plain.size;
    return plain.bytes;
}
