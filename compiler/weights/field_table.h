// A tensor as [rows][columns] of fields of up to 32 bits, however a method of quantization packs them.
#pragma once

#include <string.h>

#include "runtime/exec/safetensors.h"

// The fields of a row, or else of a column, are a line: one little-endian stream of bits, cut into words. A field of 3
// bits may lie in two.
typedef struct FieldTable {
    const Tensor *tensor;
    int bits, word_bytes;
    bool packs_rows;                  // a line is a column
    int64_t line_stride, word_stride; // in words
    bool shuffled;                    // AWQ: a word holds its rows in the order 0, 2, 4, 6, 1, 3, 5, 7
    uint32_t word_biases[3];          // added to a line's words in turn, carries and all
    int bias;                         // added to each field, without a carry
} FieldTable;

// Of a tensor with `lines` lines of `words` words: as [lines][words], or else the other way round.
static inline FieldTable field_table(const Tensor *tensor, int bits, int word_bytes, int lines, int words,
                                     bool by_line) {
    return (FieldTable){tensor, bits, word_bytes, .line_stride = by_line ? words : 1,
                        .word_stride = by_line ? 1 : lines};
}

static inline uint32_t field_table_word(const FieldTable *table, int line, int index) {
    const uint8_t *bytes =
        table->tensor->bytes + (line * table->line_stride + index * table->word_stride) * table->word_bytes;
    if (table->word_bytes < 4) return table->word_bytes == 1 ? bytes[0] : bytes[0] | bytes[1] << 8;
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return table->word_biases[0] ? word + table->word_biases[index % 3] : word;
}

static inline uint32_t field_table_read(const FieldTable *table, int row, int column) {
    if (table->shuffled) row = (row & ~7) | (row & 1) << 2 | (row & 7) >> 1;
    int line = table->packs_rows ? column : row, word_bits = 8 * table->word_bytes;
    int64_t bit = (int64_t)(table->packs_rows ? row : column) * table->bits;
    int index = (int)(bit >> __builtin_ctz(word_bits)), shift = (int)bit & (word_bits - 1);
    uint32_t field = field_table_word(table, line, index) >> shift;
    if (shift + table->bits > word_bits) field |= field_table_word(table, line, index + 1) << (word_bits - shift);
    return (field + table->bias) & (UINT32_MAX >> (32 - table->bits));
}
