#include "compiler/weights/panel.h"

#include <math.h>

#include "compiler/weights/quantize.h"
#include "runtime/base/numbers.h"
#include "runtime/exec/lora/change.h"

// A thread's workspace: one row in each of its forms.
typedef struct Workspace {
    float *floats, *largest;
    uint8_t *gathered; // a transposed tensor's
    CodeRow row;
} Workspace;

size_t panel_workspace_bytes(int columns) {
    return round_up(columns, COLUMN_UNIT) * 3 * sizeof(float) + code_row_bytes(columns);
}

static Workspace divide_workspace(void *workspace, int columns) {
    float *words = workspace;
    return (Workspace){words, words + columns, (uint8_t *)(words + 2 * columns),
                       code_row_in(words + 3 * columns, columns)};
}

// Floats

// Where a stored row lies in the checkpoint or, if that is transposed, the row gathered into the workspace.
static const uint8_t *read_floats(const Weight *weight, size_t row, Workspace workspace) {
    if (weight->floats) return weight->floats->read_row(weight, (int)row, workspace.gathered);
    size_t size = dtype_bytes(weight->dtype);
    Shard shard = weight_shard(weight, (int)row);
    const uint8_t *bytes = shard.tensor->bytes;
    if (!weight->order.transposed) return bytes + (row - shard.first_row) * weight->stored_columns * size;
    IndexRange columns = weight_needed_columns(weight);
    for (size_t column = columns.begin; column < (size_t)columns.end; column++)
        memcpy(workspace.gathered + column * size, bytes + (column * weight->rows + row) * size, size);
    return workspace.gathered;
}

// The first column that is not finite, or -1. Its exponent, which lies in its upper 16 bits, is all ones.
static int find_non_finite(DType dtype, const uint8_t *values, IndexRange columns) {
    int size = dtype_bytes(dtype), exponent = dtype == DTYPE_F16 ? 0x7c00 : 0x7f80;
    for (int column = columns.begin; column < columns.end; column++) {
        uint16_t upper;
        memcpy(&upper, values + (column + 1) * size - sizeof upper, sizeof upper);
        if ((upper & exponent) == exponent) return column;
    }
    return -1;
}

static void pack_floats(const Weight *weight, const uint8_t *values, int panel_row, uint8_t *panel) {
    size_t size = (size_t)weight->columns * format_bytes(weight->layout.format), done = 0;
    if (weight->layout.format != F16) // four bytes at a time: one float32, or two bf16
        for (; done + 4 <= size; done += 4) memcpy(panel + done * PANEL_ROWS + panel_row * 4, values + done, 4);
    for (int lane = weight->layout.format == F16 ? 2 : 4; done < size; done += 2)
        memcpy(panel + done * PANEL_ROWS + panel_row * lane, values + done, 2);
}

int panel_filled_rows(const Weight *weight) {
    return weight->merged ? weight->merged->rows : weight->rows;
}

const float *panel_read_row(const Weight *weight, WeightStats stats, int row, void *workspace) {
    Workspace parts = divide_workspace(workspace, weight->stored_columns);
    const Change *change = weight->merged;
    IndexRange columns = weight_needed_columns(weight);
    if (weight->codes) weight->codes->read_row(weight, row, parts.row), code_row_widen(weight, parts.row, parts.floats);
    else if (!change || !change_replace_row(change, row, parts.floats))
        dtype_read_many(weight->dtype,
                        read_floats(weight, row, parts) + (size_t)columns.begin * dtype_bytes(weight->dtype),
                        columns.end - columns.begin, parts.floats + columns.begin);
    if (!change) return parts.floats;
    change_add_low_rank(change, row, parts.floats);
    bool by_row = change_has_gains(change) && change->module->kind == MODULE_LINEAR;
    float gain = by_row ? change_gain(change, row, squared_length(parts.floats, weight->stored_columns)) : 1;
    for (int column = 0; column < weight->stored_columns; column++)
        parts.floats[column] *= stats.column_gains ? stats.column_gains[column] : gain;
    return parts.floats;
}

// Panels

static NonFinite fill_row(const Weight *weight, WeightStats stats, int row, int panel_row, uint8_t *panel,
                          void *memory) {
    Workspace workspace = divide_workspace(memory, weight->stored_columns);
    IndexRange columns = weight_needed_columns(weight);
    if (weight->codes) {
        weight->codes->read_row(weight, row, workspace.row);
        int column = code_row_find_non_finite(weight, workspace.row);
        if (column >= 0) return (NonFinite){weight, row, column, NAN};
        code_row_pack(weight, workspace.row, panel_row, panel);
        return (NonFinite){0};
    }
    bool quantizes = format_is_quantized(weight->layout.format);
    DType dtype = quantizes ? DTYPE_F32 : (DType)weight->layout.format;
    const void *values = quantizes || weight->merged ? (const void *)panel_read_row(weight, stats, row, memory)
                                                     : read_floats(weight, row, workspace);
    if (!quantizes && weight->merged)
        dtype_write_many(dtype, values, weight->stored_columns, workspace.gathered), values = workspace.gathered;
    int column = find_non_finite(dtype, values, columns), block_rows = weight->quantization.block_rows;
    if (column >= 0) return (NonFinite){weight, row, column, dtype_read(dtype, values, column)};
    if (!quantizes) {
        pack_floats(weight, (const uint8_t *)values + (size_t)weight->first_column * dtype_bytes(dtype), panel_row,
                    panel);
        return (NonFinite){0};
    }
    const float *largest = workspace.largest;
    if (stats.block_largest) largest = stats.block_largest + (block_rows ? row / block_rows : 0) * weight->groups;
    else if (weight->layout.format == E4M3) quantize_find_largest(weight, values, workspace.largest);
    quantize_row(weight, values, largest, workspace.row);
    code_row_pack(weight, workspace.row, panel_row, panel);
    return (NonFinite){0};
}

NonFinite panel_fill(const PackedSegment *segment, int index, const WeightStats stats[2], uint8_t *panel,
                     void *workspace) {
    memset(panel, 0, panel_bytes(segment->weights[0]->layout));
    NonFinite bad = {0};
    for (int i = 0; i < PANEL_ROWS && !bad.weight; i++) {
        int side = i / PANEL_PAIRS, pair = index * PANEL_PAIRS + i % PANEL_PAIRS;
        int column = paired_column(segment->pairing, pair, side, segment->head_dim, segment->turned),
            row = segment->first_rows[side] + column;
        const Weight *weight = segment->weights[side];
        if (column < segment->width && row < panel_filled_rows(weight))
            bad = fill_row(weight, stats[side], stored_row(weight->order, weight->rows, row), i, panel, workspace);
    }
    return bad;
}
