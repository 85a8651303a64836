#include "runtime/exec/cuda/cublas.h"

#include <dlfcn.h>

#include "runtime/base/nvidia_library.h"

#define CUBLAS(cublas, error, name, ...) check((cublas), (cublas)->name(__VA_ARGS__), "cublas" #name, (error))

static bool check(const Cublas *cublas, unsigned status, const char *function, Error *error) {
    return status == 0 || FAIL(error, "%s failed with %s (%u)", function, cublas->status_name(status), status);
}

bool cublas_load(Cublas *cublas, int driver_version, Error *error) {
    int newest_major = min_of(NVIDIA_NEWEST_MAJOR, driver_version / 1000);
    NvidiaLibrary wanted = {"libcublas", "INGOT_CUBLAS", "nvidia-cublas", .newest_major = newest_major};
    void *library = nvidia_library_open(wanted, error);
    if (!library) return error_prefix(error, "this executable was built with 'gemm: cublas'"), false;
    *(void **)&cublas->status_name = dlsym(library, "cublasGetStatusName");
    const char *missing = cublas->status_name ? NULL : "cublasGetStatusName";
#define LOAD(name, version, ...)                                                                                       \
    *(void **)&cublas->name = dlsym(library, "cublas" #name #version);                                                 \
    missing = cublas->name ? missing : "cublas" #name #version;
    CUBLAS_FUNCTIONS(LOAD)
#undef LOAD
    return !missing || FAIL(error, "the library that was loaded as cuBLAS has no %s", missing);
}

bool cublas_open(const Cublas *cublas, CublasHandle *handle, Stream stream, DevicePointer workspace, Error *error) {
    CublasHandle created;
    if (!CUBLAS(cublas, error, Create, &created)) return false;
    *handle = created;
    return CUBLAS(cublas, error, SetStream, created, stream) && // first, since it resets the workspace
           CUBLAS(cublas, error, SetWorkspace, created, (void *)workspace, GEMM_WORKSPACE_BYTES);
}

// cuBLAS reads by columns, so it sees each of the three matrices transposed.
bool cublas_multiply(const Cublas *cublas, CublasHandle handle, GemmPlan plan, DType operands, int rows,
                     const uintptr_t *arguments, Error *error) {
    unsigned type = operands == DTYPE_F16 ? GEMM_F16 : GEMM_BF16;
    return CUBLAS(cublas, error, GemmEx, handle, GEMM_TRANSPOSED, GEMM_AS_IT_IS, plan.packed_rows, rows, plan.columns,
                  &(float){1}, (void *)arguments[GEMM_MATRIX], type, plan.stride, (void *)arguments[GEMM_INPUT], type,
                  plan.columns, &(float){0}, (void *)arguments[GEMM_RESULTS], GEMM_F32, plan.packed_rows,
                  GEMM_SUM_IN_F32, GEMM_ANY_ALGORITHM);
}
