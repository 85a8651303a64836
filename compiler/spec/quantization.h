// The formats of quantized weights, and their names.
#pragma once

#include <stdint.h>

#include "compiler/base/arena.h"
#include "templates/layout.h"

enum { WHOLE_ROW = 1 << 30 };

// Codes, and which of them share a scale. F32, the zero value, is for a matrix that is not quantized. Layout explains
// the members that it also has.
typedef struct Quantization {
    Format format;
    int block_rows, group; // so many rows by so many columns; 0 for all
    Format scale_format;
    bool offsets;
    int superblock; // or WHOLE_ROW
    Format superblock_format;
    const int8_t *table; // a rising value for each code, or NULL
} Quantization;

// The formats that calibration chooses among, from the smallest to the largest.
enum { LADDER_STEPS = 6 };
Quantization quantization_ladder(int step);

// What a row of so many columns takes in a panel, with its scales and its padding.
int64_t quantization_row_bits(Quantization quantization, int columns);

// Such as "int4-g128", "fp8-block" or "q4_k".
const char *quantization_name(Arena *arena, Quantization quantization);

// Ignores the case, and takes "_" and "-" alike. False if no format has that name.
bool quantization_parse(Arena *arena, const char *name, Quantization *quantization);

// Of a matrix whose groups are in order, and are LEAST_GROUP columns or whole chunks.
Layout quantization_layout(Quantization quantization, int columns, bool zeros);
