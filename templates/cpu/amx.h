// A tile of input times a panel, in AMX's eight tile registers. Both lie in memory as those want them already.
#pragma once

#include "templates/cpu/chunks.h"

enum { AMX_ROWS = 16, AMX_ROW_BYTES = 64 };
_Static_assert(TILE_ROWS == 2 * AMX_ROWS && PANEL_VECTORS == 2, "two by two registers of sums");

// Registers 0 to 3 hold sums, 4 and 5 input, and 6 and 7 weights.
#define AMX_ZERO(tile) __asm__ volatile("tilezero %%tmm" #tile ::)
#define AMX_LOAD(tile, from, stride)                                                                                   \
    __asm__ volatile("tileloadd (%0,%1), %%tmm" #tile ::"r"(from), "r"((long)(stride)) : "memory")
#define AMX_STORE(tile, to, stride)                                                                                    \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1)" ::"r"(to), "r"((long)(stride)) : "memory")
#define AMX_ADD(instruction, sums, input, weights)                                                                     \
    __asm__ volatile(instruction " %%tmm" #weights ", %%tmm" #input ", %%tmm" #sums ::)

// Shapes this thread's registers for chunks whose columns take `bytes` each.
INLINE void amx_configure(int bytes) {
    struct {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {.palette = 1};
    UNROLLED for (int tile = 0; tile < 8; tile++) {
        shapes.row_bytes[tile] = tile / 2 == 2 ? CHUNK_COLUMNS * bytes : AMX_ROW_BYTES;
        shapes.rows[tile] = tile / 2 == 3 ? CHUNK_COLUMNS * bytes / 4 : AMX_ROWS;
    }
    __asm__ volatile("ldtilecfg %0" ::"m"(shapes));
}

// Rows past `rows` get sums of whatever is staged there, up to a whole register's.
INLINE void amx_multiply_floats(Layout layout, int rows, const char *panel, const char *input, Lookahead *ahead,
                                float *results) {
    const int piece = piece_bytes(BF16), stride = PANEL_ROWS * sizeof(float);
    AMX_ZERO(0);
    AMX_ZERO(1);
    AMX_ZERO(2);
    AMX_ZERO(3);
    for (int column = 0; column < layout.columns; column += CHUNK_COLUMNS) {
        fetch_some(ahead);
        AMX_LOAD(4, input, piece);
        AMX_LOAD(6, panel, stride);
        AMX_ADD("tdpbf16ps", 0, 4, 6);
        AMX_LOAD(7, panel + AMX_ROW_BYTES, stride);
        AMX_ADD("tdpbf16ps", 1, 4, 7);
        if (rows > AMX_ROWS) {
            AMX_LOAD(5, input + AMX_ROWS * piece, piece);
            AMX_ADD("tdpbf16ps", 2, 5, 6);
            AMX_ADD("tdpbf16ps", 3, 5, 7);
        }
        panel += chunk_bytes(layout), input += TILE_ROWS * piece;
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
        add_as_amx(block, sums, panel + chunk * chunk_bytes(block.layout),
                   input + chunk * TILE_ROWS * piece_bytes(BF16));
    UNROLLED for (int v = 0; v < block.vectors; v++) store(results + v * LANES, sums[0][v], LANES);
    _mm_setcsr(control);
}

// What passes through memory for one chunk: its codes as bytes, on their way in, and the exact sums that come out.
typedef struct Passage {
    bits codes[CHUNK_COLUMNS / 4];
    mask dots[AMX_ROWS];
    const char *header, *chunk;
} Passage;

INLINE void unpack_codes(Block block, Passage *passage) {
    const Format format = block.layout.format;
    if (format == INT8) return;
    UNROLLED for (int step = 0; step < CHUNK_COLUMNS / 4; step++) {
        passage->codes[step] = step_codes(format, words_at(block, passage->chunk, step / 2, 0), step);
    }
}

#define AMX_DOTS(sums, input, weights)                                                                                 \
    do {                                                                                                               \
        AMX_ZERO(sums);                                                                                                \
        AMX_LOAD(input, ((const IntegerPiece *)pieces)->codes, piece_bytes(block.layout.format));                      \
        if (block.layout.format == INT8) AMX_LOAD(weights, lanes_at(block, passage->chunk, 0, 4), PANEL_ROWS * 4);     \
        else AMX_LOAD(weights, passage->codes, AMX_ROW_BYTES);                                                         \
        AMX_ADD("tdpbsud", sums, input, weights);                                                                      \
    } while (0)

INLINE void scale_dots(Block block, vec *sums, const Passage *passage, const char *pieces) {
    const vec scales = scales_at(block, passage->header, 0);
    const mask zeros = block.layout.zeros ? zeros_at(block, passage->header, 0) : (mask){0} + 1;
    UNROLLED for (int row = 0; row < block.height; row++) {
        const IntegerPiece *piece = (const IntegerPiece *)(pieces + row * piece_bytes(block.layout.format));
        vec dot = __builtin_convertvector(passage->dots[row] + zeros * piece->offset, vec);
        sums[row] = multiply_add(dot, scales * piece->scale, sums[row]);
    }
}

// A block of one vector. It gives the bits that add_integers does. Each turn unpacks one chunk, multiplies the one
// before, stores the one before that and scales a fourth, so that none waits for the memory between them.
INLINE void amx_multiply_integers(Block block, const char *weights, const char *input, Lookahead *ahead,
                                  float *results) {
    const Layout layout = block.layout;
    const int chunks = layout.columns / CHUNK_COLUMNS, chunk_stride = TILE_ROWS * piece_bytes(layout.format);
    Passage passages[4];
    vec sums[AMX_ROWS] = {0};
    const char *header = NULL;
    for (int turn = 0, next_group = 0; turn < chunks + 3; turn++) {
        fetch_some(ahead);
        if (turn < chunks) {
            if (turn * CHUNK_COLUMNS == next_group)
                header = weights, weights += header_bytes(layout), next_group += layout.group;
            passages[turn & 3].header = header, passages[turn & 3].chunk = weights;
            unpack_codes(block, &passages[turn & 3]);
            weights += chunk_bytes(layout);
        }
        if (turn >= 1 && turn <= chunks) {
            const Passage *passage = &passages[(turn - 1) & 3];
            const char *pieces = input + (turn - 1) * chunk_stride;
            if (turn & 1) AMX_DOTS(0, 4, 6);
            else AMX_DOTS(1, 5, 7);
        }
        if (turn >= 3) scale_dots(block, sums, &passages[(turn - 3) & 3], input + (turn - 3) * chunk_stride);
        if (turn >= 2 && turn <= chunks + 1) {
            if (turn & 1) AMX_STORE(1, passages[(turn - 2) & 3].dots, AMX_ROW_BYTES);
            else AMX_STORE(0, passages[(turn - 2) & 3].dots, AMX_ROW_BYTES);
        }
    }
    UNROLLED for (int row = 0; row < block.height; row++) {
        store(results + row * PANEL_ROWS + block.first_lane, sums[row], LANES);
    }
}
