// Codes times int8 input: exact products (dots.h), scaled once for each group.
#pragma once

#include "templates/cpu/chunks.h"

typedef mask IntegerSums[INTEGER_BLOCK][PANEL_VECTORS];

// A chunk of weights: the first if the block is `from_slab`, and otherwise the second, which `to_slab` puts there.
typedef struct Codes {
    Unpacked *unpacked; // from the block's first vector on
    Cursor packed;
} Codes;

// These need no unpacking, so only their scalings go in a slab.
INLINE bool has_byte_codes(Layout layout) {
    return layout.format == INT8;
}

INLINE bool has_slab_codes(Block block) {
    return block.from_slab && !has_byte_codes(block.layout);
}

// One chunk

// What the steps through a chunk share. A step takes 32 bits of each row of input.
typedef struct Steps {
    Dots dots;
    Piece piece;
    Unpacked *unpacked;
    const char *rows, *ahead; // the block's first word of the packed chunk, and what is to be fetched
    const char *input;
} Steps;

INLINE bits step_weights(Block block, const Steps *steps, int step, int v) {
    if (has_slab_codes(block)) return steps->unpacked[v].words[step];
    const bits codes = unpack_word(block.layout, steps->dots.bias, steps->rows + v * sizeof(bits), step);
    if (block.to_slab && !has_byte_codes(block.layout)) steps->unpacked[v].words[step] = codes;
    return codes;
}

// A step's share of the lines of a chunk and its header.
INLINE void fetch_for_step(Layout layout, const Steps *steps, int step) {
    const int bytes = chunk_bytes(layout) + CHUNK_COLUMNS / scaled_columns(layout) * group_header_bytes(layout);
    const int lines = (bytes + CACHE_LINE - 1) / CACHE_LINE;
    UNROLLED for (int line = step * lines / CHUNK_WORDS; line < (step + 1) * lines / CHUNK_WORDS; line++) {
        __builtin_prefetch(steps->ahead + line * CACHE_LINE, 0, 2);
    }
}

// Of a row's piece.
INLINE int32_t input_word(const Steps *steps, int row, int offset) {
    int32_t word;
    memcpy(&word, steps->input + row * steps->piece.end + offset, sizeof word);
    return word;
}

// Keeps GCC from loading weights early or holding them long, for which it would spill sums.
INLINE void hide_weights(Block block, Steps *steps) {
    if (has_slab_codes(block)) __asm__ volatile("" : "+r"(steps->unpacked));
    else __asm__ volatile("" : "+r"(steps->rows));
}

INLINE void add_step(Block block, Steps *steps, int step, bool from_zero, IntegerSums sums) {
    if (block.streams) fetch_for_step(block.layout, steps, step);
    else hide_weights(block, steps);
    bits weights[PANEL_VECTORS];
    UNROLLED for (int v = 0; v < block.vectors; v++) weights[v] = step_weights(block, steps, step, v);
    FOR_BLOCK (row, v) {
        add_dots(&sums[row][v], weights[v], input_word(steps, row, steps->piece.codes + 4 * step), from_zero);
    }
}

#if INT8_DOT_SATURATES
// Two steps, from an even one, into sums of 32 bits. No register is left to hold weights from one row to the next.
INLINE void add_multiplied_steps(Block block, Steps *steps, int step, bool from_zero, IntegerSums sums) {
    UNROLLED for (int row = 0; row < block.height; row++) {
        UNROLLED for (int i = row; i < 2; i += block.height) {
            if (block.streams) fetch_for_step(block.layout, steps, step + i);
        }
        hide_weights(block, steps);
        const int32_t multipliers = input_word(steps, row, steps->piece.multipliers + 2 * step);
        UNROLLED for (int v = 0; v < block.vectors; v++) {
            mask dots;
            UNROLLED for (int i = step; i < step + 2; i++) {
                add_dots(&dots, step_weights(block, steps, i, v), input_word(steps, row, steps->piece.codes + 4 * i),
                         i == step);
            }
            if (from_zero) sums[row][v] = add_halves(dots, multipliers);
            else add_words(&sums[row][v], add_halves(dots, multipliers), true);
        }
        if (block.to_slab) block.from_slab = true;
    }
}
#endif

INLINE void multiply_run(Block block, Dots dots, Piece piece, int run, Codes codes, const char *input,
                         IntegerSums sums) {
    const int count = dots.run / 4;
    const char *rows = codes.packed.chunk + block.first_lane * 4, *ahead = rows + block.prefetch_bytes;
    if (block.streams) __asm__("" : "+r"(ahead)); // or GCC keeps each line's distance on the stack
    Steps steps = {dots, piece, codes.unpacked, rows, ahead, input};
    const int correction = piece.corrections + 4 * run;
    // A correction is free as the first sum of an instruction that also adds, and is otherwise quicker at the end.
    const bool corrects_first = dots.bias && !INT8_DOT_SATURATES;
    FOR_BLOCK (row, v) sums[row][v] = (mask){0} + (corrects_first ? input_word(&steps, row, correction) : 0);
    UNROLLED for (int i = 0; i < count; i++) {
        if (!dots.multipliers) add_step(block, &steps, run * count + i, !i && !corrects_first, sums);
    }
#if INT8_DOT_SATURATES
    UNROLLED for (int i = 0; i < count; i += 2) {
        if (dots.multipliers) add_multiplied_steps(block, &steps, run * count + i, !i, sums);
    }
    FOR_BLOCK (row, v) {
        if (dots.bias) add_words(&sums[row][v], (mask){0} + input_word(&steps, row, correction), dots.multipliers);
        if (!dots.multipliers) sums[row][v] = add_halves(sums[row][v], 0x10001);
    }
#endif
}

