// The image: a linked executable or library with data after it, which it maps at start.
//
//     code section | section | ... | section | SectionEntry[count] | ImageTrailer
//
// Integers are little-endian. Offsets count from the start of the file; each section starts on a page.
#pragma once

#include "runtime/base/mapping_guard.h"

#define IMAGE_MAGIC "INGOTIMG"
enum { IMAGE_VERSION = 1, IMAGE_ALIGNMENT = 4096, IMAGE_BLOCK_BYTES = 2 << 20 };

// Beside these, each GPU target has a "<target>.ptx" (with a zero byte at its end) and a "<target>.cubin". Those, the
// report and the sources are compressed: an LzmaHeader and then raw LZMA2.
#define SECTION_CODE "code"
#define SECTION_REPORT "report" // JSON for `ingot inspect`, as is the next
#define SECTION_SOURCES "sources"
#define SECTION_TOKENIZER "tokenizer"
#define SECTION_CONSTANTS "constants" // float32 vectors
#define SECTION_MATRICES "matrices"   // templates/layout.h

// A checksum for each IMAGE_BLOCK_BYTES of the matrices, so that many threads can check them at once.
#define SECTION_MATRIX_BLOCKS "matrix-blocks"

// In place of the matrices, their checksum. They are then in an image of their own, whose name has this ending.
#define SECTION_EXTERNAL "external"
#define WEIGHTS_ENDING ".weights"

// A draft model has sections of its own, but none for code or text. Their names start with this.
#define DRAFT_SECTIONS "draft."

typedef struct SectionEntry {
    char name[24]; // padded with zeros
    uint64_t offset, size;
    uint64_t checksum; // XXH3, 64 bits
} SectionEntry;

#define LZMA_METHOD "LZMA2" // which no zlib stream starts with

typedef struct LzmaHeader {
    uint64_t size;
    char method[8];
    char dictionary[24]; // empty, or the section that is its preset dictionary, which has none of its own
} LzmaHeader;

typedef struct ImageTrailer {
    uint64_t table_offset;
    uint64_t table_checksum;
    uint32_t section_count;
    uint32_t version;
    char magic[8];
} ImageTrailer;

typedef struct Image {
    MappedFile file;
    const SectionEntry *sections;
    uint32_t section_count;

    // An image that lies in memory and not in a file has none of these.
    _Atomic(uint8_t *) *copies; // by section; NULL until it is read
    char *path;
    int descriptor;
    FileStamp stamp; // when it was opened
    MappingGuard *guard;

    const char *prefix; // NULL unless it is a part
} Image;

typedef struct Section {
    const uint8_t *bytes; // NULL if the image has no such section
    size_t size;
    uint64_t checksum; // as the table has it
} Section;

bool image_open(Image *image, const char *path, Error *error);
void image_close(Image *image);

// The sections whose names start with `prefix`, under the rest of their names. It borrows the image, and is not closed.
static inline Image image_part(Image image, const char *prefix) {
    image.prefix = prefix;
    return image;
}

// Reads nothing. Unless image_read has been called for the section, the bytes are the file's own, and unchecked.
Section image_find(const Image *image, const char *name);

// Gives a copy, which lasts as long as the image whatever happens to the file. Fails if the section is missing or does
// not match its checksum. Any number of threads may call it.
bool image_read(const Image *image, const char *name, Section *section, Error *error);

// The same for a compressed section. The caller frees the result, which is NULL after a failure.
void *image_decompress(const Image *image, const char *name, size_t *size, Error *error);

// Also takes the sections that ingot 0.1.0 compressed: their size as a uint64_t, and then a zlib stream.
void *image_inflate(const Image *image, const char *name, size_t *size, Error *error);

// Check what the file has now: one section, and all but one. The second takes NULL for all.
bool image_verify(const Image *image, const char *name, Error *error);
bool image_verify_others(const Image *image, const char *name, Error *error);

// For a section that does not match its checksum. Returns false.
bool image_fail_as_damaged(const Image *image, const char *name, Error *error);
