// What a calibration leaves, as one file: each matrix's rows of codes, then their places and formats, then the
// held-out tokens.
#pragma once

#include "compiler/calibrate/corpus.h"
#include "compiler/calibrate/subject.h"
#include "compiler/weights/code_row.h"

typedef struct ResultWriter ResultWriter;

ResultWriter *results_start(const Subject *subject, const char *path);

// Some of a member's rows, in any order, once the matrix's format is settled.
void results_add_rows(ResultWriter *writer, const AutoMatrix *matrix, int member, int first, int count,
                      const CodeRow *rows);

MappedFile results_finish(ResultWriter *writer, const Corpus *corpus);

// Sets the allocations' steps, the matrices' codes and the held-out tokens. The file must stay mapped.
void results_read(MappedFile file, const Subject *subject, const Corpus *corpus);
