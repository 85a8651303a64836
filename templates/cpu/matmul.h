// A product with its prologue and epilogue. Threads claim panels, and take a block of rows through each in order, so a
// panel comes from memory once for the block and an epilogue may hold a convolution.
#pragma once

#include "templates/cpu/adapt.h"
#include "templates/cpu/multiply.h"

// What can be tuned (docs/tuning.md).
typedef struct Pace {
    int streams, prefetch_bytes; // of a few rows
    int block_rows;              // of many: how many go through all the panels before the next do
} Pace;

typedef struct Matmul {
    const Multiplier *multiplier;
    Layout layout;
    Rounding rounding;
    int width, panels; // `width` is the input's
    int run;           // that many pairs in a row are adjacent in the results
    Pace pace;
    Norm norm;
    Prologue *prologue;
    PairEpilogue *epilogue;
    Site site; // with a shrunk_width of 0 if adapters cannot change this product
} Matmul;

// Whether each thread stages the input for itself. For a little, that is quicker than meeting at a barrier.
INLINE bool stages_alone(Layout layout, int rows) {
    enum { MOST_ROWS = 4, MOST_NUMBERS = 4096 };
    return rows == 1 || (rows <= MOST_ROWS && rows * layout.columns <= MOST_NUMBERS);
}

enum { CLAIMED_BYTES = 48 << 10 }; // of weights, times rows

// Rows that meet one matrix: all of a step's, or those that a member of a grouped product has.
typedef struct Batch {
    MatmulWeights weights;
    const int *rows; // what the prologue and the epilogue call each; null if that is its index
    int count;
    char *staged;
    const Site *site; // null if no adapter changes them
} Batch;

// Runs the prologue over one of the rows and stages it, by way of `plain`, which has room for two padded rows.
INLINE void stage_row(const Matmul shape, const void *arguments, Batch batch, int index, float *plain) {
    const MatmulWeights weights = batch.weights;
    const int row = batch.rows ? batch.rows[index] : index;
    const int groups = shape.norm.groups ? shape.norm.groups : 1, width = shape.width / groups;
    const int padded = shape.layout.columns;
    float *computed = weights.order ? plain + padded : plain;
    for (int group = 0; group < groups; group++) {
        Moments norm = norm_moments(shape.norm, arguments, row, group);
        for (int i = 0; i < width; i += LANES) {
            int column = group * width + i, n = width % LANES ? smaller(LANES, width - i) : LANES;
            store(computed + column, shape.prologue(arguments, row, column, n, norm), n);
        }
    }
    if (batch.site) {
        memcpy(kept_input(batch.site, index), computed, shape.width * sizeof *computed);
        memset(kept_input(batch.site, index) + shape.width, 0, (shape.site.columns - shape.width) * sizeof *computed);
    }
    for (int column = weights.order ? 0 : shape.width; column < padded; column++)
        plain[column] = weights.order && weights.order[column] >= 0 ? computed[weights.order[column]] : 0;
    if (shape.rounding != ROUND_PLAINLY) round_to_e4m3(shape.layout, shape.rounding, weights.input_scale, plain);
    const Layout sizes = shape.layout;
    shape.multiplier->stage(&sizes, plain, batch.staged + staged_offset(shape.layout, index));
}

// Runs the epilogue over `count` rows of a panel's results.
INLINE void finish(const Matmul shape, const void *arguments, Batch batch, const float *results, int count, int row,
                   int panel) {
    const int n = smaller(shape.run, LANES);
    for (; count > 0; count--, results += PANEL_ROWS, row++)
        for (int i = 0; i < PANEL_PAIRS; i += n)
            shape.epilogue(arguments, batch.rows ? batch.rows[row] : row, panel * PANEL_PAIRS + i, n,
                           load(results + i, n), load(results + PANEL_PAIRS + i, n));
}

// A few rows may read several long runs of panels at once. A task is then a panel of each.
INLINE int panel_tasks(const Matmul shape, int rows) {
    const int streams = smaller(shape.pace.streams, MOST_STREAMS);
    return rows <= streamed_rows(shape.layout) ? (shape.panels + streams - 1) / streams : shape.panels;
}

