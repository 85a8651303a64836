// Rows of staged input times panels of a packed matrix (templates/layout.h), in blocks that fit the registers.
#pragma once

#include "templates/cpu/chunks.h"

#if HAS_AMX
#include "templates/cpu/amx.h"
#endif

enum { MOST_STREAMS = 2 * PANEL_VECTORS <= MOST_VECTORS ? 2 : 1 }; // panels that a single row reads side by side

// Each thread calls this in a kernel before it multiplies.
INLINE void prepare_to_multiply(Layout layout) {
    (void)layout;
#if HAS_AMX
    if (takes_amx(layout)) amx_configure();
#endif
}

// `results` is [height][PANEL_ROWS] or, for one row, [panels][PANEL_ROWS]. `ahead` may be null.
INLINE void multiply(Block block, const char *weights, const char *input, Lookahead *ahead, float *results) {
    const Layout layout = block.layout;
    Sums sums;
    UNROLLED for (int row = 0; row < block.height; row++) {
        UNROLLED for (int v = 0; v < block.vectors; v++) sums[row][v] = splat(0);
    }
    const char *superblock = NULL, *header = NULL;
    for (int column = 0, next_header = 0, next_superblock = 0; column < layout.columns; column += CHUNK_COLUMNS) {
        if (layout.superblock && column == next_superblock)
            superblock = weights, weights += superblock_header_bytes(layout), next_superblock += layout.superblock;
        if (format_is_quantized(layout.format) && column == next_header) {
            fetch_ahead(block, weights, header_bytes(layout));
            header = weights, weights += header_bytes(layout), next_header += header_columns(layout);
        } else if (layout.superblock) header += header_bytes(layout) / 2;
        if (ahead) fetch_some(ahead);
        if (is_short_of_registers(block)) __asm__ volatile("" : "+m"(sums));
        add_chunk(block, sums, superblock, header, weights, input);
        weights += chunk_bytes(layout), input += piece_stride(layout);
    }
    UNROLLED for (int row = 0; row < block.height; row++) {
        UNROLLED for (int v = 0; v < block.vectors; v++) {
            store(results + row * PANEL_ROWS + block.first_lane + v * LANES, sums[row][v], LANES);
        }
    }
}

INLINE int tallest_block(Layout layout) {
    return staged_format(layout) == INT8 && !keeps_sums_in_memory(layout) ? TALLEST_BLOCK / 2 : TALLEST_BLOCK;
}

// Spreads the panel at `next` over the chunks that `rows` rows take through the one before.
INLINE Lookahead look_ahead(Layout layout, int rows, const char *next) {
    int height = takes_amx(layout) ? AMX_TILE_ROWS : tallest_block(layout);
    int passes = (rows + height - 1) / height * (PANEL_VECTORS / 2);
    int chunks = passes * (layout.columns / CHUNK_COLUMNS);
    return (Lookahead){next, next + panel_bytes(layout), (panel_bytes(layout) / CACHE_LINE + chunks - 1) / chunks};
}

// Up to a tile of rows times one panel.
INLINE void multiply_tile(Layout layout, int rows, const char *panel, const char *input, Lookahead *ahead,
                          float *results) {
    const int tallest = tallest_block(layout);
    Lookahead here = *ahead; // a copy stays in registers
#if HAS_AMX
    if (takes_amx(layout)) amx_multiply(layout, rows, panel, input, &here, results);
#endif
    for (int row = 0, height; row < rows && !takes_amx(layout); row += height) {
        int left = rows - row;
        height = left >= tallest ? tallest : left >= 8 ? 8 : left >= 4 ? 4 : left >= 2 ? 2 : 1;
        for (int lane = 0; lane < PANEL_ROWS; lane += 2 * LANES) {
            const char *x = input + row * piece_bytes(layout);
            float *y = results + row * PANEL_ROWS;
            if (height == tallest) multiply((Block){layout, tallest, 2, .first_lane = lane}, panel, x, &here, y);
            else if (height == 8 && tallest > 8)
                multiply((Block){layout, 8, 2, .first_lane = lane}, panel, x, &here, y);
            else if (height == 4 && tallest > 4)
                multiply((Block){layout, 4, 2, .first_lane = lane}, panel, x, &here, y);
            else if (height == 2) multiply((Block){layout, 2, 2, .first_lane = lane}, panel, x, &here, y);
            else multiply((Block){layout, 1, 2, .first_lane = lane}, panel, x, &here, y);
        }
    }
    ahead->next = here.next;
}

// One row times `panels` panels, at most MOST_STREAMS, that lie `panel_stride` apart.
INLINE void multiply_row(Layout layout, int panels, const char *panel, size_t panel_stride, int prefetch_bytes,
                         const char *input, float *results) {
    UNROLLED for (int count = 1; count <= MOST_STREAMS; count++) {
        const Block block = {layout, 1, count * PANEL_VECTORS, .streams = true, panel_stride, prefetch_bytes};
#if HAS_AMX
        if (panels == count && takes_amx(layout)) multiply_row_as_amx(block, panel, input, results);
#endif
        if (panels == count && !takes_amx(layout)) multiply(block, panel, input, NULL, results);
    }
}

// The layout that is like `kind` but for the sizes that a multiplier's loops take at run time.
INLINE Layout with_sizes(Layout kind, const Layout *sizes) {
    kind.columns = sizes->columns;
    if (kind.superblock) {
        kind.superblock = sizes->superblock;
        if (!kind.superblock) __builtin_unreachable();
    } else if (kind.group > LEAST_GROUP) {
        kind.group = sizes->group;
        if (kind.group < CHUNK_COLUMNS) __builtin_unreachable();
    }
    return kind;
}

// One copy of the loops for each kind of layout, shared by all of a model's products whatever their sizes.
typedef struct Multiplier {
    void (*tile)(const Layout *layout, int rows, const char *panel, const char *input, Lookahead *ahead,
                 float *results);
    void (*row)(const Layout *layout, int panels, const char *panel, size_t panel_stride, int prefetch_bytes,
                const char *input, float *results);
} Multiplier;

#define DEFINE_MULTIPLIER(name, ...)                                                                                   \
    static __attribute__((noinline)) void name##_tile(const Layout *layout, int rows, const char *panel,               \
                                                      const char *input, Lookahead *ahead, float *results) {           \
        multiply_tile(with_sizes((Layout)__VA_ARGS__, layout), rows, panel, input, ahead, results);                    \
    }                                                                                                                  \
    static __attribute__((noinline)) void name##_row(const Layout *layout, int panels, const char *panel,              \
                                                     size_t panel_stride, int prefetch_bytes, const char *input,       \
                                                     float *results) {                                                 \
        multiply_row(with_sizes((Layout)__VA_ARGS__, layout), panels, panel, panel_stride, prefetch_bytes, input,      \
                     results);                                                                                         \
    }                                                                                                                  \
    static const Multiplier name = {name##_tile, name##_row}
