// Rows of staged input times panels of a packed matrix (templates/layout.h), in blocks that fit the registers.
#pragma once

#include "templates/cpu/chunks.h"

#if HAS_INT8_DOT
#include "templates/cpu/integers.h"
#endif

#if HAS_AMX
#include "templates/cpu/amx.h"
#endif

enum { MOST_STREAMS = 2 * PANEL_VECTORS <= MOST_VECTORS ? 2 : 1 }; // panels that a few rows read side by side

INLINE Layout with_columns(Layout layout, int columns) {
    layout.columns = columns;
    return layout;
}

// Each thread calls this in a kernel before it multiplies.
INLINE void prepare_to_multiply(Layout layout) {
    (void)layout;
#if HAS_AMX
    if (takes_amx(layout)) amx_configure();
#endif
}

// Floats

// Adds to `results`, which is [height][PANEL_ROWS] or, for one row, [panels][PANEL_ROWS]. `ahead` may be null.
INLINE void multiply_floats(Block block, const char *weights, const char *input, Lookahead *ahead, float *results) {
    const Layout layout = block.layout;
    Sums sums;
    results += block.first_lane;
    FOR_BLOCK (row, v) sums[row][v] = load(results + row * PANEL_ROWS + v * LANES, LANES);
    for (int column = 0; column < layout.columns; column += CHUNK_COLUMNS) {
        if (ahead) fetch_some(ahead);
        add_floats(block, sums, weights, input);
        weights += chunk_bytes(layout), input += piece_stride(layout);
    }
    FOR_BLOCK (row, v) store(results + row * PANEL_ROWS + v * LANES, sums[row][v], LANES);
}

// Up to a tile of rows.
INLINE void multiply_float_tile(Layout layout, int rows, const char *panel, const char *input, Lookahead *ahead,
                                float *results) {
    for (int row = 0, height; row < rows; row += height) {
        int left = rows - row;
        height = left >= TALLEST_BLOCK ? TALLEST_BLOCK : left >= 8 ? 8 : left >= 4 ? 4 : left >= 2 ? 2 : 1;
        for (int lane = 0; lane < PANEL_ROWS; lane += 2 * LANES) {
            const char *x = input + row * piece_bytes(layout);
            float *y = results + row * PANEL_ROWS;
            if (height == TALLEST_BLOCK)
                multiply_floats((Block){layout, TALLEST_BLOCK, 2, .first_lane = lane}, panel, x, ahead, y);
            else if (height == 8 && TALLEST_BLOCK > 8)
                multiply_floats((Block){layout, 8, 2, .first_lane = lane}, panel, x, ahead, y);
            else if (height == 4) multiply_floats((Block){layout, 4, 2, .first_lane = lane}, panel, x, ahead, y);
            else if (height == 2) multiply_floats((Block){layout, 2, 2, .first_lane = lane}, panel, x, ahead, y);
            else multiply_floats((Block){layout, 1, 2, .first_lane = lane}, panel, x, ahead, y);
        }
    }
}

// Codes and float input. The rows share a slab of columns that is widened to a panel of floats.

INLINE Layout widened_slab(void) {
    return (Layout){F32, .columns = COLUMN_UNIT};
}

// One copy serves every layout.
SHARED void multiply_widened_tile(int rows, const char *slab, const char *input, Lookahead *ahead, float *results) {
    Lookahead here = *ahead;
    multiply_float_tile(widened_slab(), rows, slab, input, &here, results);
    ahead->next = here.next;
}

INLINE void multiply_widened(Layout layout, int rows, Cursor panel, const char *input, Lookahead *ahead,
                             float *results) {
    _Alignas(CACHE_LINE) vec slab[COLUMN_UNIT][PANEL_VECTORS];
    for (Cursor at = panel; at.column < layout.columns; input += tile_bytes(widened_slab())) {
        for (int first = 0; first < COLUMN_UNIT; first += CHUNK_COLUMNS, leave_chunk(layout, &at)) {
            Unpacked codes[PANEL_VECTORS];
            enter_chunk(layout, &at);
            unpack(layout, at, codes);
            for (int word = 0; word < CHUNK_WORDS; word++)
                for (int v = 0; v < PANEL_VECTORS; v++) {
                    UNROLLED for (int byte = 0; byte < 4; byte++) {
                        slab[first + 4 * word + byte][v] = widen_weight(layout, codes + v, word, byte);
                    }
                }
        }
        for (int row = 0; row < rows; row += TALLEST_BLOCK)
            multiply_widened_tile(smaller(TALLEST_BLOCK, rows - row), (const char *)slab,
                                  input + staged_offset(layout, row), ahead, results + row * PANEL_ROWS);
    }
}

