#include "compiler/spec/quantization.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "compiler/base/text.h"
#include "runtime/base/numbers.h"

enum { FP8_BLOCK = 128, MAX_GROUP = 1 << 21 };

static const int8_t iq4_values[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

// Each has the least loss that a search over such integers found, on SmolLM2's layers under error feedback. They are
// lopsided, so that the sign of a scale gives a second choice, and small, so that AVX2 can sum products in 16 bits.
static const int8_t ingot2_values[4] = {-16, -5, 2, 11};
static const int8_t ingot3_values[8] = {-16, -9, -5, -2, 1, 4, 8, 13};
static const int8_t ingot4_values[16] = {-32, -23, -17, -13, -10, -7, -4, -1, 2, 5, 8, 11, 15, 19, 24, 30};

// The first name of a format is the one that is shown.
static const struct {
    const char *name;
    Quantization quantization;
} named_formats[] = {
    // The ladder. At the same size, a table loses a quarter less than even steps, and offsets a seventh less.
    {"ingot2", {INT2, 1, 32, INT6, .superblock = WHOLE_ROW, BF16, ingot2_values}},
    {"ingot3", {INT3, 1, 32, INT6, .superblock = WHOLE_ROW, BF16, ingot3_values}},
    {"ingot4", {INT4, 1, 32, INT6, .superblock = WHOLE_ROW, BF16, ingot4_values}},
    {"ingot5", {INT5, 1, 32, INT6, .offsets = true, .superblock = WHOLE_ROW, BF16}},
    {"ingot6", {INT6, 1, 32, INT6, .offsets = true, .superblock = WHOLE_ROW, BF16}},
    {"ingot8", {INT8, 1, 32, INT8, .superblock = WHOLE_ROW, BF16}},

    {"none", {F32, .group = 0}},
    {"fp8-tensor", {E4M3, 0, 0, .scale_format = F32}},
    {"fp8-channel", {E4M3, 1, 0, .scale_format = F32}},
    {"fp8-block", {E4M3, FP8_BLOCK, FP8_BLOCK, .scale_format = F32}},
    {"mxfp4", {E2M1, 1, MXFP4_GROUP, .scale_format = E8M0}},
    {"nvfp4", {E2M1, 1, 16, E4M3, .superblock = WHOLE_ROW, F32}},

    // GGUF's
    {"q4_0", {INT4, 1, 32, .scale_format = F16}},
    {"q5_0", {INT5, 1, 32, .scale_format = F16}},
    {"q8_0", {INT8, 1, 32, .scale_format = F16}},
    {"q4_1", {INT4, 1, 32, F16, .offsets = true}},
    {"q5_1", {INT5, 1, 32, F16, .offsets = true}},
    {"q2_k", {INT2, 1, 16, INT4, .offsets = true, .superblock = 256, F16}},
    {"q3_k", {INT3, 1, 16, INT6, .superblock = 256, F16}},
    {"q4_k", {INT4, 1, 32, INT6, .offsets = true, .superblock = 256, F16}},
    {"q5_k", {INT5, 1, 32, INT6, .offsets = true, .superblock = 256, F16}},
    {"q6_k", {INT6, 1, 16, INT8, .superblock = 256, F16}},
    {"iq4_nl", {INT4, 1, 32, F16, .table = iq4_values}},
    {"iq4_xs", {INT4, 1, 32, INT6, .superblock = 256, F16, iq4_values}},
};

Quantization quantization_ladder(int step) {
    return named_formats[step].quantization;
}

int64_t quantization_row_bits(Quantization quantization, int columns) {
    return panel_bytes(quantization_layout(quantization, columns, false)) * 8 / PANEL_ROWS;
}

// A name for every float that a checkpoint may have its scales in.
static bool same_but_for_floats(Quantization a, Quantization b) {
    return a.format == b.format && a.block_rows == b.block_rows && a.group == b.group && a.offsets == b.offsets &&
           a.superblock == b.superblock && a.table == b.table && (!a.superblock || a.scale_format == b.scale_format);
}

const char *quantization_name(Arena *arena, Quantization quantization) {
    bool is_plain = format_is_integer(quantization.format) && !quantization.offsets && !quantization.superblock &&
                    !quantization.table;
    for (size_t i = 0; i < COUNT_OF(named_formats) && !is_plain; i++)
        if (same_but_for_floats(named_formats[i].quantization, quantization)) return named_formats[i].name;
    const char *codes = arena_format(arena, "%s%d", is_plain ? "int" : "fp", format_bits(quantization.format));
    if (!quantization.block_rows) return arena_format(arena, "%s-tensor", codes);
    if (quantization.block_rows > 1)
        return arena_format(arena, "%s-%dx%d", codes, quantization.block_rows, quantization.group);
    return arena_format(arena, quantization.group ? "%s-g%d" : "%s-channel", codes, quantization.group);
}

// "intB-gN" or "intB-channel".
static bool parse_integers(const char *name, Quantization *quantization) {
    if (strncasecmp(name, "int", 3) != 0 || name[3] < '2' || name[3] > '8' || name[4] != '-') return false;
    *quantization = (Quantization){integer_format(name[3] - '0'), 1, .scale_format = BF16};
    const char *rest = name + strlen("int4-");
    if (tolower((unsigned char)*rest) != 'g' || !isdigit((unsigned char)rest[1]))
        return strcasecmp(rest, "channel") == 0;
    char *end;
    long group = strtol(rest + 1, &end, 10);
    quantization->group = (int)min_of(group, MAX_GROUP);
    return !*end && group >= 1 && group <= MAX_GROUP;
}

bool quantization_parse(Arena *arena, const char *name, Quantization *quantization) {
    name = text_replace(arena, name, "_", "-");
    for (size_t i = 0; i < COUNT_OF(named_formats); i++)
        if (strcasecmp(name, text_replace(arena, named_formats[i].name, "_", "-")) == 0)
            return *quantization = named_formats[i].quantization, true;
    return parse_integers(name, quantization);
}

Layout quantization_layout(Quantization quantization, int columns, bool zeros) {
    int padded = round_up(columns, COLUMN_UNIT);
    bool has_groups = quantization.superblock || (quantization.group && quantization.group < columns);
    Layout layout = {quantization.format,
                     padded,
                     has_groups ? quantization.group : padded,
                     quantization.scale_format,
                     zeros,
                     quantization.offsets,
                     min_of(quantization.superblock, padded),
                     .superblock_format = quantization.superblock_format};
    if (quantization.table) memcpy(&layout.table, quantization.table, (size_t)1 << format_bits(quantization.format));
    return layout;
}