// The products of as much of a group as is in the chunk.
INLINE void multiply_group(Block block, Piece piece, int group, Codes codes, const char *input, IntegerSums sums) {
    const Dots dots = dots_of(block.layout);
    const int runs = scaled_columns(block.layout) / dots.run;
    IntegerSums earlier;
    UNROLLED for (int run = 0; run < runs; run++) {
        multiply_run(block, dots, piece, group * runs + run, codes, input, sums);
        FOR_BLOCK (row, v) {
            if (run) sums[row][v] += earlier[row][v];
            earlier[row][v] = sums[row][v];
        }
        if (block.height == INTEGER_BLOCK && run < runs - 1) __asm__ volatile("" : "+m"(earlier));
    }
}

// `results` has PANEL_ROWS sums for a row. They stay in memory: they change seldom, and registers that held them would
// halve the rows that share each vector of weights.
INLINE void add_integers(Block block, Codes codes, const char *input, float *results) {
    const Layout layout = block.layout;
    const Piece piece = piece_of(layout);
    results += block.first_lane;
    UNROLLED for (int group = 0; group < CHUNK_COLUMNS / scaled_columns(layout); group++) {
        IntegerSums dots;
        multiply_group(block, piece, group, codes, input, dots);
        // Or GCC loads what follows early, and spills for it.
        if (block.height > 1) __asm__ volatile("" : "+r"(results), "+r"(input));
        if (block.from_slab) __asm__ volatile("" : "+r"(codes.unpacked));
        Scalings by[PANEL_VECTORS];
        UNROLLED for (int v = 0; v < block.vectors; v++) {
            by[v] = block.from_slab ? codes.unpacked[v].groups[group]
                                    : unpack_scalings(layout, codes.packed, group, block.first_lane / LANES + v);
            if (block.to_slab) store_scalings(layout, by[v], &codes.unpacked[v].groups[group]);
        }
        vec sums[INTEGER_BLOCK][PANEL_VECTORS];
        const float *scales = (const float *)input, *factors = (const float *)(input + piece.sums) + group;
        const int apart = piece.end / sizeof(float);
        FOR_BLOCK (row, v) {
            vec dot = __builtin_convertvector(dots[row][v], vec);
            if (layout.zeros) dot = multiply_add(by[v].term, splat(factors[row * apart]), dot);
            sums[row][v] = multiply_add(dot, by[v].scale * scales[row * apart],
                                        load(results + row * PANEL_ROWS + v * LANES, LANES));
        }
        FOR_BLOCK (row, v) {
            if (layout.offsets) sums[row][v] = multiply_add(by[v].term, splat(factors[row * apart]), sums[row][v]);
        }
        FOR_BLOCK (row, v) store(results + row * PANEL_ROWS + v * LANES, sums[row][v], LANES);
    }
}

// A few rows through a chunk

// They go two at a time, which leaves registers for all of a panel's vectors. The first two fetch ahead, and keep what
// they unpack for the others. `streaming` is the block of one row.
INLINE void add_integer_rows(Block streaming, int rows, Cursor at, const char *input, float *results) {
    const Layout layout = streaming.layout;
    _Alignas(CACHE_LINE) Unpacked kept[PANEL_VECTORS];
    const Codes codes = {kept, at};
    Block first = streaming, later = {layout, 2, PANEL_VECTORS, .from_slab = true};
    first.height = 2, first.to_slab = true;
    add_integers(first, codes, input, results);
    for (; input += 2 * piece_bytes(layout), results += 2 * PANEL_ROWS, (rows -= 2) >= 2;)
        add_integers(later, codes, input, results);
    later.height = 1;
    if (rows) add_integers(later, codes, input, results);
}

// Many rows through a panel

enum { SLAB_CHUNKS = 8 };

// `rows`, which are whole blocks, share the unpacking of a slab of columns. That stays in the first-level cache.
INLINE void multiply_slabs(Layout layout, int rows, Cursor panel, const char *input, Lookahead *ahead, float *results) {
    _Alignas(CACHE_LINE) Unpacked slab[SLAB_CHUNKS][PANEL_VECTORS];
    for (Cursor at = panel; at.column < layout.columns; input += SLAB_CHUNKS * piece_stride(layout)) {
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

// The same for codes that need no unpacking.
INLINE void multiply_bytes(Layout layout, int rows, Cursor panel, const char *input, Lookahead *ahead, float *results) {
    for (int row = 0; row < rows; row += INTEGER_BLOCK) {
        const char *x = input + staged_offset(layout, row);
        for (Cursor at = panel; at.column < layout.columns; leave_chunk(layout, &at), x += piece_stride(layout)) {
            enter_chunk(layout, &at);
            fetch_some(ahead);
            add_integers((Block){layout, INTEGER_BLOCK, .vectors = PANEL_VECTORS}, (Codes){.packed = at}, x,
                         results + row * PANEL_ROWS);
        }
    }
}
