// Rows of staged input times panels of a packed matrix (templates/layout.h), in blocks that fit the registers.
#pragma once

#include "templates/cpu/chunks.h"

#if HAS_INT8_DOT
#include "templates/cpu/integers.h"
#endif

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

// Floats

// Adds to `results`, which is [height][PANEL_ROWS] or, for one row, [panels][PANEL_ROWS]. `ahead` may be null.
INLINE void multiply_floats(Block block, const char *weights, const char *input, Lookahead *ahead, float *results) {
    const Layout layout = block.layout;
    Sums sums;
    results += block.first_lane;
    FOR_BLOCK(row, v) sums[row][v] = load(results + row * PANEL_ROWS + v * LANES, LANES);
    for (int column = 0; column < layout.columns; column += CHUNK_COLUMNS) {
        if (ahead) fetch_some(ahead);
        add_floats(block, sums, weights, input);
        weights += chunk_bytes(layout), input += piece_stride(layout);
    }
    FOR_BLOCK(row, v) store(results + row * PANEL_ROWS + v * LANES, sums[row][v], LANES);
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

// Codes. Many rows share the unpacking of a slab of columns, which stays in the first-level cache.

INLINE void multiply_widened(Layout layout, int rows, const char *panel, const char *input, Lookahead *ahead,
                             float *results) {
    const Layout widened = {F32, .columns = COLUMN_UNIT};
    _Alignas(CACHE_LINE) vec slab[COLUMN_UNIT][PANEL_VECTORS];
    for (Cursor at = cursor_at(panel); at.column < layout.columns; input += tile_bytes(widened)) {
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
            multiply_float_tile(widened, smaller(TALLEST_BLOCK, rows - row), (const char *)slab,
                                input + staged_offset(layout, row), ahead, results + row * PANEL_ROWS);
    }
}

#if HAS_INT8_DOT

enum { SLAB_CHUNKS = 8 };

// `rows` are whole blocks.
INLINE void multiply_slabs(Layout layout, int rows, const char *panel, const char *input, Lookahead *ahead,
                           float *results) {
    _Alignas(CACHE_LINE) Unpacked slab[SLAB_CHUNKS][PANEL_VECTORS];
    for (Cursor at = cursor_at(panel); at.column < layout.columns; input += SLAB_CHUNKS * piece_stride(layout)) {
        const int chunks = smaller(SLAB_CHUNKS, (layout.columns - at.column) / CHUNK_COLUMNS);
        for (int chunk = 0; chunk < chunks; chunk++, leave_chunk(layout, &at)) {
            enter_chunk(layout, &at);
            unpack(layout, at, slab[chunk]);
        }
        for (int row = 0; row < rows; row += INTEGER_BLOCK)
            for (int v = 0; v < PANEL_VECTORS; v += 2) {
                const char *x = input + staged_offset(layout, row);
                const char *next = row + INTEGER_BLOCK < rows ? input + staged_offset(layout, row + INTEGER_BLOCK)
                                                              : input + SLAB_CHUNKS * piece_stride(layout);
                for (int chunk = 0; chunk < chunks; chunk++, x += piece_stride(layout), next += piece_stride(layout)) {
                    fetch_some(ahead);
                    UNROLLED for (int line = 0; line < INTEGER_BLOCK * piece_bytes(layout);
                                  line += PANEL_VECTORS / 2 * CACHE_LINE) {
                        __builtin_prefetch(next + line + v / 2 * CACHE_LINE);
                    }
                    add_integers((Block){layout, INTEGER_BLOCK, 2, .first_lane = v * LANES, .from_slab = true},
                                 (Codes){.unpacked = slab[chunk] + v}, x, results + row * PANEL_ROWS);
                }
            }
    }
}

// Blocks of up to two rows have registers for the whole panel.
INLINE void multiply_packed(Layout layout, int height, const char *panel, const char *input, Lookahead *ahead,
                            float *results) {
    const int vectors = height > 2 ? 2 : PANEL_VECTORS;
    for (int lane = 0; lane < PANEL_ROWS; lane += vectors * LANES) {
        const char *x = input;
        for (Cursor at = cursor_at(panel); at.column < layout.columns;
             leave_chunk(layout, &at), x += piece_stride(layout)) {
            enter_chunk(layout, &at);
            UNROLLED for (int v = 0; v < vectors; v += 2) fetch_some(ahead);
            add_integers((Block){layout, height, vectors, .first_lane = lane}, (Codes){.packed = at}, x, results);
        }
    }
}

// Whole blocks take slabs, unless the codes are bytes already. Other rows unpack as they go.
INLINE void multiply_integers(Layout layout, int rows, const char *panel, const char *input, Lookahead *ahead,
                              float *results) {
    const bool has_slabs = layout.format != INT8;
    int row = !has_slabs ? 0 : rows / INTEGER_BLOCK * INTEGER_BLOCK;
    if (row) multiply_slabs(layout, row, panel, input, ahead, results);
    for (int height; row < rows; row += height) {
        const char *x = input + staged_offset(layout, row);
        float *y = results + row * PANEL_ROWS;
        int left = rows - row;
        height = left >= INTEGER_BLOCK ? INTEGER_BLOCK : left >= 4 ? 4 : left >= 2 ? 2 : 1;
        if (height == INTEGER_BLOCK && !has_slabs) multiply_packed(layout, INTEGER_BLOCK, panel, x, ahead, y);
        else if (height == 4) multiply_packed(layout, 4, panel, x, ahead, y);
        else if (height == 2) multiply_packed(layout, 2, panel, x, ahead, y);
        else multiply_packed(layout, 1, panel, x, ahead, y);
    }
}

#endif

// Several rows

enum { MOST_PASS_ROWS = 96 };

// The rows that go through a panel together, in whole tiles.
INLINE int pass_rows(Layout layout) {
    return format_is_quantized(layout.format) ? MOST_PASS_ROWS : tile_rows(layout);
}

// Spreads the panel at `next` over the chunks that `rows` rows take through the one before.
INLINE Lookahead look_ahead(Layout layout, int rows, const char *next) {
    int height = staged_format(layout.format) == INT8 ? INTEGER_BLOCK : tile_rows(layout);
    int passes = (rows + height - 1) / height * (PANEL_VECTORS / 2);
    int chunks = passes * (layout.columns / CHUNK_COLUMNS);
    return (Lookahead){next, next + panel_bytes(layout), (panel_bytes(layout) / CACHE_LINE + chunks - 1) / chunks};
}

// Up to a pass of rows times one panel. `results` is [rows][PANEL_ROWS].
INLINE void multiply_pass(Layout layout, int rows, const char *panel, const char *input, Lookahead *ahead,
                          float *results) {
    Lookahead here = *ahead; // a copy stays in registers
    if (!takes_amx(layout)) memset(results, 0, rows * PANEL_ROWS * sizeof *results);
    if (format_is_quantized(layout.format) && staged_format(layout.format) == F32)
        multiply_widened(layout, rows, panel, input, &here, results);
#if HAS_INT8_DOT
    else if (staged_format(layout.format) == INT8) multiply_integers(layout, rows, panel, input, &here, results);
#endif
#if HAS_AMX
    else if (takes_amx(layout)) amx_multiply(layout, rows, panel, input, &here, results);
#endif
    else multiply_float_tile(layout, rows, panel, input, &here, results);
    ahead->next = here.next;
}

// One row

INLINE void add_codes(Block block, Cursor at, const char *input, float *results) {
#if HAS_INT8_DOT
    if (staged_format(block.layout.format) == INT8) {
        add_integers(block, (Codes){.packed = at}, input, results);
        return;
    }
#endif
    Unpacked weights[PANEL_VECTORS];
    fetch_ahead(block, at.chunk, chunk_bytes(block.layout) + CACHE_LINE);
    unpack(block.layout, at, weights);
    add_widened(block.layout, weights, (const float *)input, results);
}

// One row times `panels` panels, at most MOST_STREAMS, that lie `panel_stride` apart.
INLINE void multiply_row(Layout layout, int panels, const char *panel, size_t panel_stride, int prefetch_bytes,
                         const char *input, float *results) {
    Block block = {layout, 1, PANEL_VECTORS, .streams = true, panel_stride, prefetch_bytes};
    memset(results, 0, MOST_STREAMS * PANEL_ROWS * sizeof *results);
    if (format_is_quantized(layout.format)) {
        for (Cursor at = cursor_at(panel); at.column < layout.columns;
             leave_chunk(layout, &at), input += piece_stride(layout)) {
            enter_chunk(layout, &at);
            for (int i = 0; i < panels; i++)
                add_codes(block, moved(at, i * panel_stride), input, results + i * PANEL_ROWS);
        }
        return;
    }
    UNROLLED for (int count = 1; count <= MOST_STREAMS; count++) {
        block.vectors = count * PANEL_VECTORS;
#if HAS_AMX
        if (panels == count && takes_amx(layout)) multiply_row_as_amx(block, panel, input, results);
#endif
        if (panels == count && !takes_amx(layout)) multiply_floats(block, panel, input, NULL, results);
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
    void (*stage)(const Layout *layout, const float *plain, char *to);
    void (*pass)(const Layout *layout, int rows, const char *panel, const char *input, Lookahead *ahead,
                 float *results);
    void (*row)(const Layout *layout, int panels, const char *panel, size_t panel_stride, int prefetch_bytes,
                const char *input, float *results);
} Multiplier;

#define DEFINE_MULTIPLIER(name, ...)                                                                                   \
    static __attribute__((noinline)) void name##_stage(const Layout *layout, const float *plain, char *to) {           \
        stage_pieces(with_sizes((Layout)__VA_ARGS__, layout), plain, to);                                              \
    }                                                                                                                  \
    static __attribute__((noinline)) void name##_pass(const Layout *layout, int rows, const char *panel,               \
                                                      const char *input, Lookahead *ahead, float *results) {           \
        multiply_pass(with_sizes((Layout)__VA_ARGS__, layout), rows, panel, input, ahead, results);                    \
    }                                                                                                                  \
    static __attribute__((noinline)) void name##_row(const Layout *layout, int panels, const char *panel,              \
                                                     size_t panel_stride, int prefetch_bytes, const char *input,       \
                                                     float *results) {                                                 \
        multiply_row(with_sizes((Layout)__VA_ARGS__, layout), panels, panel, panel_stride, prefetch_bytes, input,      \
                     results);                                                                                         \
    }                                                                                                                  \
    static const Multiplier name = {name##_stage, name##_pass, name##_row}
