#include "compiler/link/image_writer.h"

#include <lzma.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "compiler/base/diagnostic.h"
#include "compiler/link/workspace.h"
#include "runtime/base/numbers.h"
#include "runtime/base/staged_file.h"
#include "runtime/exec/image.h"

enum { BUFFER_BYTES = 4 << 20 };

struct ImageWriter {
    Arena *arena;
    StagedFile file;
    uint64_t size;
    char *buffer; // holds the last size % BUFFER_BYTES bytes
    LIST(SectionEntry) sections;
    XXH3_state_t *checksum; // of the open section
    const char *prefix;
};

ImageWriter *image_writer_open(Arena *arena, const char *path, int mode) {
    struct stat status;
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) fatal("cannot write %s: it is not a regular file", path);
    ImageWriter *writer = NEW(arena, ImageWriter, arena, .buffer = arena_alloc(arena, BUFFER_BYTES),
                              .checksum = XXH3_createState(), .prefix = "");
    if (!writer->checksum) fatal("out of memory");
    Error error;
    if (!staged_file_open(&writer->file, path, mode, &error)) fatal("%s", error.message);
    setbuf(writer->file.stream, NULL);
    workspace_adopt(writer->file.temporary_path);
    XXH3_64bits_reset(writer->checksum);
    return writer;
}

static void write_buffer(ImageWriter *writer, size_t size) {
    Error error;
    if (!staged_file_write(&writer->file, writer->buffer, size, &error)) fatal("%s", error.message);
}

void image_writer_add(void *context, const void *bytes, size_t size) {
    ImageWriter *writer = context;
    XXH3_64bits_update(writer->checksum, bytes, size);
    for (const char *next = bytes; size;) {
        size_t held = writer->size % BUFFER_BYTES, piece = min_of(size, BUFFER_BYTES - held);
        memcpy(writer->buffer + held, next, piece);
        writer->size += piece, next += piece, size -= piece;
        if (held + piece == BUFFER_BYTES) write_buffer(writer, BUFFER_BYTES);
    }
}

// Closes the open section, if there is one, and pads the file to a page.
static void end_section(ImageWriter *writer) {
    static const char zeros[IMAGE_ALIGNMENT];
    if (writer->sections.count) {
        SectionEntry *entry = &writer->sections.items[writer->sections.count - 1];
        entry->size = writer->size - entry->offset;
        entry->checksum = XXH3_64bits_digest(writer->checksum);
    }
    image_writer_add(writer, zeros, -writer->size % IMAGE_ALIGNMENT);
    XXH3_64bits_reset(writer->checksum);
}

void image_writer_start_section(ImageWriter *writer, const char *name) {
    end_section(writer);
    SectionEntry entry = {.offset = writer->size};
    snprintf(entry.name, sizeof entry.name, "%s%s", writer->prefix, name);
    PUSH(writer->arena, writer->sections, entry);
}

void image_writer_set_prefix(ImageWriter *writer, const char *prefix) {
    writer->prefix = prefix;
}

void image_writer_add_compressed(ImageWriter *writer, PlainSection section, PlainSection dictionary) {
    lzma_options_lzma options;
    lzma_lzma_preset(&options, 1); // on PTX, 0 is 30% larger, and 2 is 6% smaller in twice the time
    options.dict_size = max_of(dictionary.size + section.size, LZMA_DICT_SIZE_MIN);
    options.preset_dict = dictionary.bytes, options.preset_dict_size = dictionary.size;
    lzma_filter filters[] = {{LZMA_FILTER_LZMA2, &options}, {LZMA_VLI_UNKNOWN, NULL}};
    size_t room = lzma_block_buffer_bound(section.size), size = 0;
    void *stream = arena_alloc(writer->arena, room);
    if (lzma_raw_buffer_encode(filters, NULL, section.bytes, section.size, stream, &size, room) != LZMA_OK)
        fatal("out of memory");
    LzmaHeader header = {.size = section.size, .method = LZMA_METHOD};
    if (dictionary.name) snprintf(header.dictionary, sizeof header.dictionary, "%s", dictionary.name);
    image_writer_start_section(writer, section.name);
    image_writer_add(writer, &header, sizeof header);
    image_writer_add(writer, stream, size);
}

uint64_t image_writer_checksum(const ImageWriter *writer) {
    return XXH3_64bits_digest(writer->checksum);
}

size_t image_writer_finish(ImageWriter *writer) {
    end_section(writer);
    ImageTrailer trailer = {
        .table_offset = writer->size, .section_count = writer->sections.count, .version = IMAGE_VERSION};
    image_writer_add(writer, writer->sections.items, writer->sections.count * sizeof(SectionEntry));
    trailer.table_checksum = XXH3_64bits_digest(writer->checksum);
    memcpy(trailer.magic, IMAGE_MAGIC, sizeof trailer.magic);
    image_writer_add(writer, &trailer, sizeof trailer);
    XXH3_freeState(writer->checksum);

    write_buffer(writer, writer->size % BUFFER_BYTES);
    Error error;
    if (!staged_file_settle(&writer->file, &error)) fatal("%s", error.message);
    return writer->size;
}

void image_writer_commit(ImageWriter *writer) {
    workspace_ignore_interruptions();
    Error error;
    if (!staged_file_commit(&writer->file, &error)) fatal("%s", error.message);
}
