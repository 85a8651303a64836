// A matrix of the model: where its values come from, and how it will be packed.
#pragma once

#include "compiler/weights/checkpoint.h"
#include "templates/layout.h"

// What adapters may do to a matrix when the model runs.
typedef struct LoraTarget {
    int module;    // its index in the plan
    int max_rank;  // 0 if it takes no low-rank update
    bool saved;    // its rows can be replaced
    int first_row; // among the module's, if a checkpoint keeps that in parts
} LoraTarget;

// The matrices of a grouped product, each with the sizes and the layout of the weight that stands for them all.
typedef struct Members {
    int count; // 0 if the weight is not grouped
    int first; // the number of the first among all of the module's

    // Experts. NULL if they are synthetic.
    const struct Weight **own;

    // Or heads, whose rows lie `row_stride` apart in one matrix: the weight itself, or else the one that they are
    // transposed from, starting at `backwards_row`.
    int row_stride;
    const struct Weight *backwards;
    int backwards_row;
} Members;

// A tensor that holds some of a matrix's rows.
typedef struct Shard {
    const Tensor *tensor;
    int first_row;
} Shard;

struct Weight;

// Floats that are stored in another order than the model's. The first member of a struct of its own.
typedef struct FloatSource {
    // Where a row lies, or else `room` with the row in it. Threads may call it at once.
    const uint8_t *(*read_row)(const struct Weight *weight, int row, uint8_t *room);
} FloatSource;

// [rows][columns], as a linear layer or an embedding uses it.
typedef struct Weight {
    const char *module;  // its path in transformers, which adapters and quantization patterns match
    const char *storage; // equal for weights that are stored once, such as a tied head and its embedding
    int rows, columns;
    StoredOrder order;
    DType dtype;                    // the floats that it is or stands for
    const Tensor *tensor;           // its floats or its codes; NULL if synthetic
    const struct CodeSource *codes; // NULL if it is floats, or is quantized as it is packed
    const FloatSource *floats;      // NULL unless it is floats that `tensor` does not have in order
    LIST(Shard) shards;             // if the rows lie in several tensors, of which `tensor` is the first

    int stored_columns, first_column; // a part (part.h) has only `columns` of the stored ones, from this

    Quantization quantization; // the checkpoint's, or what the build makes of floats
    bool is_auto;              // calibration is to choose its format and its codes
    Layout layout;
    int groups;                  // the scales of a stored row
    const int32_t *group_of;     // each stored column's group, or NULL if they are in order
    const int32_t *column_order; // MatmulWeights' `order`
    Rounding rounding;
    float input_scale; // under ROUND_STATIC

    bool by_token;               // it has a row for each token
    int model_rows;              // more or fewer than `rows` if adapters change the vocabulary
    const struct Change *merged; // what an adapter does to it at build time, or NULL
    LoraTarget lora;
    Members members;
} Weight;

// The weight that has a member's order of columns and its input's scale.
static inline const Weight *weight_member(const Weight *weight, int member) {
    return weight->members.own ? weight->members.own[member] : weight;
}

static inline bool weight_is_adaptable(const Weight *weight) {
    return weight->lora.max_rank || weight->lora.saved;
}

// The tensor that has one of the weight's rows.
Shard weight_shard(const Weight *weight, int row);

// The group of the stored row that one of the weight's columns is in.
int weight_group_of_column(const Weight *weight, int column);

// Those of a stored row. A weight without superblocks has one.
static inline int weight_superblock_groups(const Weight *weight) {
    const Quantization *quantization = &weight->quantization;
    return quantization->superblock && quantization->group ? quantization->superblock / quantization->group
                                                           : weight->groups;
}

// Of a stored row's columns or groups.
typedef struct IndexRange {
    int begin, end;
} IndexRange;

// The groups among which are those of the weight's columns, in whole superblocks.
IndexRange weight_used_groups(const Weight *weight);

// The stored columns on which the weight's packed values depend.
IndexRange weight_needed_columns(const Weight *weight);

// Sets the layout from the quantization. `group_of` has each column's group, or is NULL for groups in order.
void weight_lay_out(Arena *arena, Weight *weight, bool zeros, const int32_t *group_of);

// Gives `count` weights of codes, which have the same columns, one layout and each its orders of columns and groups.
void weight_sort_groups(Arena *arena, Weight *weights, int count);

bool weight_same_layout(const Weight *a, const Weight *b);

// Whether two weights are the same rows, columns and members of the same tensor, packed alike.
bool weight_same_rows(const Weight *a, const Weight *b);

// The same for weights that have the same rows.
uint64_t weight_hash(const Weight *weight);

// Whether one staged input serves both, and their rows can lie in one matrix.
bool weight_can_merge(const Weight *a, const Weight *b);

// Such as "bf16" or "int4-g128".
const char *weight_format_name(Arena *arena, const Weight *weight);
