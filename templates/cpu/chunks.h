// The innermost loops of a product: each adds one chunk of columns to a block of sums, which is `height` rows of input
// by `vectors` vectors of weight rows. Those go on into further panels at `panel_stride`.
//
// A sum takes the same steps in the same order whatever the block around it.
#pragma once

#include "templates/cpu/staging.h"
#include "templates/packed_weight.h"

enum { PANEL_VECTORS = PANEL_ROWS / LANES, MOST_VECTORS = 8 };

typedef struct Block {
    Layout layout;
    int height, vectors;
    int first_lane; // the panel's row that the first vector starts at
    bool streams;   // a single row is bound by memory, and each of its panels fetches the lines `prefetch_bytes` on
    size_t panel_stride, prefetch_bytes;
} Block;

typedef vec Sums[TALLEST_BLOCK][MOST_VECTORS];

// Integers need two sets of sums. With sixteen registers it is better to leave the floats, which change once a chunk,
// in memory than to halve the rows that share the unpacking of each word: a fifth quicker on Zen 3.
INLINE bool keeps_sums_in_memory(Layout layout) {
    return staged_format(layout) == INT8 && VECTOR_REGISTERS <= 16;
}

INLINE bool is_short_of_registers(Block block) {
    return keeps_sums_in_memory(block.layout) && !block.streams;
}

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
    if (staged_format(block.layout) == BF16) {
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
        add_float_pair(block, sums, chunk, input + column * format_bytes(staged_format(block.layout)));
    }
}

// Codes

INLINE vec scales_at(Block block, const char *header, int v) {
    const Format format = block.layout.scale_format;
    return load_as(format, lanes_at(block, header, v, format_bytes(format)), LANES);
}

INLINE mask zeros_at(Block block, const char *header, int v) {
    if (!block.layout.zeros) return (mask){0} + layout_zero(block.layout);
    const char *zeros = header + PANEL_ROWS * format_bytes(block.layout.scale_format);
    return extend_octets(lanes_at(block, zeros, v, 1), LANES) & 0xff;
}

// A field of a header, as the numbers that it stands for.
INLINE vec field_at(Block block, Format format, const char *field, int v, int zero) {
    if (!format_is_integer(format)) return load_as(format, lanes_at(block, field, v, format_bytes(format)), LANES);
    vec values = {0};
    for (int lane = 0; lane < LANES; lane++)
        values[lane] = (int)read_field(format, (const unsigned char *)field + v / PANEL_VECTORS * block.panel_stride,
                                       block.first_lane + v % PANEL_VECTORS * LANES + lane) -
                       zero;
    return values;
}

// Field 0 is the scales, and field 1 the offsets.
INLINE vec scaling_at(Block block, const char *superblock, const char *header, int v, int field) {
    const Format inner = block.layout.scale_format, outer = block.layout.superblock_format;
    vec value = field_at(block, inner, header + field * field_bytes(inner), v, scale_zero(block.layout));
    return block.layout.superblock ? value * field_at(block, outer, superblock + field * field_bytes(outer), v, 0)
                                   : value;
}

INLINE vec values_at(Block block, const char *chunk, int column, int v, mask zeros) {
    const Format format = block.layout.format;
    bits codes = {0};
    UNROLLED for (int plane = 8; plane; plane /= 2) {
        if (!(format_bits(format) & plane)) continue;
        const int shift = plane_shift(format, plane), bit = image_code_bit(plane, 0, column);
        bits word = words_at(block, chunk, shift + bit / 32 / PANEL_ROWS, v);
        codes |= (word >> bit % 32 & ((1 << plane) - 1)) << shift;
    }
    if (!format_is_integer(format)) return format == E4M3 ? widen_e4m3(codes << 24) : widen_e2m1(codes << 28);
    if (!has_table(block.layout)) return __builtin_convertvector((mask)codes - zeros, vec);
    const CodeTable table = block.layout.table;
    vec values = {0};
    UNROLLED for (int lane = 0; lane < LANES; lane++) values[lane] = ((const signed char *)&table)[codes[lane]];
    return values;
}

