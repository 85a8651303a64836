// The innermost loops of a product: each adds one chunk of columns to a block of sums, which is `height` rows of input
// by `vectors` vectors of weight rows. Those go on into further panels at `panel_stride`.
//
// A sum takes the same steps in the same order whatever the block around it.
#pragma once

#include "templates/cpu/staging.h"

enum { PANEL_VECTORS = PANEL_ROWS / LANES, MOST_VECTORS = 8 };

typedef struct Block {
    Layout layout;
    int height, vectors;
    int first_lane; // the panel's row that the first vector starts at
    bool streams;   // a single row is bound by memory, and each of its panels fetches the lines `prefetch_bytes` on
    size_t panel_stride, prefetch_bytes;
} Block;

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

// multiply_add into `*sum`. With only sixteen registers, GCC moves sums about and spills them unless told to keep each
// in its own.
INLINE void add_product(vec *sum, vec a, vec b) {
#if LANES == 8
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(*sum) : "x"(a), "x"(b));
#else
    *sum = multiply_add(a, b, *sum);
#endif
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

// The second bf16 of each word, as a float32. With sixteen registers the mask must stay in memory: the sums, two
// vectors of weights and one of input take fifteen, and GCC spills sums when given the last to fill.
INLINE vec upper_halves(bits words) {
#if LANES == 8
    static const bits upper = {~0xffffu, ~0xffffu, ~0xffffu, ~0xffffu, ~0xffffu, ~0xffffu, ~0xffffu, ~0xffffu};
    __asm__("vpand %1, %0, %0" : "+x"(words) : "m"(upper));
    return (vec)words;
#else
    return (vec)(words & 0xffff0000);
#endif
}

