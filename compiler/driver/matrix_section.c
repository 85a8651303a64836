#include "compiler/driver/matrix_section.h"

#include <xxhash.h>

#include "compiler/base/diagnostic.h"
#include "compiler/schedule/matrix_writer.h"
#include "runtime/base/numbers.h"
#include "runtime/exec/image.h"

typedef struct MatrixSection {
    Arena *arena;
    ImageWriter *writer;
    MatrixChecksums checksums;
    XXH3_state_t *block;
    size_t block_bytes; // so far
} MatrixSection;

static void end_block(MatrixSection *section) {
    PUSH(section->arena, section->checksums.blocks, XXH3_64bits_digest(section->block));
    XXH3_64bits_reset(section->block);
    section->block_bytes = 0;
}

static void add(void *context, const void *bytes, size_t size) {
    MatrixSection *section = context;
    for (const char *next = bytes; size;) {
        size_t piece = min_of(size, IMAGE_BLOCK_BYTES - section->block_bytes);
        XXH3_64bits_update(section->block, next, piece);
        image_writer_add(section->writer, next, piece);
        section->block_bytes += piece, next += piece, size -= piece;
        if (section->block_bytes == IMAGE_BLOCK_BYTES) end_block(section);
    }
}

MatrixChecksums matrix_section_write(ImageWriter *writer, const WeightStore *store, Arena *arena) {
    MatrixSection section = {arena, writer, .block = XXH3_createState()};
    if (!section.block) fatal("out of memory");
    XXH3_64bits_reset(section.block);
    image_writer_start_section(writer, SECTION_MATRICES);
    matrices_write(store, arena, add, &section);
    if (section.block_bytes) end_block(&section);
    XXH3_freeState(section.block);
    section.checksums.whole = image_writer_checksum(writer);
    return section.checksums;
}

void matrix_section_write_checksums(ImageWriter *writer, const MatrixChecksums *checksums, bool is_external) {
    if (!checksums->blocks.count) return;
    if (is_external) {
        image_writer_start_section(writer, SECTION_EXTERNAL);
        image_writer_add(writer, &checksums->whole, sizeof checksums->whole);
    }
    image_writer_start_section(writer, SECTION_MATRIX_BLOCKS);
    image_writer_add(writer, checksums->blocks.items, checksums->blocks.count * sizeof(uint64_t));
}
