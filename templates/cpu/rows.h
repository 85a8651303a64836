// Row programs. A thread takes one part of one row through all of a program's loops.
#pragma once

#include "templates/cpu/fused.h"
#include "templates/cpu/worker.h"

// Transforms are written for a warp, and here one thread is all of it.
#define EACH_IN_WARP(i, count) for (int i = 0; i < (count); i++) // NOLINT(bugprone-macro-parentheses): a declaration

// clang-format off
INLINE void warp_sync(void) {}
INLINE int warp_min(int value) { return value; }
INLINE float warp_max(float value) { return value; }
INLINE float warp_sum(float value) { return value; }
// clang-format on

#include "templates/route.h"
#include "templates/sinkhorn.h"

// A map over columns, after a reduction over each group of them if it has a norm.
typedef struct RowLoop {
    int indices, part_indices; // columns, or pairs under rope
    int run;                   // that many indices in a row are adjacent in memory
    Norm norm;
    RowBody *body;
} RowLoop;

INLINE void row_loop(const void *arguments, int row, int part, const RowLoop loop) {
    const int indices = loop.norm.groups ? loop.indices / loop.norm.groups : loop.part_indices;
    const int groups = loop.part_indices / indices, run = smaller(loop.run, LANES);
    for (int group = part * groups; group < (part + 1) * groups; group++) {
        Moments norm = norm_moments(loop.norm, arguments, row, group);
        for (int i = 0; i < indices; i += run)
            loop.body(arguments, row, group * indices + i, smaller(run, indices - i), norm);
    }
}

// A function of a whole short row, such as routing.
typedef struct RowTransform {
    int width, input_width;
    NormInput *input;
    void (*transform)(const void *arguments, int row, float *workspace); // which has the results, and then the input
    Epilogue *epilogue;
} RowTransform;

INLINE void row_transform(const void *arguments, int row, float *workspace, const RowTransform loop) {
    for (int i = 0; i < loop.input_width; i += LANES) {
        int n = smaller(LANES, loop.input_width - i);
        store(workspace + loop.width + i, loop.input(arguments, row, i, n), n);
    }
    loop.transform(arguments, row, workspace);
    for (int i = 0; i < loop.width; i += LANES) {
        int n = smaller(LANES, loop.width - i);
        loop.epilogue(arguments, row, i, n, load(workspace + i, n));
    }
}

typedef void RowProgram(const void *arguments, int row, int part);

INLINE void rows(Worker *worker, const void *arguments, int row_count, int parts, RowProgram *program) {
    Share share = worker_share(worker, row_count * parts);
    for (int task = share.begin; task < share.end; task++) program(arguments, task / parts, task % parts);
}