// `weights` points at two columns, and `input` at the same in its first row.
INLINE void add_float_pair(Block block, Sums sums, const char *weights, const char *input) {
    const Format format = block.layout.format;
    vec w[MOST_VECTORS];
#if HAS_BF16
    if (staged_format(format) == BF16) {
        UNROLLED for (int v = 0; v < block.vectors; v++) w[v] = (vec)words_at(block, weights, 0, v);
        UNROLLED for (int row = 0; row < block.height; row++) {
            int32_t pair;
            memcpy(&pair, input + row * piece_bytes(format), sizeof pair);
            UNROLLED for (int v = 0; v < block.vectors; v++) {
                sums[row][v] = _mm512_dpbf16_ps(sums[row][v], (__m512bh)w[v], (__m512bh)_mm512_set1_epi32(pair));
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
#if LANES == 16 // with sixteen registers, GCC's unrolled loop spills sums and runs at half the speed
#pragma GCC unroll 2
#endif
    for (int column = 0; column < CHUNK_COLUMNS; column += 2, chunk += pair_bytes) {
        fetch_ahead(block, chunk, pair_bytes);
        add_float_pair(block, sums, chunk, input + column * format_bytes(staged_format(format)));
    }
}

// Codes

INLINE vec scales_at(Block block, const char *header, int v) {
    const Format format = block.layout.scale_format;
    return load_as(format, lanes_at(block, header, v, format_bytes(format)), LANES);
}

INLINE mask zeros_at(Block block, const char *header, int v) {
    if (!block.layout.zeros) return (mask){0} + format_zero(block.layout.format);
    const char *zeros = header + PANEL_ROWS * format_bytes(block.layout.scale_format);
    return extend_octets(lanes_at(block, zeros, v, 1), LANES) & 0xff;
}

// Widens each weight to the float32 that it stands for.
INLINE void add_widened(Block block, Sums sums, const char *header, const char *chunk, const char *input) {
    const Format format = block.layout.format;
    const int per_word = 32 / format_bits(format);
    vec scales[MOST_VECTORS], w[MOST_VECTORS];
    mask zeros[MOST_VECTORS];
    UNROLLED for (int v = 0; v < block.vectors; v++) {
        scales[v] = scales_at(block, header, v);
        zeros[v] = zeros_at(block, header, v);
    }
    for (int word = 0; word < CHUNK_COLUMNS / per_word; word++, chunk += PANEL_ROWS * 4) {
        fetch_ahead(block, chunk, PANEL_ROWS * 4);
#pragma GCC unroll 1
        for (int i = 0; i < per_word; i++) {
            int above = 32 - format_bits(format) - image_code_bit(format, 0, i);
            UNROLLED for (int v = 0; v < block.vectors; v++) {
                bits top = words_at(block, chunk, 0, v) << above;
                if (format_is_integer(format))
                    w[v] = __builtin_convertvector((mask)(top >> (32 - format_bits(format))) - zeros[v], vec);
                else w[v] = format == E4M3 ? widen_e4m3(top) : widen_e2m1(top);
                w[v] *= scales[v];
            }
            add_column(block, sums, w, input, word * per_word + i);
        }
    }
}

#if LANES >= 8

// A step of the integer loop takes 32 bits of a row of input. These are the codes that meet them, from their word.
INLINE bits step_codes(Format format, bits word, int step) {
#if LANES == 8
    if (format == INT8) return step % 2 ? (bits)_mm256_srli_epi16((__m256i)word, 8) : word & 0x00ff00ff;
#endif
    if (format == INT8) return word;
    bits codes = word >> step % 2 * 4 & 0x0f0f0f0f;
    if (format == INT4) return codes;
    __m128i doubled = _mm_setr_epi8(0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12);
    __m128i table = _mm_add_epi8(doubled, _mm_set1_epi8(E2M1_ZERO));
#if LANES == 16
    return (bits)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(table), (__m512i)codes);
#else
    return (bits)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(table), (__m256i)codes);
#endif
}

// Adds a step's products to each lane. Under AVX2, those of INT4 stay in two 16-bit halves, which hold a chunk's.
INLINE void add_dots(Format format, mask *dots, bits codes, int32_t input) {
#if LANES == 16
    (void)format;
    __asm__("vpdpbusd %2, %1, %0" : "+v"(*dots) : "v"(codes), "v"(_mm512_set1_epi32(input)));
#else
    __m256i x = _mm256_set1_epi32(input), w = (__m256i)codes;
    if (format == INT8) *dots += (mask)_mm256_madd_epi16(w, x);
    else if (format == INT4) *dots = (mask)_mm256_add_epi16((__m256i)*dots, _mm256_maddubs_epi16(w, x));
    else *dots += (mask)_mm256_madd_epi16(_mm256_maddubs_epi16(w, x), _mm256_set1_epi16(1));
    __asm__("" : "+x"(*dots)); // or GCC regroups the additions, and spills
#endif
}

// Multiplies codes by int8 input, exactly, and scales each sum once.
INLINE void add_integers(Block block, Sums sums, const char *header, const char *chunk, const char *input) {
    const Format format = block.layout.format;
    const int steps = CHUNK_COLUMNS * input_code_bytes(format) / 4, steps_of_word = steps / format_bits(format);
    const IntegerPiece *pieces[TALLEST_BLOCK];
    UNROLLED for (int row = 0; row < block.height; row++) {
        pieces[row] = (const IntegerPiece *)(input + row * piece_bytes(format));
    }
    const bool in_16_bits = LANES == 8 && format == INT4;
    mask dots[TALLEST_BLOCK][MOST_VECTORS], zeros[MOST_VECTORS];
    UNROLLED for (int v = 0; v < block.vectors; v++) {
        zeros[v] = block.layout.zeros ? zeros_at(block, header, v) : (mask){0} + 1;
        UNROLLED for (int row = 0; row < block.height; row++) {
            dots[row][v] = in_16_bits ? (mask){0} : zeros[v] * pieces[row]->offset;
        }
    }
    UNROLLED for (int step = 0; step < steps; step++) {
        int word = step / steps_of_word;
        if (step % steps_of_word == 0) fetch_ahead(block, chunk + word * PANEL_ROWS * 4, PANEL_ROWS * 4);
        bits codes[MOST_VECTORS];
        UNROLLED for (int v = 0; v < block.vectors; v++) {
            codes[v] = step_codes(format, words_at(block, chunk, word, v), step);
        }
        UNROLLED for (int row = 0; row < block.height; row++) {
            int32_t x;
            memcpy(&x, pieces[row]->codes + 4 * step, sizeof x);
            UNROLLED for (int v = 0; v < block.vectors; v++) add_dots(format, &dots[row][v], codes[v], x);
        }
    }
    UNROLLED for (int v = 0; v < block.vectors; v++) {
        vec scales = scales_at(block, header, v);
        UNROLLED for (int row = 0; row < block.height; row++) {
            mask dot = dots[row][v];
#if LANES == 8
            if (in_16_bits)
                dot = (mask)_mm256_madd_epi16((__m256i)dot, _mm256_set1_epi16(1)) + zeros[v] * pieces[row]->offset;
#endif
            sums[row][v] = multiply_add(__builtin_convertvector(dot, vec), scales * pieces[row]->scale, sums[row][v]);
        }
    }
}

#endif

INLINE void add_chunk(Block block, Sums sums, const char *header, const char *chunk, const char *input) {
    if (!format_is_quantized(block.layout.format)) add_floats(block, sums, chunk, input);
#if LANES >= 8
    else if (staged_format(block.layout.format) == INT8) add_integers(block, sums, header, chunk, input);
#endif
    else add_widened(block, sums, header, chunk, input);
}
