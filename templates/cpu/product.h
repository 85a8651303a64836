// A product with its prologue and epilogue. Threads share out the panels, and each takes all rows through its own in
// order, so a panel comes from memory once and an epilogue may hold a convolution.
#pragma once

#include "templates/cpu/adapt.h"
#include "templates/cpu/multiply.h"

typedef struct Product {
    const Multiplier *multiplier;
    Layout layout;
    Rounding rounding;
    int width, panels; // `width` is the input's
    int run;           // that many pairs in a row are adjacent in the results
    Norm norm;
    Prologue *prologue;
    PairEpilogue *epilogue;
    Site site; // with a shrunk_width of 0 if adapters cannot change this product
} Product;

// Up to this many rows, each thread stages the input for itself: that is quicker than meeting at a barrier.
enum { FEW_ROWS = 4 };

// Runs the prologue over a row and stages it, by way of `plain`, which has room for two padded rows. Keeps the row for
// `site`, unless that is null.
INLINE void stage_row(const Product shape, const void *arguments, ProductWeights weights, const Site *site, int row,
                      float *plain, char *staged) {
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
    if (site) {
        memcpy(kept_input(site, row), computed, shape.width * sizeof *computed);
        memset(kept_input(site, row) + shape.width, 0, (shape.site.columns - shape.width) * sizeof *computed);
    }
    for (int column = weights.order ? 0 : shape.width; column < padded; column++)
        plain[column] = weights.order && weights.order[column] >= 0 ? computed[weights.order[column]] : 0;
    if (shape.rounding != ROUND_PLAINLY) round_to_e4m3(shape.layout, shape.rounding, weights.input_scale, plain);
    stage_pieces(shape.layout, plain, staged_row(shape.layout, staged, row));
}

// Runs the epilogue over `count` rows of `results`, which are rows or panels apart.
INLINE void finish(const Product shape, const void *arguments, const float *results, int count, int row, int row_step,
                   int panel, int panel_step) {
    const int n = smaller(shape.run, LANES);
    for (; count > 0; count--, results += PANEL_ROWS, row += row_step, panel += panel_step)
        for (int i = 0; i < PANEL_PAIRS; i += n)
            shape.epilogue(arguments, row, panel * PANEL_PAIRS + i, n, load(results + i, n),
                           load(results + PANEL_PAIRS + i, n));
}

INLINE void product(Worker *worker, const void *arguments, int row_count, ProductWeights weights, const Product shape) {
    const Layout layout = shape.layout;
    const size_t stride = panel_bytes(layout);
    _Alignas(CACHE_LINE) float results[TILE_ROWS * PANEL_ROWS];

    const Site adaptable = shape.site,
               *site = adaptable.shrunk_width && is_adapted(&adaptable, row_count) ? &adaptable : NULL;
    bool alone = row_count <= FEW_ROWS && !site;
    float *plain = worker->own;
    char *staged = alone ? (char *)(plain + 2 * layout.columns) : worker->shared;
    Share rows = alone ? (Share){0, row_count} : worker_share(worker, row_count);
    for (int row = rows.begin; row < rows.end; row++) stage_row(shape, arguments, weights, site, row, plain, staged);
    if (!alone) worker_wait(worker);
    if (site) {
        shrink(worker, site, row_count);
        worker_wait(worker);
    }

    Share panels = worker_share(worker, shape.panels);
    if (row_count == 1) { // bound by memory: read several long runs of panels at once
        int length = (panels.end - panels.begin + STREAMS - 1) / STREAMS;
        for (int panel = panels.begin; panel < panels.begin + length; panel++) {
            int count = (panels.end - panel + length - 1) / length;
            for (int i = 0; site && i < count; i++) fetch_up(site, 0, 1, panel + i * length);
            shape.multiplier->row(layout.columns, layout.group, count, weights.panels + panel * stride, length * stride,
                                  staged, results);
            for (int i = 0; site && i < count; i++) expand(site, 0, 1, panel + i * length, results + i * PANEL_ROWS);
            finish(shape, arguments, results, count, 0, 0, panel, length);
        }
        return;
    }
    int chunk_steps = (row_count + TILE_ROWS - 1) / TILE_ROWS * (layout.columns / CHUNK_COLUMNS);
    for (int panel = panels.begin; panel < panels.end; panel++) {
        const char *start = weights.panels + panel * stride;
        Lookahead ahead = {start + stride, (stride / CACHE_LINE + chunk_steps - 1) / chunk_steps};
        for (int row = 0; row < row_count; row += TILE_ROWS) {
            int count = smaller(TILE_ROWS, row_count - row);
            if (site && !row) fetch_up(site, 0, row_count, panel);
            shape.multiplier->tile(layout.columns, layout.group, count, start, staged_row(layout, staged, row), &ahead,
                                   results);
            if (site) expand(site, row, count, panel, results);
            finish(shape, arguments, results, count, row, 1, panel, 0);
        }
    }
}
