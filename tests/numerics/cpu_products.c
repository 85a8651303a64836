// Holds the CPU's multipliers to float64 products of the weights that templates/packed_weight.h reads one by one.
// test_cpu_products.py compiles this for each instruction set. It prints what fails.
#include <stdio.h>
#include <stdlib.h>

#include "templates/cpu/multiply.h"
#include "templates/packed_weight.h"

// The last superblock of 256 is short, and so is the last group of 128.
enum { COLUMNS = 576, ROWS = 23, PANELS = 2 };

// Their first and last values are the greatest of a range that templates/cpu/dots.h tells apart.
// clang-format off
#define TABLE_32 {0xfefbf8f4f0ece7e0, 0x2019140f0b070401}
#define TABLE_64 {0x401f0a02f9f0e1c0, 0}
#define TABLE_127 {0xf6eaddcfbfad9881, 0x7f59453526190d01}
// clang-format on

// Each way to store codes, groups, scales and zeros is here at least once.
#define LAYOUTS(X)                                                                                                     \
    X(int4_zeros, INT4, COLUMNS, 128, F16, .zeros = true)                                                              \
    X(int8_zeros, INT8, COLUMNS, 16, F32, .zeros = true)                                                               \
    X(int8, INT8, COLUMNS, 32, .scale_format = BF16)                                                                   \
    X(int7, INT7, COLUMNS, 32, .scale_format = F16)                                                                    \
    X(table3, INT3, COLUMNS, 64, BF16, .offsets = true, .table = TABLE_64)                                             \
    X(table4, INT4, COLUMNS, 32, INT7, .superblock = COLUMNS, BF16, TABLE_32)                                          \
    X(mxfp4, E2M1, COLUMNS, 32, .scale_format = E8M0)                                                                  \
    X(nvfp4, E2M1, COLUMNS, 16, E4M3, .superblock = COLUMNS, F32)                                                      \
    X(q2_k, INT2, COLUMNS, 16, INT4, .offsets = true, 256, F16)                                                        \
    X(q3_k, INT3, COLUMNS, 16, INT6, .superblock = 256, F16)                                                           \
    X(q5_k, INT5, COLUMNS, 32, INT6, .offsets = true, 256, F16)                                                        \
    X(q6_k, INT6, COLUMNS, 16, INT8, .superblock = 256, F16)                                                           \
    X(iq4_xs, INT4, COLUMNS, 32, INT6, .superblock = 256, F16, TABLE_127)

#define DEFINE(name, ...) DEFINE_MULTIPLIER(name, {__VA_ARGS__});
LAYOUTS(DEFINE)

typedef struct Case {
    const char *name;
    const Multiplier *multiplier;
    Layout layout;
} Case;

enum { RANDOM = -1 };

static _Alignas(CACHE_LINE) unsigned char panels[PANELS * PANEL_ROWS * COLUMNS * 2];
static _Alignas(CACHE_LINE) char staged[(ROWS + 1) * COLUMNS * sizeof(float)];
static float inputs[ROWS][COLUMNS], results[PANELS][ROWS][PANEL_ROWS];

static unsigned draw(void) {
    static uint64_t state = 1;
    return (state = state * 6364136223846793005u + 1442695040888963407u) >> 32;
}

// Any bits are a fine integer, but floats must be finite and of like sizes.
static void draw_floats(Format format, unsigned char *field, int fields) {
    for (int i = 0; i < fields * PANEL_ROWS && !format_is_integer(format); i++) {
        unsigned number;
        float magnitude;
        do {
            number = draw() >> (32 - format_bits(format));
            magnitude = fabsf(format_value(format, number, 0));
        } while (!(magnitude >= 0.25f && magnitude <= 4));
        memcpy(field + i * format_bytes(format), &number, format_bytes(format));
    }
}

// Every byte of codes is `fill`, and every other byte that is no float's is its opposite or the same, panel by panel.
static void draw_panels(Layout layout, int fill) {
    for (int index = 0; index < PANELS; index++) {
        unsigned char *panel = panels + index * panel_bytes(layout);
        for (int i = 0; i < panel_bytes(layout); i++) panel[i] = fill == RANDOM ? (int)draw() : index ? fill : ~fill;
        for (int column = 0; column < COLUMNS; column += LEAST_GROUP) {
            if (fill != RANDOM) memset(panel + chunk_offset(layout, column), fill, chunk_bytes(layout));
            draw_floats(layout.scale_format, panel + group_offset(layout, column), 1 + layout.offsets);
            if (layout.superblock)
                draw_floats(layout.superblock_format, panel + superblock_offset(layout, column), 1 + layout.offsets);
            unsigned char *zeros = panel + group_offset(layout, column) + field_bytes(layout.scale_format);
            for (int row = 0; row < PANEL_ROWS && layout.zeros; row++) zeros[row] %= 1 << format_bits(layout.format);
        }
    }
}

