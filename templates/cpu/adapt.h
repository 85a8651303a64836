// The two halves of an adapter's work on a product (templates/update.h). Both go through the step in segments of
// adjacent rows with one adapter, a few rows at a time; in a decoding step a segment is a row. A result takes the same
// steps whatever its segment. One copy serves all of a model's products.
#pragma once

#include "templates/cpu/fused.h"
#include "templates/cpu/worker.h"

// A product's site. A row of `shrunk` is its input, unrounded and padded to `columns`, and then its t.
typedef struct Site {
    Adapting at;
    bool in_head;
    int columns, shrunk_width;
    const int *rows;     // in a grouped product, which of its rows each of the member's is; otherwise null
    int choices, member; // its rows for each token; 0 if it is not grouped
} Site;

INLINE const char *adapter_at(const Site *site, int row) {
    return adapter_of(site->at.step, site->in_head, site->rows ? site->rows[row] / site->choices : row);
}

INLINE float *kept_input(const Site *site, int row) {
    return site->at.shrunk + (size_t)row * (site->columns + site->shrunk_width);
}

INLINE float *shrunk_row(const Site *site, int row) {
    return kept_input(site, row) + site->columns;
}

typedef struct Segment {
    const char *adapter;
    const Update *update; // null if there is nothing to do
    int end;
} Segment;

INLINE Segment segment_from(const Site *site, int row, int end) {
    const char *adapter = adapter_at(site, row);
    while (++row < end && adapter_at(site, row) == adapter) {
    }
    return (Segment){adapter, update_of(adapter, *site->at.site + site->member), row};
}

INLINE bool is_adapted(const Site *site, int rows) {
    for (int row = 0; row < rows; row++)
        if (update_of(adapter_at(site, row), *site->at.site + site->member)) return true;
    return false;
}

// Shrinking

enum { SHRINK_RANKS = 4, SHRINK_ROWS = VECTOR_REGISTERS / 8 };

INLINE void shrink_block(const Site *site, const char *down, int first_rank, int first_row, int height) {
    const size_t row_bytes = site->columns * format_bytes(ADAPTER_FORMAT);
    vec sums[SHRINK_ROWS][SHRINK_RANKS] = {0};
    down += first_rank * row_bytes;
    for (int column = 0; column < site->columns; column += LANES) {
        const char *ahead = down + SHRINK_RANKS * (row_bytes + column * format_bytes(ADAPTER_FORMAT)); // the next block
        UNROLLED for (int line = 0; line < SHRINK_RANKS * LANES * format_bytes(ADAPTER_FORMAT); line += CACHE_LINE) {
            __builtin_prefetch(ahead + line);
        }
        UNROLLED for (int rank = 0; rank < SHRINK_RANKS; rank++) {
            vec weights = load_adapter(down + rank * row_bytes, column, LANES);
            UNROLLED for (int row = 0; row < height; row++) {
                sums[row][rank] =
                    multiply_add(weights, load(kept_input(site, first_row + row) + column, LANES), sums[row][rank]);
            }
        }
    }
    UNROLLED for (int i = 0; i < height * SHRINK_RANKS; i++) {
        shrunk_row(site, first_row + i / SHRINK_RANKS)[first_rank + i % SHRINK_RANKS] =
            lane_sum(sums[i / SHRINK_RANKS][i % SHRINK_RANKS]);
    }
}

// In a short segment each thread has ranks of its own, so an adapter comes from memory once however many rows have it.
SHARED void shrink(const Worker *worker, const Site *site, int rows) {
    for (int first = 0; first < rows;) {
        Segment segment = segment_from(site, first, rows);
        int blocks = segment.update ? segment.update->down_rows / SHRINK_RANKS : 0;
        Share tasks = worker_share(worker, (segment.end - first + SHRINK_ROWS - 1) / SHRINK_ROWS * blocks);
        for (int task = tasks.begin; blocks && task < tasks.end; task++) {
            const char *down = segment.adapter + segment.update->down;
            int row = first + task / blocks * SHRINK_ROWS, rank = task % blocks * SHRINK_RANKS;
            if (row + SHRINK_ROWS <= segment.end) shrink_block(site, down, rank, row, SHRINK_ROWS);
            else
                for (; row < segment.end; row++) shrink_block(site, down, rank, row, 1);
        }
        first = segment.end;
    }
}

