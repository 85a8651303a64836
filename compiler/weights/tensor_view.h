// A tensor of the model as a rearrangement of stored ones. Elements stay where they are, so none is quantized again.
#pragma once

#include "compiler/base/arena.h"
#include "compiler/base/diagnostic.h"
#include "runtime/exec/safetensors.h"

enum { MAX_SMALL_TENSOR = 1 << 24 }; // elements

typedef enum ViewKind { VIEW_MISSING, VIEW_STORED, VIEW_COMPUTED, VIEW_PART, VIEW_JOIN, VIEW_SWAP } ViewKind;

// From `first` on, each `outer` times `inner` runs of `run` are stored as [outer][inner], and seen as [inner][outer].
typedef struct Swap {
    int outer, inner, run, first;
} Swap;

typedef struct TensorView TensorView;
typedef LIST(const TensorView *) ViewList;

struct TensorView {
    ViewKind kind;
    Shape shape;
    StringList sources;   // the names of the stored tensors behind it; or the name of the one that is missing
    const Tensor *tensor; // its elements, or those of its first input
    ViewList inputs;
    int axis;
    int first; // of a part. A stored view may be one too, along the first axis of its source
    Swap swap;
};

// An element of a view that is stored or computed.
typedef struct Element {
    const TensorView *view;
    int64_t index;
} Element;

int64_t shape_elements(Shape shape);

const TensorView *view_missing(Arena *arena, const char *name);
const TensorView *view_stored(Arena *arena, const Tensor *tensor);

// `values`, which have the shape of `from` and were computed from it.
const TensorView *view_computed(Arena *arena, const TensorView *from, const float *values);

// Each refuses inputs whose shapes do not allow it, and returns an input that is missing.
const TensorView *view_part(Arena *arena, Location location, const TensorView *whole, int axis, int first, int count);
const TensorView *view_join(Arena *arena, Location location, ViewList parts, int axis);
const TensorView *view_swap(Arena *arena, Location location, const TensorView *stored, int axis, Swap swap);

// Where the element at a row-major index comes from.
Element view_locate(const TensorView *view, int64_t index);

// All elements of a small view.
float *view_floats(Arena *arena, Location location, const TensorView *view);

// GGUF keeps no sizes of 1, and regroups vectors and heads. So what must agree is the number of elements, a matrix's
// columns, and how many matrices a stack has.
bool view_fits(const TensorView *view, Shape shape);

// Such as "'a'" or "'a' with 'b'".
const char *view_name(Arena *arena, const TensorView *view);
