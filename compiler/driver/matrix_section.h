// The image's section of matrices, and the checksums by which an executable checks it.
#pragma once

#include "compiler/link/image_writer.h"
#include "compiler/schedule/packing.h"

typedef struct MatrixChecksums {
    uint64_t whole;
    LIST(uint64_t) blocks; // one for each IMAGE_BLOCK_BYTES
} MatrixChecksums;

MatrixChecksums matrix_section_write(ImageWriter *writer, const WeightStore *store, Arena *arena);

// Into the executable, whichever file has the matrices. Writes nothing if there are none.
void matrix_section_write_checksums(ImageWriter *writer, const MatrixChecksums *checksums, bool is_external);