// Takes some rows of a staged batch, from a whole tile on, through a task's panels and the epilogue.
INLINE void multiply_task(const Matmul shape, const void *arguments, Batch batch, Share rows, int panel) {
    const Layout layout = shape.layout, sizes = layout;
    const size_t stride = panel_bytes(layout);
    const char *start = batch.weights.panels + panel * stride;
    const Site *site = batch.site;
    _Alignas(CACHE_LINE) float results[MOST_PASS_ROWS * PANEL_ROWS];
    if (batch.count <= streamed_rows(layout)) {
        const int count = streamed_rows(layout) > 1 ? batch.count : 1, length = panel_tasks(shape, count);
        const int panels = (shape.panels - panel + length - 1) / length;
        for (int i = 0; site && i < panels; i++) fetch_up(site, 0, count, panel + i * length);
        shape.multiplier->stream(&sizes, count, panels, start, length * stride, shape.pace.prefetch_bytes, batch.staged,
                                 results);
        for (float *own = results; panel < shape.panels; panel += length, own += count * PANEL_ROWS) {
            if (site) expand(site, 0, count, panel, own);
            finish(shape, arguments, batch, own, count, 0, panel);
        }
        return;
    }
    Lookahead ahead = look_ahead(layout, rows.end - rows.begin, start + stride);
    if (site) fetch_up(site, rows.begin, rows.end - rows.begin, panel);
    for (int row = rows.begin; row < rows.end; row += pass_rows(layout)) {
        int count = smaller(pass_rows(layout), rows.end - row);
        shape.multiplier->pass(&sizes, count, start, batch.staged + staged_offset(layout, row), &ahead, results);
        if (site) expand(site, row, count, panel, results);
        finish(shape, arguments, batch, results, count, row, panel);
    }
}

// Weights are all that may be touched before the wait. The last thread to come has no time for more than their start.
INLINE void wait_for_input(Worker *worker, const Matmul shape, const char *panels, int row_count) {
    Share own = worker_share(worker, panel_tasks(shape, row_count));
    const char *start = panels + own.begin * panel_bytes(shape.layout);
    worker_wait_fetching(worker, start, (own.end - own.begin) * panel_bytes(shape.layout));
    for (int line = 0; line < shape.pace.prefetch_bytes; line += CACHE_LINE) __builtin_prefetch(start + line, 0, 2);
}

INLINE void matmul(Worker *worker, const void *arguments, int row_count, MatmulWeights weights, const Matmul shape) {
    prepare_to_multiply(shape.layout);
    wait_for_input(worker, shape, weights.panels, row_count);
    const Site adaptable = shape.site,
               *site = adaptable.shrunk_width && is_adapted(&adaptable, row_count) ? &adaptable : NULL;
    bool alone = stages_alone(shape.layout, row_count) && !site;
    float *plain = worker->own;
    Batch batch = {weights, NULL, row_count, alone ? (char *)(plain + 2 * shape.layout.columns) : worker->shared, site};
    Share rows = alone ? (Share){0, row_count} : worker_share(worker, row_count);
    for (int row = rows.begin; row < rows.end; row++) stage_row(shape, arguments, batch, row, plain);
    if (site) {
        worker_wait(worker);
        shrink(worker, site, row_count);
    }
    // A claim waits for the results before it to be stored, so it must bring enough work to be worth that.
    const int tasks = panel_tasks(shape, row_count),
              claimed = 1 + CLAIMED_BYTES / (panel_bytes(shape.layout) * row_count);
    const int claims = smaller(tasks, (tasks / claimed / worker->count + 1) * worker->count);
    const int blocks = (row_count + shape.pace.block_rows - 1) / shape.pace.block_rows;
    const int tile = tile_rows(shape.layout);
    for (int block = 0; block < blocks; block++) {
        Share tiles = share_of(block, blocks, (row_count + tile - 1) / tile);
        rows = (Share){tiles.begin * tile, smaller(row_count, tiles.end * tile)};
        if (!alone) worker_wait(worker);
        for (int claim; (claim = worker_claim(worker, claims)) >= 0;) {
            Share own = share_of(claim, claims, tasks);
            for (int task = own.begin; task < own.end; task++) multiply_task(shape, arguments, batch, rows, task);
        }
    }
}