// Expanding

enum { STRIP_VECTORS = STRIP_ROWS / LANES, EXPAND_ROWS = 4 };

// `results` is [height][PANEL_ROWS], from the strip's first on.
INLINE void expand_block(const Site *site, const char *up, Strip strip, int first_row, int height, float *results) {
    vec sums[EXPAND_ROWS][STRIP_VECTORS];
    UNROLLED for (int i = 0; i < height * STRIP_VECTORS; i++) sums[i / STRIP_VECTORS][i % STRIP_VECTORS] = splat(0);
#pragma GCC unroll 4
    for (int rank = 0; rank < strip.ranks; rank++) {
        UNROLLED for (int v = 0; v < STRIP_VECTORS; v++) {
            vec weights = load_adapter(up, rank * STRIP_ROWS + v * LANES, LANES);
            UNROLLED for (int row = 0; row < height; row++) {
                sums[row][v] =
                    multiply_add(weights, splat(shrunk_row(site, first_row + row)[strip.first + rank]), sums[row][v]);
            }
        }
    }
    UNROLLED for (int i = 0; i < height * STRIP_VECTORS; i++) {
        float *to = results + i / STRIP_VECTORS * PANEL_ROWS + i % STRIP_VECTORS * LANES;
        store(to, load(to, LANES) + sums[i / STRIP_VECTORS][i % STRIP_VECTORS], LANES);
    }
}

INLINE void expand_segment(const Site *site, Segment segment, int first, int panel, float *results) {
    const char *adapter = segment.adapter;
    const Update *update = segment.update;
    const int count = (segment.end - first) * PANEL_ROWS, packed_row = panel * PANEL_ROWS;
    for (int i = 0; update->sources && i < count; i++) {
        int source = ((const int *)(adapter + update->sources))[packed_row + i % PANEL_ROWS];
        if (source >= 0) results[i] = shrunk_row(site, first + i / PANEL_ROWS)[source];
    }
    for (int side = 0; side < PANEL_ROWS; side += STRIP_ROWS) {
        Strip strip = *strip_of(adapter, update, packed_row + side);
        for (int row = first, height; strip.ranks && row < segment.end; row += height) {
            float *to = results + (row - first) * PANEL_ROWS + side;
            height = row + EXPAND_ROWS <= segment.end ? EXPAND_ROWS : 1;
            if (height == 1) expand_block(site, adapter + strip.up, strip, row, 1, to);
            else expand_block(site, adapter + strip.up, strip, row, EXPAND_ROWS, to);
        }
    }
    for (int i = 0; (update->gains || update->offsets) && i < count; i += LANES) {
        vec value = load(results + i, LANES);
        if (update->gains) value *= load((const float *)(adapter + update->gains) + packed_row + i % PANEL_ROWS, LANES);
        if (update->offsets)
            value += load((const float *)(adapter + update->offsets) + packed_row + i % PANEL_ROWS, LANES);
        store(results + i, value, LANES);
    }
}

// Updates a panel's `results`, which are [rows][PANEL_ROWS].
SHARED void expand(const Site *site, int first_row, int rows, int panel, float *results) {
    for (int row = first_row; row < first_row + rows;) {
        Segment segment = segment_from(site, row, first_row + rows);
        if (segment.update) expand_segment(site, segment, row, panel, results + (row - first_row) * PANEL_ROWS);
        row = segment.end;
    }
}

// Asks for what expand will read, so that it arrives while the base's panel is multiplied.
SHARED void fetch_up(const Site *site, int first_row, int rows, int panel) {
    for (int row = first_row; row < first_row + rows;) {
        Segment segment = segment_from(site, row, first_row + rows);
        for (int side = 0; segment.update && side < PANEL_ROWS; side += STRIP_ROWS) {
            const Strip *strip = strip_of(segment.adapter, segment.update, panel * PANEL_ROWS + side);
            __builtin_prefetch(strip + CACHE_LINE / sizeof *strip);
            for (int line = 0; line < strip->ranks * STRIP_ROWS * format_bytes(ADAPTER_FORMAT); line += CACHE_LINE)
                __builtin_prefetch(segment.adapter + strip->up + line, 0, 2);
        }
        row = segment.end;
    }
}