// A few rows, which are bound by memory. They read each chunk once, from several panels side by side.

// The most rows that count as few. Where a block spans a whole panel, a pass reads each chunk once too.
INLINE int streamed_rows(Layout layout) {
    enum { MOST_FLOAT_ROWS = 8 };
    if (staged_format(layout.format) == INT8) return PANEL_VECTORS > 2 ? INTEGER_TILE_ROWS : INTEGER_BLOCK - 1;
    const bool two_rows_fit = 2 * PANEL_VECTORS <= VECTOR_REGISTERS / 2;
    return !format_is_quantized(layout.format) && PANEL_VECTORS > 2 && two_rows_fit ? MOST_FLOAT_ROWS : 1;
}

// As add_integer_rows.
INLINE void add_float_rows(Block streaming, int rows, const char *chunk, const char *input, size_t tile_stride,
                           float *results) {
    const Layout layout = with_columns(streaming.layout, CHUNK_COLUMNS);
    Block first = streaming;
    first.layout = layout, first.height = 2;
    multiply_floats(first, chunk, input, NULL, results);
    for (int row = 2; row < rows; row += 2) {
        const char *x = input + row / TALLEST_BLOCK * tile_stride + row % TALLEST_BLOCK * piece_bytes(layout);
        float *y = results + row * PANEL_ROWS;
        if (row + 1 < rows) multiply_floats((Block){layout, 2, .vectors = PANEL_VECTORS}, chunk, x, NULL, y);
        else multiply_floats((Block){layout, 1, .vectors = PANEL_VECTORS}, chunk, x, NULL, y);
    }
}

INLINE void add_chunk(Block block, int rows, Cursor at, const char *input, float *results) {
    if (!format_is_quantized(block.layout.format)) {
        add_float_rows(block, rows, at.chunk, input, tile_bytes(block.layout), results);
        return;
    }
#if HAS_INT8_DOT
    if (staged_format(block.layout.format) == INT8) {
        if (rows == 1) add_integers(block, (Codes){.packed = at}, input, results);
        else add_integer_rows(block, rows, at, input, results);
        return;
    }
#endif
    Unpacked weights[PANEL_VECTORS];
    fetch_ahead(block, at.chunk, chunk_bytes(block.layout) + CACHE_LINE);
    unpack(block.layout, at, weights);
    add_widened(block.layout, weights, (const float *)input, results);
}

INLINE void stream_chunks(Block block, int rows, Cursor panel, const char *input, float *results) {
    const Layout layout = block.layout;
    for (Cursor at = panel; at.column < layout.columns; leave_chunk(layout, &at), input += piece_stride(layout)) {
        enter_chunk(layout, &at);
        for (int i = 0; i < at.panels; i++)
            add_chunk(block, rows, in_panel(at, i), input, results + i * rows * PANEL_ROWS);
    }
}

enum { LEAST_PREFETCH_BYTES = 2048 }; // for several rows, which on Zen 3 lose 2% with the best distance for one

// The first rows of a tile, or any single one, times at most MOST_STREAMS panels. `results` is
// [panels][rows][PANEL_ROWS].
INLINE void multiply_streams(Layout layout, int rows, Cursor panel, int prefetch_bytes, const char *input,
                             float *results) {
    Block block = {layout, 1, PANEL_VECTORS, .streams = true, panel.panel_stride, prefetch_bytes};
    const int panels = panel.panels;
    for (int row = 0; row < panels * rows; row++) UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) {
            store(results + row * PANEL_ROWS + v * LANES, splat(0), LANES);
        }
    if (rows > 1 && streamed_rows(layout) > 1) {
        block.prefetch_bytes = prefetch_bytes > LEAST_PREFETCH_BYTES ? prefetch_bytes : LEAST_PREFETCH_BYTES;
        stream_chunks(block, rows, panel, input, results);
        return;
    }
    if (format_is_quantized(layout.format)) {
        stream_chunks(block, 1, panel, input, results);
        return;
    }
    UNROLLED for (int count = 1; count <= MOST_STREAMS; count++) {
        block.vectors = count * PANEL_VECTORS;
#if HAS_AMX
        if (panels == count && takes_amx(layout)) multiply_row_as_amx(block, panel.chunk, input, results);
#endif
        if (panels == count && !takes_amx(layout)) multiply_floats(block, panel.chunk, input, NULL, results);
    }
}

typedef void Stream(const Layout *layout, int rows, int panels, const char *panel, size_t panel_stride,
                    int prefetch_bytes, const char *input, float *results);

// Many rows

enum { MOST_PASS_ROWS = 96 }; // 264 would gain 1% on Zen 3
_Static_assert(MOST_PASS_ROWS % TALLEST_BLOCK == 0 && MOST_PASS_ROWS % INTEGER_TILE_ROWS == 0, "whole tiles");

