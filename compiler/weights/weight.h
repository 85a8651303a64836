// A matrix of the model: where its values come from, and how it will be packed.
#pragma once

#include "compiler/weights/checkpoint.h"
#include "templates/layout.h"

// How a checkpoint stores a matrix, if not plainly as [rows][columns].
typedef struct StoredOrder {
    bool transposed; // of floats; codes lie as their method says
    int parts, run;  // the rows are `parts` equal parts, which take turns `run` rows at a time; 0 if they are not
} StoredOrder;

// [rows][columns], as a linear layer or an embedding uses it.
typedef struct Weight {
    const char *module;  // its path in transformers, which adapters and quantization patterns match
    const char *storage; // equal for weights that are stored once, such as a tied head and its embedding
    int rows, columns;
    StoredOrder order;
    DType dtype;                       // the floats that it is or stands for
    const Tensor *tensor;              // its floats or its codes; NULL if synthetic
    const struct Published *published; // NULL unless the checkpoint has codes

    Quantization quantization; // the checkpoint's, or what the build makes of floats
    Layout layout;
    int groups;                  // the scales of a row, before packing
    const int32_t *column_order; // ProductWeights' `order`
    const int32_t *group_order;  // the row's scale for each header, or -1 for padding; NULL if they are in order
    Rounding rounding;
    float input_scale; // under ROUND_STATIC
} Weight;

// One row of codes before packing.
typedef struct CodeRow {
    uint8_t *codes;   // [columns]
    uint32_t *scales; // [groups], as the bits of the layout's scale_format
    uint8_t *zeros;   // [groups], if the layout has them
} CodeRow;

// Sets the layout from the quantization. `group_of` has each column's group, or is NULL for groups in order.
void weight_lay_out(Arena *arena, Weight *weight, Format scale_format, bool zeros, const int32_t *group_of);

// Where the checkpoint has one of the weight's rows, or that row's bias.
int weight_stored_row(const Weight *weight, int row);

// Whether two weights are the same rows of the same tensor, packed alike.
bool weight_same_rows(const Weight *a, const Weight *b);

// Whether one staged input serves both, and their rows can lie in one matrix.
bool weight_can_merge(const Weight *a, const Weight *b);

// Such as "bf16" or "int4-g128".
const char *weight_format_name(Arena *arena, const Weight *weight);
