// A stand-in for the part of cuBLAS that ingot uses, on the real header. It shares the simulator's streams, so the same
// file serves as libcublas.so.13.
#include "tests/sim/driver/stream.h"

#pragma GCC visibility push(default)
#include <cublas_v2.h>
#pragma GCC visibility pop

#include <stdlib.h>

#include "tests/sim/memory/heap.h"

enum { WORKSPACE_ALIGNMENT = 256 };

struct cublasContext {
    CUstream stream;
    bool has_workspace;
    ARRAY(Gemm) chosen; // one product of each shape for which a kernel has been chosen
};

static cublasStatus_t status_of(CUresult result) {
    return result == CUDA_SUCCESS ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

const char *cublasGetStatusName(cublasStatus_t status) {
    return status == CUBLAS_STATUS_SUCCESS ? "CUBLAS_STATUS_SUCCESS" : "CUBLAS_STATUS_EXECUTION_FAILED";
}

static void destroy_handle(void *object) {
    cublasHandle_t handle = object;
    free(handle->chosen.items);
    free(handle);
}

static CUresult create(cublasHandle_t *handle, const char *call) {
    ENTER_AS(NEEDS_CONTEXT, call);
    TRY(streams_forbid_capture(call));
    *handle = allocate(sizeof **handle);
    handle_add((Handle){CUBLAS_HANDLE, *handle, .destroy = destroy_handle});
    return CUDA_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
    return status_of(create(handle, __func__));
}

static CUresult destroy(cublasHandle_t handle, const char *call) {
    ENTER_AS(NEEDS_CONTEXT, call);
    return handle_destroy(CUBLAS_HANDLE, handle, call);
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
    return status_of(destroy(handle, __func__));
}

// As in cuBLAS, a new stream takes the workspace away.
static CUresult set_stream(cublasHandle_t handle, CUstream stream, const char *call) {
    ENTER_AS(NEEDS_CONTEXT, call);
    TRY(handle_check(CUBLAS_HANDLE, handle, call));
    handle->stream = stream;
    handle->has_workspace = false;
    return CUDA_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t streamId) {
    return status_of(set_stream(handle, streamId, __func__));
}

static CUresult set_workspace(cublasHandle_t handle, u64 address, u64 bytes, const char *call) {
    ENTER_AS(NEEDS_CONTEXT, call);
    TRY(handle_check(CUBLAS_HANDLE, handle, call));
    handle->has_workspace = address % WORKSPACE_ALIGNMENT == 0 && heap_find(address, bytes);
    return handle->has_workspace ? CUDA_SUCCESS
                                 : fault(CUDA_ERROR_INVALID_VALUE, "%s: misaligned or out of bounds", call);
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t workspaceSizeInBytes) {
    return status_of(set_workspace(handle, (u64)workspace, workspaceSizeInBytes, __func__));
}

static bool same_shape(Strided a, Strided b) {
    return a.rows == b.rows && a.width == b.width && a.stride == b.stride;
}

// The first product of a shape chooses a kernel and loads it, which may allocate and wait for the whole context.
static CUresult choose_kernel(cublasHandle_t handle, Gemm gemm) {
    for (size_t i = 0; i < handle->chosen.count; i++) {
        const Gemm *known = &handle->chosen.items[i];
        if (same_shape(known->weights, gemm.weights) && same_shape(known->inputs, gemm.inputs) &&
            same_shape(known->results, gemm.results) && known->is_bfloat == gemm.is_bfloat)
            return CUDA_SUCCESS;
    }
    TRY(streams_forbid_capture("cuBLAS's first product of a shape"));
    *APPEND(handle->chosen) = gemm;
    return CUDA_SUCCESS;
}

static CUresult submit(cublasHandle_t handle, Gemm gemm, bool is_simulated, const char *call) {
    ENTER_AS(NEEDS_CONTEXT, call);
    TRY(handle_check(CUBLAS_HANDLE, handle, call));
    if (!is_simulated) return fault(CUDA_ERROR_NOT_SUPPORTED, "%s: this form of it is not simulated", call);
    if (!handle->has_workspace) TRY(streams_forbid_capture(call)); // it would allocate one
    TRY(choose_kernel(handle, gemm));
    counters_add_launch(counters_for(call));
    return stream_submit(handle->stream, &(Command){GEMM, call, .gemm = gemm});
}

// Matrices are column-major: C, m by n, is n rows of m.
cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n,
                            int k, const void *alpha, const void *A, cudaDataType Atype, int lda, const void *B,
                            cudaDataType Btype, int ldb, const void *beta, void *C, cudaDataType Ctype, int ldc,
                            cublasComputeType_t computeType, cublasGemmAlgo_t algo) {
    bool is_simulated = transa == CUBLAS_OP_T && transb == CUBLAS_OP_N && m > 0 && n > 0 && k > 0 &&
                        (Atype == CUDA_R_16BF || Atype == CUDA_R_16F) && Btype == Atype && Ctype == CUDA_R_32F &&
                        computeType == CUBLAS_COMPUTE_32F && algo == CUBLAS_GEMM_DEFAULT &&
                        *(const float *)alpha == 1 && *(const float *)beta == 0;
    Gemm gemm = {{(u64)A, m, k, lda}, {(u64)B, n, k, ldb}, {(u64)C, n, m, ldc}, Atype == CUDA_R_16BF};
    return status_of(submit(handle, gemm, is_simulated, __func__));
}
