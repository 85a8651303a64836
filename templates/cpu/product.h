// A product with its prologue and epilogue. Threads share out the panels, and each takes all rows through its own in
// order, so a panel comes from memory once and an epilogue may hold a convolution.
#pragma once

#include "templates/cpu/adapt.h"
#include "templates/cpu/multiply.h"

// What can be tuned (docs/tuning.md).
typedef struct Pace {
    int streams, prefetch_bytes; // of a single row
    int block_rows;              // of many: how many go through all the panels before the next do
} Pace;

typedef struct Product {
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
} Product;

// Up to this many rows, each thread stages the input for itself: that is quicker than meeting at a barrier.
enum { FEW_ROWS = 4 };

// Rows that meet one matrix: all of a step's, or those that a member of a grouped product has.
typedef struct Batch {
    ProductWeights weights;
    const int *rows; // what the prologue and the epilogue call each; null if that is its index
    int count;
    char *staged;
    const Site *site; // null if no adapter changes them
} Batch;

// Runs the prologue over one of the rows and stages it, by way of `plain`, which has room for two padded rows.
INLINE void stage_row(const Product shape, const void *arguments, Batch batch, int index, float *plain) {
    const ProductWeights weights = batch.weights;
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
    stage_pieces(shape.layout, plain, staged_row(shape.layout, batch.staged, index));
}

// Runs the epilogue over `count` rows of `results`, which are rows or panels apart.
INLINE void finish(const Product shape, const void *arguments, Batch batch, const float *results, int count, int row,
                   int row_step, int panel, int panel_step) {
    const int n = smaller(shape.run, LANES);
    for (; count > 0; count--, results += PANEL_ROWS, row += row_step, panel += panel_step)
        for (int i = 0; i < PANEL_PAIRS; i += n)
            shape.epilogue(arguments, batch.rows ? batch.rows[row] : row, panel * PANEL_PAIRS + i, n,
                           load(results + i, n), load(results + PANEL_PAIRS + i, n));
}

// Takes a staged batch through some of its matrix's panels, and through the epilogue.
INLINE void multiply_panels(const Product shape, const void *arguments, Batch batch, Share panels) {
    const Layout layout = shape.layout;
    const size_t stride = panel_bytes(layout);
    const Site *site = batch.site;
    _Alignas(CACHE_LINE) float results[TILE_ROWS * PANEL_ROWS];
    if (batch.count == 1) { // bound by memory: read several long runs of panels at once
        int length = (panels.end - panels.begin + STREAMS - 1) / STREAMS;
        for (int panel = panels.begin; panel < panels.begin + length; panel++) {
            int count = (panels.end - panel + length - 1) / length;
            for (int i = 0; site && i < count; i++) fetch_up(site, 0, 1, panel + i * length);
            shape.multiplier->row(layout.columns, layout.group, count, batch.weights.panels + panel * stride,
                                  length * stride, batch.staged, results);
            for (int i = 0; site && i < count; i++) expand(site, 0, 1, panel + i * length, results + i * PANEL_ROWS);
            finish(shape, arguments, batch, results, count, 0, 0, panel, length);
        }
        return;
    }
    int chunk_steps = (batch.count + TILE_ROWS - 1) / TILE_ROWS * (layout.columns / CHUNK_COLUMNS);
    for (int panel = panels.begin; panel < panels.end; panel++) {
        const char *start = batch.weights.panels + panel * stride;
        Lookahead ahead = {start + stride, (stride / CACHE_LINE + chunk_steps - 1) / chunk_steps};
        for (int row = 0; row < batch.count; row += TILE_ROWS) {
            int count = smaller(TILE_ROWS, batch.count - row);
            if (site && !row) fetch_up(site, 0, batch.count, panel);
            shape.multiplier->tile(layout.columns, layout.group, count, start, staged_row(layout, batch.staged, row),
                                   &ahead, results);
            if (site) expand(site, row, count, panel, results);
            finish(shape, arguments, batch, results, count, row, 1, panel, 0);
        }
    }
}

INLINE void product(Worker *worker, const void *arguments, int row_count, ProductWeights weights, const Product shape) {
    const Site adaptable = shape.site,
               *site = adaptable.shrunk_width && is_adapted(&adaptable, row_count) ? &adaptable : NULL;
    bool alone = row_count <= FEW_ROWS && !site;
    float *plain = worker->own;
    Batch batch = {weights, NULL, row_count, alone ? (char *)(plain + 2 * shape.layout.columns) : worker->shared, site};
    Share rows = alone ? (Share){0, row_count} : worker_share(worker, row_count);
    for (int row = rows.begin; row < rows.end; row++) stage_row(shape, arguments, batch, row, plain);
    if (!alone) worker_wait(worker);
    if (site) {
        shrink(worker, site, row_count);
        worker_wait(worker);
    }
    multiply_panels(shape, arguments, batch, worker_share(worker, shape.panels));
}
