// runtime/exec/cuda/driver.h declares the driver API without the toolkit. This holds it against the real header.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <cuda.h>

#if __has_include(<cublas_v2.h>)
#include <cublas_v2.h>
#endif

#include "runtime/exec/cuda/cublas.h"
#include "runtime/exec/cuda/driver.h"

#define TEXT(name) #name
#define EXPANDED_TEXT(name) TEXT(name)

// But for one, whose first version is taken on purpose.
static void symbols_carry_the_headers_versions(void **state) {
    (void)state;
#pragma push_macro("cuEventElapsedTime")
#undef cuEventElapsedTime
#define CHECK(name, version, ...) assert_string_equal("cu" #name #version, EXPANDED_TEXT(cu##name));
    DRIVER_FUNCTIONS(CHECK)
#undef CHECK
#pragma pop_macro("cuEventElapsedTime")
}

// An enumeration without negative values is compatible with unsigned.
static void functions_have_the_headers_types(void **state) {
    (void)state;
#define LaunchConfig CUlaunchConfig
#define TensorMap CUtensorMap
#define CHECK(name, version, ...)                                                                                      \
    if (!__builtin_types_compatible_p(__typeof__(cu##name), unsigned(__VA_ARGS__))) fail_msg("cu%s differs", #name);
    DRIVER_FUNCTIONS(CHECK)
#undef CHECK
#undef TensorMap
#undef LaunchConfig
}

static void constants_have_the_headers_values(void **state) {
    (void)state;
    assert_int_equal(DRIVER_NO_DEVICE, CUDA_ERROR_NO_DEVICE);
    assert_int_equal(DRIVER_UNSUPPORTED_PTX_VERSION, CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    assert_int_equal(DEVICE_MULTIPROCESSORS, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    assert_int_equal(DEVICE_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    assert_int_equal(DEVICE_MINOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    assert_int_equal(FUNCTION_MAX_DYNAMIC_SHARED_BYTES, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
    assert_int_equal(FUNCTION_SHARED_CARVEOUT_PERCENT, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT);
    assert_int_equal(TENSOR_OF_16_BITS, CU_TENSOR_MAP_DATA_TYPE_UINT16);
    assert_int_equal(TENSOR_SWIZZLE_128, CU_TENSOR_MAP_SWIZZLE_128B);
    assert_int_equal(TENSOR_FETCH_256, CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
    assert_int_equal(HOST_MEMORY_MAPPED, CU_MEMHOSTALLOC_DEVICEMAP);
    assert_int_equal(EVENT_UNTIMED, CU_EVENT_DISABLE_TIMING);
    assert_int_equal(STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING);
    assert_int_equal(CAPTURE_THREAD_LOCAL, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
    assert_int_equal(LAUNCH_PROGRAMMATIC_SERIALIZATION, CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
}

static void structs_have_the_headers_layout(void **state) {
    (void)state;
    assert_int_equal(sizeof(LaunchAttribute), sizeof(CUlaunchAttribute));
    assert_int_equal(offsetof(LaunchAttribute, value), offsetof(CUlaunchAttribute, value));
    assert_int_equal(sizeof(TensorMap), sizeof(CUtensorMap));
    assert_true(_Alignof(TensorMap) >= _Alignof(CUtensorMap));
    assert_int_equal(sizeof(LaunchConfig), sizeof(CUlaunchConfig));
    assert_int_equal(offsetof(LaunchConfig, block), offsetof(CUlaunchConfig, blockDimX));
    assert_int_equal(offsetof(LaunchConfig, shared_bytes), offsetof(CUlaunchConfig, sharedMemBytes));
    assert_int_equal(offsetof(LaunchConfig, stream), offsetof(CUlaunchConfig, hStream));
    assert_int_equal(offsetof(LaunchConfig, attributes), offsetof(CUlaunchConfig, attrs));
    assert_int_equal(offsetof(LaunchConfig, attribute_count), offsetof(CUlaunchConfig, numAttrs));
}

static void cublas_is_declared_as_its_header_does(void **state) {
    (void)state;
#if __has_include(<cublas_v2.h>)
#define CHECK(name, version, ...)                                                                                      \
    assert_string_equal("cublas" #name #version, EXPANDED_TEXT(cublas##name));                                         \
    if (!__builtin_types_compatible_p(__typeof__(cublas##name), unsigned(__VA_ARGS__)))                                \
        fail_msg("cublas%s differs", #name);
    CUBLAS_FUNCTIONS(CHECK)
#undef CHECK
    assert_int_equal(GEMM_AS_IT_IS, CUBLAS_OP_N);
    assert_int_equal(GEMM_TRANSPOSED, CUBLAS_OP_T);
    assert_int_equal(GEMM_F32, CUDA_R_32F);
    assert_int_equal(GEMM_F16, CUDA_R_16F);
    assert_int_equal(GEMM_BF16, CUDA_R_16BF);
    assert_int_equal(GEMM_SUM_IN_F32, CUBLAS_COMPUTE_32F);
    assert_int_equal(GEMM_ANY_ALGORITHM, CUBLAS_GEMM_DEFAULT);
#else
    skip();
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(symbols_carry_the_headers_versions),    cmocka_unit_test(functions_have_the_headers_types),
        cmocka_unit_test(constants_have_the_headers_values),     cmocka_unit_test(structs_have_the_headers_layout),
        cmocka_unit_test(cublas_is_declared_as_its_header_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
