// What the lowerings of a CUDA product share. cuda_matmul.c chooses between them.
#pragma once

#include "compiler/target/kernel_spec.h"
#include "templates/cuda/units.h"

enum { OPERAND_BYTES = 2 };

// One row's share of a unit of staged input.
static inline int input_unit_bytes(const Weight *weight) {
    return weight->rounding == ROUND_PLAINLY ? COLUMN_UNIT * OPERAND_BYTES : ROUNDED_UNIT_BYTES;
}

static inline int prepared_row_bytes(const Weight *weight) {
    return weight->layout.columns / COLUMN_UNIT * input_unit_bytes(weight);
}

static inline int matmul_panels(const Node *linear) {
    return matmul_pairs(linear->matmul) / PANEL_PAIRS;
}

// The splits of K, which a Gemv and the Gemm of a batch must agree on. A power of two.
int choose_decoding_splits(KernelWriter *writer, const Node *linear);

// Of a Gemm that no tuning changes, as that of experts is.
int usual_tile_rows(const KernelWriter *writer, const Node *linear);

void lower_sorting(KernelWriter *writer, const Node *linear, KernelSpec *spec);
void lower_gemv(KernelWriter *writer, const Node *linear, KernelSpec *spec);
void lower_gemm(KernelWriter *writer, const Node *linear, KernelSpec *spec);