// The rows that go through a panel together, in whole tiles.
INLINE int pass_rows(Layout layout) {
    return format_is_quantized(layout.format) ? MOST_PASS_ROWS : tile_rows(layout);
}

// Spreads the panel at `next` over the chunks that `rows` rows take through the one before.
INLINE Lookahead look_ahead(Layout layout, int rows, const char *next) {
    int blocks = staged_format(layout.format) == INT8 ? rows / INTEGER_BLOCK + (rows < INTEGER_BLOCK)
                                                      : (rows + tile_rows(layout) - 1) / tile_rows(layout);
    int chunks = blocks * (PANEL_VECTORS / 2) * (layout.columns / CHUNK_COLUMNS);
    return (Lookahead){next, next + panel_bytes(layout), (panel_bytes(layout) / CACHE_LINE + chunks - 1) / chunks};
}

#if HAS_INT8_DOT
// Rows that fill no block go as a few do. So do all under multipliers, which take more registers than a block leaves.
INLINE void multiply_integers(Layout layout, int rows, Cursor panel, const char *input, Lookahead *ahead,
                              float *results, const Layout *sizes, Stream *stream) {
    enum { PREFETCH_BYTES = 4096 };
    int row = dots_of(layout).multipliers ? 0 : rows / INTEGER_BLOCK * INTEGER_BLOCK;
    if (row && has_byte_codes(layout)) multiply_bytes(layout, row, panel, input, ahead, results);
    else if (row) multiply_slabs(layout, row, panel, input, ahead, results);
    for (; row < rows; row += INTEGER_TILE_ROWS)
        stream(sizes, smaller(INTEGER_TILE_ROWS, rows - row), 1, panel.chunk, 0, PREFETCH_BYTES,
               input + staged_offset(layout, row), results + row * PANEL_ROWS);
}
#endif

// Up to a pass of rows times one panel. `results` is [rows][PANEL_ROWS].
INLINE void multiply_pass(Layout layout, int rows, Cursor panel, const char *input, Lookahead *ahead, float *results,
                          const Layout *sizes, Stream *stream) {
    (void)sizes, (void)stream;
    Lookahead here = *ahead; // a copy stays in registers
    if (!takes_amx(layout)) memset(results, 0, rows * PANEL_ROWS * sizeof *results);
    if (format_is_quantized(layout.format) && staged_format(layout.format) == F32)
        multiply_widened(layout, rows, panel, input, &here, results);
#if HAS_INT8_DOT
    else if (staged_format(layout.format) == INT8)
        multiply_integers(layout, rows, panel, input, &here, results, sizes, stream);
#endif
#if HAS_AMX
    else if (takes_amx(layout)) amx_multiply(layout, rows, panel.chunk, input, &here, results);
#endif
    else multiply_float_tile(layout, rows, panel.chunk, input, &here, results);
    ahead->next = here.next;
}

// One copy of the loops for each kind of layout, shared by all of a model's products whatever their sizes.
typedef struct Multiplier {
    void (*stage)(const Layout *layout, const float *plain, char *to);
    Stream *stream;
    void (*pass)(const Layout *layout, int rows, const char *panel, const char *input, Lookahead *ahead,
                 float *results);
} Multiplier;

#define DEFINE_MULTIPLIER(name, ...)                                                                                   \
    static __attribute__((noinline)) void name##_stage(const Layout *layout, const float *plain, char *to) {           \
        stage_pieces(with_columns((Layout)__VA_ARGS__, layout->columns), plain, to);                                   \
    }                                                                                                                  \
    static __attribute__((noinline)) void name##_stream(const Layout *layout, int rows, int panels, const char *panel, \
                                                        size_t panel_stride, int prefetch_bytes, const char *input,    \
                                                        float *results) {                                              \
        Superblock room[MOST_STREAMS];                                                                                 \
        multiply_streams(with_columns((Layout)__VA_ARGS__, layout->columns), rows,                                     \
                         cursor_at(layout, panel, panels, panel_stride, room), prefetch_bytes, input, results);        \
    }                                                                                                                  \
    static __attribute__((noinline)) void name##_pass(const Layout *layout, int rows, const char *panel,               \
                                                      const char *input, Lookahead *ahead, float *results) {           \
        Superblock room;                                                                                               \
        multiply_pass(with_columns((Layout)__VA_ARGS__, layout->columns), rows, cursor_at(layout, panel, 1, 0, &room), \
                      input, ahead, results, layout, name##_stream);                                                   \
    }                                                                                                                  \
    static const Multiplier name = {name##_stage, name##_stream, name##_pass}
