// The product behind the stand-in for cuBLAS. It runs on the host, in its turn in a stream.
#include <stdlib.h>

#include "tests/sim/driver/command.h"
#include "tests/sim/memory/heap.h"
#include "tests/sim/ops/half.h"

enum { CHAINS = 16 }; // of additions, so that the loop vectorizes

static CUresult check_matrix(Strided matrix, u64 element_bytes, const char *call) {
    u64 bytes = strided_bytes(matrix, element_bytes);
    if (matrix.stride < matrix.width || matrix.address % element_bytes)
        return fault(CUDA_ERROR_INVALID_VALUE, "%s: a matrix is misaligned, or its leading dimension too small", call);
    if (heap_find(matrix.address, bytes)) return CUDA_SUCCESS;
    return fault(CUDA_ERROR_INVALID_VALUE, "%s: %s", call, heap_explain(matrix.address, bytes).text);
}

CUresult gemm_check(const Gemm *gemm, const char *call) {
    TRY(check_matrix(gemm->weights, sizeof(u16), call));
    TRY(check_matrix(gemm->inputs, sizeof(u16), call));
    return check_matrix(gemm->results, sizeof(f32), call);
}

// Rows are padded with zeros to whole chains. What nothing has written is poison.
static f32 *widened_rows(Strided matrix, bool is_bfloat) {
    u64 padded = round_up(matrix.width, CHAINS);
    f32 *wide = allocate(matrix.rows * padded * sizeof *wide);
    u16 *row = allocate(matrix.width * sizeof *row);
    for (u64 i = 0; i < matrix.rows; i++) {
        heap_read(row, matrix.address + i * matrix.stride * sizeof *row, matrix.width * sizeof *row);
        for (u64 k = 0; k < matrix.width; k++) wide[i * padded + k] = is_bfloat ? from_bf16(row[k]) : from_f16(row[k]);
    }
    free(row);
    return wide;
}

void gemm_run(const Gemm *gemm) {
    u64 padded = round_up(gemm->inputs.width, CHAINS);
    f32 *weights = widened_rows(gemm->weights, gemm->is_bfloat), *inputs = widened_rows(gemm->inputs, gemm->is_bfloat);
    f32 *row = allocate(gemm->results.width * sizeof *row);
    for (u64 i = 0; i < gemm->results.rows; i++) {
        for (u64 j = 0; j < gemm->results.width; j++) {
            f32 sums[CHAINS] = {0};
            for (u64 k = 0; k < padded; k += CHAINS)
                for (int c = 0; c < CHAINS; c++) sums[c] += inputs[i * padded + k + c] * weights[j * padded + k + c];
            row[j] = 0;
            for (int c = 0; c < CHAINS; c++) row[j] += sums[c];
        }
        heap_write(gemm->results.address + i * gemm->results.stride * sizeof *row, row,
                   gemm->results.width * sizeof *row);
    }
    free(row);
    free(inputs);
    free(weights);
}
