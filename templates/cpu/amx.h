// A tile of bf16 input times a panel, in AMX's eight tile registers. Both lie in memory as those want them already.
//
// Integers stay with vectors. Their sums must leave the registers to be scaled after every chunk, which takes as long.
#pragma once

#include "templates/cpu/chunks.h"

enum { AMX_ROWS = 16, AMX_ROW_BYTES = 64 };
_Static_assert(AMX_TILE_ROWS == 2 * AMX_ROWS && PANEL_VECTORS == 2, "two by two registers of sums");

// Registers 0 to 3 hold sums, 4 and 5 input, and 6 and 7 weights.
#define AMX_ZERO(tile) __asm__ volatile("tilezero %%tmm" #tile ::)
#define AMX_LOAD(tile, from, stride)                                                                                   \
    __asm__ volatile("tileloadd (%0,%1), %%tmm" #tile ::"r"(from), "r"((long)(stride)) : "memory")
#define AMX_STORE(tile, to, stride)                                                                                    \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1)" ::"r"(to), "r"((long)(stride)) : "memory")
#define AMX_ADD(sums, input, weights) __asm__ volatile("tdpbf16ps %%tmm" #weights ", %%tmm" #input ", %%tmm" #sums ::)

// Gives all of this thread's registers their full size.
INLINE void amx_configure(void) {
    struct {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {.palette = 1};
    UNROLLED for (int tile = 0; tile < 8; tile++) shapes.row_bytes[tile] = AMX_ROW_BYTES, shapes.rows[tile] = AMX_ROWS;
    __asm__ volatile("ldtilecfg %0" ::"m"(shapes));
}

// Rows past `rows` get sums of whatever is staged there, up to a whole register's.
INLINE void amx_multiply(Layout layout, int rows, const char *panel, const char *input, Lookahead *ahead,
                         float *results) {
    const int piece = piece_bytes(layout), stride = PANEL_ROWS * sizeof(float);
    AMX_ZERO(0);
    AMX_ZERO(1);
    AMX_ZERO(2);
    AMX_ZERO(3);
    for (int column = 0; column < layout.columns; column += CHUNK_COLUMNS) {
        fetch_some(ahead);
        AMX_LOAD(4, input, piece);
        AMX_LOAD(6, panel, stride);
        AMX_ADD(0, 4, 6);
        AMX_LOAD(7, panel + AMX_ROW_BYTES, stride);
        AMX_ADD(1, 4, 7);
        if (rows > AMX_ROWS) {
            AMX_LOAD(5, input + AMX_ROWS * piece, piece);
            AMX_ADD(2, 5, 6);
            AMX_ADD(3, 5, 7);
        }
        panel += chunk_bytes(layout), input += piece_stride(layout);
    }
    AMX_STORE(0, results, stride);
    AMX_STORE(1, results + LANES, stride);
    if (rows <= AMX_ROWS) return;
    AMX_STORE(2, results + AMX_ROWS * PANEL_ROWS, stride);
    AMX_STORE(3, results + AMX_ROWS * PANEL_ROWS + LANES, stride);
}

// A single row streams its weights a third faster through vectors. To get AMX's bits, they take the steps that define
// tdpbf16ps: a chunk's even and odd columns are summed apart, from zero, and subnormal numbers count as zero.
INLINE void add_as_amx(Block block, Sums sums, const char *chunk, const char *input) {
    vec even[MOST_VECTORS] = {0}, odd[MOST_VECTORS] = {0};
    UNROLLED for (int word = 0; word < CHUNK_COLUMNS / 2; word++) {
        fetch_ahead(block, chunk + word * PANEL_ROWS * 4, PANEL_ROWS * 4);
        uint32_t pair;
        memcpy(&pair, input + word * sizeof pair, sizeof pair);
        bits x = (bits){0} + pair;
        UNROLLED for (int v = 0; v < block.vectors; v++) {
            bits w = words_at(block, chunk, word, v);
            even[v] = multiply_add((vec)(x << 16), (vec)(w << 16), even[v]);
            odd[v] = multiply_add((vec)(x & 0xffff0000), (vec)(w & 0xffff0000), odd[v]);
        }
    }
    UNROLLED for (int v = 0; v < block.vectors; v++) sums[0][v] += even[v] + odd[v];
}

INLINE void multiply_row_as_amx(Block block, const char *panel, const char *input, float *results) {
    enum { FLUSH_RESULTS = 1 << 15, FLUSH_OPERANDS = 1 << 6 };
    const unsigned control = _mm_getcsr();
    _mm_setcsr(control | FLUSH_RESULTS | FLUSH_OPERANDS);
    Sums sums;
    UNROLLED for (int v = 0; v < block.vectors; v++) sums[0][v] = splat(0);
    for (int chunk = 0; chunk < block.layout.columns / CHUNK_COLUMNS; chunk++)
        add_as_amx(block, sums, panel + chunk * chunk_bytes(block.layout), input + chunk * piece_stride(block.layout));
    UNROLLED for (int v = 0; v < block.vectors; v++) store(results + v * LANES, sums[0][v], LANES);
    _mm_setcsr(control);
}
