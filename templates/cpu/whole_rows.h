// Work that needs all of a short row at once, such as routing. Each thread is a crew, and takes rows of its own.
#pragma once

#include "templates/cpu/fused.h"
#include "templates/cpu/worker.h"

#define EACH_IN_CREW(i, count) for (int i = 0; i < (count); i++) // NOLINT(bugprone-macro-parentheses): a declaration

// clang-format off
INLINE void crew_meet(void) {}
INLINE float crew_max(float value) { return value; }
INLINE float crew_sum(float value) { return value; }
// clang-format on

#include "templates/balance.h"
#include "templates/route.h"

typedef struct WholeRows {
    int width, input_width;
    NormInput *input;
    void (*transform)(const void *arguments, int row, float *room); // which has the results, and then the input
    Epilogue *epilogue;
} WholeRows;

INLINE void whole_rows(Worker *worker, const void *arguments, int row_count, float *room, const WholeRows shape) {
    Share share = worker_share(worker, row_count);
    for (int row = share.begin; row < share.end; row++) {
        for (int i = 0; i < shape.input_width; i += LANES) {
            int n = smaller(LANES, shape.input_width - i);
            store(room + shape.width + i, shape.input(arguments, row, i, n), n);
        }
        shape.transform(arguments, row, room);
        for (int i = 0; i < shape.width; i += LANES) {
            int n = smaller(LANES, shape.width - i);
            shape.epilogue(arguments, row, i, n, load(room + i, n));
        }
    }
}
