#include "compiler/weights/tensor_view.h"

#include <inttypes.h>

#include "compiler/base/text.h"
#include "compiler/weights/gguf_blocks.h"

static int64_t elements_from(Shape shape, int axis) {
    int64_t count = 1;
    for (int i = axis; i < shape.rank; i++) count *= shape.sizes[i];
    return count;
}

int64_t shape_elements(Shape shape) {
    return elements_from(shape, 0);
}

const char *view_name(Arena *arena, const TensorView *view) {
    return arena_format(arena, "'%s'", text_join(arena, view->sources, "' with '"));
}

bool view_fits(const TensorView *view, Shape shape) {
    Shape held = view->shape;
    bool is_stack = shape.rank == 3 && shape.sizes[1] > 1;
    if (is_stack && (held.rank != 3 || held.sizes[0] != shape.sizes[0])) return false;
    return shape_elements(held) == shape_elements(shape) &&
           (shape.rank == 1 || (held.rank && held.sizes[held.rank - 1] == shape.sizes[shape.rank - 1]));
}

// Making views

static StringList one_name(Arena *arena, const char *name) {
    return (StringList){arena_copy(arena, (const void *)&name, sizeof name), 1, 1};
}

const TensorView *view_missing(Arena *arena, const char *name) {
    return NEW(arena, TensorView, VIEW_MISSING, .sources = one_name(arena, name));
}

const TensorView *view_stored(Arena *arena, const Tensor *tensor) {
    return NEW(arena, TensorView, VIEW_STORED, tensor->shape, one_name(arena, tensor->name), .tensor = tensor);
}

const TensorView *view_computed(Arena *arena, const TensorView *from, const float *values) {
    const Tensor *tensor = NEW(arena, Tensor, from->tensor->name, "F32", true, DTYPE_F32, from->shape,
                               (const uint8_t *)values, shape_elements(from->shape) * sizeof *values);
    return NEW(arena, TensorView, VIEW_COMPUTED, from->shape, from->sources, .tensor = tensor);
}

static _Noreturn void refuse_shape(Arena *arena, Location location, const TensorView *view, const char *problem) {
    fatal_at(location, "tensor %s is %s, %s", view_name(arena, view), shape_describe(view->shape).text, problem);
}

static int64_t size_along(Arena *arena, Location location, const TensorView *view, int axis) {
    if (axis >= view->shape.rank)
        refuse_shape(arena, location, view, arena_format(arena, "so it has no axis %d", axis));
    return view->shape.sizes[axis];
}

static TensorView *view_of(Arena *arena, ViewKind kind, const TensorView *input, int axis) {
    TensorView *view = NEW(arena, TensorView, kind, input->shape, input->sources, input->tensor, .axis = axis);
    view->inputs = (ViewList){arena_copy(arena, (const void *)&input, sizeof(const TensorView *)), 1, 1};
    return view;
}

const TensorView *view_part(Arena *arena, Location location, const TensorView *whole, int axis, int first, int count) {
    if (whole->kind == VIEW_MISSING) return whole;
    int64_t end = (int64_t)first + count;
    if (end > size_along(arena, location, whole, axis))
        refuse_shape(arena, location, whole,
                     arena_format(arena, "but needs at least %" PRId64 " along axis %d", end, axis));
    if (whole->kind == VIEW_STORED && axis == 0 && whole->shape.rank > 1) {
        const Tensor *rows = gguf_blocks_rows(arena, whole->tensor, first, count);
        return NEW(arena, TensorView, VIEW_STORED, rows->shape, whole->sources, rows, .first = whole->first + first);
    }
    TensorView *part = view_of(arena, VIEW_PART, whole, axis);
    part->first = first, part->shape.sizes[axis] = count;
    return part;
}

const TensorView *view_join(Arena *arena, Location location, ViewList parts, int axis) {
    const int64_t most_elements = INT64_C(1) << 48;
    FOR_EACH (part, parts)
        if (part->kind == VIEW_MISSING) return part;
    const TensorView *first = parts.items[0];
    TensorView *joined = NEW(arena, TensorView, VIEW_JOIN, first->shape, .tensor = first->tensor, parts, axis);
    joined->shape.sizes[axis] = 0;
    FOR_EACH (part, parts) {
        Shape fitting = first->shape;
        joined->shape.sizes[axis] += fitting.sizes[axis] = size_along(arena, location, part, axis);
        if (!text_equal(shape_describe(fitting).text, shape_describe(part->shape).text))
            refuse_shape(arena, location, part,
                         arena_format(arena, "so it does not join %s, which is %s, along axis %d",
                                      view_name(arena, first), shape_describe(first->shape).text, axis));
        FOR_EACH (source, part->sources) text_add_once(arena, &joined->sources, source);
        if (shape_elements(joined->shape) > most_elements) fatal_at(location, "the joined tensor is too large");
    }
    return joined;
}

const TensorView *view_swap(Arena *arena, Location location, const TensorView *stored, int axis, Swap swap) {
    if (stored->kind == VIEW_MISSING) return stored;
    int64_t length = size_along(arena, location, stored, axis) - swap.first;
    if (length < 0 || length % swap.run || length / swap.run % ((int64_t)swap.outer * swap.inner))
        refuse_shape(arena, location, stored,
                     arena_format(arena, "whose axis %d does not divide into blocks of %d by %d runs of %d%s", axis,
                                  swap.outer, swap.inner, swap.run,
                                  swap.first ? arena_format(arena, " after the first %d", swap.first) : ""));
    if (swap.outer == 1 || swap.inner == 1) return stored;
    TensorView *swapped = view_of(arena, VIEW_SWAP, stored, axis);
    swapped->swap = swap;
    return swapped;
}

// Reading them

static int64_t stored_place(Swap swap, int64_t place) {
    if (place < swap.first) return place;
    int64_t seen = (place - swap.first) / swap.run % ((int64_t)swap.outer * swap.inner);
    return place + (seen % swap.outer * swap.inner + seen / swap.outer - seen) * swap.run;
}

// Which input has the element at `*index`, which becomes its index there.
static int step_down(const TensorView *view, int64_t *index) {
    int axis = view->axis, input = 0;
    int64_t stride = elements_from(view->shape, axis + 1), size = view->shape.sizes[axis];
    int64_t place = *index / stride % size;
    place = view->kind == VIEW_SWAP ? stored_place(view->swap, place) : place + view->first;
    while (place >= view->inputs.items[input]->shape.sizes[axis])
        place -= view->inputs.items[input++]->shape.sizes[axis];
    *index = (*index / stride / size * view->inputs.items[input]->shape.sizes[axis] + place) * stride + *index % stride;
    return input;
}

Element view_locate(const TensorView *view, int64_t index) {
    while (view->inputs.count) view = view->inputs.items[step_down(view, &index)];
    return (Element){view, index};
}

float *view_floats(Arena *arena, Location location, const TensorView *view) {
    int64_t count = shape_elements(view->shape);
    if (count > MAX_SMALL_TENSOR) refuse_shape(arena, location, view, "which is too large for a vector");
    float *values = NEW_ARRAY(arena, float, count);
    if (!view->inputs.count) return gguf_blocks_widen(arena, location, view->tensor, values), values;
    const float **inputs = NEW_ARRAY(arena, const float *, view->inputs.count);
    FOR_EACH (input, view->inputs) inputs[input_index] = view_floats(arena, location, input);
    for (int64_t i = 0; i < count; i++) {
        int64_t index = i;
        int input = step_down(view, &index);
        values[i] = inputs[input][index];
    }
    return values;
}
