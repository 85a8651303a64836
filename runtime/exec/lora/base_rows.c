#include "runtime/exec/lora/base_rows.h"

#include "templates/packed_weight.h"

BaseMatrix base_matrix_of(const Model *model, const ModelPlan *plan, const SitePlan *site, int member) {
    const LoraPlan *lora = plan->lora;
    const MatrixPlan *matrix = &plan->matrices[site->matrix];
    const ModulePlan *module = &lora->modules[lora->parts[site->first_part].module];
    const uint8_t *matrices = model->matrices.bytes;
    const uint8_t *constants = image_find(&model->image, SECTION_CONSTANTS).bytes;
    uint64_t offset =
        matrix->offset + member * (matrix->rows / site->members / PANEL_ROWS * panel_bytes(matrix->layout));
    return (BaseMatrix){matrices ? matrices + offset : NULL, matrix->layout,
                        site->order < 0 ? NULL
                                        : (const int32_t *)(constants + site->order) + member * matrix->layout.columns,
                        module->kind == MODULE_EMBEDDING, site->columns};
}

bool base_check(const Model *model, const ModelPlan *plan, const SitePlan *site, Error *error) {
    return weight_watch_include(model->watch, &plan->matrices[site->matrix], error);
}

static void read_floats(Layout layout, const uint8_t *panel, int row, float *values, uint8_t *workspace) {
    int lane_bytes = layout.format == F16 ? 2 : 4, size = format_bytes(layout.format);
    for (int done = 0; done < layout.columns * size; done += lane_bytes) {
        const uint8_t *lane = panel + (size_t)done * PANEL_ROWS + row * lane_bytes;
        if (lane_bytes == 2) memcpy(workspace + done, lane, 2);
        else memcpy(workspace + done, lane, 4);
    }
    dtype_read_many((DType)layout.format, workspace, layout.columns, values);
}

// Inlined for the common formats, which leaves a shift and a mask for each code.
INLINE void read_group(Layout layout, Format format, const uint8_t *panel, int row, int first, float *values) {
    layout.format = format;
    const uint8_t *chunk = panel + chunk_offset(layout, first);
    Scaling scaling = read_scaling(layout, panel, row, first);
    for (int column = first; column < first + LEAST_GROUP; column++)
        values[column] = scaled_code(layout, scaling, read_code(format, chunk, row, column % CHUNK_COLUMNS, false));
}

static void read_codes(Layout layout, const uint8_t *panel, int row, float *values) {
    for (int first = 0; first < layout.columns; first += LEAST_GROUP) {
        if (layout.format == INT4) read_group(layout, INT4, panel, row, first, values);
        else if (layout.format == INT8) read_group(layout, INT8, panel, row, first, values);
        else read_group(layout, layout.format, panel, row, first, values);
    }
}

void base_read_row(const BaseMatrix *base, int packed_row, float *values) {
    const Layout layout = base->layout;
    const uint8_t *panel = base->panels + packed_row / PANEL_ROWS * panel_bytes(layout);
    float *spare = values + layout.columns;
    if (!format_is_quantized(layout.format))
        read_floats(layout, panel, packed_row % PANEL_ROWS, values, (uint8_t *)spare);
    else read_codes(layout, panel, packed_row % PANEL_ROWS, base->order ? spare : values);
    for (int i = 0; base->order && i < (base->is_embedding ? base->width : layout.columns); i++) {
        if (base->is_embedding) values[i] = spare[base->order[i]];
        else if (base->order[i] >= 0) values[base->order[i]] = spare[i];
    }
}

void base_read_updated_row(const BaseMatrix *base, int packed_row, const Change *change, int row, float *values) {
    if (!change_replace_row(change, row, values)) base_read_row(base, packed_row, values);
    change_add_low_rank(change, row, values);
}

int part_stored_row(const PartPlan *part, const Change *change, int member, int packed_row) {
    int side = packed_row / PANEL_PAIRS % 2;
    int pair = packed_row / PANEL_ROWS * PANEL_PAIRS + packed_row % PANEL_PAIRS - part->first_pair;
    int row = paired_column(part->pairing, pair, side, part->head_dim, part->turned);
    if (row >= part->width || (part->pairing == PAIRING_ZIP && side != part->side)) return -1;
    row += part->first_row + (part->backwards ? 0 : (part->first_member + member) * part->row_stride);
    return row < change->rows ? stored_row(change->module->order, change->module->rows, row) : -1;
}
