// Packs the matrices of a store (packing.h) from the checkpoint, on all cores and a few megabytes at a time.
#pragma once

#include "compiler/schedule/packing.h"

// All of them as the image has them, with a bar if any is quantized on the way.
void matrices_write(const WeightStore *store, Arena *arena, ByteSink *sink, void *context);

// One at a time, in any order and without the padding between them.
typedef struct MatrixWriter MatrixWriter;
MatrixWriter *matrix_writer_open(const WeightStore *store, Arena *arena);
void matrix_writer_write(MatrixWriter *writer, const Matrix *matrix, ByteSink *sink, void *context);
void matrix_writer_close(MatrixWriter *writer);

// One of a grouped weight's experts as a weight of its own. `merged` is room for its part of a merged adapter.
Weight matrix_expert(const Weight *weight, int member, struct Change *merged);