// Multipliers (templates/cpu/dots.h) round nothing if the codes of one sign among four add up to 124, those of the
// other to no more, and the largest number is 16 * 124.
static void draw_multiplied(float *chunk, float scale) {
    const int largest = draw() % (CHUNK_COLUMNS / 4);
    for (int i = 0; i < CHUNK_COLUMNS / 4; i++) {
        const float unit = scale * (float)(i == largest ? 16 : 1 + draw() % 16) * (draw() % 2 ? 1.0f : -1.0f);
        const int turn = draw() % 4;
        int codes[4] = {124};
        for (int j = 1; j < 4; j++) {
            codes[j] = (int)(draw() % 42) - (i == largest || draw() % 2 ? 41 : 0);
            if (codes[j] > 0) codes[0] -= codes[j];
        }
        for (int j = 0; j < 4; j++)
            chunk[i / 2 * 8 + i % 2 * 2 + j / 2 * 4 + j % 2] = unit * (float)codes[(j + turn) % 4];
    }
}

// No instruction set has to round these. The first two rows have the greatest sums, and the last is not all numbers.
static void draw_inputs(Layout layout) {
    for (int row = 0; row < ROWS; row++)
        for (int first = 0; first < COLUMNS; first += CHUNK_COLUMNS) {
            float scale = (float)(1 << draw() % 4) / 64, *chunk = inputs[row] + first;
            for (int i = 0; i < CHUNK_COLUMNS; i++)
                chunk[i] = scale * (float)(row == 0 ? 127 : row == 1 ? -127 : (int)(draw() % 255) - 127);
            if (row > 1) chunk[draw() % CHUNK_COLUMNS] = scale * 127;
            if (row > 1 && dots_of(layout).multipliers) draw_multiplied(chunk, scale);
        }
    inputs[ROWS - 1][draw() % COLUMNS] = NAN;
}

// Whether one row of a panel has the right products with all the inputs.
static bool is_right(Layout layout, int panel, int panel_row) {
    const unsigned char *start = panels + panel * panel_bytes(layout);
    double sums[ROWS] = {0}, magnitudes[ROWS] = {0};
    for (int column = 0; column < COLUMNS; column++) {
        double weight = read_weight(layout, start, panel_row, column, false);
        double magnitude = fabs(weight) + fabsf(read_scaling(layout, start, panel_row, column).offset);
        for (int row = 0; row < ROWS; row++)
            sums[row] += weight * inputs[row][column], magnitudes[row] += magnitude * fabsf(inputs[row][column]);
    }
    for (int row = 0; row < ROWS; row++) {
        float result = results[panel][row][panel_row];
        if (isnan(sums[row]) ? !isnan(result) : !(fabs(result - sums[row]) <= 1e-5 * magnitudes[row])) return false;
    }
    return true;
}

static bool is_same(const float *a, const float *b) {
    for (int i = 0; i < PANEL_ROWS; i++)
        if (bits_of_float(a[i]) != bits_of_float(b[i]) && !(isnan(a[i]) && isnan(b[i]))) return false;
    return true;
}

static void multiply_rows(Case test, int rows, int panel, float (*to)[PANEL_ROWS]) {
    const char *start = (const char *)panels + panel * panel_bytes(test.layout);
    Lookahead ahead = look_ahead(test.layout, rows, start);
    test.multiplier->pass(&test.layout, rows, start, staged, &ahead, to[0]);
}

// Whether these rows get their bits from any number of panels side by side.
static bool streams_alike(Case test, int first, int rows) {
    float again[MOST_STREAMS * INTEGER_TILE_ROWS][PANEL_ROWS];
    for (int streams = 1; streams <= MOST_STREAMS; streams++) {
        test.multiplier->stream(&test.layout, rows, streams, (const char *)panels, panel_bytes(test.layout), 0,
                                staged + staged_offset(test.layout, first), again[0]);
        for (int i = 0; i < streams * rows; i++)
            if (!is_same(again[i], results[i / rows][first + i % rows])) return false;
    }
    return true;
}

// What is wrong, or NULL.
static const char *check(Case test, int fill) {
    const Layout layout = test.layout;
    float again[ROWS][PANEL_ROWS];
    draw_panels(layout, fill);
    draw_inputs(layout);
    for (int row = 0; row < ROWS; row++)
        test.multiplier->stage(&layout, inputs[row], staged + staged_offset(layout, row));
    for (int panel = 0; panel < PANELS; panel++) {
        multiply_rows(test, ROWS, panel, results[panel]);
        for (int row = 0; row < PANEL_ROWS; row++)
            if (!is_right(layout, panel, row)) return "a product is wrong";
        for (int rows = 2; rows < ROWS; rows += 3) {
            multiply_rows(test, rows, panel, again);
            for (int row = 0; row < rows; row++)
                if (!is_same(again[row], results[panel][row])) return "fewer rows get other bits";
        }
    }
    for (int row = 0; row < ROWS; row++)
        if (!streams_alike(test, row, 1)) return "a single row gets other bits";
    for (int rows = 2; rows <= streamed_rows(layout); rows++)
        if (!streams_alike(test, 0, rows)) return "a few rows get other bits";
    return NULL;
}

int main(void) {
#define CASE(name, ...) {#name, &name, {__VA_ARGS__}},
    const Case cases[] = {LAYOUTS(CASE)};
    const int fills[] = {RANDOM, 0x00, 0xff, 0x77};
    int status = EXIT_SUCCESS;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        for (size_t j = 0; j < sizeof fills / sizeof *fills; j++) {
            const char *fault = check(cases[i], fills[j]);
            if (fault) printf("%s, filled with %d: %s\n", cases[i].name, fills[j], fault), status = EXIT_FAILURE;
        }
    return status;
}