// Widens each weight to the float32 that it stands for.
INLINE void add_widened(Block block, Sums sums, const char *superblock, const char *header, const char *chunk,
                        const char *input) {
    const int group = block.layout.group == LEAST_GROUP ? LEAST_GROUP : CHUNK_COLUMNS;
    vec scales[MOST_VECTORS], offsets[MOST_VECTORS], w[MOST_VECTORS];
    mask zeros[MOST_VECTORS];
    fetch_ahead(block, chunk, chunk_bytes(block.layout));
    for (int first = 0; first < CHUNK_COLUMNS; first += group, header += group_header_bytes(block.layout)) {
        UNROLLED for (int v = 0; v < block.vectors; v++) {
            scales[v] = scaling_at(block, superblock, header, v, 0);
            if (block.layout.offsets) offsets[v] = scaling_at(block, superblock, header, v, 1);
            zeros[v] = zeros_at(block, header, v);
        }
#pragma GCC unroll 1
        for (int column = first; column < first + group; column++) {
            UNROLLED for (int v = 0; v < block.vectors; v++) {
                w[v] = values_at(block, chunk, column, v, zeros[v]) * scales[v];
                if (block.layout.offsets) w[v] += offsets[v];
            }
            add_column(block, sums, w, input, column);
        }
    }
}

#if HAS_INT8_DOT

// A step of the integer loop takes 32 bits of a row of input. These are the codes that meet them, from their word.
INLINE bits step_codes(Format format, bits word, int step) {
#if INT8_DOT_SATURATES
    if (format == INT8) return step % 2 ? odd_bytes(word) : even_bytes(word);
#endif
    if (format == INT8) return word;
    bits codes = low_nibbles(word >> step % 2 * 4);
    if (format == INT4) return codes;
    const byte_table doubled = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    return look_up_bytes(doubled + E2M1_ZERO, codes);
}

// What the weights' zeros add to a piece's dot products.
INLINE mask offset_at(Block block, const char *header, int v, const IntegerPiece *piece) {
    return (block.layout.zeros ? zeros_at(block, header, v) : (mask){0} + 1) * piece->offset;
}

// Multiplies codes by int8 input, exactly, and scales each sum once.
INLINE void add_integers(Block block, Sums sums, const char *header, const char *chunk, const char *input) {
    const Format format = block.layout.format;
    const int steps = CHUNK_COLUMNS * input_code_bytes(format) / 4, steps_of_word = steps / format_bits(format);
    const IntegerPiece *pieces[TALLEST_BLOCK];
    UNROLLED for (int row = 0; row < block.height; row++) {
        pieces[row] = (const IntegerPiece *)(input + row * piece_bytes(block.layout));
    }
    mask dots[TALLEST_BLOCK][MOST_VECTORS];
    UNROLLED for (int v = 0; v < block.vectors && !INT8_DOT_SATURATES; v++) {
        UNROLLED for (int row = 0; row < block.height; row++) dots[row][v] = offset_at(block, header, v, pieces[row]);
    }
    Block from_first = block; // so that all words lie at fixed distances from one pointer
    chunk += block.first_lane * 4, from_first.first_lane = 0;
    UNROLLED for (int step = 0; step < steps; step++) {
        int word = step / steps_of_word;
        if (step % steps_of_word == 0) fetch_ahead(block, chunk + word * PANEL_ROWS * 4, PANEL_ROWS * 4);
        if (is_short_of_registers(block)) __asm__ volatile("" : "+r"(chunk)); // as in add_float_pair
        bits codes[MOST_VECTORS];
        UNROLLED for (int v = 0; v < block.vectors; v++) {
            codes[v] = step_codes(format, words_at(from_first, chunk, word, v), step);
        }
        UNROLLED for (int row = 0; row < block.height; row++) {
            int32_t x;
            memcpy(&x, pieces[row]->codes + 4 * step, sizeof x);
            UNROLLED for (int v = 0; v < block.vectors; v++) {
                add_dots(format, &dots[row][v], codes[v], x, INT8_DOT_SATURATES && step == 0);
            }
        }
    }
    vec scales[MOST_VECTORS];
    UNROLLED for (int v = 0; v < block.vectors; v++) scales[v] = scales_at(block, header, v);
    UNROLLED for (int row = 0; row < block.height; row++) {
        UNROLLED for (int v = 0; v < block.vectors; v++) {
            mask dot = dots[row][v];
#if INT8_DOT_SATURATES
            dot = (format == INT4 ? add_halves(dot) : dot) + offset_at(block, header, v, pieces[row]);
#endif
            sums[row][v] =
                multiply_add(__builtin_convertvector(dot, vec), scales[v] * pieces[row]->scale, sums[row][v]);
        }
    }
}

#endif

INLINE void add_chunk(Block block, Sums sums, const char *superblock, const char *header, const char *chunk,
                      const char *input) {
    if (!format_is_quantized(block.layout.format)) add_floats(block, sums, chunk, input);
#if HAS_INT8_DOT
    else if (staged_format(block.layout) == INT8) add_integers(block, sums, header, chunk, input);
#endif
    else add_widened(block, sums, superblock, header, chunk, input);
}
