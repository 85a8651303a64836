#include "compiler/weights/gguf_weight.h"

#include <math.h>
#include <stdlib.h>

#include "compiler/base/text.h"
#include "compiler/weights/code_row.h"
#include "compiler/weights/gguf_blocks.h"

// A stored view that has some of a matrix's rows.
typedef struct Piece {
    const TensorView *view;
    Weight weight; // those rows as they are stored
} Piece;

typedef struct Rearranged {
    union {
        CodeSource codes;
        FloatSource floats;
    };
    const TensorView *view;
    LIST(Piece) pieces;
    const int32_t *stored_column; // of each column, or NULL if they are in order
} Rearranged;

// Rows

static Element locate_row(const Weight *weight, const Rearranged *source, int row) {
    Element first = view_locate(source->view, (int64_t)row * weight->stored_columns);
    return (Element){first.view, first.index / weight->stored_columns};
}

static const uint8_t *read_floats(const Weight *weight, int row, uint8_t *room) {
    const Rearranged *source = (const Rearranged *)weight->floats;
    Element stored = locate_row(weight, source, row);
    size_t size = dtype_bytes(weight->dtype);
    const uint8_t *bytes = stored.view->tensor->bytes + stored.index * weight->stored_columns * size;
    if (!source->stored_column) return bytes;
    for (int column = 0; column < weight->stored_columns; column++)
        memcpy(room + column * size, bytes + source->stored_column[column] * size, size);
    return room;
}

// Columns that move keep their groups, whose scales stay in the stored order.
static void read_codes(const Weight *weight, int row, CodeRow to) {
    const Rearranged *source = (const Rearranged *)weight->codes;
    Element stored = locate_row(weight, source, row);
    const Piece *piece = source->pieces.items;
    while (piece->view != stored.view) piece++;
    uint8_t *codes = to.codes;
    if (source->stored_column && !(to.codes = malloc(weight->stored_columns))) fatal("out of memory");
    piece->weight.codes->read_row(&piece->weight, (int)stored.index, to);
    if (!source->stored_column) return;
    for (int column = 0; column < weight->stored_columns; column++)
        codes[column] = to.codes[source->stored_column[column]];
    free(to.codes);
}

static void release(const Weight *weight) {
    const Rearranged *source = (const Rearranged *)weight->codes;
    FOR_EACH (piece, source->pieces) checkpoint_release(piece.view->tensor);
}

// Opening

static bool moves_columns(const TensorView *view) {
    return view->inputs.count && view->axis == view->shape.rank - 1;
}

// Gathers the pieces. All rows must have one order of columns, so no swap of columns may lie below a join.
static void gather(Arena *arena, Location location, Rearranged *source, const TensorView *view, bool is_joined) {
    const Tensor *first = source->view->tensor;
    if (view->kind == VIEW_COMPUTED || (moves_columns(view) && (view->kind != VIEW_SWAP || is_joined)))
        fatal_at(location, "tensor %s is a matrix here, so its values cannot change, nor its columns be cut or joined",
                 view_name(arena, view));
    if (!text_equal(view->tensor->type, first->type))
        fatal_at(location, "tensor '%s' is %s and '%s' is %s, but the model has them in one matrix, of one format",
                 first->name, first->type, view->tensor->name, view->tensor->type);
    if (view->kind == VIEW_STORED) PUSH(arena, source->pieces, {.view = view});
    FOR_EACH (input, view->inputs) gather(arena, location, source, input, is_joined || view->kind == VIEW_JOIN);
}

static const int32_t *find_stored_columns(Arena *arena, const TensorView *view, int columns) {
    const TensorView *above = view;
    while (above->inputs.count && !moves_columns(above)) above = above->inputs.items[0];
    if (!above->inputs.count) return NULL;
    int32_t *stored = NEW_ARRAY(arena, int32_t, columns);
    for (int column = 0; column < columns; column++)
        stored[column] = (int32_t)(view_locate(view, column).index % columns);
    return stored;
}

// NVFP4's factor on a whole matrix lies beside it, with one for each expert. That for its input means nothing here.
static float tensor_scale(Checkpoint *checkpoint, Location location, const TensorView *piece) {
    Arena *arena = checkpoint->arena;
    const char *name = piece->sources.items[0];
    if (!text_equal(piece->tensor->type, "NVFP4") || !text_ends_with(name, ".weight")) return 1;
    const char *module = arena_copy(arena, name, strlen(name) - strlen(".weight"));
    checkpoint_use(checkpoint, checkpoint_stored(checkpoint, arena_format(arena, "%s.input_scale", module)));
    const TensorView *scales = checkpoint_stored(checkpoint, arena_format(arena, "%s.scale", module));
    if (scales->kind == VIEW_MISSING) return 1;
    checkpoint_use(checkpoint, scales);
    Shape whole = checkpoint_stored(checkpoint, name)->shape;
    bool is_stack = whole.rank == 3;
    if (shape_elements(scales->shape) != (is_stack ? whole.sizes[0] : 1) || (is_stack && piece->shape.sizes[0] != 1))
        fatal_at(location, "tensor %s must have one scale for each matrix of '%s'", view_name(arena, scales), name);
    float scale = view_floats(arena, location, scales)[is_stack ? piece->first : 0];
    if (!(isfinite(scale) && scale > 0))
        fatal("tensor %s holds %g, but a scale must be finite and positive; the file is damaged",
              view_name(arena, scales), scale);
    return scale;
}

static void open_stored(Checkpoint *checkpoint, Location location, const TensorView *stored, Weight *weight) {
    weight->tensor = stored->tensor, weight->dtype = stored->tensor->dtype;
    if (stored->tensor->is_float) return;
    // The file does not say what its model was trained in, and only bf16 has the range for any.
    weight->dtype = checkpoint->spec->narrow_f32 == DTYPE_F16 ? DTYPE_F16 : DTYPE_BF16;
    gguf_blocks_open(checkpoint->arena, location, stored->tensor, tensor_scale(checkpoint, location, stored), weight);
}

static void open_rearranged(Checkpoint *checkpoint, Location location, const TensorView *view, Weight *weight) {
    Arena *arena = checkpoint->arena;
    Rearranged *source = NEW(arena, Rearranged, .view = view);
    gather(arena, location, source, view, false);
    source->stored_column = find_stored_columns(arena, view, weight->columns);
    for (Piece *piece = source->pieces.items; piece < source->pieces.items + source->pieces.count; piece++) {
        piece->weight = *weight;
        open_stored(checkpoint, location, piece->view, &piece->weight);
    }
    *weight = source->pieces.items[0].weight;
    if (!weight->codes) {
        source->floats = (FloatSource){read_floats}, weight->floats = &source->floats;
        return;
    }
    source->codes = (CodeSource){read_codes, release}, weight->codes = &source->codes;
    if (!source->stored_column) return;
    int32_t *group_of = NEW_ARRAY(arena, int32_t, weight->columns);
    for (int column = 0; column < weight->columns; column++)
        group_of[column] = source->stored_column[column] / weight->quantization.group;
    weight_lay_out(arena, weight, false, group_of);
}

void gguf_weight_open(Checkpoint *checkpoint, Location location, const TensorView *view, Weight *weight) {
    weight->order.transposed = false; // GGUF has every matrix as [output, input]
    if (view->kind == VIEW_STORED) open_stored(checkpoint, location, view, weight);
    else open_rearranged(checkpoint, location, view, weight);
}
