// The innermost loops of a product: each adds one chunk of columns to a block of sums, which is `height` rows of input
// by `vectors` vectors of weight rows. Those go on into further panels at `panel_stride`.
//
// A sum takes the same steps in the same order whatever the block around it.
#pragma once

#include "templates/cpu/staging.h"
#include "templates/cpu/unpack.h"

enum { MOST_VECTORS = 8 };

typedef struct Block {
    Layout layout;
    int height, vectors;
    int first_lane; // the panel's row that the first vector starts at
    bool streams;   // few rows are bound by memory, so each of its panels fetches the lines `prefetch_bytes` on
    size_t panel_stride, prefetch_bytes;
    bool from_slab; // its codes are unpacked already
    bool to_slab;   // it keeps them so
} Block;

// NOLINTBEGIN(bugprone-macro-parentheses): these are names
#define FOR_BLOCK(row, v)                                                                                              \
    UNROLLED for (int row = 0; row < block.height; row++) UNROLLED for (int v = 0; v < block.vectors; v++)
// NOLINTEND(bugprone-macro-parentheses)

typedef vec Sums[TALLEST_BLOCK][MOST_VECTORS];

// Weights that a later call will read, to fetch a few lines at a time.
typedef struct Lookahead {
    const char *next, *end;
    int lines_per_chunk;
} Lookahead;

INLINE void fetch_some(Lookahead *ahead) {
    for (int line = 0; line < ahead->lines_per_chunk && ahead->next < ahead->end; line++, ahead->next += CACHE_LINE)
        __builtin_prefetch(ahead->next, 0, 2);
}

// Vector `v` of 32 rows that lie side by side, `size` bytes each.
INLINE const char *lanes_at(Block block, const char *rows, int v, int size) {
    return rows + v / PANEL_VECTORS * block.panel_stride + (block.first_lane + v % PANEL_VECTORS * LANES) * size;
}

INLINE bits words_at(Block block, const char *chunk, int word, int v) {
    return (bits)load((const float *)lanes_at(block, chunk + word * PANEL_ROWS * 4, v, 4), LANES);
}

INLINE void add_column(Block block, Sums sums, const vec *weights, const char *input, int column) {
    UNROLLED for (int row = 0; row < block.height; row++) {
        vec x = splat(((const float *)input)[row * CHUNK_COLUMNS + column]);
        UNROLLED for (int v = 0; v < block.vectors; v++) add_product(&sums[row][v], x, weights[v]);
    }
}

// Into the second-level cache, which can have more lines under way than the first. On Zen 5, that and a distance of 8
// KiB decode a third faster than 1 KiB into the first.
INLINE void fetch_ahead(Block block, const char *weights, int bytes) {
    if (!block.streams) return;
    UNROLLED for (int panel = 0; panel < block.vectors / PANEL_VECTORS; panel++) {
        UNROLLED for (int line = 0; line < bytes; line += CACHE_LINE) {
            __builtin_prefetch(weights + panel * block.panel_stride + line + block.prefetch_bytes, 0, 2);
        }
    }
}

// Floats

// `weights` points at two columns, and `input` at the same in its first row.
INLINE void add_float_pair(Block block, Sums sums, const char *weights, const char *input) {
    const Format format = block.layout.format;
    vec w[MOST_VECTORS];
#if HAS_BF16
    if (staged_format(block.layout.format) == BF16) {
        UNROLLED for (int v = 0; v < block.vectors; v++) w[v] = (vec)words_at(block, weights, 0, v);
        UNROLLED for (int row = 0; row < block.height; row++) {
            int32_t pair;
            memcpy(&pair, input + row * piece_bytes(block.layout), sizeof pair);
            UNROLLED for (int v = 0; v < block.vectors; v++) {
                sums[row][v] = add_bf16_dots(sums[row][v], w[v], pair);
            }
        }
        return;
    }
#endif
    UNROLLED for (int column = 0; column < 2; column++) {
        // Hides that both columns come from the same words. Holding those would spill sums from sixteen registers.
        if (block.height == TALLEST_BLOCK) __asm__ volatile("" : "+r"(weights));
        const int size = format_bytes(format);
        UNROLLED for (int v = 0; v < block.vectors; v++) {
            if (format != BF16)
                w[v] = load_as(format, lanes_at(block, weights + column * PANEL_ROWS * size, v, size), LANES);
            else if (column) w[v] = upper_halves(words_at(block, weights, 0, v));
            else w[v] = (vec)(words_at(block, weights, 0, v) << 16);
        }
        add_column(block, sums, w, input, column);
    }
}

INLINE void add_floats(Block block, Sums sums, const char *chunk, const char *input) {
    const Format format = block.layout.format;
    const int pair_bytes = 2 * PANEL_ROWS * format_bytes(format);
#if VECTOR_REGISTERS > 16 // with sixteen registers, GCC's unrolled loop spills sums and runs at half the speed
#pragma GCC unroll 2
#endif
    for (int column = 0; column < CHUNK_COLUMNS; column += 2, chunk += pair_bytes) {
        fetch_ahead(block, chunk, pair_bytes);
        add_float_pair(block, sums, chunk, input + column * format_bytes(staged_format(block.layout.format)));
    }
}

// Codes, for one row of input. `weights` has a chunk of each of a panel's vectors.
INLINE void add_widened(Layout layout, const Unpacked *weights, const float *input, float *results) {
    vec sums[PANEL_VECTORS];
    UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) sums[v] = load(results + v * LANES, LANES);
#pragma GCC unroll 1
    for (int word = 0; word < CHUNK_WORDS; word++) {
        UNROLLED for (int byte = 0; byte < 4; byte++) {
            UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) {
                add_product(&sums[v], splat(input[4 * word + byte]), widen_weight(layout, weights + v, word, byte));
            }
        }
    }
    UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) store(results + v * LANES, sums[v], LANES);
}
