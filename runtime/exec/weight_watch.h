// The matrices are too large to copy, so they stay mapped from their file, where anything may happen to them. They are
// checked against their checksums when the model is loaded, and again whenever the file's stamp has changed.
//
// Any number of threads may use a watch. Once it has failed, it always does. A NULL watch has nothing to check.
#pragma once

#include "runtime/exec/image.h"
#include "runtime/exec/plan.h"

typedef struct WeightWatch WeightWatch;

// `weights` is the image with the matrices, which may be `executable`. It must outlast the watch. Checks run on so many
// threads.
WeightWatch *weight_watch_open(const Image *executable, const Image *weights, int threads, Error *error);
void weight_watch_close(WeightWatch *watch);

// Before any check, for one of several ranks: blocks that hold nothing of its plan's matrices are never read.
void weight_watch_narrow(WeightWatch *watch, const ModelPlan *plan);

// Before reading what may be another rank's matrix: checks its blocks that were left out, and watches them from then
// on.
bool weight_watch_include(WeightWatch *watch, const MatrixPlan *matrix, Error *error);

// The first check is the caller's, in one of two ways: of all the matrices where they are mapped, or by reading each of
// their blocks of IMAGE_BLOCK_BYTES into a buffer. The last block may be shorter.
bool weight_watch_check(WeightWatch *watch, Error *error);
bool weight_watch_read(const WeightWatch *watch, size_t block, void *to, Error *error);

// Around any reading. What it gave may be used only if both succeed. `stamp` goes from the first to the second.
bool weight_watch_begin(WeightWatch *watch, FileStamp *stamp, Error *error);
bool weight_watch_end(WeightWatch *watch, FileStamp stamp, Error *error);
